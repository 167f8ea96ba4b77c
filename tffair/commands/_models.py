"""What the commands share: opening `--model`, and refusing the flags that their inputs give no effect."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair import stack
from tffair.images.faces import IMAGE_FLAGS
from tffair.inference import opening
from tffair.inference.face_model import FaceModel
from tffair.inference.settings import ForceSettings, ForeignSettings, FusionSettings, ModelSettings
from tffair.runtime import RuntimeSettings
from tffair.settings import options_of, refuse_flags


def _export_run(path: Path, mirror: str | None) -> FaceModel:
    stack.require_tensorflow(f"The trained run {path}")
    from tffair.training.exporting.trained import export_run_for_now

    return export_run_for_now(path, mirror)


open_model = functools.partial(opening.open_model, export_run=_export_run)
open_among_others = functools.partial(opening.open_among_others, export_run=_export_run)


def open_deployable(source: Any, flags: Mapping[str, Any]) -> FaceModel:
    """For a command that puts the model to use. Without `--force`, its own report must allow that."""
    model = open_model(source, ModelSettings.from_flags(flags))
    model.require_deployable(ForceSettings.from_flags(flags).force)
    return model


def open_if_given(model: Any, flags: Mapping[str, Any]) -> FaceModel | None:
    if model is None:
        idle = options_of([FusionSettings, ForeignSettings, ForceSettings, RuntimeSettings])
        refuse_flags(flags, idle, "without --model")
        return None
    return open_deployable(model, flags)


def refuse_idle_flags(flags: Mapping[str, Any], embeddings: Any) -> None:
    """For a command that reads either images or `--embeddings`."""
    if embeddings is None:
        refuse_flags(flags, ["array"], "without --embeddings")
    else:
        refuse_flags(flags, IMAGE_FLAGS, "to --embeddings")
