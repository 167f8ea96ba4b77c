"""Sets a gallery's threshold once for all its searches, and again when a store's entries change.

A few people who are unlike the others can need a much stricter threshold, so it is set again after any
change to the entries that it rests on. A large gallery's first one takes a while to set, and is kept in the
user's cache until such a change. The cache holds nothing about any person.
"""

import contextlib
import dataclasses
import json
import threading

from tffair import __version__, storage
from tffair.errors import InputError
from tffair.gallery.earlier_searches import EarlierSearches
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.galleries import Gallery, StoredGallery
from tffair.gallery.threshold import Choice, ThresholdSettings, choose_threshold, no_duplicates
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of

_FEWEST_TO_CACHE = 5000  # A choice. The threshold for fewer entries is quick to set.


class CurrentThreshold:
    """Several threads may call it at once."""

    def __init__(
        self,
        gallery: Gallery,
        model: FaceModel | None,
        impostors: FaceSet | None,
        settings: ThresholdSettings,
    ) -> None:
        self._gallery = gallery
        self._model = model
        self._impostors = impostors
        self._settings = settings
        self._rests_on_the_sample = impostors is None and settings.threshold is None
        self._choosing = threading.Lock()
        self._latest: tuple[object, Choice] | None = None  # With its `_basis`.
        self._searches: tuple[int, EarlierSearches] | None = None  # With the gallery's lineage.

    def __call__(self) -> Choice:
        basis = self._basis()
        latest = self._latest
        if latest is not None and latest[0] == basis:
            return latest[1]
        with self._choosing:
            if self._latest is None or self._latest[0] != basis:
                self._latest = None  # It may name somebody who has been erased, even if choosing fails.
                self._latest = basis, self._cached_or_searched()
            return self._latest[1]

    def prepare_for_a_change(self) -> None:
        """If the threshold came from the cache, it makes the slow first searches now, while others go on."""
        if self._latest is not None and self._searches is None:
            # Whatever is wrong with the gallery is for the next search to say. The change may even mend it.
            with contextlib.suppress(InputError), self._gallery.up_to_date(), self._choosing:
                self._searched()

    def _basis(self) -> object:
        """It changes whenever the threshold may."""
        gallery = self._gallery
        if not isinstance(gallery, StoredGallery):
            return None
        return gallery.lineage, gallery.mark_of_scored() if self._rests_on_the_sample else gallery.revision

    def _searched(self) -> Choice:
        if self._searches is None or self._searches[0] != self._gallery.lineage:
            self._searches = self._gallery.lineage, EarlierSearches()
        return choose_threshold(
            self._gallery, self._impostors, self._settings, self._model, self._searches[1]
        )

    def _cached_or_searched(self) -> Choice:
        gallery, model = self._gallery, self._model
        if not isinstance(gallery, StoredGallery) or gallery.size() < _FEWEST_TO_CACHE:
            return self._searched()
        if not self._rests_on_the_sample or (model is not None and model.sha256 is None):
            return self._searched()
        key = [__version__, gallery.store.about, model and model.sha256, dataclasses.asdict(self._settings)]
        file = storage.cache_folder() / "thresholds" / storage.digest([json.dumps(key).encode()])
        with contextlib.suppress(OSError, ValueError):
            mark, threshold, origin, warnings = json.loads(file.read_text())
            if mark == gallery.mark_of_scored():
                notes: list[str] = [Note(*each) for each in warnings]
                return Choice(threshold, f"earlier {origin}", notes, no_duplicates(gallery))
        choice = self._searched()
        warnings = [(code_of(each), each) for each in choice.warnings if code_of(each) != "enrolled_twice"]
        record = [gallery.mark_of_scored(), float(choice.threshold), choice.origin, warnings]
        with contextlib.suppress(OSError), storage.staged(file) as partial:  # The cache may be read-only.
            partial.write_text(json.dumps(record))
        return choice
