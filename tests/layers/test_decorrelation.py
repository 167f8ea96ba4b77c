import numpy as np
import pytest
import tensorflow as tf

from tffair.layers import BatchCanonicalCorrelation, ResidualFactorisation
from tffair.stack import keras


def test_factorisation_follows_its_formula(rng):
    x, layer = rng.normal(size=(5, 4)).astype(np.float32), ResidualFactorisation()
    layer(x)
    w1, b1, w2, b2 = weights = [rng.normal(size=w.shape) for w in layer.weights]
    layer.set_weights(weights)
    identity, nuisance = layer(x)
    np.testing.assert_allclose(nuisance, np.maximum(np.maximum(x @ w1 + b1, 0) @ w2 + b2, 0), atol=1e-5)
    np.testing.assert_allclose(identity + nuisance, x, atol=1e-5)


@pytest.fixture
def parts(rng):
    a = rng.normal(size=(32, 3))
    return a.astype(np.float32), (a[:, :2] + rng.normal(size=(32, 2))).astype(np.float32)


def test_rho_and_its_gradient_match_the_closed_forms(parts):
    layer, a = BatchCanonicalCorrelation(), tf.Variable(parts[0])
    with tf.GradientTape() as tape:
        rho = layer((a, parts[1]))
    wa, wb = layer.get_weights()
    u, v = (parts[0] @ wa)[:, 0], (parts[1] @ wb)[:, 0]
    expected = np.corrcoef(u, v)[0, 1]
    slope = ((v - v.mean()) / (u.std() * v.std()) - expected * (u - u.mean()) / u.var()) / len(u)
    assert rho.numpy() == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(tape.gradient(rho, a), np.outer(slope, wa), atol=1e-5)
    np.testing.assert_allclose(layer.variances(parts), [u.var(), v.var()], rtol=1e-4)


def test_each_of_several_directions_has_its_own_correlation(parts):
    layer = BatchCanonicalCorrelation(directions=5)
    rho = layer(parts)
    u, v = (part @ weight for part, weight in zip(parts, layer.get_weights(), strict=True))
    np.testing.assert_allclose(rho, [np.corrcoef(u[:, n], v[:, n])[0, 1] for n in range(5)], atol=1e-3)
    np.testing.assert_allclose(layer.variances(parts), [u.var(axis=0), v.var(axis=0)], rtol=1e-4)


def test_a_constant_part_gives_zero_and_a_finite_gradient(parts):
    layer = BatchCanonicalCorrelation()
    with tf.GradientTape() as tape:
        rho = layer((tf.constant(parts[0]), tf.zeros([32, 2])))
    assert rho == 0
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(rho, layer.weights))


def test_ascent_reaches_the_exact_canonical_correlation_with_unit_projections(parts):
    qa, qb = (np.linalg.qr(x - x.mean(axis=0))[0] for x in parts)
    layer, optimiser = BatchCanonicalCorrelation(), keras.optimizers.SGD(0.5)
    layer(parts)
    step = tf.function(lambda: optimiser.minimize(lambda: -tf.abs(layer(parts)), layer.weights))
    for _ in range(600):
        step()
    assert abs(layer(parts).numpy()) == pytest.approx(np.linalg.svd(qa.T @ qb)[1][0], abs=5e-3)
    np.testing.assert_allclose([np.linalg.norm(w) for w in layer.get_weights()], 1, atol=1e-5)


def test_the_moments_are_those_of_the_global_batch(parts, on_replicas):
    def make():
        layer = BatchCanonicalCorrelation()
        layer(parts)
        layer.set_weights([np.eye(3, 1), np.eye(2, 1)])
        return lambda a, b: layer((a, b))

    expected = np.corrcoef(parts[0][:, 0], parts[1][:, 0])[0, 1]
    np.testing.assert_allclose(on_replicas(make, parts, cuts=[5]), [expected] * 2, atol=1e-5)
