"""Reads PyTorch weights that were saved as safetensors: insightface's, AdaFace's and CVLface's."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import load_file

from tffair.errors import InputError
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.weights import named_weights

SUFFIX = ".safetensors"
Tensors = dict[str, np.ndarray]
_THEIRS = {
    "kernel": "weight",
    "alpha": "weight",
    "gamma": "weight",
    "beta": "bias",
    "bias": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# By a weight's rank, our axes in PyTorch's order. PReLU's slopes are [1, 1, C] here.
_THEIR_AXES = {1: (0,), 2: (1, 0), 3: (2,), 4: (3, 2, 0, 1)}
_DEPTH_BY_THIRD_STAGE = {2: 18, 6: 34, 14: 50, 30: 100}
_IR_FIRST = "input_layer.0.weight"
_IR_NAMES = {
    "input_layer": ("conv1", "bn1", "prelu"),
    "res_layer": ("bn1", "conv1", "bn2", "prelu", "conv2", "bn3"),
    "shortcut_layer": ("downsample.0", "downsample.1"),
    "output_layer": ("bn2", None, None, "fc", "features"),
}
_MOBILE_NAMES = {"features.layers.2.": "fc.", "features.layers.3.": "features."}
_EPSILON = 1e-5  # BatchNorm's.
_REDUCTION = 16  # These networks halve the image's side four times.


def _load(path: Path) -> tuple[Tensors, str]:
    """Returns the tensors under the names of our layers, and the order of channels that is usual for them."""
    try:
        stored = load_file(path)
    except (OSError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read {path} as safetensors of float32 or float16: {error}") from None
    tensors = {
        name.removeprefix("module."): each
        for name, each in stored.items()
        if not name.endswith("num_batches_tracked")
    }
    if first := next((name for name in tensors if name.endswith(_IR_FIRST)), None):
        prefix = first.removesuffix(_IR_FIRST)  # What lacks it belongs to the head.
        own = {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
        return _from_ir(own), "rgb" if prefix.endswith("net.") else "bgr"
    for theirs, ours in _MOBILE_NAMES.items():
        tensors = {name.replace(theirs, ours): each for name, each in tensors.items()}
    if "conv_sep.layers.0.weight" in tensors and "fc.weight" in tensors:
        tensors["fc.bias"] = np.zeros(len(tensors["fc.weight"]))
    return tensors, "rgb"


def _from_ir(tensors: Tensors) -> Tensors:
    """Renames an IR network's tensors, and adds neutral ones for its first shortcut and last BatchNorm."""
    shortcuts = (re.match(r"body\.(\d+)\.shortcut", name) for name in tensors)
    entries = sorted({0, *(int(found[1]) for found in shortcuts if found)})  # Each stage's first block.

    def rename(found: re.Match[str]) -> str:
        block = found[1]
        names = _IR_NAMES[found[2]]
        place = int(found[3])
        if place >= len(names) or names[place] is None:
            return found[0]
        if block is None:
            return f"{names[place]}."
        stage = int(np.searchsorted(entries, int(block), side="right"))
        return f"layer{stage}.{int(block) - entries[stage - 1]}.{names[place]}."

    pattern = rf"^(?:body\.(\d+)\.)?({'|'.join(_IR_NAMES)})\.(\d+)\."
    renamed = {re.sub(pattern, rename, name): each for name, each in tensors.items()}
    width = len(tensors[_IR_FIRST])
    size = len(renamed.get("features.running_mean", ()))
    neutral = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1 - _EPSILON}
    return {
        "layer1.0.downsample.0.weight": np.eye(width)[..., None, None],
        **{f"layer1.0.downsample.1.{name}": np.full(width, value) for name, value in neutral.items()},
        **{f"features.{name}": np.full(size, neutral[name]) for name in ("weight", "bias")},
        **renamed,
    }


def _encoder_flags(tensors: Tensors) -> dict[str, Any]:
    if np.ndim(tensors.get("fc.weight", 0)) != 2:
        return {}
    size, inputs = tensors["fc.weight"].shape
    if (last := tensors.get("features.layers.0.layers.0.weight")) is not None:
        return {
            "backbone": "mobilefacenet",
            "embedding_size": size,
            "image_size": _REDUCTION * last.shape[-1],
        }
    blocks = len({name.split(".")[1] for name in tensors if name.startswith("layer3.")})
    if blocks not in _DEPTH_BY_THIRD_STAGE:
        return {}
    return {
        "backbone": f"iresnet{_DEPTH_BY_THIRD_STAGE[blocks]}",
        "embedding_size": size,
        "image_size": _REDUCTION * math.isqrt(inputs // 512),
    }


def implied_flags(path: Path) -> dict[str, Any]:
    tensors, order = _load(path)
    return {**_encoder_flags(tensors), "input_order": order}


def read_weights(path: Path, settings: EncoderSettings, is_bgr: bool = False) -> Tensors:
    """Returns the weights of a plain encoder of these `settings`, under its names."""
    tensors = _load(path)[0]
    encoder = Encoder(settings)
    weights = Tensors()
    used = set[str]()
    height, width, channels = encoder.backbone.output_shape[1:]

    def refuse(problem: str) -> InputError:
        flags = " ".join(f"--{flag}={value}" for flag, value in _encoder_flags(tensors).items())
        known = "an insightface IResNet or MobileFaceNet, or of AdaFace's or CVLface's IR network"
        advice = f"It looks like {flags}." if flags else f"It must hold the state_dict of {known}."
        return InputError(f"{path} does not fit the {settings.backbone} encoder: {problem}. {advice}")

    for ours, weight in named_weights([encoder]).items():
        *_, layer, kind = ours.split("/")
        name = f"{layer}.{_THEIRS[kind]}"
        shape = tuple(weight.shape)
        if name not in tensors:
            raise refuse(f"it lacks the tensor {name}")
        wanted = tuple(shape[axis] for axis in _THEIR_AXES[len(shape)])
        if (tensor := tensors[name].astype(np.float32)).shape != wanted:
            raise refuse(f"the tensor {name} has the shape {list(tensor.shape)}, not {list(wanted)}")
        if not np.isfinite(tensor).all():
            raise InputError(f"In {path}, the tensor {name} is not finite.")
        if name == "fc.weight":
            tensor = tensor.reshape(-1, channels, height, width)  # PyTorch flattens the channels first.
        if not used:  # The first kernel. Their input is divided by 127.5, and ours by 128.
            tensor = tensor[:, :: -1 if is_bgr else 1] * (128 / 127.5)
        weights[ours] = (tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor).reshape(shape)
        used.add(name)
    if spare := sorted(tensors.keys() - used):
        raise refuse(f"the tensor {spare[0]} has no place in it")
    return weights
