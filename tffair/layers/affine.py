"""Two small layers for networks that start from another's embeddings."""

import numpy as np
import tensorflow as tf

from tffair.stack import keras


class Bias(keras.layers.Layer):
    def build(self, input_shape: tf.TensorShape) -> None:
        self.bias = self.add_weight(name="bias", shape=[input_shape[-1]], initializer="zeros")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(inputs, self.bias)


class Standardise(keras.layers.Layer):
    """Brings embeddings to the scale that the losses and optimisers expect, without changing a decision.

    It divides by one radius. With `centres` it first subtracts one centre, which would change a cosine but
    changes no distance. It starts as the identity.
    """

    NAME = "standardise"

    def __init__(self, centres: bool) -> None:
        super().__init__(name=self.NAME, dtype="float32")
        self._centres = centres

    def build(self, input_shape: tf.TensorShape) -> None:
        self.centre = self.add_weight(
            name="centre", shape=[input_shape[-1]], initializer="zeros", trainable=False
        )
        self.radius = self.add_weight(name="radius", shape=[], initializer="ones", trainable=False)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return (inputs - self.centre) / self.radius

    def undo(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self.radius + self.centre

    def fit(self, inputs: np.ndarray) -> None:
        """Afterwards the outputs for these `inputs` [N, D] have a mean square of 1."""
        centre = inputs.mean(axis=0, dtype=float) if self._centres else np.zeros(inputs.shape[1])
        self.centre.assign(centre.astype(np.float32))
        self.radius.assign(np.float32(np.sqrt(np.mean((inputs - centre) ** 2)) or 1))
