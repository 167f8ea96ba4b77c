"""GAC's convolution as TensorFlow does it fastest: the batch is sorted, and each group is convolved apart."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tffair.layers.switches import for_xla
from tffair.layers.winograd import conv2d

Inputs = Sequence[tf.Tensor]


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
    """It takes as many products as a plain convolution. Returns None under `static_shapes`."""
    if for_xla:
        return None
    if not presorted:
        return in_label_order(lambda rows: convolve_by_groups(rows, kernel, masks, stride, True), *inputs)
    maps, labels = inputs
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
