"""Faces that a program holds in memory, as a set to search for or to enrol."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tffair.errors import InputError
from tffair.images.faces import FaceReader, FaceSettings
from tffair.images.given import Channels
from tffair.images.guards import describe_reasons
from tffair.inference.face_model import FaceModel
from tffair.inference.given_faces import GivenFaces
from tffair.notes import Note
from tffair.searching.face_sets import FaceSet


class Readers:
    """Gives each call a reader whose notes are its own. They share one detector, which is slow to open."""

    def __init__(self, model: FaceModel | None, settings: FaceSettings) -> None:
        self._model = model
        self._settings = settings
        self._opening = threading.Lock()
        self._first: FaceReader | None = None

    def __call__(self) -> FaceReader:
        assert self._model is not None
        with self._opening:
            self._first = self._first or self._model.reader(self._settings)
        reader = copy.copy(self._first)
        reader.locate = self._first.locate  # type: ignore[method-assign]
        return reader


class _Uploads(GivenFaces):
    def __init__(
        self,
        model: FaceModel,
        settings: FaceSettings,
        channels: Channels,
        open_reader: Callable[[], FaceReader],
    ) -> None:
        super().__init__(model, settings, channels)
        self._open_reader = open_reader

    @property
    def reader(self) -> FaceReader:
        if self._reader is None:
            self._reader = self._open_reader()
        return self._reader


def faces_in_memory(
    flag: str,
    given: Any,
    model: FaceModel | None,
    settings: FaceSettings,
    channels: Channels,
    before_remedy: bool,
    open_reader: Callable[[], FaceReader],
) -> FaceSet:
    """They have no paths. As probes, they go by their places."""
    if model is None:
        raise InputError(f"--{flag} holds images, so --model is needed.")
    through = _Uploads(model, settings, channels, open_reader)
    faces = through.parsed(given)
    scorer = model.before_remedy if before_remedy else model
    if before_remedy:
        rows, reasons = through.encoded(faces, keeps_batch=True)
    else:
        rows, reasons = through.embedded(faces, None, keeps_batch=True)

    places = np.arange(len(reasons))
    refused = pd.DataFrame({"name": places, "reason": reasons})[reasons != ""]
    notes = list(through.notes)
    if len(refused):
        if not len(rows) and flag != "probes":
            raise InputError(f"No face of --{flag} can be used: {describe_reasons(reasons)}.")
        text = (
            f"{len(refused):,} of these faces cannot be used, and match nobody: {describe_reasons(reasons)}."
        )
        notes.append(Note("refused_faces", text))
    is_named = flag in ("probes", "gallery")
    return FaceSet(
        rows,
        scorer.metric,
        scorer.origin,
        places[reasons == ""] if is_named else None,
        notes,
        scorer.knows_metric,
        refused=refused if is_named else None,
    )
