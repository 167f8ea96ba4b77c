"""Opens an ONNX file, with the onnx extra."""

from pathlib import Path
from typing import Any

from tffair.errors import InputError


def require_onnx(purpose: str) -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError:
        raise InputError(f"{purpose} needs the onnx extra: pip install 'tffair[onnx]'.") from None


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
