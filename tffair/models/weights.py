"""Names for weights that depend only on layer names, not on Keras's scopes or on Python's object graph."""

from collections.abc import Iterable

import keras
import tensorflow as tf


def named_weights(layers: Iterable[keras.layers.Layer]) -> dict[str, tf.Variable]:
    """Returns the weights under names such as `encoder/backbone/layer1.0.conv1/kernel`."""
    named = {}
    for layer in layers:
        if isinstance(layer, keras.Model):
            own = named_weights(layer.layers)
        else:
            own = {weight.name.rpartition("/")[2].removesuffix(":0"): weight for weight in layer.weights}
        named.update({f"{layer.name}/{name}": weight for name, weight in own.items()})
    return named
