"""Faces that a program holds in memory, as a set to search for or to enrol."""

from typing import Any

import numpy as np
import pandas as pd

from tffair.errors import InputError
from tffair.gallery.face_sets import FaceSet
from tffair.images.faces import FaceSettings
from tffair.images.given import Channels
from tffair.images.guards import describe_reasons
from tffair.inference.face_model import FaceModel
from tffair.inference.given_faces import GivenFaces
from tffair.notes import Note


def faces_in_memory(
    flag: str,
    given: Any,
    model: FaceModel | None,
    settings: FaceSettings,
    channels: Channels,
    before_remedy: bool,
) -> FaceSet:
    """They have no paths. As probes, they go by their places."""
    if model is None:
        raise InputError(f"--{flag} holds images, so --model is needed.")
    through = GivenFaces(model, settings, channels)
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
