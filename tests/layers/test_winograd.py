import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from tffair.layers import AdaptiveConv2D, onednn, static_shapes
from tffair.layers.switches import by_winograd, training_on_cpu
from tffair.layers.winograd import conv2d, convolve, kernel_gradient

SIDES = st.integers(1, 15)
FEW = st.integers(1, 3)
BORDER = [(0, 0), (1, 1), (1, 1), (0, 0)]


@given(SIDES, SIDES, FEW, FEW, st.sampled_from([4, 7]))
def test_any_map_gets_scipys_correlation(height, width, batch, channels, tile):
    rng = np.random.default_rng(height * width)
    maps = rng.standard_normal((batch, height, width, channels), "f")
    kernel = rng.standard_normal((3, 3, channels, 2), "f")
    padded = np.pad(maps, BORDER)
    expected = np.concatenate([signal.correlate(padded, kernel[None, ..., f], "valid") for f in (0, 1)], -1)
    found = convolve(tf.constant(maps), tf.constant(kernel), tile)
    np.testing.assert_allclose(found, expected, atol=1e-4 if tile == 4 else 1e-3)


@given(SIDES, SIDES, FEW, FEW, st.sampled_from([1, 2]))
def test_any_map_gets_the_kernels_gradient_tap_by_tap(height, width, batch, channels, stride):
    rng = np.random.default_rng(height * width)
    maps = rng.standard_normal((batch, height, width, channels), "f")
    upstream = rng.standard_normal((batch, height, width, 2), "f")[:, ::stride, ::stride]
    padded = np.pad(maps, BORDER)
    taps = [padded[:, y : y + height : stride, x : x + width : stride] for y, x in np.ndindex(3, 3)]
    expected = np.einsum("tbhwc,bhwf->tcf", taps, upstream).ravel()
    if stride == 1:
        found = kernel_gradient(tf.constant(maps), tf.constant(upstream))
    else:
        found = onednn.kernel_gradient(tf.constant(padded), tf.constant(upstream), stride)
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-4)


def with_gradients(function, maps, kernel, upstream):
    with tf.GradientTape() as tape:
        tape.watch([maps, kernel])
        outputs = function(maps, kernel)
    return outputs, *tape.gradient(outputs, [maps, kernel], upstream)


@pytest.mark.usefixtures("with_onednn")
@pytest.mark.parametrize(
    ("sides", "stride", "padding", "dtype", "error"),
    [
        ((7, 6), 1, "SAME", "float32", 4e-6),
        ((14, 13), 1, "SAME", "float32", 4e-5),
        ((9, 8), 2, "VALID", "float32", 1e-6),
        ((7, 6), 1, "SAME", "bfloat16", 6e-3),
        ((9, 8), 2, "VALID", "bfloat16", 3e-3),
    ],
)
def test_wide_layers_keep_their_precision_and_gradients(rng, sides, stride, padding, dtype, error):
    plain = functools.partial(tf.nn.conv2d, strides=stride, padding=padding)
    maps = tf.cast(rng.standard_normal((2, *sides, 256)), dtype)
    kernel = tf.cast(rng.standard_normal((3, 3, 256, 128)), dtype)
    upstream = tf.cast(rng.standard_normal(plain(maps, kernel).shape), dtype)
    exact = with_gradients(plain, *(tf.cast(each, tf.float64) for each in (maps, kernel, upstream)))

    @tf.function(input_signature=[tf.TensorSpec([None, *sides, 256], dtype)], autograph=False)
    def in_training(maps):
        with by_winograd(), training_on_cpu():
            return with_gradients(lambda *inputs: conv2d(*inputs, stride, padding), maps, kernel, upstream)

    for found, expected in zip(in_training(maps), exact, strict=True):
        assert np.sqrt(np.mean((found.numpy().astype(float) - expected) ** 2)) < error * np.std(expected)


@pytest.mark.usefixtures("with_onednn")
@pytest.mark.parametrize(("stride", "policy", "error"), [(2, "float32", 1e-5), (1, "mixed_bfloat16", 2e-2)])
def test_a_wide_adaptive_layer_keeps_its_gradients_when_a_group_is_absent(rng, stride, policy, error):
    layer = AdaptiveConv2D(64, groups=3, stride=stride, dtype=policy)
    maps = tf.constant(rng.standard_normal((3, 5, 4, 64), "f"))

    @tf.function(autograph=False)
    def differentiate(labels, form):
        with tf.GradientTape() as tape, form(), training_on_cpu():
            loss = tf.square(layer((maps, labels)))
        return tape.gradient(loss, layer.trainable_variables)

    labels = tf.constant([2, 0, 2])
    by_products, by_taps = (differentiate(labels, form) for form in (by_winograd, static_shapes))
    for found, expected in zip(by_products, by_taps, strict=True):
        assert np.std(found - expected) < error * np.std(expected)


def route(side, channels, stride, dtype, trains=True):
    """How the convolution and its kernel's gradient are traced."""
    maps = tf.TensorSpec([None, side, side, channels], dtype)
    kernel = tf.TensorSpec([3, 3, channels, channels], dtype)

    @tf.function(autograph=False)
    def differentiate(maps, kernel):
        padding = "SAME" if stride == 1 else "VALID"
        return with_gradients(lambda *inputs: conv2d(*inputs, stride, padding), maps, kernel, None)

    with training_on_cpu(trains):
        ops = differentiate.get_concrete_function(maps, kernel).graph.get_operations()
    first = {op.type: op for op in reversed(ops)}
    if "Conv2DBackpropFilter" in first:
        return "plain"
    if "Conv2D" in first:
        return "gradient by products"
    return f"{first['MatMul'].outputs[0].shape[0]} products"


@pytest.mark.usefixtures("with_onednn")
@pytest.mark.parametrize(
    ("side", "channels", "stride", "dtype", "expected"),
    [
        (14, 256, 1, tf.float32, "81 products"),
        (16, 256, 1, tf.float32, "36 products"),
        (7, 512, 1, tf.float32, "36 products"),
        (112, 64, 1, tf.float32, "plain"),
        (4, 16, 1, tf.float32, "plain"),
        (16, 256, 2, tf.float32, "gradient by products"),
        (114, 64, 2, tf.float32, "plain"),
        (14, 256, 1, tf.bfloat16, "gradient by products"),
        (28, 128, 1, tf.bfloat16, "plain"),
        (14, 256, 1, tf.float16, "plain"),
    ],
)
def test_training_takes_products_only_where_they_are_allowed_and_pay(side, channels, stride, dtype, expected):
    assert route(side, channels, stride, dtype) == "plain"
    with by_winograd():
        assert route(side, channels, stride, dtype) == expected


@pytest.mark.usefixtures("with_onednn")
def test_an_export_keeps_the_precise_tile_and_has_no_custom_gradient():
    with by_winograd():
        assert route(14, 256, 1, tf.float32, trains=False) == "36 products"
        assert route(16, 256, 2, tf.float32, trains=False) == "plain"


def test_bfloat16_is_left_to_tensorflow_with_amx_or_without_its_instructions(with_onednn):
    with by_winograd():
        with_onednn.add("amx_bf16")
        assert route(14, 256, 1, tf.bfloat16) == "plain"
        assert route(14, 256, 1, tf.float32) == "81 products"
        with_onednn.difference_update({"amx_bf16", "avx512_bf16"})
        assert route(14, 256, 1, tf.bfloat16) == "plain"
