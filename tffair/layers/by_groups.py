"""GAC's convolution as TensorFlow does it fastest: the batch is sorted, and each group is convolved apart."""

import contextlib
import contextvars
from collections.abc import Callable, Sequence

import tensorflow as tf

from tffair.layers.switches import switched
from tffair.layers.winograd import conv2d

Inputs = Sequence[tf.Tensor]
_STATIC = contextvars.ContextVar("static_shapes", default=False)


def static_shapes() -> contextlib.AbstractContextManager[None]:
    """Inside, no shape depends on the labels, so XLA compiles `AdaptiveConv2D` once for all batches."""
    return switched(_STATIC)


def traces_for_xla() -> bool:
    return _STATIC.get()


def in_label_order(function: Callable[[Inputs], tf.Tensor], rows: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Applies `function` to the rows and labels sorted by label, and restores the order of its result."""

    def move(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        # Along a later axis, a gather has a dense gradient. A deterministic scatter would leave the GPU.
        return tf.ensure_shape(tf.gather(values[None], places, axis=1)[0], values.shape)

    order = tf.argsort(labels, stable=True)
    return move(function((move(rows, order), tf.gather(labels, order))), tf.math.invert_permutation(order))


def convolve_by_groups(
    inputs: Inputs, kernel: tf.Tensor, masks: tf.Tensor, stride: int, presorted: bool
) -> tf.Tensor | None:
    """It has the arithmetic of a plain layer. None under `static_shapes`."""
    if traces_for_xla():
        return None

    def convolve(in_order: Inputs) -> tf.Tensor:
        return _of_sorted(in_order[0], in_order[1], kernel, masks, stride)

    return convolve(inputs) if presorted else in_label_order(convolve, *inputs)


def _of_sorted(
    maps: tf.Tensor, labels: tf.Tensor, kernel: tf.Tensor, masks: tf.Tensor, stride: int
) -> tf.Tensor:
    groups, size = masks.shape[:2]
    counts = tf.reduce_sum(tf.one_hot(labels, groups, dtype=tf.int32), axis=0)
    if size == 1:
        # The same result, without the strided 1x1 kernel that oneDNN can crash in.
        maps = maps[:, ::stride, ::stride]
        stride = 1
    padding = "SAME"
    if stride > 1:
        maps = tf.pad(maps, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
        padding = "VALID"
    outputs = []
    parts = tf.split(maps, counts, num=groups)
    for group, (part, mask) in enumerate(zip(parts, tf.unstack(masks), strict=True)):
        masked = tf.cast(kernel * mask[..., None], part.dtype)
        # oneDNN gets the shape of an empty batch wrong, so an absent group convolves one blank row.
        blank = [[0, 1 - tf.sign(counts[group])], [0, 0], [0, 0], [0, 0]]
        filled = tf.ensure_shape(tf.pad(part, blank), [None, *maps.shape[1:]])
        output = conv2d(filled, masked, stride, padding)
        outputs.append(tf.slice(output, [0] * 4, [counts[group], *output.shape[1:]]))
    return tf.ensure_shape(tf.concat(outputs, axis=0), [maps.shape[0], *output.shape[1:]])
