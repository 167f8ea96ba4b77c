"""Opens what `--model` names."""

import functools
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair.data.protocol import Protocol
from tffair.discovery import load_plugins
from tffair.errors import InputError
from tffair.serving.foreign import ForeignEncoder
from tffair.serving.loading import Embedder, ServedEncoder
from tffair.serving.metadata import METADATA
from tffair.serving.settings import MODEL_HELP, ForeignSettings
from tffair.serving.versions import newest_version
from tffair.training.run_folder import RunFolder


def open_model(model: Any, flags: Mapping[str, Any]) -> Embedder:
    """Always loads an export, so that what is measured is what would be served."""
    mirror, metric = flags.get("mirror"), flags.get("metric")
    foreign = functools.partial(
        ForeignEncoder, settings=ForeignSettings.from_flags(flags), mirror=mirror or "none", metric=metric
    )
    if not isinstance(model, str | os.PathLike):
        if not callable(model):
            raise InputError(
                f"A model must be a path, a Keras model or a function, not {type(model).__name__}."
            )
        return foreign(model)
    path = Path(model).expanduser()
    if (own := _open_own(path, mirror, flags)) is not None:
        if metric not in (None, "cosine"):
            raise InputError(
                f"{path} is one of tffair's own models, which are scored by cosine. With several models, "
                "--metric takes one for each."
            )
        return own
    path = path / str(version) if (version := newest_version(path)) else path
    if not ((path.is_file() and path.suffix.lower() == ".onnx") or (path / "saved_model.pb").is_file()):
        raise InputError(f"{path} is neither a run folder nor a SavedModel's folder nor an .onnx file.")
    return foreign(path)


def _open_own(path: Path, mirror: str | None, flags: Mapping[str, Any]) -> Embedder | None:
    if not path.exists():
        raise InputError(f"--model={path} does not exist. {MODEL_HELP}")
    run = RunFolder(path)
    # Other libraries save a config.json beside their models too.
    if run.exists() and not (path / "saved_model.pb").exists():
        if run.encoder.exists() and mirror in (None, run.mirror):
            return ServedEncoder(run.encoder)
        with tempfile.TemporaryDirectory() as folder:
            load_plugins(flags.get("plugins"))
            return RunFolder.finished(path).export(Path(folder, "encoder"), mirror)
    if version := newest_version(path):
        path /= str(version)
    if (path / METADATA).is_file():
        served = ServedEncoder(path)
        if mirror not in (None, served.facts["mirror"]):
            raise InputError(
                f"{path} was exported with --mirror={served.facts['mirror']}, which is in its graph. "
                f"For --mirror={mirror}, give --model the run folder."
            )
        return served
    return None


def seen_by_name(path: Any, model: Embedder, protocol: Protocol) -> list[str]:
    """A note, if `path` is a run that trained on people with the names of scored people."""
    return RunFolder(path).overlap(protocol) if model.trained_on and RunFolder(path).exists() else []
