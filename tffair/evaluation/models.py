"""Opens what `--model` names. Only encoders need TensorFlow, so it is imported where one is opened."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import formats, storage
from tffair.audit.objections import require_deployable
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.discovery import load_plugins
from tffair.errors import InputError
from tffair.evaluation.splits import seen_in_training
from tffair.serving.embedder import Embedder
from tffair.serving.metadata import METADATA
from tffair.serving.remedied.run import DebiasRun
from tffair.serving.remedied.served import OnnxExport, SavedModelExport
from tffair.serving.remedied.system import Remedied
from tffair.serving.settings import MODEL_HELP, ForeignSettings
from tffair.serving.versions import newest_version
from tffair.settings import in_json_types, options_of, refuse_flags


def open_model(model: Any, flags: Mapping[str, Any]) -> Embedder:
    opened = open_among_others(model, flags)
    require_obeyed([opened], flags)
    return opened


def open_to_serve(model: Any, flags: Mapping[str, Any]) -> Embedder:
    """For deciding with it, and not for auditing it."""
    opened = open_model(model, flags)
    require_deployable(str(model), opened.objections, flags.get("force", False))
    if "threshold" in flags:
        _require_known_scale(opened, flags)
    return opened


def _require_known_scale(model: Embedder, flags: Mapping[str, Any]) -> None:
    threshold = flags["threshold"]
    if not model.knows_metric:
        raise InputError(
            f"The model does not say what --threshold={threshold:g} is. Add --metric=cosine if it is a "
            "cosine, or --metric=euclidean if it is a distance, as dlib's is."
        )
    if isinstance(model, Remedied) and "metric" in flags:
        raise InputError(
            f"With a remedy, --threshold is on the remedy's own scale, and not on that of --metric="
            f"{flags['metric']}. Leave out --threshold to use the run's, or --metric to confirm the scale."
        )
    model.metric.require_on_scale(threshold)


def require_obeyed(models: Sequence[Embedder], flags: Mapping[str, Any]) -> None:
    """Refuses a flag on how to feed a model, if it has no effect on any of the `models`."""
    given = in_json_types(flags)
    ignored = [
        flag
        for flag in options_of([ForeignSettings])
        if flag in given and all(model.input_flags.get(flag) != given[flag] for model in models)
    ]
    refuse_flags(flags, ignored, "to this model, whose input is fixed in that respect")


def open_among_others(model: Any, flags: Mapping[str, Any]) -> Embedder:
    """Always loads an encoder's export, so that what is measured is what would be served."""
    if not isinstance(model, str | os.PathLike):
        if not callable(model):
            raise InputError(
                f"A model must be a path, a Keras model or a function, not {type(model).__name__}."
            )
        return _open_foreign(model, flags)
    path = Path(model).expanduser()
    if not path.exists():
        raise InputError(f"--model={path} does not exist. {MODEL_HELP}")
    if (remedied := open_remedied(path, flags)) is not None:
        return remedied
    if (own := _open_own(path, flags)) is not None:
        return _with_its_metric(own, path, flags)
    if not (_is_onnx(path := _newest(path)) or (path / "saved_model.pb").is_file()):
        raise InputError(f"{path} is neither a run folder nor a SavedModel's folder nor an .onnx file.")
    return _open_foreign(path, flags)


def _with_its_metric(own: Embedder, path: Path, flags: Mapping[str, Any]) -> Embedder:
    if flags.get("metric") not in (None, own.metric.name):
        raise InputError(
            f"{path} is one of tffair's own models, and is scored by {own.metric.name}. With several models, "
            "--metric takes one for each."
        )
    return own


def open_for_embeddings(path: Path, flags: Mapping[str, Any]) -> Embedder | None:
    """The model at `path`, if embeddings can pass through it."""
    if (remedied := open_remedied(path, flags)) is not None or not (path.is_dir() or _is_onnx(path)):
        return remedied
    own = _open_own(path, {})
    return None if own is None or own.takes_images else _with_its_metric(own, path, flags)


def _is_onnx(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".onnx"


def _newest(path: Path) -> Path:
    return path / str(version) if (version := newest_version(path)) else path


def _open_foreign(source: Any, flags: Mapping[str, Any]) -> Embedder:
    from tffair.serving.foreign import ForeignEncoder

    settings = ForeignSettings.from_flags(flags)
    return ForeignEncoder(source, settings, flags.get("mirror") or "none", flags.get("metric"))


def open_remedied(path: Path, flags: Mapping[str, Any]) -> Remedied | None:
    """A debias run or its export, if `path` is one."""
    model: Remedied | None = None
    if DebiasRun.is_at(path):
        model = DebiasRun(path)
    elif _is_onnx(path):
        model = OnnxExport.open(path)
    elif (described := (path := _newest(path)) / METADATA).is_file():
        metadata = storage.read_json(described, formats.EXPORT)
        if "remedy" in metadata:
            is_saved_model = (path / "saved_model.pb").exists()
            model = (
                SavedModelExport(path, metadata) if is_saved_model else OnnxExport.open(path / "model.onnx")
            )
    if model is not None:
        own = {"metric": model.metadata["remedy"]["metric"], "mirror": model.facts.get("mirror", "none")}
        for flag in (flag for flag, value in own.items() if flags.get(flag) not in (None, value)):
            raise InputError(
                f"{path} was fitted with --{flag}={own[flag]}, and works with no other. Leave it out."
            )
    return model


def _open_own(path: Path, flags: Mapping[str, Any]) -> Embedder | None:
    from tffair.serving.loading import OnnxEncoder, ServedEncoder
    from tffair.training.run_folder import RunFolder

    run, mirror = RunFolder(path), flags.get("mirror")
    # Other libraries save a config.json beside their models too.
    if run.exists() and not (path / "saved_model.pb").exists():
        load_plugins(flags.get("plugins"))
        return run.served(mirror)
    path = _newest(path)
    served: ServedEncoder | None = None
    if (path / METADATA).is_file() and (path / "model.onnx").is_file():
        path /= "model.onnx"
    if _is_onnx(path):
        served = OnnxEncoder.open(path)
    elif (path / METADATA).is_file():
        served = ServedEncoder(path)
    if served is not None and mirror not in (None, served.facts["mirror"]):
        raise InputError(
            f"{path} was exported with --mirror={served.facts['mirror']}, which is in its graph. "
            f"For --mirror={mirror}, give --model the run folder."
        )
    return served


def seen_before(
    path: Any, model: Embedder | None, index: Index | None, protocol: Protocol, splits: np.ndarray | None
) -> list[str]:
    """A note, if the model at `path` may have learnt from scored people. `splits` are its own."""
    by_name = model.overlap(protocol.rated) if isinstance(model, DebiasRun) else []
    if model is not None and model.trained_on and not isinstance(model, Remedied):
        from tffair.serving.loading import ServedEncoder
        from tffair.training.run_folder import RunFolder

        assert isinstance(model, ServedEncoder)
        run = RunFolder(model.folder.parent if path is None else Path(path))
        by_name = run.overlap(protocol) if run.exists() else []
    return by_name if by_name and splits is None else seen_in_training(index, protocol, splits) or by_name
