"""3x3 convolution by Winograd's minimal filtering, F(4x4, 3x3) (Lavin and Gray, CVPR 2016).

Each 6x6 tile of the maps, and the kernel, move to a basis in which convolving is multiplying entry by entry.
A tile's 16 outputs then take 36 products for each pair of channels, not 144. cuDNN does this by itself.
TensorFlow's CPU kernels do not, so here it is written in matrix products, which also supply the gradient.
"""

import contextlib
import contextvars
import math

import numpy as np
import tensorflow as tf

from tffair.layers.switches import switched
from tffair.stack import keras

_POINTS = (0, 1, -1, 0.5, -2)  # With infinity. They round better than the usual 2 and -2.
_TILE = 4
_SPAN = 6
# The changes of basis cost side * (channels + filters), and the saving is channels * filters.
_FEWEST_CHANNELS = 64
_HIGHEST_COST = 1.5
_ALLOWED = contextvars.ContextVar("winograd", default=False)


def by_winograd(allowed: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside, convolutions are traced as `convolve` where that is faster on a CPU."""
    return switched(_ALLOWED, allowed)


def _evaluation(terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _bases(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that take a whole side, padded and tiled, into the basis, and the products out of it."""
    tiles = math.ceil(side / _TILE)
    into = np.zeros((_SPAN, tiles, _TILE * tiles + 2))
    out = np.zeros((_TILE * tiles, _SPAN, tiles))
    for tile, start in enumerate(range(0, side, _TILE)):
        into[:, tile, start : start + _SPAN] = np.linalg.inv(_evaluation(_SPAN)).T
        out[start : start + _TILE, :, tile] = _evaluation(_TILE).T
    into = into[..., 1 : side + 1].reshape(-1, side)
    out = out[:side].reshape(side, -1)
    return into.astype(np.float32), out.astype(np.float32)


def convolve(maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`tf.nn.conv2d(maps, kernel, 1, "SAME")`, for float32 maps [B, H, W, C] and a kernel [3, 3, C, F]."""
    height, width, channels = maps.shape[1:]
    filters = kernel.shape[-1]
    rows_in, rows_out = _bases(height)
    columns_in, columns_out = _bases(width)
    down = len(rows_in) // _SPAN
    across = len(columns_in) // _SPAN

    x = tf.matmul(rows_in, tf.reshape(maps, [-1, height, width * channels]))
    x = tf.matmul(columns_in, tf.reshape(x, [-1, width, channels]))
    x = tf.transpose(tf.reshape(x, [-1, _SPAN, down, _SPAN, across * channels]), [1, 3, 0, 2, 4])
    weights = tf.matmul(np.float32(np.kron(_evaluation(3), _evaluation(3))), tf.reshape(kernel, [9, -1]))
    y = tf.matmul(tf.reshape(x, [_SPAN**2, -1, channels]), tf.reshape(weights, [-1, channels, filters]))
    y = tf.transpose(tf.reshape(y, [_SPAN, _SPAN, -1, down, across * filters]), [2, 0, 3, 1, 4])
    y = tf.matmul(columns_out, tf.reshape(y, [-1, _SPAN * across, filters]))
    y = tf.matmul(rows_out, tf.reshape(y, [-1, _SPAN * down, width * filters]))
    return tf.reshape(y, [-1, height, width, filters])


def conv2d(maps: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """`tf.nn.conv2d`, by `convolve` where that is allowed and pays."""
    suits = (stride, padding, *kernel.shape[:2], maps.dtype) == (1, "SAME", 3, 3, tf.float32)
    widths = kernel.shape[2:]
    cost = max(maps.shape[1:3]) * sum(widths) / math.prod(widths) if _ALLOWED.get() else math.inf
    if suits and min(widths) >= _FEWEST_CHANNELS and cost <= _HIGHEST_COST:
        return convolve(maps, kernel)
    return tf.nn.conv2d(maps, kernel, stride, padding)


@keras.saving.register_keras_serializable("tffair")
class Conv2D(keras.layers.Conv2D):
    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return conv2d(inputs, kernel, self.strides[0], self.padding.upper())
