"""Searches a gallery for probes at its threshold, and checks how many matches its index misses."""

import dataclasses
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from tffair.audit.pages.wording import percent, span
from tffair.audit.statistics.classes import WHOLE
from tffair.audit.statistics.counting import count_images
from tffair.audit.statistics.intervals import wilson
from tffair.data.vectors import require_same_origin
from tffair.errors import InputError
from tffair.gallery.current_threshold import CurrentThreshold
from tffair.gallery.face_sets import FaceSet, Reading
from tffair.gallery.galleries import Gallery, StoredGallery
from tffair.gallery.threshold import ThresholdSettings
from tffair.matching.metrics import require_plausible_cosine
from tffair.matching.remedies.profile import Profile
from tffair.notes import Note, as_notes
from tffair.settings import Settings, setting

# These are choices.
_FEWEST_FOR_A_PROFILE = 100  # Fewer people do not show which directions an encoder leaves unused.
_MOST_UNFAMILIAR = 0.5  # Odd images give a few such vectors, and another encoder gives most.
_SAMPLE = 200  # Of each side. Their 40,000 scores show a threshold on the wrong scale.
_TEXT = pd.StringDtype("python")


@dataclasses.dataclass(frozen=True)
class CandidateSettings(Settings):
    candidates: int = setting(5, "The most candidates to list for each probe.", at_least=1, below=10_001)


def require_alike(gallery: FaceSet, other: FaceSet, flag: str) -> None:
    """Refuses another model's vectors: by their digest if both have one, and else by their statistics."""
    if not len(other.vectors):
        return
    require_same_origin("--gallery", gallery.origin, f"--{flag}", other.origin)
    if gallery.metric.plain is not other.metric.plain or gallery.vectors.shape[1] != other.vectors.shape[1]:
        ours, theirs = (
            f"{each.vectors.shape[1]} dimensions for the {each.metric.name} metric"
            for each in (gallery, other)
        )
        raise InputError(f"The gallery has {ours}, and --{flag} has {theirs}. Embed both with one model.")
    if (gallery.origin and other.origin) or len(other.vectors) == 1:
        return
    people = gallery.people()
    if people.max(initial=0) < _FEWEST_FOR_A_PROFILE:
        return
    # One side may have been scaled to unit length or to whole numbers, which changes no cosine.
    profile = dataclasses.replace(Profile.fit(gallery.vectors, people, gallery.metric), lengths=[])
    share = profile.share_unfamiliar(other.vectors)
    if share > _MOST_UNFAMILIAR:
        raise InputError(
            f"Of --{flag}, {share:.0%} do not look like the gallery's vectors. Embed both with one model."
        )


