"""Convolutional backbones: scaled images [B, H, W, 3] to a normalised feature map.

Layer names are stored in checkpoints, so they never change. The IResNets' follow insightface's.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tffair.layers.activation import PReLU
from tffair.layers.normalisation import BatchNorm
from tffair.layers.winograd import Conv2D
from tffair.models.adaptation import Adapter

_WIDTHS = (64, 128, 256, 512)


def _conv(x: tf.Tensor, filters: int, name: str, size: int = 3, stride: int = 1) -> tf.Tensor:
    if size == 1:
        # On some Intel CPUs, oneDNN's gradient of a strided 1x1 convolution writes outside its buffer.
        # A pool of one pixel subsamples several times faster than a slice.
        x, stride = keras.layers.AveragePooling2D(1, stride, name=f"{name}.subsample")(x), 1
    if stride > 1:
        # At stride 2, "same" pads an even side only at its end. The field's networks pad both ends.
        x = keras.layers.ZeroPadding2D(size // 2, name=f"{name}.pad")(x)
    padding = "valid" if stride > 1 else "same"
    return Conv2D(filters, size, stride, padding, use_bias=False, name=name)(x)


def _prelu(x: tf.Tensor, name: str) -> tf.Tensor:
    return PReLU(keras.initializers.Constant(0.25), shared_axes=[1, 2], name=name)(x)


def _iresnet_block(x: tf.Tensor, filters: int, stride: int, name: str, conv: Callable) -> tf.Tensor:
    y = conv(BatchNorm(name=f"{name}.bn1")(x), filters, f"{name}.conv1")
    y = _prelu(BatchNorm(name=f"{name}.bn2")(y), f"{name}.prelu")
    y = BatchNorm(name=f"{name}.bn3")(conv(y, filters, f"{name}.conv2", stride=stride))
    if stride > 1:
        x = BatchNorm(name=f"{name}.downsample.1")(_conv(x, filters, f"{name}.downsample.0", 1, stride))
    return keras.layers.Add(name=f"{name}.add")([x, y])


def _iresnet(
    x: tf.Tensor, adapter: Adapter | None = None, *, blocks: Sequence[int], widths: Sequence[int] = _WIDTHS
) -> tf.Tensor:
    def gate(x: tf.Tensor, site: str) -> tf.Tensor:
        return x if adapter is None else adapter.gate(x, site)

    x = gate(_prelu(BatchNorm(name="bn1")(_conv(gate(x, "image"), widths[0], "conv1")), "prelu"), "stem")
    for stage, (count, filters) in enumerate(zip(blocks, widths, strict=True), start=1):
        for block in range(count):
            conv: Any = adapter.conv if adapter is not None and adapter.adapts(block) else _conv
            x = _iresnet_block(x, filters, 2 if block == 0 else 1, f"layer{stage}.{block}", conv)
        x = gate(x, f"layer{stage}")
    return gate(BatchNorm(name="bn2")(x), "bn2")


def _dal_unit(x: tf.Tensor, filters: int, name: str) -> tf.Tensor:
    x = BatchNorm(name=f"{name}.bn")(_conv(x, filters, f"{name}.conv"))
    return keras.layers.ReLU(name=f"{name}.relu")(x)


def _dal64(x: tf.Tensor) -> tf.Tensor:
    """Four stages, each one unit and a 2x2 max-pool, then 3, 4, 10 and 3 residual blocks of three units."""
    for stage, (count, filters) in enumerate(zip((3, 4, 10, 3), _WIDTHS, strict=True), start=1):
        x = keras.layers.MaxPool2D(name=f"stage{stage}.pool")(_dal_unit(x, filters, f"stage{stage}.entry"))
        for block in range(count):
            y = x
            for unit in range(3):
                y = _dal_unit(y, filters, f"stage{stage}.{block}.{unit}")
            x = keras.layers.Add(name=f"stage{stage}.{block}.add")([x, y])
    return BatchNorm(name="bn")(x)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """If it `adapts`, `connect` takes an `Adapter` after the images."""

    connect: Callable[..., tf.Tensor]
    height: int = 112
    width: int = 112
    adapts: bool = True


BACKBONES = {
    "small": Backbone(functools.partial(_iresnet, blocks=(1, 1, 1, 1), widths=(16, 32, 64, 128)), 48, 48),
    "iresnet18": Backbone(functools.partial(_iresnet, blocks=(2, 2, 2, 2))),
    "iresnet34": Backbone(functools.partial(_iresnet, blocks=(3, 4, 6, 3))),
    "iresnet50": Backbone(functools.partial(_iresnet, blocks=(3, 4, 14, 3))),
    "iresnet100": Backbone(functools.partial(_iresnet, blocks=(3, 13, 30, 3))),
    "dal64": Backbone(_dal64, 112, 96, adapts=False),
}
