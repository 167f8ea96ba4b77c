"""Max-pooling that XLA can differentiate with deterministic ops on."""

import functools
import itertools
from collections.abc import Sequence

import tensorflow as tf

from tffair.layers.by_groups import traces_for_xla
from tffair.stack import keras


def max_pool(maps: tf.Tensor, size: Sequence[int], strides: Sequence[int]) -> tf.Tensor:
    """Without padding. Of equal values, the first in the window takes the gradient."""
    if not traces_for_xla():
        return tf.nn.max_pool2d(maps, size, strides, "VALID")
    down, across = (side - window + 1 for side, window in zip(maps.shape[1:3], size, strict=True))
    taps = (
        maps[:, y : y + down : strides[0], x : x + across : strides[1]]
        for y, x in itertools.product(*map(range, size))
    )
    return functools.reduce(tf.maximum, taps)


class MaxPool2D(keras.layers.MaxPool2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return max_pool(inputs, self.pool_size, self.strides)
