"""Sets a gallery's threshold once for all its searches, and keeps a store's in step with who is enrolled.

A few people who are unlike the others can need a much stricter threshold, so it is set again after any
change to the entries that it rests on. A large gallery's first one takes a while to set, and is kept in the
user's cache until such a change. The cache holds nothing about any person.
"""

import contextlib
import dataclasses
import json
import threading
from pathlib import Path

from tffair import __version__, storage
from tffair.gallery.earlier_searches import EarlierSearches
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.galleries import Gallery, StoredGallery
from tffair.gallery.threshold import Choice, ThresholdSettings, choose_threshold, no_duplicates
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of

_LARGE = 5000


class FixedThreshold:
    """Several threads may ask for it at once."""

    def __init__(
        self,
        gallery: Gallery,
        model: FaceModel | None,
        strangers: FaceSet | None,
        settings: ThresholdSettings,
    ) -> None:
        self._gallery = gallery
        self._model = model
        self._strangers = strangers
        self._settings = settings
        self._choosing = threading.Lock()
        self._latest: tuple[object, Choice] | None = None

    def __call__(self) -> Choice:
        basis = self._basis()
        latest = self._latest
        if latest is not None and latest[0] == basis:
            return latest[1]
        with self._choosing:
            if self._latest is None or self._latest[0] != basis:
                self._latest = None  # It may name somebody who has been erased, even if choosing fails.
                self._latest = basis, self._choice()
            return self._latest[1]

    def is_only_recalled(self) -> bool:
        """Whether it came from the cache, so that the next change would have to search everything afresh."""
        return False

    def search_afresh(self) -> None:
        """Other threads get the latest threshold meanwhile."""
        with self._choosing:
            self._searched()

    def _basis(self) -> object:
        """It changes when the threshold may."""
        return None

    def _choice(self) -> Choice:
        return self._searched()

    def _searched(self) -> Choice:
        return choose_threshold(self._gallery, self._strangers, self._settings, self._model, self._earlier())

    def _earlier(self) -> EarlierSearches:
        return EarlierSearches()


class FollowingThreshold(FixedThreshold):
    _gallery: StoredGallery
    _searches: tuple[int, EarlierSearches] | None = None  # With the gallery's lineage.

    def is_only_recalled(self) -> bool:
        return self._latest is not None and self._searches is None

    def _rests_on_the_sample(self) -> bool:
        return self._strangers is None and self._settings.threshold is None

    def _basis(self) -> object:
        gallery = self._gallery
        return gallery.lineage, gallery.mark_of_scored() if self._rests_on_the_sample() else gallery.revision

    def _choice(self) -> Choice:
        is_known = self._model is None or self._model.sha256 is not None
        if not (is_known and self._rests_on_the_sample() and self._gallery.size() >= _LARGE):
            return self._searched()
        choice = self._recalled()
        if choice is None:
            choice = self._searched()
            self._remember(choice)
        return choice

    def _earlier(self) -> EarlierSearches:
        if self._searches is None or self._searches[0] != self._gallery.lineage:
            self._searches = self._gallery.lineage, EarlierSearches()
        return self._searches[1]

    def _file(self) -> Path:
        """One for each gallery and its settings."""
        model = self._model and self._model.sha256
        key = [__version__, self._gallery.store.about, model, dataclasses.asdict(self._settings)]
        return storage.cache_folder() / "thresholds" / storage.digest([json.dumps(key).encode()])

    def _remember(self, choice: Choice) -> None:
        warnings = [(code_of(each), each) for each in choice.warnings if code_of(each) != "enrolled_twice"]
        record = [self._gallery.mark_of_scored(), float(choice.threshold), choice.origin, warnings]
        with contextlib.suppress(OSError), storage.staged(self._file()) as partial:  # It may be read-only.
            partial.write_text(json.dumps(record))

    def _recalled(self) -> Choice | None:
        try:
            mark, threshold, origin, warnings = json.loads(self._file().read_text())
        except (OSError, ValueError):
            return None
        if mark != self._gallery.mark_of_scored():
            return None
        notes: list[str] = [Note(*each) for each in warnings]
        return Choice(threshold, f"earlier {origin}", notes, no_duplicates(self._gallery))
