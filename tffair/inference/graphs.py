"""Which runtime a foreign model needs."""

from pathlib import Path
from typing import Any

from tffair import storage
from tffair.errors import InputError
from tffair.inference.encoders import Graph
from tffair.inference.onnx_models import OnnxGraph
from tffair.inference.python_models import FunctionGraph, KerasGraph, read_keras
from tffair.inference.saved_models import SavedModelGraph
from tffair.inference.settings import ForeignSettings
from tffair.runtime import RuntimeSettings, open_session

_TFLITE = "is a TFLite file, which tffair does not run. Convert it: python -m tf2onnx.convert --tflite FILE"
_HDF5 = (
    "is an HDF5 file, which may hold weights alone. Load it with the code that defines the model, write a "
    "SavedModel with model.export(FOLDER), and give that folder"
)
_PYTORCH = "looks like PyTorch's weights, which need their own code. Convert the model with torch.onnx.export"
_FROZEN = "is a TensorFlow graph. Give its SavedModel's folder, or convert it with tf2onnx"
_ADVICE = {
    ".tflite": _TFLITE,
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".pb": _FROZEN,
    ".safetensors": "holds weights alone. Import them with train --init=FILE --epochs=0",
}


def is_onnx(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".onnx"


def open_graph(source: Path | Any, settings: ForeignSettings, runtime: RuntimeSettings) -> Graph:
    if not isinstance(source, Path):
        if hasattr(source, "predict_on_batch"):
            return KerasGraph(source, settings.output_name)
        if callable(source):
            return FunctionGraph(source, settings.output_name)
        raise InputError(f"A model must be a path, a Keras model or a function, not {type(source).__name__}.")
    if is_onnx(source):
        return OnnxGraph(source, open_session(source, runtime), settings.output_name, runtime)
    if (source / "saved_model.pb").is_file():
        return SavedModelGraph(source, settings.signature, settings.output_name)
    if source.is_file():
        if source.suffix.lower() == ".keras":
            return read_keras(source, settings.output_name)
        storage.refuse_lfs_pointer(source)
        if source.suffix.lower() in _ADVICE:
            raise InputError(f"{source} {_ADVICE[source.suffix.lower()]}.")
    inside = ", ".join(sorted(file.name for file in source.glob("*.onnx"))) if source.is_dir() else ""
    raise InputError(
        f"{source} is neither a run folder nor a SavedModel's folder nor an .onnx or .keras file."
        + (f" Name the encoder in it, which has: {inside}." if inside else "")
    )
