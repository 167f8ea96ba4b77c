"""Folds BatchNorm into the neighbouring weights, for inference.

One before a padded convolution cannot be folded, since the padding would not be shifted with the rest.
Layers are recognised by their exact class, since a plug-in's subclass may compute something else.
"""

import tensorflow as tf

from tffair.layers.activation import PReLU
from tffair.layers.adaptive import AdaptiveConv2D
from tffair.layers.affine import Bias
from tffair.layers.normalisation import BatchNorm
from tffair.layers.substitutes import GroupedConv2D
from tffair.layers.winograd import Conv2D
from tffair.models.encoder import Encoder, Served
from tffair.stack import keras


class _Larger(keras.layers.Layer):
    """PReLU in two passes, which holds while no slope is above 1."""

    def __init__(self, layer: PReLU) -> None:
        super().__init__(name=layer.name, dtype="float32")
        self.alpha = layer.alpha

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.maximum(inputs, self.alpha * inputs)


def _affine(layer: BatchNorm) -> tuple[tf.Tensor, tf.Tensor]:
    scale = layer.gamma * tf.math.rsqrt(layer.moving_variance + layer.epsilon)
    return scale, layer.beta - scale * layer.moving_mean


def _can_absorb(layer: keras.layers.Layer) -> bool:
    """Whether the layer is linear in a kernel whose last axis is the filters, and feeds one other layer."""
    if type(layer) in (keras.layers.Conv2D, Conv2D):
        linear = layer.activation is keras.activations.linear and layer.data_format == "channels_last"
    else:
        linear = type(layer) in (AdaptiveConv2D, GroupedConv2D)
    return linear and len(layer.inbound_nodes) == len(layer.outbound_nodes) == 1


def _folded(network: keras.Model, fc: keras.layers.Dense | None) -> keras.Model:
    """`fc` is the dense layer that follows the `network`, if one does."""
    replacements = {}
    for layer in network.layers:
        if type(layer) is PReLU and tf.reduce_max(layer.alpha) <= 1:
            replacements[layer.name] = _Larger(layer)
        if type(layer) is not BatchNorm or len(layer.inbound_nodes) > 1:
            continue
        before = layer.inbound_nodes[0].inbound_layers
        scale, shift = _affine(layer)
        if _can_absorb(before):
            before.kernel.assign(before.kernel * scale)
            if getattr(before, "use_bias", False):
                before.bias.assign(before.bias * scale + shift)
                replacements[layer.name] = keras.layers.Identity(name=layer.name, dtype="float32")
            else:
                replacements[layer.name] = bias = Bias(name=layer.name, dtype="float32")
                bias(tf.zeros_like(shift)[None])
                bias.bias.assign(shift)
        elif layer is network.layers[-1] and fc is not None:
            scale, shift = (tf.tile(each, [fc.kernel.shape[0] // len(each)]) for each in (scale, shift))
            fc.bias.assign_add(tf.linalg.matvec(fc.kernel, shift, transpose_a=True))
            fc.kernel.assign(fc.kernel * scale[:, None])
            replacements[layer.name] = keras.layers.Identity(name=layer.name, dtype="float32")
    return keras.models.clone_model(network, clone_function=lambda x: replacements.get(x.name, x))


def fold(encoder: Encoder) -> None:
    """Changes the float32 `encoder` in place. It gives the same embeddings, but can no longer train."""
    fc = encoder.fc
    encoder.backbone = _folded(encoder.backbone, fc)
    if isinstance(encoder.front, Served):
        fold(encoder.front.encoder)
    elif encoder.front is not None:
        encoder.front = _folded(encoder.front, None)
    if fc is not None:
        scale, shift = _affine(encoder.features)
        fc.kernel.assign(fc.kernel * scale)
        fc.bias.assign(fc.bias * scale + shift)
        encoder.features = keras.layers.Identity(name="features", dtype="float32")
    for inner in encoder.layers:
        if isinstance(inner, Encoder):
            fold(inner)
