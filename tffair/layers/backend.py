"""What the public layers are written on, for Keras 2. `keras3/backend.py` has the same names for Keras 3.

Keras 2 has no `keras.ops`, so `ops` has the functions that the layers use, under that module's names.
"""

import types
from typing import TypeAlias

import tensorflow as tf

from tffair.layers.by_groups import convolve_by_groups
from tffair.layers.replicas import global_mean, global_moments, replica_count
from tffair.stack import keras

__all__ = ["convolve_by_groups", "global_mean", "global_moments", "keras"]  # Besides those below.

Tensor: TypeAlias = tf.Tensor
random = tf.random
KEEPS_ITS_TYPE = {"experimental_autocast": False}  # For a weight, under mixed precision.

ops = types.SimpleNamespace(
    cast=tf.cast,
    clip=tf.clip_by_value,
    concatenate=tf.concat,
    conv=lambda maps, kernel: tf.nn.conv2d(maps, kernel, 1, "VALID"),
    convert_to_tensor=tf.convert_to_tensor,
    cos=tf.cos,
    matmul=tf.matmul,
    maximum=tf.maximum,
    one_hot=tf.one_hot,
    pad=tf.pad,
    relu=tf.nn.relu,
    reshape=tf.reshape,
    rsqrt=tf.math.rsqrt,
    sigmoid=tf.sigmoid,
    sin=tf.sin,
    sqrt=tf.sqrt,
    square=tf.square,
    squeeze=tf.squeeze,
    sum=tf.reduce_sum,
    take=tf.gather,
    tensordot=tf.tensordot,
    where=tf.where,
    zeros=tf.zeros,
)


def rank(tensor: Tensor) -> int | None:
    return tensor.shape.rank


def fused_batch_norm(
    layer: keras.layers.Layer, inputs: Tensor, training: bool
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The outputs, the mean and the unbiased variance. None where the fast kernel does not apply."""
    if inputs.shape.rank != 4 or (training and replica_count() > 1):
        return None
    return tf.compat.v1.nn.fused_batch_norm(
        inputs,
        layer.gamma,
        layer.beta,
        mean=None if training else layer.moving_mean,
        variance=None if training else layer.moving_variance,
        epsilon=layer.epsilon,
        is_training=bool(training),
    )
