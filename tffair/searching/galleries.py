"""What is searched: vectors from a file, exactly, or a store through its index."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.spelling import in_one_spelling
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import Metric
from tffair.matching.nearest import nearest, nearest_discounted
from tffair.matching.vectors import Origin, Vectors
from tffair.searching.face_sets import FaceSet
from tffair.searching.photographs import shown_names
from tffair.searching.stores.base import Entries, Revision, Store
from tffair.settings import Settings, setting

_SAMPLE_FOR_THRESHOLDS = 100_000
_SAMPLE_FOR_CHECKS = 2000
_FETCHED_AT_ONCE = 20_000


@dataclasses.dataclass(frozen=True)
class IndexSettings(Settings):
    fetch: int = setting(100, "Entries that a store's index gives for rescoring.", at_least=1, below=1001)
    breadth: int = setting(
        512, "How widely that index looks. More is slower, and misses fewer matches.", at_least=1
    )


class Found(NamedTuple):
    """[probes, count], best first. Past the last entry, a score is -inf."""

    scores: np.ndarray
    names: np.ndarray
    identities: np.ndarray | None


class Gallery:
    """Its `metric` is that of the scores."""

    metric: Metric

    def up_to_date(self) -> contextlib.AbstractContextManager[None]:
        """Each search runs within this."""
        return contextlib.nullcontext()

    def size(self) -> int:
        raise NotImplementedError

    def scored(self) -> FaceSet:
        """Its entries, or a sample of them, as the `metric` takes them."""
        raise NotImplementedError

    def like_probes(self) -> FaceSet:
        """Some entries, in the form that `nearest` takes probes in."""
        raise NotImplementedError

    def nearest(self, probes: FaceSet, count: int) -> Found:
        raise NotImplementedError


class FileGallery(Gallery):
    def __init__(self, faces: FaceSet) -> None:
        self._faces = faces
        self.metric = faces.metric

    def size(self) -> int:
        return len(self._faces.vectors)

    def scored(self) -> FaceSet:
        return self._faces

    def like_probes(self) -> FaceSet:
        return self._faces

    def nearest(self, probes: FaceSet, count: int) -> Found:
        faces = self._faces
        count = min(count, self.size())
        scores, rows = nearest_discounted(
            self.metric, self.metric.prepare(probes.vectors), faces.vectors, count
        )
        return Found(scores, faces.named(rows), None if faces.identities is None else faces.identities[rows])


def sampled_faces(store: Store, count: int = _SAMPLE_FOR_CHECKS) -> FaceSet:
    """The encoder's own vectors of some entries."""
    about = store.about
    assert about is not None
    entries = store.sample(count)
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


class StoredGallery(Gallery):
    """It takes the encoder's own vectors as probes. The index's own scores are never used."""

    def __init__(self, store: Store, model: FaceModel | None, settings: IndexSettings) -> None:
        self.store = store
        self.settings = settings
        self._model = model
        self._remedied = model if model is not None and model.remedy is not None else None
        self._latest: tuple[Revision, FaceSet] | None = None
        self._enrolled_metric: Metric | None = None
        self._refresh()
        self.metric = store.metric
        if model is not None and (self._remedied or model.metric.plain is store.metric):
            self.metric = model.metric

    @contextlib.contextmanager
    def up_to_date(self) -> Iterator[None]:
        with self.store.naming_faults():
            self._refresh()
            yield

    def _refresh(self) -> None:
        """After any change, it forgets every entry that it had read, and checks the model again."""
        store = self.store
        revision = store.refresh()
        if self._latest is not None and self._latest[0] == revision:
            return
        self._latest = None
        if revision is None:
            raise InputError(f"Nobody is enrolled in {store.name}, so there is nothing to search in.")
        if self._enrolled_metric not in (None, store.metric):
            raise InputError(f"{store.name} was made anew for the {store.metric.name} metric. Open it again.")
        self._enrolled_metric = store.metric
        some = sampled_faces(store)
        if self._model is not None:
            self._model.require_its_encoders(Vectors(store.name, some.vectors, origin=some.origin))
        self._latest = revision, some

    @property
    def revision(self) -> Revision:
        assert self._latest is not None
        return self._latest[0]

    def size(self) -> int:
        return self.revision.size

    def _rows(self, vectors: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        if self._remedied is not None:
            vectors = self._remedied.of_vectors(vectors, None if groups is None else list(groups))
        return self.metric.prepare(vectors)

    def scored(self) -> FaceSet:
        faces = sampled_faces(self.store, _SAMPLE_FOR_THRESHOLDS)
        return faces._replace(vectors=self._rows(faces.vectors, faces.groups), metric=self.metric)

    def like_probes(self) -> FaceSet:
        assert self._latest is not None
        return self._latest[1]

    def nearest(self, probes: FaceSet, count: int) -> Found:
        fetched = max(self.settings.fetch, count)
        step = max(_FETCHED_AT_ONCE // fetched, 1)
        parts = []
        for start in range(0, len(probes.vectors), step):
            own = probes.part(slice(start, start + step))
            entries, places = self.store.fetch(own.vectors, fetched, self.settings.breadth)
            parts.append(self._rescored(own, entries, places, count))
        return Found._make(np.vstack(each) for each in zip(*parts, strict=True))

    def _rescored(self, probes: FaceSet, entries: Entries, places: np.ndarray, count: int) -> Found:
        """One pass through the remedy serves both sides, which matters for a single probe."""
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
        return Found(np.take_along_axis(scores, order, axis=1), names, identities)

    def exact_best(self, probes: FaceSet) -> tuple[np.ndarray, np.ndarray]:
        """Each probe's best score among all the entries, and whose it is."""
        rows = self._rows(probes.vectors, probes.groups)
        scores = np.full(len(rows), -np.inf)
        identities = np.full(len(rows), "", object)
        for entries in self.store.blocks():
            found = nearest(self.metric, rows, self._rows(entries.vectors, entries.groups), 1)
            better = found.scores[:, 0] > scores
            scores[better] = found.scores[better, 0]
            identities[better] = entries.identities[found.rows[better, 0]]
        return scores, identities
