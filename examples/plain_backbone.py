"""A backbone: three strided convolutions, without shortcuts.

tffair train --plugins=examples/plain_backbone.py --backbone=plain
"""

import tensorflow as tf

from tffair.layers import BatchNorm
from tffair.plugins import keras, register_backbone


@register_backbone("plain", height=48, width=48)
def plain(images: tf.Tensor) -> tf.Tensor:
    """tffair adds dropout, the dense layer and the last BatchNorm, which turn the maps into an embedding."""
    maps = images
    for filters in (16, 32, 64):
        maps = keras.layers.Conv2D(filters, 3, strides=2, padding="same")(maps)
        maps = keras.layers.ReLU()(BatchNorm()(maps))
    return maps
