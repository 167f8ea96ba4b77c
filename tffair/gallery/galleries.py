"""What is searched: vectors from a file, exactly, or a store through its index."""

import contextlib
import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair import storage
from tffair.data.spelling import in_one_spelling
from tffair.data.vectors import Origin, Vectors
from tffair.errors import InputError
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.stored_paths import shown_names
from tffair.gallery.stores.base import Entries, Fetched, Revision, Store, sampled
from tffair.gallery.threshold_sample import ThresholdSample
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import Metric
from tffair.matching.nearest import nearest, nearest_discounted
from tffair.settings import Settings, setting

# These are choices, for time and memory.
_SAMPLE_FOR_THRESHOLDS = 100_000  # It takes about 220 MB with 128 dimensions and the default remedy.
_SAMPLE_FOR_CHECKS = 2000  # That vectors come from the same encoder.
_FETCHED_AT_ONCE = 20_000
_WITNESSES = 100  # If all of so many newest entries were erased at once, everything is read again.


@dataclasses.dataclass(frozen=True)
class IndexSettings(Settings):
    fetch: int = setting(100, "Nearest entries to take from the index and rescore.", at_least=1, below=1001)
    breadth: int = setting(512, "How widely the index is searched. More misses fewer matches.", at_least=1)


class Found(NamedTuple):
    """[probes, count], best first. Past the last entry, a score is -inf. A file `numbers` its rows."""

    scores: np.ndarray
    numbers: np.ndarray
    names: np.ndarray
    identities: np.ndarray | None


class Gallery:
    """Its `metric` is that of the scores. Its `lineage` goes up when a number may stand for another face."""

    metric: Metric
    lineage = 0

    def up_to_date(self) -> contextlib.AbstractContextManager[None]:
        """Each search runs within this."""
        return contextlib.nullcontext()

    def expect(self, probes: int) -> None:
        """It may get ready for so many more. No other thread may be searching."""

    def size(self) -> int:
        return len(self.scored().vectors)

    def size_for_thresholds(self) -> int:
        """It may be a little more than the size."""
        return self.size()

    def scored(self) -> FaceSet:
        """Its entries, or a sample of them, as the `metric` takes them."""
        return self.like_probes()

    def like_probes(self) -> FaceSet:
        """Some entries, in the form that `nearest` takes probes in."""
        raise NotImplementedError

    def nearest(self, probes: FaceSet, count: int) -> Found:
        raise NotImplementedError


class FileGallery(Gallery):
    def __init__(self, faces: FaceSet) -> None:
        self._faces = faces
        self.metric = faces.metric

    def like_probes(self) -> FaceSet:
        return self._faces

    def nearest(self, probes: FaceSet, count: int) -> Found:
        faces = self._faces
        count = min(count, self.size())
        prepared = self.metric.prepare(probes.vectors)
        scores, rows = nearest_discounted(self.metric, prepared, faces.vectors, count)
        identities = None if faces.identities is None else faces.identities[rows]
        return Found(scores, rows, faces.named(rows), identities)


def sampled_faces(store: Store, count: int = _SAMPLE_FOR_CHECKS) -> FaceSet:
    """The encoder's own vectors of some entries."""
    return _as_faces(store, store.sample(count))


def _as_faces(store: Store, entries: Entries) -> FaceSet:
    about = store.about
    assert about is not None
    return FaceSet(
        entries.vectors,
        store.metric,
        None if about["model_digest"] is None else Origin(about["model_digest"], "encoder"),
        shown_names(entries.paths),
        [],
        about["knows_metric"],
        in_one_spelling(pd.Series(entries.identities, dtype=object)).to_numpy(),
        entries.groups,
    )


def _faces_by_number(store: Store, numbers: np.ndarray) -> dict[int, tuple[str, str, bytes]]:
    entries, numbers = store.numbered(numbers)
    faces = zip(entries.identities, entries.groups, entries.digests(), strict=True)
    return dict(zip(numbers.tolist(), faces, strict=True))


