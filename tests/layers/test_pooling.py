import numpy as np
import pytest
import tensorflow as tf

from tffair.layers import static_shapes
from tffair.layers.substitutes import MaxPool2D


@pytest.mark.parametrize(("size", "strides"), [(2, 2), (3, 2), ((3, 2), (1, 3))])
def test_under_xla_it_gives_tensorflows_values_and_gradient(size, strides, rng):
    tf.config.experimental.enable_op_determinism()
    maps = tf.constant(rng.integers(4, size=(2, 7, 8, 3)), tf.float32)  # With ties.

    def both(pool):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            squares = pool(maps) ** 2
        return squares, tape.gradient(squares, maps)

    with static_shapes():
        found = tf.function(lambda: both(MaxPool2D(size, strides)), jit_compile=True, autograph=False)()
    np.testing.assert_array_equal(
        found[0], (expected := both(lambda x: tf.nn.max_pool2d(x, size, strides, "VALID")))[0]
    )
    np.testing.assert_array_equal(found[1], expected[1])
