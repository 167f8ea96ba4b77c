"""Opens `--model` for a command, which may have to export a trained run first."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair import stack
from tffair.inference import opening
from tffair.inference.face_model import FaceModel
from tffair.inference.settings import ForceSettings, ModelSettings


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
