"""The folder of an insightface pack, such as buffalo_l, which has an encoder and a detector."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tffair.errors import InputError
from tffair.inference.metadata import METADATA
from tffair.inference.onnx_models import graph_alone
from tffair.notes import Note, say_notes

_MANIFEST = "manifest.json"
_OF_OTHER_MODELS = ("debias.json", "config.json", "saved_model.pb", str(METADATA))
_FEWEST_DETECTOR_OUTPUTS = 5
_SMALLEST_INPUT = 112
_LANDMARKS_INPUT = 192
_FIRST_NODES = 8
_USUAL_SCALING = (127.5, 127.5)
_DETECTORS_SCALING = (127.5, 128.0)
_NO_SCALING = (0.0, 1.0)


class ModelPack(NamedTuple):
    """The encoder takes (grey level - `mean`) / `std`."""

    encoder: Path
    detector: Path | None
    mean: float
    std: float


def read_pack(folder: Path) -> ModelPack | None:
    """None if the folder is no pack. An archive may have unpacked into a further folder of its own name."""
    if any((folder / name).exists() for name in _OF_OTHER_MODELS):
        return None
    if (folder / folder.resolve().name).is_dir():
        folder /= folder.resolve().name
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes()) if (folder / _MANIFEST).is_file() else {}
        if "recognition" in manifest.get("tasks", ()):
            return _of_manifest(folder, manifest["tasks"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{folder / _MANIFEST} is damaged. Give --model the encoder's file.") from None
    files = sorted(folder.glob("[!.]*.onnx"))
    return _of_files(folder, files) if len(files) > 1 else None


def _of_manifest(folder: Path, tasks: dict[str, Any]) -> ModelPack:
    detector = None
    if "detection" in tasks and _scaling_in(tasks["detection"], _DETECTORS_SCALING) == _DETECTORS_SCALING:
        detector = folder / tasks["detection"]["file"]
    else:
        say_notes(
            [
                Note(
                    "pack_without_detector",
                    f"{folder} has no detector that tffair can feed, so it uses its own.",
                )
            ]
        )
    recognition = tasks["recognition"]
    return ModelPack(folder / recognition["file"], detector, *_scaling_in(recognition, _USUAL_SCALING))


def _scaling_in(task: dict[str, Any], usual: tuple[float, float]) -> tuple[float, float]:
    if "preprocessing" not in task:
        return usual
    scaling = task["preprocessing"]
    return _NO_SCALING if scaling == "embedded" else (float(scaling["mean"]), float(scaling["std"]))


def _of_files(folder: Path, files: list[Path]) -> ModelPack | None:
    """As insightface does, it tells them apart by their inputs and outputs."""
    encoders = {}
    detectors = []
    for file in files:
        graph = _graph_of(file)
        if len(graph.output) >= _FEWEST_DETECTOR_OUTPUTS:
            detectors.append(file)
        elif _is_encoder(graph):
            encoders[file] = _NO_SCALING if _scales_its_input(graph) else _USUAL_SCALING
    if not detectors or not encoders:
        return None
    if len(encoders) > 1 or len(detectors) > 1:
        names = ", ".join(file.name for file in (*encoders, *detectors))
        raise InputError(
            f"{folder} has several encoders or detectors: {names}. "
            "Name one of each, as --model and --detector."
        )
    ((encoder, scaling),) = encoders.items()
    return ModelPack(encoder, detectors[0], *scaling)


def _graph_of(file: Path) -> Any:
    try:
        return graph_alone(file)
    except Exception:  # Protobuf's errors differ between its builds.
        raise InputError(f"{file} is damaged, or is no ONNX model. Download it again.") from None


def _is_encoder(graph: Any) -> bool:
    weights = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
        return False
    _, _, height, width = (each.dim_value for each in inputs[0].type.tensor_type.shape.dim)
    return height == width >= _SMALLEST_INPUT and height != _LANDMARKS_INPUT


def _scales_its_input(graph: Any) -> bool:
    """Those from MXNet begin by subtracting and multiplying."""
    names = [node.name for node in graph.node[:_FIRST_NODES]]
    subtracts = any(name.startswith(("Sub", "_minus")) for name in names)
    return subtracts and any(name.startswith(("Mul", "_mul")) for name in names)
