"""PReLU in fewer and faster passes over the maps than Keras's."""

from collections.abc import Callable

import tensorflow as tf

from tffair.layers import onednn
from tffair.layers.base import serialisable
from tffair.stack import keras

_STEEP = 2.0**60  # The slope of a ramp that stands for a step.
_NEARLY_ZERO = -1 / _STEEP  # TensorFlow would drop a shift of 0, and oneDNN then leaves the ReLU apart.


def _scaled(maps: tf.Tensor, scale: tf.Tensor | float, shift: tf.Tensor | float) -> tf.Tensor:
    """`maps * scale + shift` as a depthwise convolution, which oneDNN joins with a ReLU that follows.

    In bfloat16 that one pass takes a third of the time of TensorFlow's own product, or of its ReLU.
    """
    ones = tf.ones(maps.shape[-1], maps.dtype)
    kernel = tf.reshape(scale * ones, [1, 1, -1, 1])
    return tf.nn.bias_add(tf.nn.depthwise_conv2d(maps, kernel, [1] * 4, "VALID"), shift * ones)


@tf.custom_gradient
def _by_slopes(maps: tf.Tensor, alpha: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Multiplies `maps` [B, H, W, C], and later their gradient, by a map of slopes: 1 or `alpha` [C]."""
    below_zero = tf.nn.relu(_scaled(maps, -1, _NEARLY_ZERO))
    is_positive = tf.nn.relu(_scaled(below_zero, -_STEEP, 1))
    slopes = _scaled(is_positive, 1 - alpha, alpha)

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        shape = [1, 1, maps.shape[-1], 1]
        dot_products = tf.nn.depthwise_conv2d_backprop_filter(below_zero, shape, upstream, [1] * 4, "VALID")
        return upstream * slopes, -tf.reshape(dot_products, [-1])

    return maps * slopes, gradients


@serialisable
class PReLU(keras.layers.PReLU):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if onednn.trains(inputs.dtype) and self.alpha.shape == (1, 1, inputs.shape[-1]):
            return _by_slopes(inputs, tf.reshape(self.alpha, [-1]))
        if self.compute_dtype != "float32":
            return super().call(inputs)  # The subtraction below would cost a short float too many digits.
        return inputs + (1 - self.alpha) * tf.nn.relu(-inputs)
