import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from tffair.layers.winograd import by_winograd, conv2d, convolve


@given(st.integers(1, 13), st.integers(1, 13), st.integers(1, 3), st.integers(1, 3))
def test_any_map_gets_scipys_correlation(height, width, batch, channels):
    rng = np.random.default_rng(height * width)
    maps, kernel = (
        rng.standard_normal(s, "f") for s in [(batch, height, width, channels), (3, 3, channels, 2)]
    )
    padded = np.pad(maps, [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = np.concatenate([signal.correlate(padded, kernel[None, ..., f], "valid") for f in (0, 1)], -1)
    np.testing.assert_allclose(convolve(tf.constant(maps), tf.constant(kernel)), expected, atol=1e-4)


def test_wide_layers_keep_their_precision_and_gradients(rng):
    inputs = [tf.constant(rng.standard_normal(shape, "f")) for shape in [(2, 7, 6, 256), (3, 3, 256, 128)]]
    upstream, results = tf.constant(rng.standard_normal((2, 7, 6, 128), "f")), []
    for function in (convolve, lambda maps, kernel: tf.nn.conv2d(maps, kernel, 1, "SAME")):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = function(*inputs)
        results.append([outputs, *tape.gradient(outputs, inputs, upstream)])
    for found, expected in zip(*results, strict=True):
        assert np.abs(found - expected).max() < 1e-4 * np.std(expected)


@pytest.mark.parametrize(
    ("allowed", "side", "channels", "stride", "dtype", "used"),
    [
        (True, 14, 256, 1, tf.float32, True),
        (False, 14, 256, 1, tf.float32, False),
        (True, 112, 64, 1, tf.float32, False),
        (True, 4, 16, 1, tf.float32, False),
        (True, 14, 256, 2, tf.float32, False),
        (True, 14, 256, 1, tf.float16, False),
    ],
)
def test_it_is_used_only_where_it_is_allowed_and_pays(allowed, side, channels, stride, dtype, used):
    specs = (
        tf.TensorSpec([None, side, side, channels], dtype),
        tf.TensorSpec([3, 3, channels, channels], dtype),
    )
    with by_winograd(allowed):
        traced = tf.function(conv2d, autograph=False).get_concrete_function(*specs, stride, "SAME")
    assert any(op.type == "Conv2D" for op in traced.graph.get_operations()) != used
