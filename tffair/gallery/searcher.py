"""A gallery that is open for many searches."""

import contextlib
from typing import Any, NamedTuple, TypedDict

import pandas as pd

from tffair.errors import InputError
from tffair.gallery.candidates import candidates, require_alike, require_its_scale
from tffair.gallery.face_sets import FaceSet, FaceSetSettings, open_face_set
from tffair.gallery.following import FixedThreshold, FollowingThreshold
from tffair.gallery.galleries import Gallery, StoredGallery
from tffair.gallery.stores.base import Store
from tffair.gallery.threshold import ThresholdSettings
from tffair.gallery.uploads import faces_in_memory
from tffair.images.given import Channels, is_in_memory
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import Metric
from tffair.notes import Note, as_notes


class SearchResult(TypedDict, total=False):
    """`duplicates` has the pairs of entries that may be one person. `index_misses` is there if asked for."""

    candidates: pd.DataFrame
    threshold: float
    warnings: list[Note]
    duplicates: pd.DataFrame
    index_misses: pd.DataFrame


class Reading(NamedTuple):
    """How every set of faces in a search is opened. `named` is the user's metric."""

    model: FaceModel | None
    named: Metric | None
    settings: FaceSetSettings
    before_remedy: bool
    channels: Channels = "rgb"

    def as_stored_in(self, store: Store) -> "Reading":
        """Bare vectors are taken to have the metric that the store was given."""
        if (
            self.model is not None
            or self.named is not None
            or not (store.about and store.about["knows_metric"])
        ):
            return self
        return self._replace(named=store.metric)

    def faces(self, flag: str, given: Any, labels: Any = None) -> FaceSet:
        if is_in_memory(given):
            if labels is not None:
                raise InputError(f"--{flag}_labels is for stored vectors, and not for images.")
            return faces_in_memory(flag, given, self.model, self.settings, self.channels, self.before_remedy)
        return open_face_set(flag, given, labels, self.model, self.named, self.settings, self.before_remedy)


class Searcher:
    """A gallery with its threshold. Several threads may `search` at once."""

    def __init__(
        self, gallery: Gallery, reading: Reading, strangers: Any, settings: ThresholdSettings, count: int
    ) -> None:
        self.gallery = gallery
        self._reading = reading
        self._settings = settings
        self._count = count
        self._notes = list(gallery.like_probes().notes)
        if settings.threshold is not None:
            gallery.metric.require_on_scale(settings.threshold)
        if strangers is not None:
            strangers = self.faces("strangers", strangers)
            self._notes += strangers.notes
            gallery.expect(len(strangers.vectors))
        model = reading.model
        self._strangers = strangers
        self._settle_groups()
        kind = FollowingThreshold if isinstance(gallery, StoredGallery) else FixedThreshold
        self.choice = kind(gallery, model, strangers, settings)

    def expect_a_change(self) -> None:
        """Does the slow part of following the first one now, while searches can go on."""
        if self.choice.is_only_recalled():
            # Whatever is wrong with the gallery is for the next search to say. The change may even mend it.
            with contextlib.suppress(InputError), self.gallery.up_to_date():
                self.choice.search_afresh()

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
            setters = self.gallery.like_probes() if self._strangers is None else self._strangers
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
