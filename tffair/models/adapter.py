"""The network that is trained on frozen embeddings."""

import tensorflow as tf

from tffair.layers.affine import Bias, Standardise
from tffair.matching.metrics import Metric
from tffair.models.backbones import NO_HOOKS, Hooks
from tffair.stack import keras


def adapter(x: tf.Tensor, hooks: Hooks = NO_HOOKS, *, metric: Metric, units: int) -> tf.Tensor:
    """The network on frozen embeddings: x + [x, ReLU(x A + a)] W + b, where W and b start at zero.

    Its dense layers are 1x1 convolutions of a 1x1 map, so that methods can change them through `hooks`.
    """
    size = x.shape[-1]
    if not metric.is_distance:
        x = keras.layers.UnitNormalization(name="unit", dtype="float32")(x)
    x = both = keras.layers.Reshape((1, 1, size), name="map")(Standardise(metric.is_distance)(x))
    if units:
        hidden = Bias(name="hidden.bias")(hooks.conv(0, x, units, "hidden", size=1))
        both = keras.layers.Concatenate(name="both")([x, keras.layers.ReLU(name="hidden.relu")(hidden)])
    change = hooks.conv(0, both, size, "change", size=1)
    kernel = change._keras_history.layer.kernel
    kernel.assign(tf.zeros(kernel.shape))
    return hooks.after("layer", keras.layers.Add(name="add")([x, Bias(name="change.bias")(change)]))
