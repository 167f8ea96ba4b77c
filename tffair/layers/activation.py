"""PReLU in fewer passes over the maps than Keras's."""

import tensorflow as tf

from tffair.layers.base import serialisable
from tffair.stack import keras


@serialisable
class PReLU(keras.layers.PReLU):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.compute_dtype != "float32":
            return super().call(inputs)  # The subtraction below would cost a short float too many digits.
        return inputs + (1 - self.alpha) * tf.nn.relu(-inputs)
