"""Stand-ins for two of Keras's layers, whose own gradients are missing on some devices.

The grouped convolution has a gradient on CPUs, and needs no XLA. The max-pooling has one under XLA with
deterministic ops on.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tffair.layers.switches import for_xla
from tffair.stack import keras


class GroupedConv2D(keras.layers.Layer):
    """Without padding or bias. The kernel is [height, width, channels of a group, filters].

    It convolves each channel with its group's filters, depthwise, and then adds up each group's channels.
    """

    def __init__(
        self,
        filters: int,
        groups: int,
        size: Sequence[int],
        stride: int = 1,
        dilations: Sequence[int] = (1, 1),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.groups = groups
        self.size = tuple(size)
        self.stride = stride
        self.dilations = tuple(dilations)

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = [*self.size, input_shape[-1] // self.groups, self.filters]
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="he_normal")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        channels = self.kernel.shape[2]
        filters = self.filters // self.groups
        kernel = tf.transpose(tf.reshape(self.kernel, [-1, channels, self.groups, filters]), [0, 2, 1, 3])
        kernel = tf.reshape(kernel, [*self.size, -1, filters])
        maps = tf.nn.depthwise_conv2d(
            inputs, kernel, [1, self.stride, self.stride, 1], "VALID", dilations=self.dilations
        )
        if channels == 1:
            return maps
        sums = tf.reduce_sum(tf.reshape(maps, [-1, channels, filters]), axis=1)
        return tf.reshape(sums, [-1, *maps.shape[1:3], self.filters])


def max_pool(maps: tf.Tensor, size: Sequence[int], strides: Sequence[int]) -> tf.Tensor:
    """Without padding. Of equal values, the first in the window takes the gradient."""
    if not for_xla:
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
