"""Opens and describes ONNX files, with the onnx extra."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from tffair import formats
from tffair.errors import InputError
from tffair.serving.metadata import ExportMetadata

_KEY = "tffair"  # Among an ONNX file's metadata.


def require_onnx(purpose: str, *further: str) -> None:
    if any(importlib.util.find_spec(name) is None for name in ("onnx", "onnxruntime", *further)):
        raise InputError(f"{purpose} needs the onnx extra: pip install 'tffair[onnx]'.")


def save_described(model: Any, metadata: ExportMetadata, file: Path) -> None:
    import onnx  # An optional extra.

    text = json.dumps({**metadata, "format": formats.EXPORT.number})
    onnx.helper.set_model_props(
        model, {**{each.key: each.value for each in model.metadata_props}, _KEY: text}
    )
    onnx.save(model, file, "protobuf")


def description_of(session: Any, path: Path) -> ExportMetadata | None:
    """None for a file that tffair did not write."""
    if (text := session.get_modelmeta().custom_metadata_map.get(_KEY)) is None:
        return None
    metadata = json.loads(text)
    formats.EXPORT.check(metadata.get("format"), path)
    return metadata


def onnx_session(path: Path) -> Any:
    require_onnx(f"Reading {path}")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        raise InputError(f"Cannot load {path} as an ONNX model: {str(error).strip()}") from None


def copy_onnx(source: Path, target: Path) -> None:
    """Weights that lie in files of their own go into the one file."""
    import onnx  # An optional extra.

    onnx.save(onnx.load(source, "protobuf"), target, "protobuf")


def external_files(model: Path) -> list[Path]:
    """Those beside it that hold its weights."""
    import onnx  # An optional extra.

    tensors = onnx.load(model, "protobuf", load_external_data=False).graph.initializer
    places = {entry.value for each in tensors for entry in each.external_data if entry.key == "location"}
    return [model.parent / place for place in sorted(places)]
