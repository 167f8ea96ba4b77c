import numpy as np
import pytest
import tensorflow as tf

from tffair.layers import BatchNorm
from tffair.layers.switches import frozen_statistics


@pytest.fixture(params=[(7, 3), (7, 2, 2, 3)])
def x(request, rng):
    return rng.normal(2, 3, size=request.param).astype(np.float32)


def normalised(x):
    rows = x.reshape(-1, 3)
    return (x - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0) + 1e-5)


@pytest.mark.parametrize("cuts", [[], [2], [1, 4]])
def test_training_uses_the_global_batch_and_stores_the_unbiased_variance(x, cuts, on_replicas):
    layer = BatchNorm()

    def make():
        layer(x)
        return lambda share: layer(share, training=True)

    np.testing.assert_allclose(np.concatenate(on_replicas(make, [x], cuts)), normalised(x), atol=1e-5)
    rows = x.reshape(-1, 3)
    mean, variance = 0.1 * rows.mean(axis=0), 0.9 + 0.1 * rows.var(axis=0, ddof=1)
    np.testing.assert_allclose(layer.get_weights()[2:], [mean, variance], rtol=1e-5)
    np.testing.assert_allclose(layer(x), (x - mean) / np.sqrt(variance + 1e-5), atol=1e-5)


def test_frozen_statistics_use_the_batch_but_store_nothing(x):
    layer = BatchNorm()
    with frozen_statistics():
        np.testing.assert_allclose(layer(x, training=True), normalised(x), atol=1e-5)
    np.testing.assert_array_equal(layer.get_weights()[2:], [[0] * 3, [1] * 3])
    layer(x, training=True)
    assert layer.moving_mean.numpy().all()


def test_gradients_flow_between_replicas(x, on_replicas, rng):
    weights = rng.normal(size=x.shape).astype(np.float32)

    def make():
        (layer := BatchNorm())(x)

        def gradient(share, weights):
            with tf.GradientTape() as tape:
                tape.watch(share)
                loss = tf.reduce_sum(weights * layer(share, training=True))
            return tape.gradient(loss, share)

        return gradient

    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = [np.sum(weights * (normalised(x + step) - normalised(x - step))) / 2e-6 for step in steps]
    found = np.concatenate(on_replicas(make, [x, weights], [1, 4]))
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-5)
