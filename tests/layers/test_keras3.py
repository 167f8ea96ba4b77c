"""Each public layer is the same on Keras 3 as on Keras 2. KERAS_BACKEND chooses the back end to test."""

import importlib
import re
import runpy

import numpy as np
import pytest
import tensorflow as tf

from tests.harness import ROOT
from tffair import layers, stack

on_keras3 = pytest.mark.skipif(not stack.IS_CURRENT, reason="Keras 3 comes with Python 3.12 and later")
RNG = np.random.default_rng(1)
ROWS, MAPS = (RNG.normal(size=shape).astype(np.float32) for shape in ((6, 5), (6, 7, 5, 3)))
LABELS, GROUPS = np.array([[3], [0], [1], [3], [2], [0]], np.float32), np.array([1, -1, 0, 1, 2, 0])

# The layer's name, its settings, the input that is differentiated, and how it is called on that.
CASES = [
    ("SoftmaxHead", {"classes": 4}, ROWS, lambda layer, x: layer(x)),
    ("CosFaceHead", {"classes": 4, "scale": 3}, ROWS, lambda layer, x: layer(x)),
    *(
        (name, {"classes": 4, "scale": 3, "groups": 3}, ROWS, lambda layer, x: layer(x, LABELS, GROUPS))
        for name in ("CosFaceHead", "ArcFaceHead", "NormalisedSoftmaxHead")
    ),
    ("ArcFaceHead", {"classes": 4, "scale": 3}, ROWS, lambda layer, x: layer(x, LABELS)),
    *(
        ("AdaptiveConv2D", {"filters": 2, "groups": 4, **more}, MAPS, lambda layer, x: layer([x, LABELS]))
        for more in ({}, {"stride": 2, "neutral": True}, {"size": 1, "stride": 2})
    ),
    ("ChannelGate", {"groups": 4}, MAPS, lambda layer, x: layer([x, LABELS])),
    ("SpatialGate", {"groups": 4, "neutral": True}, MAPS, lambda layer, x: layer([x, LABELS])),
    ("ResidualFactorisation", {}, ROWS, lambda layer, x: layer(x)[0]),
    ("ResidualFactorisation", {"neutral": True}, ROWS, lambda layer, x: layer(x)[0] * layer(x)[1]),
    ("BatchCanonicalCorrelation", {}, ROWS, lambda layer, x: layer([x[:, :2], x[:, 2:]])),
    *(("BatchNorm", {}, x, lambda layer, x: layer(x, training=True)) for x in (ROWS, MAPS)),
    ("BatchNorm", {"learn_scale": False}, MAPS, lambda layer, x: layer(x)),
]


def on_tensorflow(layer, call, x, direction):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = call(layer, x)
        total = tf.reduce_sum(output * direction)
    return [output, *tape.gradient(total, [x, *layer.trainable_weights])]


def on_torch(layer, call, x, direction):
    import torch

    x = torch.tensor(x, requires_grad=True)
    output = call(layer, x)
    sources = [x, *(weight.value for weight in layer.trainable_weights)]
    return [output.detach(), *torch.autograd.grad((output * torch.tensor(direction)).sum(), sources)]


def on_jax(layer, call, x, direction):
    import jax
    import keras

    def total(x, *values):
        with keras.StatelessScope(list(zip(layer.trainable_weights, values, strict=True))):
            return (call(layer, x) * direction).sum()

    sources = [x, *(weight.value for weight in layer.trainable_weights)]
    gradients = jax.grad(total, range(len(sources)))(*sources)
    return [call(layer, x), *gradients]


@on_keras3
@pytest.mark.parametrize(("name", "settings", "x", "call"), CASES, ids=[case[0] for case in CASES])
def test_outputs_gradients_and_state_are_those_of_keras_2(name, settings, x, call, rng):
    import keras

    from tffair.layers import keras3

    old = getattr(layers, name)(**settings)
    new = getattr(keras3, name)(**settings)
    new = type(new).from_config(new.get_config())
    assert isinstance(new, keras.layers.Layer)
    direction = rng.normal(size=call(old, tf.constant(x)).shape).astype(np.float32)
    call(new, keras.ops.convert_to_tensor(x))
    weights = [np.abs(w) if "variance" in each.name else w for each, w in _drawn(old, rng)]
    old.set_weights(weights)
    new.set_weights(weights)

    expected = on_tensorflow(old, call, x, direction)
    found = {"tensorflow": on_tensorflow, "torch": on_torch, "jax": on_jax}[keras.backend.backend()]
    found = found(new, call, x, direction)
    for one, other in zip([*found, *new.get_weights()], [*expected, *old.get_weights()], strict=True):
        np.testing.assert_allclose(np.asarray(one), other, rtol=1e-5, atol=1e-5)
    assert np.abs(expected[1]).max() > 0.01


def _drawn(layer, rng):
    return [(each, 0.5 * rng.normal(size=each.shape).astype(np.float32)) for each in layer.weights]


@on_keras3
def test_it_has_every_name_and_each_layer_has_a_case():
    from tffair.layers import keras3

    assert keras3.__all__ == layers.__all__
    assert set(layers.__all__) - {case[0] for case in CASES} == {"MarginHead", "static_shapes"}
    with keras3.static_shapes():
        assert issubclass(keras3.CosFaceHead, keras3.MarginHead)


@on_keras3
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_the_example_trains_and_reloads_a_model(tmp_path, monkeypatch, capsys, policy):
    import keras

    monkeypatch.chdir(tmp_path)
    keras.config.set_dtype_policy(policy)
    try:
        runpy.run_path(str(ROOT / "examples/keras3/own_model.py"), run_name="__main__")
    finally:
        keras.config.set_dtype_policy("float32")
    found = re.search(r"from (\S+) to (\S+)\.\n.*differ by (\S+)\.", capsys.readouterr().out)
    first, last, difference = map(float, found.groups())
    assert last < first / 4
    assert difference == 0


@pytest.mark.skipif(stack.IS_CURRENT, reason="It needs Keras 2 under the name keras")
def test_without_keras_3_it_says_what_to_do():
    with pytest.raises(ImportError, match=r"needs Keras 3, and this is Keras 2\.15"):
        importlib.import_module("tffair.layers.keras3")
