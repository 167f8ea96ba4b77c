"""A convolution whose kernel's gradient is a matrix product with the patches of its input.

oneDNN's own gradient of a kernel takes up to three times as long as the convolution.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

# Maps a convolution's input, and the gradient of its output, to the kernel's gradient in any shape.
KernelGradient = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def pixels_of(maps: tf.Tensor) -> tf.Tensor:
    return tf.reshape(maps, [-1, maps.shape[-1]])


def places(maps: tf.Tensor, size: int, stride: int) -> tf.Tensor:
    """The rows of `pixels_of(maps)` in each patch that lies within the maps, as [patches, size * size]."""
    height, width = maps.shape[1:3]
    pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
    in_one_image = np.lib.stride_tricks.sliding_window_view(pixels, (size, size))[::stride, ::stride]
    first_pixels = tf.range(tf.shape(maps)[0]) * pixels.size
    return tf.reshape(first_pixels[:, None] + in_one_image.ravel(), [-1, size * size])


def kernel_gradient(maps: tf.Tensor, upstream: tf.Tensor, stride: int) -> tf.Tensor:
    """That of a 3x3 convolution without padding, by im2col."""
    patches = tf.gather(pixels_of(maps), places(maps, 3, stride))
    return tf.matmul(tf.reshape(patches, [-1, 9 * maps.shape[-1]]), pixels_of(upstream), transpose_a=True)


def convolve(
    maps: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str, gradient: KernelGradient
) -> tf.Tensor:
    """`tf.nn.conv2d`, with another way to the kernel's `gradient`."""

    @tf.custom_gradient
    def convolution(maps: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        outputs = tf.nn.conv2d(maps, kernel, stride, padding)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.ensure_shape(upstream, outputs.shape)  # A slice's gradient has lost its shape.
            of_maps = tf.nn.conv2d_transpose(upstream, kernel, tf.shape(maps), stride, padding)
            return of_maps, tf.reshape(gradient(maps, upstream), kernel.shape)

        return outputs, gradients

    return convolution(maps, tf.convert_to_tensor(kernel))
