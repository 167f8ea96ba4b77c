import contextlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate
from scipy.special import expit

from tffair.layers import AdaptiveConv2D, ChannelGate, SpatialGate, static_shapes
from tffair.layers.by_groups import in_label_order

# Out of order, and without group 1.
LABELS = tf.constant([3, 0, 2, 3, 0, 0])


def built(layer, rng, side=6):
    x = tf.constant(rng.normal(size=(6, side, side + 1, 3)), tf.float32)
    layer((x, LABELS))
    layer.table.assign(rng.normal(size=layer.table.shape))
    return x


def with_gradients(function, x, layer):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(tf.sin(y))
    return [y, *tape.gradient(loss, [x, *layer.weights])]


@pytest.mark.parametrize("route", ["groups", "xla"])
@pytest.mark.parametrize(("stride", "side", "neutral"), [(1, 5, False), (2, 5, True), (2, 6, False)])
def test_a_convolution_and_its_gradients_equal_a_loop_over_images(rng, route, stride, side, neutral):
    layer = AdaptiveConv2D(5, groups=4, stride=stride, neutral=neutral)
    x = built(layer, rng, side)

    def loop(x):
        kernels = [layer.kernel * (layer.table[g] + neutral)[..., None] for g in LABELS.numpy()]
        padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        return tf.concat(
            [tf.nn.conv2d(padded[n, None], k, stride, "VALID") for n, k in enumerate(kernels)], 0
        )

    @tf.function(jit_compile=route == "xla")
    def run(x, labels):
        with static_shapes() if route == "xla" else contextlib.nullcontext():
            return with_gradients(lambda x: layer((x, labels)), x, layer)

    found = run(x, LABELS)
    for ours, wanted in zip(found, with_gradients(loop, x, layer), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-4)
    assert not np.any(found[-1][1])


def test_a_convolution_equals_scipys(rng):
    layer = AdaptiveConv2D(2, groups=4)
    x = built(layer, rng)
    image, kernel = np.pad(x[2], [(1, 1), (1, 1), (0, 0)]), layer.kernel[..., 1] * layer.table[2]
    np.testing.assert_allclose(layer((x, LABELS))[2, ..., 1:], correlate(image, kernel, "valid"), atol=1e-5)


@pytest.mark.parametrize(("gate", "shape"), [(ChannelGate, (4, 1, 1, 3)), (SpatialGate, (4, 6, 7, 1))])
@pytest.mark.parametrize("neutral", [False, True])
def test_a_gate_and_its_gradients_equal_a_loop_over_images(rng, gate, shape, neutral):
    layer = gate(4, neutral)
    x = built(layer, rng)
    assert layer.table.shape == shape
    found = with_gradients(lambda x: layer((x, LABELS)), x, layer)
    gates, table = expit(layer.table.numpy()), np.zeros(shape)
    for n, group in enumerate(LABELS):
        y = x[n] * (1 + neutral) * gates[group]
        np.testing.assert_allclose(found[0][n], y, atol=1e-6)
        np.testing.assert_allclose(found[1][n], np.cos(y) * y / x[n], atol=1e-5)
        shared = tuple(np.flatnonzero(np.equal(shape[1:], 1)))
        table[group] += np.sum(np.cos(y) * y * (1 - gates[group]), shared, keepdims=True)
    np.testing.assert_allclose(found[2], table, atol=1e-4)


def test_the_papers_masks_start_alike_and_small():
    layer = AdaptiveConv2D(1, groups=4)
    layer((tf.zeros([1, 3, 3, 64]), tf.zeros(1, tf.int32)))
    assert not np.ptp(layer.table, axis=0).any()
    assert np.std(layer.table) == pytest.approx(0.029, rel=0.15)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9))
def test_rows_are_seen_sorted_and_come_back_in_their_order(labels):
    def tag(inputs):
        assert inputs[1].numpy().tolist() == sorted(labels)
        return tf.stack(inputs, axis=1)

    found = in_label_order(tag, tf.range(len(labels)), tf.constant(labels))
    assert found.numpy().tolist() == [list(pair) for pair in enumerate(labels)]


def test_a_strided_pointwise_convolution_masks_every_second_pixel(rng):
    maps, labels = rng.normal(size=(3, 5, 5, 2)).astype(np.float32), np.array([1, 0, 1], np.int32)
    layer = AdaptiveConv2D(4, groups=2, size=1, stride=2)
    layer((maps, labels))
    layer.table.assign(rng.normal(size=layer.table.shape))
    expected = (maps[:, ::2, ::2] * layer.table.numpy()[labels]) @ layer.kernel.numpy()[0, 0]
    np.testing.assert_allclose(layer((maps, labels)), expected, atol=1e-5)
