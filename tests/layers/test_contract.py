"""One harness for every public layer."""

import numpy as np
import pytest
import tensorflow as tf

from tffair import layers
from tffair.methods import registry
from tffair.plugins import CosineHead
from tffair.stack import keras
from tffair.training.devices import precision_policy

X = tf.constant(np.random.default_rng(0).normal(size=(6, 4)), tf.float32)
HEAD_INPUTS = (X, tf.constant([0, 1, 2, 0, 1, 2]), tf.constant([0, 1, -1, 0, 1, -1]))
MARGIN_CASE = ({"classes": 3, "scale": 8.0, "margin": 0.1, "groups": 2}, HEAD_INPUTS)
MAPS = ((tf.reshape(X, [3, 2, 2, 2]), tf.constant([1, 0, 1])),)
LAYERS = set(layers.__all__) - {"static_shapes", "MarginHead"}  # The second is a base class.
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


@pytest.mark.parametrize("name", sorted(LAYERS))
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


@pytest.mark.parametrize("name", sorted(LAYERS))
def test_a_layer_reloads_from_a_keras_file_without_custom_objects(name, tmp_path):
    arguments, inputs = CASES[name]
    symbols = tf.nest.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), inputs)
    model = keras.Model(tf.nest.flatten(symbols), getattr(layers, name)(**arguments)(*symbols))
    model.set_weights([np.abs(weight) + 0.1 for weight in model.get_weights()])
    model.save(tmp_path / "model.keras")
    found = keras.models.load_model(tmp_path / "model.keras")(tf.nest.flatten(inputs))
    np.testing.assert_array_equal(found, model(tf.nest.flatten(inputs)))


@pytest.mark.parametrize("dtype", ["int64", "float32", "uint8"])
@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(("Head", "Gate", "2D"))])
def test_labels_may_be_a_column_of_any_type(name, dtype):
    arguments, inputs = CASES[name]
    inputs = tf.nest.map_structure(tf.abs, inputs)
    columns = tf.nest.map_structure(lambda x: tf.cast(x[:, None], dtype) if x.dtype.is_integer else x, inputs)
    layer = getattr(layers, name)(**arguments)
    np.testing.assert_array_equal(layer(*columns), layer(*inputs))


def test_one_hot_labels_are_refused():
    with pytest.raises(ValueError, match="one number for each row"):
        layers.CosFaceHead(3)(X, tf.one_hot(HEAD_INPUTS[1], 3))


def test_every_registered_cosine_head_lowers_only_the_true_class_by_its_groups_margin(examples):
    names = [name for name, method in registry.METHODS.items() if issubclass(method, CosineHead)]
    assert {"nsoftmax", "cosface", "arcface", "combined"} <= set(names)
    for name in names:
        head = registry.METHODS[name]
        layer = head(head.SETTINGS()).make_layer(3, groups=2)
        layer(X)
        start, before = layer.get_weights(), layer(*HEAD_INPUTS)
        layer.set_weights(start)  # AdaFace keeps running moments.
        layer.margins.assign_add([0, 0.1, 0])
        lowered = np.outer(HEAD_INPUTS[2] == 1, [0, 1, 0])
        np.testing.assert_array_equal(np.sign((before - layer(*HEAD_INPUTS)).numpy().round(4)), lowered, name)
