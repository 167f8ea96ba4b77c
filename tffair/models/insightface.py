"""Reads the weights of insightface's IResNets, saved as safetensors under their own names."""

import math
from pathlib import Path

import numpy as np
import safetensors
from safetensors.numpy import load_file

from tffair.errors import InputError
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.weights import named_weights

SUFFIX = ".safetensors"
_THEIRS = {
    "kernel": "weight",
    "alpha": "weight",
    "gamma": "weight",
    "beta": "bias",
    "bias": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_DEPTH_BY_THIRD_STAGE = {2: 18, 6: 34, 14: 50, 30: 100}


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        tensors = load_file(path)
    except (OSError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read {path} as safetensors of float32 or float16: {error}") from None
    return {
        name.removeprefix("module."): tensor
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }


def _advice(tensors: dict[str, np.ndarray]) -> str:
    blocks = len({name.split(".")[1] for name in tensors if name.startswith("layer3.")})
    if blocks not in _DEPTH_BY_THIRD_STAGE or np.ndim(tensors.get("fc.weight", 0)) != 2:
        return "It must hold the state_dict of an insightface IResNet."
    size, inputs = tensors["fc.weight"].shape
    return (
        f"It looks like --backbone=iresnet{_DEPTH_BY_THIRD_STAGE[blocks]} --embedding_size={size} "
        f"--image_size={16 * math.isqrt(inputs // 512)}."
    )


def read_weights(path: Path, settings: EncoderSettings) -> dict[str, np.ndarray]:
    """Returns the weights of a plain encoder of these `settings`, under its names."""
    tensors, encoder, weights, used = _load(path), Encoder(settings), {}, set()
    height, width, channels = encoder.backbone.output_shape[1:]

    def refuse(problem: str) -> InputError:
        return InputError(
            f"{path} does not fit the {settings.backbone} encoder: {problem}. {_advice(tensors)}"
        )

    for ours, weight in named_weights([encoder]).items():
        *_, layer, kind = ours.split("/")
        name, shape = f"{layer}.{_THEIRS[kind]}", tuple(weight.shape)
        if name not in tensors:
            raise refuse(f"it lacks the tensor {name}")
        wanted = {4: (*shape[:1:-1], *shape[:2]), 2: shape[::-1]}.get(len(shape), shape[-1:])
        if (tensor := tensors[name].astype(np.float32)).shape != wanted:
            raise refuse(f"the tensor {name} has the shape {list(tensor.shape)}, not {list(wanted)}")
        if not np.isfinite(tensor).all():
            raise InputError(f"In {path}, the tensor {name} is not finite.")
        if name == "fc.weight":
            tensor = tensor.reshape(-1, channels, height, width)  # PyTorch flattens the channels first.
        if name == "conv1.weight":
            tensor = tensor * (128 / 127.5)  # Their input is divided by 127.5, and ours by 128.
        weights[ours] = (tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor).reshape(shape)
        used.add(name)
    if spare := sorted(tensors.keys() - used):
        raise refuse(f"the tensor {spare[0]} has no place in it")
    return weights
