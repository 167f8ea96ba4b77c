"""A plug-in with the backbone of GAC's positive control, which is too narrow to serve four groups at once."""

import dataclasses

import tensorflow as tf

from tffair.layers import BatchNorm
from tffair.layers.activation import PReLU
from tffair.models.backbones import BACKBONES, Hooks
from tffair.plugins import keras, register_backbone

CHANNELS = 16
STAGES = 3


def _activate(maps: tf.Tensor, name: str) -> tf.Tensor:
    maps = BatchNorm(name=f"{name}.bn")(maps)
    return PReLU(keras.initializers.Constant(0.25), shared_axes=[1, 2], name=f"{name}.prelu")(maps)


@register_backbone("narrow", height=32, width=32)
def narrow(images: tf.Tensor, hooks: Hooks | None = None) -> tf.Tensor:
    """Four strided convolutions. As in the paper, the stem's has no masks."""
    hooks = hooks or Hooks()
    maps = Hooks().conv(0, hooks.after("image", images), CHANNELS, "stem.conv", stride=2)
    maps = hooks.after("stem", _activate(maps, "stem"))
    for stage in range(1, STAGES + 1):
        name = f"layer{stage}"
        maps = hooks.conv(0, maps, CHANNELS, f"{name}.conv", stride=2)
        maps = hooks.after(name, _activate(maps, name))
    return maps


BACKBONES["narrow"] = dataclasses.replace(BACKBONES["narrow"], takes_hooks=True)