def require_its_scale(threshold: float, gallery: FaceSet, probes: FaceSet) -> None:
    """Checks a user's threshold against the vectors, if nothing says how they are compared."""
    metric = gallery.metric
    if not gallery.knows_metric and len(probes.vectors):
        some = [each.vectors[:: len(each.vectors) // _SAMPLE + 1] for each in (probes, gallery)]
        scores = metric.against(metric.prepare(some[0]), some[1])
        require_plausible_cosine(threshold, float(np.mean(scores >= threshold)))


def candidates(gallery: Gallery, probes: FaceSet, threshold: float, count: int) -> pd.DataFrame:
    """A row for each candidate, best first. A probe without any has one row, which is otherwise empty.

    If any probe could not be used, a last column gives the `reason`.
    """
    # Without any probe, the table still gets its columns.
    found = gallery.nearest(probes if len(probes.vectors) else gallery.like_probes().part(slice(1)), count)
    passes = found.scores[: len(probes.vectors)].astype(float) >= threshold
    probe, rank = np.nonzero(passes | (np.arange(passes.shape[1]) == 0))
    is_empty = ~passes[probe, rank]
    labels = {"rank": rank + 1, "candidate": found.names[probe, rank]}
    if found.identities is not None:
        labels["identity"] = found.identities[probe, rank]
    columns = {name: _with_gaps(values, is_empty) for name, values in labels.items()}
    scores = np.where(is_empty, np.nan, gallery.metric.shown(found.scores[probe, rank]))
    table = pd.DataFrame({"probe": probes.named(probe), **columns, "score": scores}, copy=False)
    refused = probes.refused
    if refused is None or not len(refused):
        return table
    table.index = np.delete(np.arange(len(probes.vectors) + len(refused)), refused.index)[probe]
    everyone = pd.concat([table, refused.rename(columns={"name": "probe"})])
    everyone["reason"] = everyone["reason"].astype(object).where(everyone["reason"].notna(), None)
    return everyone.sort_index(kind="stable").reset_index(drop=True)


def _with_gaps(values: np.ndarray, is_empty: np.ndarray) -> pd.api.extensions.ExtensionArray:
    if values.dtype.kind == "i":
        return pd.arrays.IntegerArray(values.astype(np.int64), is_empty.copy())
    texts = values.astype(object)
    texts[is_empty] = None
    return pd.array(texts, _TEXT)


class SearchResult(TypedDict, total=False):
    """`duplicates` has the pairs of entries that may be one person. `index_misses` is there if asked for."""

    candidates: pd.DataFrame
    threshold: float
    warnings: list[Note]
    duplicates: pd.DataFrame
    index_misses: pd.DataFrame


class Searcher:
    """A gallery with its threshold. Several threads may `search` at once."""

    def __init__(
        self, gallery: Gallery, reading: Reading, impostors: Any, settings: ThresholdSettings, count: int
    ) -> None:
        self.gallery = gallery
        self._reading = reading
        self._settings = settings
        self._count = count
        self._notes = list(gallery.like_probes().notes)
        if settings.threshold is not None:
            gallery.metric.require_on_scale(settings.threshold)
        if impostors is not None:
            impostors = self.faces("strangers", impostors)
            self._notes += impostors.notes
            gallery.expect(len(impostors.vectors))
        self._impostors = impostors
        self._settle_groups()
        self.choice = CurrentThreshold(gallery, reading.model, impostors, settings)

    def search(self, probes: Any, probes_labels: Any = None) -> SearchResult:
        """It sees whoever was enrolled or erased meanwhile."""
        faces = self._reading.faces("probes", probes, probes_labels)
        with self.gallery.up_to_date():
            require_alike(self.gallery.like_probes(), faces, "probes")
            self._settle_groups()
            return self.search_faces(faces)

    def _settle_groups(self) -> None:
        """Probes' groups count only if the faces that set the threshold have groups too."""
        model = self._reading.model
        if model is not None and model.needed_groups and self._settings.threshold is None:
            setters = self.gallery.like_probes() if self._impostors is None else self._impostors
            model.ignore_groups_unless_among([] if setters.groups is None else list(setters.groups))

    def faces(self, flag: str, given: Any, labels: Any = None) -> FaceSet:
        faces = self._reading.faces(flag, given, labels)
        require_alike(self.gallery.like_probes(), faces, flag)
        return faces

    def search_faces(self, probes: FaceSet) -> SearchResult:
        if self._settings.threshold is not None and self.gallery.metric.plain is probes.metric.plain:
            require_its_scale(self._settings.threshold, self.gallery.like_probes(), probes)
        choice = self.choice()
        return SearchResult(
            candidates=candidates(self.gallery, probes, choice.threshold, self._count),
            threshold=self.gallery.metric.shown(choice.threshold),
            warnings=as_notes(dict.fromkeys([*choice.warnings, *self._notes, *probes.notes])),
            duplicates=choice.duplicates,
        )


def index_misses(gallery: StoredGallery, probes: FaceSet, threshold: float) -> pd.DataFrame:
    """A row for each group, after one for everyone. The intervals allow for one person's many probes.

    A probe is a match if an exact search gives it a candidate. It is also a miss if the index then gives
    none, or another person first.
    """
    columns = ["group", "matches", "misses", "rate", "low", "high"]
    if not len(probes.vectors):
        return pd.DataFrame(columns=columns)
    scores, _, identities = gallery.exact_best(probes, gallery.numbers)
    matches = np.flatnonzero(scores >= threshold)
    if not len(matches):
        return pd.DataFrame(columns=columns)
    found = gallery.nearest(probes, 1)
    assert found.identities is not None
    is_found = (found.identities[:, 0] == identities) & (found.scores[:, 0].astype(float) >= threshold)
    people = pd.factorize(identities)[0]
    overall, by_group = count_images(people, probes.classes(), matches, ~is_found[matches])
    rows = [
        (name, count.pairs, count.errors, count.rate, *wilson(count))
        for name, count in [(WHOLE, overall), *by_group.items()]
    ]
    return pd.DataFrame(rows, columns=columns)


def describe_misses(table: pd.DataFrame) -> str:
    if table.empty:
        return "No probe has a candidate in an exact search, so the index could not be checked."
    lines = [
        f"  {row.group}: {row.misses:,} of {row.matches:,}, {percent(row.rate)} ({span([row.low, row.high])})"
        for row in table.itertuples()
    ]
    return "\n".join(["Matches of an exact search that the index misses:", *lines])
