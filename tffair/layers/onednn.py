"""Forms that train faster in oneDNN, TensorFlow's library for x86 processors, and when they apply.

oneDNN's own gradient of a kernel takes up to three times as long as the convolution. A matrix product with
the patches of the input is faster.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tffair.layers.switches import training_on_cpu

_CPU_INFO = Path("/proc/cpuinfo")
_NEEDED = {tf.float32: "avx2", tf.bfloat16: "avx512_bf16"}


@functools.cache
def instructions() -> frozenset[str]:
    """Linux's names for the processor's instructions. There are none where oneDNN is turned off."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or not _CPU_INFO.exists():
        return frozenset()
    return frozenset(_CPU_INFO.read_text().split())


def trains(dtype: tf.DType) -> bool:
    """Whether oneDNN will run the training step that is being traced, in that data type."""
    return bool(training_on_cpu) and _NEEDED.get(dtype) in instructions()


# Maps a convolution's input, and the gradient of its output, to the kernel's gradient in any shape.
KernelGradient = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def pixels_of(maps: tf.Tensor) -> tf.Tensor:
    return tf.reshape(maps, [-1, maps.shape[-1]])


def patch_rows(maps: tf.Tensor, size: int, stride: int) -> tf.Tensor:
    """The rows of `pixels_of(maps)` in each patch that lies within the maps, as [patches, size * size]."""
    height, width = maps.shape[1:3]
    pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
    in_one_image = np.lib.stride_tricks.sliding_window_view(pixels, (size, size))[::stride, ::stride]
    first_pixels = tf.range(tf.shape(maps)[0]) * pixels.size
    return tf.reshape(first_pixels[:, None] + in_one_image.ravel(), [-1, size * size])


def kernel_gradient(maps: tf.Tensor, upstream: tf.Tensor, stride: int) -> tf.Tensor:
    """The gradient of the kernel of a 3x3 convolution without padding, by im2col."""
    patches = tf.gather(pixels_of(maps), patch_rows(maps, 3, stride))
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
