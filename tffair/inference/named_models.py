"""The encoders that `--model` names without their file: on the Hugging Face Hub, or in a pack."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tffair import storage
from tffair.console import printing, say
from tffair.errors import InputError
from tffair.hub import HubFile
from tffair.images import detection
from tffair.inference.feeding import MIDDLE_GREY
from tffair.inference.metadata import METADATA
from tffair.inference.onnx_models import graph_alone
from tffair.inference.settings import ModelSettings
from tffair.notes import Note, say_notes

# A Path turns the two slashes after hf: into one.
_ON_THE_HUB = re.compile(
    r"hf:/+(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<name>.+\.onnx)", re.I
)
_MANIFEST = "manifest.json"
_OF_OTHER_MODELS = ("debias.json", "config.json", "saved_model.pb", str(METADATA))
# The rules by which insightface tells a pack's files apart, and its scalings as (mean, std).
_FEWEST_DETECTOR_OUTPUTS = 5
_SMALLEST_INPUT = 112
_LANDMARKS_INPUT = 192
_FIRST_NODES = 8
_USUAL_SCALING = (MIDDLE_GREY, MIDDLE_GREY)
_NO_SCALING = (0.0, 1.0)


class Published(NamedTuple):
    """It takes RGB, with this `scaling`, and is scored by the cosine."""

    file: HubFile
    title: str
    megabytes: int
    licence: str
    scaling: tuple[float, float]


PUBLISHED = {
    "sface": Published(
        HubFile(
            "opencv/face_recognition_sface",
            "face_recognition_sface_2021dec.onnx",
            "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
            "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        ),
        "OpenCV's SFace",
        39,
        "Apache 2.0",
        _NO_SCALING,
    ),
    "auraface": Published(
        HubFile(
            "fal/AuraFace-v1",
            "glintr100.onnx",
            "af6d057c9b0ec4071d4c49c80e3539258798b609",
            "a7933ea5330113b01c9b60351d8f4c33003f145d8470ac5f0e52ee2effe25c60",
        ),
        "fal's AuraFace",
        261,
        "Apache 2.0",
        _USUAL_SCALING,
    ),
}


class Named(NamedTuple):
    """The encoder's `file`, the `flags` that it implies, and the `detector` that it brings."""

    file: Path
    flags: Mapping[str, Any]
    detector: Path | None = None

    def settings(self, given: ModelSettings) -> ModelSettings:
        """The user may choose another metric, but not another way to feed it."""
        flags = dict(self.flags)
        if given.named_metric is not None:
            flags.pop("metric", None)
        if "input_mean" in flags:
            flags |= {"input_standardise": False, "input_order": "rgb"}
        return dataclasses.replace(given, **flags)


def find_named(source: str | os.PathLike) -> Named | None:
    """None for any other model. A file or a folder of the same name comes first."""
    name = os.fspath(source)
    path = Path(source).expanduser()
    if path.exists():
        return _read_pack(path) if path.is_dir() else None
    if name.lower() in PUBLISHED:
        return _published(PUBLISHED[name.lower()])
    return _on_the_hub(name) if name.lower().startswith("hf:") else None


def _by_cosine(mean: float, std: float) -> dict[str, Any]:
    return {"metric": "cosine", "input_mean": (mean,), "input_std": (std,)}


def _published(model: Published) -> Named:
    file = storage.cache_folder() / model.file.name
    if not file.exists():
        say(f"Downloading {model.title} ({model.megabytes} MB) from {model.file.repository}.")
        model.file.download(file, f"If you have that file, put it at {file}.")
        with printing():  # Whoever uses it must see this once, even in a program.
            say(
                f"{model.title} is under the licence {model.licence}. Read its terms, and what it was "
                f"trained on, in {model.file.repository} on the Hugging Face Hub."
            )
    return Named(file, _by_cosine(*model.scaling))


def _on_the_hub(address: str) -> Named:
    """The first download is kept, since a newer file would give other embeddings."""
    found = _ON_THE_HUB.fullmatch(address)
    if found is None:
        raise InputError("A model on the Hub is named as hf://OWNER/REPO/FILE.onnx, or with REPO@REVISION.")
    remote = HubFile(**found.groupdict())
    file = storage.cache_folder() / "models" / storage.digest([repr(tuple(remote)).encode()])[:16]
    file /= Path(remote.name).name
    if not file.exists():
        say(f"Downloading {remote.name} from {remote.repository}. Its licence is in that repository.")
        remote.download(file, "Check the name, or download it yourself and give that file as --model.")
    return Named(file, {})


def _read_pack(folder: Path) -> Named | None:
    """An insightface pack, such as buffalo_l, or None. It may lie in a further folder of its own name."""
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


def _of_manifest(folder: Path, tasks: dict[str, Any]) -> Named:
    detector = None
    if "detection" in tasks and _scaling_in(tasks["detection"], detection.SCALING) == detection.SCALING:
        detector = folder / tasks["detection"]["file"]
    else:
        text = f"{folder} has no detector that tffair can run, so tffair uses its default one."
        say_notes([Note("pack_without_detector", text)])
    recognition = tasks["recognition"]
    mean, std = _scaling_in(recognition, _USUAL_SCALING)
    return Named(folder / recognition["file"], _by_cosine(mean, std), detector)


def _scaling_in(task: dict[str, Any], usual: tuple[float, float]) -> tuple[float, float]:
    if "preprocessing" not in task:
        return usual
    scaling = task["preprocessing"]
    return _NO_SCALING if scaling == "embedded" else (float(scaling["mean"]), float(scaling["std"]))


def _of_files(folder: Path, files: list[Path]) -> Named | None:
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
    return Named(encoder, _by_cosine(*scaling), detectors[0])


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
