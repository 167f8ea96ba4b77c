"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray, CVPR 2016).

The outputs are cut into square tiles. A tile's inputs, which span two pixels more, and the kernel move to a
basis in which convolving is multiplying entry by entry. A 4x4 tile then takes 36 products for each pair of
channels, not 144. cuDNN does this by itself. TensorFlow's CPU kernels do not, so here it is written in matrix
products, which also supply the gradient.
"""

import functools
import math

import numpy as np
import tensorflow as tf

from tffair.layers import onednn
from tffair.layers.switches import by_winograd
from tffair.stack import keras

# A larger tile takes fewer products and loses more digits. With these, a result's relative error is about
# 5e-3 in bfloat16, and 2e-6 and 2e-5 in float32.
_BFLOAT16_TILE = 2
_TILE = 4
_LARGE_TILE = 7
_FEWEST_CHANNELS = 64  # A choice: the IResNets' narrowest stage. Fewer channels leave little to save.
# The highest values of `cost` in `conv2d` at which matrix products were faster than oneDNN's convolution.
_HIGHEST_COST = 1.5
_HIGHEST_COST_IN_LARGE_TILES = 1.75
_HIGHEST_COST_IN_BFLOAT16_TILES = 0.35


def _matrices(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The changes of basis for a side of the inputs, of the kernel and of the outputs' gradient."""
    span = tile + 2
    # With infinity, these are the slopes of evenly spaced angles. They round better than 0, ±1, ±2 and so on.
    points = np.tan(np.pi * (np.arange(1, span) / span - 0.5))

    def evaluation(terms: int) -> np.ndarray:
        """Takes a polynomial's coefficients to its values at the points."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(span)).T, evaluation(3), evaluation(tile)


def _on_both_sides(matrix: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """Transforms the rows and the columns of squares, whose entries lead the axes of `values`."""
    square = tf.constant(np.kron(matrix, matrix), values.dtype)
    return tf.matmul(square, tf.reshape(values, [square.shape[1], -1]))


def _along_a_side(side: int, tile: int) -> np.ndarray:
    """The matrix that pads a side of the inputs, cuts it into tiles that overlap, and transforms them."""
    of_inputs, _, _ = _matrices(tile)
    span = tile + 2
    tiles = math.ceil(side / tile)
    matrix = np.zeros((span, tiles, tile * tiles + 2), np.float32)
    for number, start in enumerate(range(0, side, tile)):
        matrix[:, number, start : start + span] = of_inputs
    return matrix[..., 1 : side + 1].reshape(-1, side)


def convolve(maps: tf.Tensor, kernel: tf.Tensor, tile: int) -> tf.Tensor:
    """`tf.nn.conv2d(maps, kernel, 1, "SAME")`, for float32 maps [B, H, W, C] and a kernel [3, 3, C, F]."""
    height, width, channels = maps.shape[1:]
    filters = kernel.shape[-1]
    _, of_kernel, of_outputs = _matrices(tile)
    span = tile + 2
    down = math.ceil(height / tile)
    across = math.ceil(width / tile)

    x = tf.matmul(_along_a_side(height, tile), tf.reshape(maps, [-1, height, width * channels]))
    x = tf.matmul(_along_a_side(width, tile), tf.reshape(x, [-1, width, channels]))
    x = tf.transpose(tf.reshape(x, [-1, span, down, span, across * channels]), [1, 3, 0, 2, 4])
    weights = _on_both_sides(of_kernel, tf.convert_to_tensor(kernel))
    y = tf.matmul(tf.reshape(x, [span**2, -1, channels]), tf.reshape(weights, [-1, channels, filters]))
    y = _on_both_sides(of_outputs.T, y)
    y = tf.transpose(tf.reshape(y, [tile, tile, -1, across, filters]), [2, 0, 3, 1, 4])
    y = tf.reshape(y, [-1, down * tile, across * tile, filters])
    return tf.slice(y, [0] * 4, [-1, height, width, filters])


def kernel_gradient(maps: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    """The gradient of the kernel of `convolve`, from the only tile whose matrices are exact in bfloat16."""
    tile = _BFLOAT16_TILE
    of_inputs, of_kernel, of_outputs = _matrices(tile)

    def in_basis(matrix: np.ndarray, x: tf.Tensor, margin: int) -> tf.Tensor:
        to_whole_tiles = [(margin, margin + -side % tile) for side in x.shape[1:3]]
        x = tf.pad(x, [(0, 0), *to_whole_tiles, (0, 0)])
        places = onednn.patch_rows(x, tile + 2 * margin, tile)
        tiles = tf.gather(onednn.pixels_of(x), tf.transpose(places))
        return tf.reshape(_on_both_sides(matrix, tiles), [len(matrix) ** 2, -1, x.shape[-1]])

    products = tf.matmul(in_basis(of_inputs, maps, 1), in_basis(of_outputs, upstream, 0), transpose_a=True)
    return _on_both_sides(of_kernel.T, products)


def _training_tile(height: int, width: int) -> int:
    """The tile with the fewest products. With one large tile, the kernel's transform would cost more."""

    def products(tile: int) -> int:
        return math.ceil(height / tile) * math.ceil(width / tile) * (tile + 2) ** 2

    return min(_TILE, _LARGE_TILE, key=products) if min(height, width) > _LARGE_TILE else _TILE


def conv2d(maps: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """`tf.nn.conv2d`, by matrix products where they are allowed and pay."""
    widths = kernel.shape[2:]
    # AMX makes bfloat16's products so cheap that saving some would not pay for the copies.
    has_amx = maps.dtype == tf.bfloat16 and "amx_bf16" in onednn.instructions()
    if not by_winograd or kernel.shape[:2] != (3, 3) or min(widths) < _FEWEST_CHANNELS or has_amx:
        return tf.nn.conv2d(maps, kernel, stride, padding)
    sides = maps.shape[1:3]
    # The changes of basis cost side * (channels + filters), and the saving is channels * filters.
    cost = max(sides) * sum(widths) / math.prod(widths)
    trains = onednn.trains(maps.dtype)
    keeps_size = (stride, padding) == (1, "SAME")
    if keeps_size and maps.dtype == tf.float32:
        tile = _training_tile(*sides) if trains else _TILE
        if cost <= (_HIGHEST_COST if tile == _TILE else _HIGHEST_COST_IN_LARGE_TILES):
            return convolve(maps, kernel, tile)
    elif keeps_size and trains and cost <= _HIGHEST_COST_IN_BFLOAT16_TILES:
        return onednn.convolve(maps, kernel, stride, padding, kernel_gradient)
    elif padding == "VALID" and trains and cost <= _HIGHEST_COST:
        by_im2col = functools.partial(onednn.kernel_gradient, stride=stride)
        return onednn.convolve(maps, kernel, stride, padding, by_im2col)
    return tf.nn.conv2d(maps, kernel, stride, padding)


@keras.saving.register_keras_serializable("tffair")
class Conv2D(keras.layers.Conv2D):
    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return conv2d(inputs, kernel, self.strides[0], self.padding.upper())
