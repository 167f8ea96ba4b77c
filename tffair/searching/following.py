"""Keeps a store's threshold in step with who is enrolled.

A few people who are unlike the others can need a much stricter threshold, so it is set again after any
change. A large gallery's takes a while to set, and is kept in the user's cache until the next change. The
cache holds nothing about any person.
"""

import contextlib
import dataclasses
import json
from pathlib import Path

from tffair import __version__, storage
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of
from tffair.searching.face_sets import FaceSet
from tffair.searching.galleries import StoredGallery
from tffair.searching.stores.base import Revision
from tffair.searching.threshold import Choice, ThresholdSettings, choose_threshold, no_duplicates

_LARGE = 5000


class FollowingThreshold:
    def __init__(
        self,
        gallery: StoredGallery,
        model: FaceModel | None,
        strangers: FaceSet | None,
        settings: ThresholdSettings,
    ) -> None:
        self._gallery = gallery
        self._model = model
        self._strangers = strangers
        self._settings = settings
        self._latest: tuple[Revision, Choice] | None = None
        is_known = model is None or model.sha256 is not None
        self._may_be_kept = strangers is None and settings.threshold is None and is_known

    def __call__(self) -> Choice:
        revision = self._gallery.revision
        if self._latest is None or self._latest[0] != revision:
            self._latest = None  # It may name somebody who has been erased, even if choosing fails.
            is_kept = self._may_be_kept and revision.size >= _LARGE
            choice = self._recalled(revision) if is_kept else None
            if choice is None:
                choice = choose_threshold(self._gallery, self._strangers, self._settings, self._model)
                if is_kept:
                    self._remember(revision, choice)
            self._latest = revision, choice
        return self._latest[1]

    def _file(self) -> Path:
        """One for each gallery and its settings."""
        model = self._model and self._model.sha256
        key = [__version__, self._gallery.store.about, model, dataclasses.asdict(self._settings)]
        return storage.cache_folder() / "thresholds" / storage.digest([json.dumps(key).encode()])

    def _remember(self, revision: Revision, choice: Choice) -> None:
        warnings = [(code_of(each), each) for each in choice.warnings if code_of(each) != "enrolled_twice"]
        record = [_mark(revision), float(choice.threshold), choice.origin, warnings]
        with contextlib.suppress(OSError), storage.staged(self._file()) as partial:  # It may be read-only.
            partial.write_text(json.dumps(record))

    def _recalled(self, revision: Revision) -> Choice | None:
        try:
            mark, threshold, origin, warnings = json.loads(self._file().read_text())
        except (OSError, ValueError):
            return None
        if mark != _mark(revision):
            return None
        notes: list[str] = [Note(*each) for each in warnings]
        return Choice(threshold, f"earlier {origin}", notes, no_duplicates(self._gallery))


def _mark(revision: Revision) -> str:
    return storage.digest([repr(tuple(revision)).encode()])
