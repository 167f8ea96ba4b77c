"""One harness for every public layer."""

import numpy as np
import pytest
import tensorflow as tf

from tffair import layers
from tffair.training.devices import precision_policy

X = tf.constant(np.random.default_rng(0).normal(size=(6, 4)), tf.float32)
HEAD_INPUTS = (X, tf.constant([0, 1, 2, 0, 1, 2]), tf.constant([0, 1, -1, 0, 1, -1]))
MARGIN_CASE = ({"classes": 3, "scale": 8.0, "margin": 0.1, "groups": 2}, HEAD_INPUTS)
MAPS = ((tf.reshape(X, [3, 2, 2, 2]), tf.constant([1, 0, 1])),)
CASES = {
    "AdaptiveConv2D": ({"filters": 3, "groups": 2, "stride": 2, "neutral": True}, MAPS),
    "ChannelGate": ({"groups": 2}, MAPS),
    "SpatialGate": ({"groups": 2, "neutral": True}, MAPS),
    "ArcFaceHead": MARGIN_CASE,
    "CosFaceHead": MARGIN_CASE,
    "NormalisedSoftmaxHead": MARGIN_CASE,
    "SoftmaxHead": ({"classes": 3}, HEAD_INPUTS),
    "BatchCanonicalCorrelation": ({"epsilon": 0.1}, ((X, X**2),)),
    "BatchNorm": ({"momentum": 0.5, "epsilon": 0.1, "learn_scale": False}, (X,)),
    "ResidualFactorisation": ({}, (X,)),
}


@pytest.mark.parametrize("name", sorted(set(layers.__all__) - {"static_shapes"}))
def test_a_layer_rebuilt_from_its_config_gives_the_same_traced_output(name):
    arguments, inputs = CASES[name]
    layer = getattr(layers, name)(**arguments)
    expected = layer(*inputs)
    assert arguments.items() <= layer.get_config().items()
    copy = type(layer).from_config(layer.get_config())
    copy(*inputs)
    copy.set_weights(layer.get_weights())
    np.testing.assert_allclose(tf.function(copy)(*inputs), expected, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(("Head", "Correlation"))])
def test_heads_and_correlations_stay_in_float32(name):
    arguments, inputs = CASES[name]
    with precision_policy("mixed_float16"):
        layer = getattr(layers, name)(**arguments)
    half = tf.nest.map_structure(lambda x: tf.cast(x, tf.float16), inputs[0])
    assert layer(half, *inputs[1:]).dtype == tf.float32
