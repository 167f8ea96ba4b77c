import numpy as np
import tensorflow as tf

from tffair.layers.activation import PReLU
from tffair.stack import keras


def test_prelu_is_keras_own(rng):
    maps, results = tf.constant(rng.standard_normal((2, 3, 3, 4), "f")), []
    for kind in (PReLU, keras.layers.PReLU):
        layer = kind(keras.initializers.Constant([-0.5, 0, 0.25, 1.5]), shared_axes=[1, 2])
        with tf.GradientTape() as tape:
            tape.watch(maps)
            outputs = layer(maps)
        results.append([outputs, *tape.gradient(outputs, [maps, layer.alpha], tf.cos(maps))])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