class StoredGallery(Gallery):
    """It takes the encoder's own vectors as probes. The index's own scores are never used.

    Attributes:
        revision, numbers: The store's state and its entries at the last refresh.
    """

    def __init__(
        self, store: Store, model: FaceModel | None, settings: IndexSettings, probes: float = 0
    ) -> None:
        """It expects about so many `probes`."""
        self.store = store
        self.settings = settings
        self._model = model
        self._remedied = model if model is not None and model.remedy is not None else None
        self._probes = probes
        self._entrance = threading.Lock()
        self._leaving = threading.Condition()
        self._searching = 0
        self._some: FaceSet | None = None  # It is None after a refresh that failed.
        self._enrolled_metric: Metric | None = None
        self._context: object = None
        self._witnesses: dict[int, tuple[str, str, bytes]] = {}
        self._scored = ThresholdSample(store, self._rows_of)
        self._refresh()
        self.metric = store.metric
        if model is not None and (self._remedied or model.metric.plain is store.metric):
            self.metric = model.metric

    @contextlib.contextmanager
    def up_to_date(self) -> Iterator[None]:
        """Searches run side by side. A refresh waits until they have ended, and keeps new ones waiting."""
        with self.store.naming_faults():
            with self._entrance:
                if self._some is None or not self.store.is_as_refreshed():
                    with self._leaving:
                        self._leaving.wait_for(lambda: not self._searching)
                    self._refresh()
                with self._leaving:
                    self._searching += 1
            try:
                yield
            finally:
                with self._leaving:
                    self._searching -= 1
                    self._leaving.notify()

    def expect(self, probes: int) -> None:
        self._probes += probes
        self.store.catch_up(self.numbers, True, self._probes)

    def _refresh(self) -> None:
        """It forgets the entries that have gone, and checks the model again."""
        store = self.store
        self._some = None
        revision = store.refresh()
        numbers = np.empty(0, np.int64)
        if revision is not None:
            numbers = store.numbers()
            numbers = numbers[numbers <= revision.newest]
        sample = sampled(numbers, _SAMPLE_FOR_THRESHOLDS)
        self._scored.remove_all_but(sample)
        if revision is None or not len(numbers):
            self._witnesses = {}
            raise InputError(f"Nobody is enrolled in {store.name}, so there is nothing to search in.")
        if self._enrolled_metric not in (None, store.metric):
            raise InputError(f"{store.name} was rebuilt for the {store.metric.name} metric. Open it again.")
        self._enrolled_metric = store.metric
        some = _as_faces(store, store.numbered(sampled(sample, _SAMPLE_FOR_CHECKS))[0])
        if self._model is not None:
            self._model.require_its_encoders(Vectors(store.name, some.vectors, origin=some.origin))
        self._catch_up(revision, numbers, some)
        newest_sampled = repr(_faces_by_number(store, sample[-1:])).encode()
        self._mark = storage.digest([sample.tobytes(), newest_sampled])
        self.revision, self.numbers, self._sample, self._some = revision, numbers, sample, some

    def _catch_up(self, revision: Revision, numbers: np.ndarray, some: FaceSet) -> None:
        """A restored copy gives its next numbers to other faces, which shows in the newest that were known.

        A model that is told groups scores every entry by whether `some` have any that it knows.
        """
        witnesses, self._witnesses = self._witnesses, {}
        still_there = _faces_by_number(self.store, np.array(list(witnesses), np.int64))
        needs_groups = self._model is not None and self._model.needed_groups
        context = revision.gallery, set(some.groups) if needs_groups and some.groups is not None else None
        are_unchanged = bool(still_there) and still_there.items() <= witnesses.items()
        continues = are_unchanged and context == self._context
        if not continues:
            self.lineage += 1
            self._scored = ThresholdSample(self.store, self._rows_of)
        self.store.catch_up(numbers, continues, self._probes)
        self._context = context
        self._witnesses = _faces_by_number(self.store, numbers[-_WITNESSES:])

    def size(self) -> int:
        return len(self.numbers)

    def size_for_thresholds(self) -> int:
        """Beyond the sample's, it is rounded up to three digits. Most changes then leave it as it is."""
        size = self.size()
        step = 1 if size == len(self._sample) else 10 ** max(len(str(size)) - 3, 0)
        return math.ceil(size / step) * step

    def mark_of_scored(self) -> str:
        """It stays the same while `scored` and the `size_for_thresholds` do."""
        return f"{self._mark} of {self.size_for_thresholds()}"

    def _rows(self, vectors: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        if self._remedied is not None:
            vectors = self._remedied.of_vectors(vectors, None if groups is None else list(groups))
        return self.metric.prepare(vectors)

    def _rows_of(self, entries: Entries) -> np.ndarray:
        return self._rows(entries.vectors, entries.groups)

    def scored(self) -> FaceSet:
        """One thread may call it at a time."""
        self._scored.hold_only(self._sample)
        labels = self._scored.labels
        return self.like_probes()._replace(
            vectors=self._scored.rows,
            metric=self.metric,
            names=labels["name"],
            identities=labels["identity"],
            groups=labels["group"],
            numbers=labels["number"],
        )

    def like_probes(self) -> FaceSet:
        assert self._some is not None
        return self._some

    def nearest(self, probes: FaceSet, count: int) -> Found:
        fetched = max(self.settings.fetch, count)
        step = max(_FETCHED_AT_ONCE // fetched, 1)
        parts = []
        for start in range(0, len(probes.vectors), step):
            own = probes.part(slice(start, start + step))
            found = self.store.fetch(own.vectors, fetched, self.settings.breadth)
            parts.append(self._rescored(own, found, count))
        return Found._make(np.vstack(each) for each in zip(*parts, strict=True))

    def _rescored(self, probes: FaceSet, fetched: Fetched, count: int) -> Found:
        """One pass through the remedy serves both sides, which matters for a single probe.

        The threshold was not set for entries that have come since the revision, so those are passed over.
        """
        entries, numbers, places = fetched
        numbers = np.append(numbers, 0)
        places = np.where(numbers[places] > self.revision.newest, -1, places)
        of_probes = np.full(len(probes.vectors), "", object) if probes.groups is None else probes.groups
        groups = np.concatenate([of_probes, entries.groups])
        rows = self._rows(np.vstack([probes.vectors, entries.vectors]), groups)
        exist = places >= 0
        scores = np.full(places.shape, -np.inf, rows.dtype)
        scores[exist] = self.metric.rowwise(rows[np.nonzero(exist)[0]], rows[len(places) + places[exist]])
        order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        best = np.take_along_axis(places, order, axis=1)
        paths, identities = (np.append(each, "")[best] for each in (entries.paths, entries.identities))
        names = shown_names(paths.ravel()).reshape(paths.shape)
        return Found(np.take_along_axis(scores, order, axis=1), numbers[best], names, identities)

    def exact_best(self, probes: FaceSet, among: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each probe's best score `among` these numbers' entries, with that entry's number and identity."""
        rows = self._rows(probes.vectors, probes.groups)
        scores = np.full(len(rows), -np.inf, rows.dtype)
        best = np.zeros(len(rows), np.int64)
        identities = np.full(len(rows), "", object)
        for entries, numbers in self.store.in_blocks(among):
            if len(numbers):
                found = nearest(self.metric, rows, self._rows_of(entries), 1)
                better = found.scores[:, 0] > scores
                scores[better] = found.scores[better, 0]
                best[better] = numbers[found.rows[better, 0]]
                identities[better] = entries.identities[found.rows[better, 0]]
        return scores, best, identities
