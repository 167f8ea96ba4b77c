"""Layers with weights for each group (Gong, Liu and Jain, CVPR 2021).

Each maps `(maps [B, H, W, C], labels [B])` to maps. A label is a number from 0 to `groups` - 1. The groups'
weights are the variable `table` [groups, ...], and all groups start alike.

With `neutral`, the table starts at zero, where the layer acts as if it had none. Weight decay then pulls
towards the plain network. Without it, the start and the formula are the paper's.
"""

import contextlib
import contextvars
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tffair.layers.base import one_for_each_row, serialisable
from tffair.layers.winograd import conv2d
from tffair.stack import keras

Inputs = Sequence[tf.Tensor]
_STATIC = contextvars.ContextVar("static_shapes", default=False)


@contextlib.contextmanager
def static_shapes() -> Iterator[None]:
    """Inside, no shape depends on the labels, so XLA compiles `AdaptiveConv2D` once for all batches."""
    token = _STATIC.set(True)
    try:
        yield
    finally:
        _STATIC.reset(token)


def traces_for_xla() -> bool:
    return _STATIC.get()


def in_label_order(function: Callable[[Inputs], tf.Tensor], rows: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Applies `function` to the rows and labels sorted by label, and restores the order of its result."""

    def move(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        # Along a later axis, a gather has a dense gradient. A deterministic scatter would leave the GPU.
        return tf.ensure_shape(tf.gather(values[None], places, axis=1)[0], values.shape)

    order = tf.argsort(labels, stable=True)
    return move(function((move(rows, order), tf.gather(labels, order))), tf.math.invert_permutation(order))


class Adaptive(keras.layers.Layer):
    def __init__(self, groups: int, neutral: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = groups
        self.neutral = neutral

    def add_table(self, shape: Sequence[int], draw: Callable[[], tf.Tensor]) -> None:
        def start(shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
            return tf.zeros(shape, dtype) if self.neutral else tf.broadcast_to(draw(), shape)

        self.table = self.add_weight(
            name="table", shape=[self.groups, *shape], initializer=start, experimental_autocast=False
        )

    def for_rows(self, values: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Picks each row's entry of `values` [groups, ...]."""
        return tf.cast(tf.tensordot(tf.one_hot(labels, self.groups), values, 1), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "groups": self.groups, "neutral": self.neutral}


@serialisable
class AdaptiveConv2D(Adaptive):
    """Convolves a row of group g with `kernel * mask[g]`, without bias, after padding by `size // 2`.

    All filters share a mask [size, size, C]. It is `table[g]`, or with `neutral` 1 + `table[g]`.
    `presorted` promises labels in rising order, which saves two copies of the batch.
    """

    def __init__(
        self,
        filters: int,
        groups: int,
        size: int = 3,
        stride: int = 1,
        presorted: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(groups, **kwargs)
        if size % 2 == 0:
            raise ValueError(f"The kernel's size must be odd, not {size}.")
        self.filters, self.size, self.stride, self.presorted = filters, size, stride, presorted

    def build(self, input_shape: Sequence[tf.TensorShape]) -> None:
        shape = [self.size, self.size, input_shape[0][-1]]
        self.kernel = self.add_weight(
            name="kernel",
            shape=[*shape, self.filters],
            initializer="glorot_uniform",
            experimental_autocast=False,
        )
        # The mean of one Xavier-normal draw for each group.
        deviation = math.sqrt(2 / (self.size**2 * (shape[-1] + self.groups)) / self.groups)
        self.add_table(shape, lambda: tf.random.normal(shape, stddev=deviation))

    def call(self, inputs: Inputs) -> tf.Tensor:
        inputs = inputs[0], one_for_each_row(inputs[1], "labels")
        if traces_for_xla():
            return self._by_taps(*inputs)
        return self._by_groups(inputs) if self.presorted else in_label_order(self._by_groups, *inputs)

    def _masks(self) -> tf.Tensor:
        return self.table + float(self.neutral)

    def _padded(self, maps: tf.Tensor) -> tf.Tensor:
        return tf.pad(maps, [[0, 0], [self.size // 2] * 2, [self.size // 2] * 2, [0, 0]])

    def _by_groups(self, inputs: Inputs) -> tf.Tensor:
        """One convolution for each group's stretch of the sorted batch: the arithmetic of a plain layer."""
        maps, labels = inputs
        counts = tf.reduce_sum(tf.one_hot(labels, self.groups, dtype=tf.int32), axis=0)
        stride = self.stride
        if self.size == 1:
            # The same result, without the strided 1x1 kernel that oneDNN can crash in.
            maps, stride = maps[:, ::stride, ::stride], 1
        maps, padding = (maps, "SAME") if stride == 1 else (self._padded(maps), "VALID")
        outputs, masks = [], tf.unstack(self._masks())
        for group, part in enumerate(tf.split(maps, counts, num=self.groups)):
            kernel = tf.cast(self.kernel * masks[group][..., None], part.dtype)
            # oneDNN gets the shape of an empty batch wrong, so an absent group convolves one blank row.
            blank = [[0, 1 - tf.sign(counts[group])], [0, 0], [0, 0], [0, 0]]
            filled = tf.ensure_shape(tf.pad(part, blank), [None, *maps.shape[1:]])
            output = conv2d(filled, kernel, stride, padding)
            outputs.append(tf.slice(output, [0] * 4, [counts[group], *output.shape[1:]]))
        return tf.ensure_shape(tf.concat(outputs, axis=0), [maps.shape[0], *output.shape[1:]])

    def _by_taps(self, maps: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Masks each tap's view of the input instead. The arithmetic is the same, in more memory."""
        padded, (height, width) = self._padded(maps), maps.shape[1:3]
        taps = [
            padded[:, y : y + height : self.stride, x : x + width : self.stride]
            for y, x in itertools.product(range(self.size), repeat=2)
        ]
        masks = self.for_rows(tf.reshape(self._masks(), [self.groups, 1, 1, -1]), labels)
        kernel = tf.cast(tf.reshape(self.kernel, [1, 1, -1, self.filters]), maps.dtype)
        return tf.nn.conv2d(tf.concat(taps, axis=-1) * masks, kernel, 1, "VALID")

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("filters", "size", "stride", "presorted")}
        return {**super().get_config(), **own}


class _Gate(Adaptive):
    def shape_for(self, height: int, width: int, channels: int) -> list[int]:
        raise NotImplementedError

    def build(self, input_shape: Sequence[tf.TensorShape]) -> None:
        shape = self.shape_for(*input_shape[0][1:])
        limit = math.sqrt(3 / math.prod(shape))
        self.add_table(shape, lambda: tf.random.uniform(shape, -limit, limit))

    def call(self, inputs: Inputs) -> tf.Tensor:
        maps, labels = inputs[0], one_for_each_row(inputs[1], "labels")
        return maps * self.for_rows((2 if self.neutral else 1) * tf.sigmoid(self.table), labels)


@serialisable
class ChannelGate(_Gate):
    """Multiplies each channel of a row of group g by `sigmoid(table[g])`, or with `neutral` by twice that."""

    def shape_for(self, height: int, width: int, channels: int) -> list[int]:
        return [1, 1, channels]


@serialisable
class SpatialGate(_Gate):
    """Like `ChannelGate`, with a factor for each position that all channels share."""

    def shape_for(self, height: int, width: int, channels: int) -> list[int]:
        return [height, width, 1]
