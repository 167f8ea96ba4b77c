"""Keeps a store's threshold in step with its size.

A large gallery's threshold takes a while to set. So it is set with room to grow, and is kept in the user's
cache until the gallery has used that room, or has shrunk much. The cache holds nothing about any person.
"""

import contextlib
import dataclasses
import json
from typing import NamedTuple

from tffair import __version__, storage
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of
from tffair.searching.face_sets import FaceSet
from tffair.searching.galleries import StoredGallery
from tffair.searching.threshold import Choice, ThresholdSettings, choose_threshold, no_duplicates

_LARGE = 5000
_GROWTH = 0.1
_SHRINKING = 0.2


class _Set(NamedTuple):
    """A `choice`, with the gallery's size and its newest entry's number at that time."""

    choice: Choice
    size: int
    newest: int

    def allows(self, newest: int) -> bool:
        return newest - self.newest <= self.size * _growth(self.size)


def _growth(size: int) -> float:
    return _GROWTH if size >= _LARGE else 0


class FollowingThreshold:
    def __init__(
        self,
        gallery: StoredGallery,
        model: FaceModel | None,
        strangers: FaceSet | None,
        settings: ThresholdSettings,
    ) -> None:
        self._gallery = gallery
        self._strangers = strangers
        self._settings = settings
        self._for_pairs = None if model is None else model.served_score()
        self._file = None
        is_known = model is None or model.sha256 is not None
        if strangers is None and settings.threshold is None and is_known:
            key = [__version__, gallery.store.about, model and model.sha256, dataclasses.asdict(settings)]
            self._file = storage.cache_folder() / "thresholds" / storage.digest([json.dumps(key).encode()])
        self._set = self._recalled()

    def __call__(self) -> Choice:
        newest = self._gallery.store.newest()
        if self._set is None or not self._set.allows(newest):
            size = self._gallery.size()
            choice = choose_threshold(
                self._gallery, self._strangers, self._settings, self._for_pairs, _growth(size)
            )
            self._set = _Set(choice, size, newest)
            if size >= _LARGE:
                self._remember(self._set)
        return self._set.choice

    def _remember(self, latest: _Set) -> None:
        if self._file is None:
            return
        choice = latest.choice
        warnings = [(code_of(each), each) for each in choice.warnings if code_of(each) != "enrolled_twice"]
        record = [float(choice.threshold), choice.origin, warnings, latest.size, latest.newest]
        with contextlib.suppress(OSError), storage.staged(self._file) as partial:  # It may be read-only.
            partial.write_text(json.dumps(record))

    def _recalled(self) -> _Set | None:
        if self._file is None:
            return None
        try:
            threshold, origin, warnings, size, newest = json.loads(self._file.read_text())
        except (OSError, ValueError):
            return None
        if not 1 - _SHRINKING <= self._gallery.size() / size <= 1 + _GROWTH:
            return None
        notes: list[str] = [Note(*each) for each in warnings]
        return _Set(Choice(threshold, f"earlier {origin}", notes, no_duplicates(self._gallery)), size, newest)
