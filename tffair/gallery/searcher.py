"""A gallery that is open for many searches."""

from typing import Any, TypedDict

import pandas as pd

from tffair.gallery.candidates import candidates, require_alike, require_its_scale
from tffair.gallery.current_threshold import CurrentThreshold
from tffair.gallery.face_sets import FaceSet, Reading
from tffair.gallery.galleries import Gallery
from tffair.gallery.threshold import ThresholdSettings
from tffair.notes import Note, as_notes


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
