import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tffair.layers import ArcFaceHead, CosFaceHead, NormalisedSoftmaxHead, SoftmaxHead

LABELS = np.array([0, 2, 1, 1])


def with_kernel(head, kernel):
    head(tf.zeros([1, len(kernel)]))
    head.kernel.assign(kernel)
    return head


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        (CosFaceHead, lambda c, m: c - m),
        (ArcFaceHead, lambda c, m: np.cos(np.arccos(c) + m)),
        (NormalisedSoftmaxHead, lambda c, m: np.cos(np.arccos(c) + m)),
    ],
)
def test_each_row_gets_its_groups_margin(kind, target, rng):
    x, kernel = rng.normal(size=(4, 16)), rng.normal(size=(16, 3))
    head = with_kernel(kind(3, scale=10, groups=2), kernel)
    head.margins.assign([0.1, 0.4, 0.25])
    expected = x @ kernel / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(kernel, axis=0))
    np.testing.assert_allclose(head(x), 10 * expected, atol=1e-5)
    expected[range(4), LABELS] = target(expected[range(4), LABELS], np.array([0.4, 0.1, 0.25, 0.4]))
    np.testing.assert_allclose(head(x, LABELS, np.array([1, 0, -1, 1])), 10 * expected, atol=1e-5)


def test_normalised_softmax_starts_without_a_margin(rng):
    x, head = rng.normal(size=(4, 5)), NormalisedSoftmaxHead(3)
    np.testing.assert_array_equal(head(x, LABELS), head(x))


def test_softmax_is_affine():
    head = with_kernel(SoftmaxHead(2), [[1.0, 2.0], [3.0, 4.0]])
    head.bias.assign([0.5, -0.5])
    np.testing.assert_allclose(head(tf.constant([[1.0, 2.0]])), [[7.5, 9.5]])


def test_margins_move_without_retracing():
    head = with_kernel(CosFaceHead(2, scale=1, margin=0.1, groups=1), np.eye(2))
    logits = tf.function(lambda: head(tf.constant([[1.0, 0.0]]), tf.constant([0]), tf.constant([0])))
    assert logits()[0, 0].numpy() == pytest.approx(0.9)
    head.margins.assign([0.4, 0.1])
    assert logits()[0, 0].numpy() == pytest.approx(0.6)
    assert logits.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("point", [[1.0, 0.0], [-1.0, 0.0], [0.0, 0.0]])
def test_arcface_has_a_finite_gradient_at_the_poles(point):
    head, x = with_kernel(ArcFaceHead(2), np.eye(2)), tf.Variable([point])
    with tf.GradientTape() as tape:
        logits = head(x, tf.constant([0]))
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(logits, [x, head.kernel]))


@given(st.floats(0, 0.9))
def test_arcface_never_rewards_a_wider_angle(margin):
    target = ArcFaceHead(2).penalise(tf.linspace(-1.0, 1.0, 401), tf.constant(margin))
    assert np.diff(target).min() > -1e-6
