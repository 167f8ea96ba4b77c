import itertools

import numpy as np
import pytest
import tensorflow as tf

from tffair.layers.heads import CosFaceHead
from tffair.methods.adaface import AdaFaceHead
from tffair.methods.cifp import Cifp, CifpSettings
from tffair.methods.distil import drift
from tffair.methods.pair_losses import pair_loss, pair_scores


def with_cosines(head, cosines):
    """Sets the head's centres to axes, and returns unit embeddings with these cosines to them."""
    cosines = np.array(cosines, np.float32)
    embeddings = np.c_[cosines, np.sqrt(1 - (cosines**2).sum(axis=1))]
    head(tf.constant(embeddings))
    head.kernel.assign(np.eye(*head.kernel.shape))
    return embeddings


@pytest.mark.parametrize(
    ("rate", "expected"), [(0.01, (6.512379, 6.4, 6.281840)), (1, (7.280398, 6.4, 4.952803))]
)
def test_adafaces_worked_example(rate, expected):
    head = AdaFaceHead(2, 64, 0.4, concentration=0.333, rate=rate)
    embeddings = with_cosines(head, [[0.5, 0.25]] * 3) * np.float32([[10], [20], [30]])
    np.testing.assert_allclose(head(embeddings, tf.zeros(3, tf.int32)), np.c_[expected, [16] * 3], atol=1e-4)


def test_cifps_worked_example():
    cosines = np.array([[0.8, 0.5, 0.1, 0.2], [0.3, 0.6, 0.7, 0], [0.1, 0.4, 0.9, 0.2]])
    # The last row is too long for centres at right angles, so two of them lean together.
    centres = np.eye(5, 4) + np.outer(np.eye(5)[1], [0, 0, 0.5, 0])
    centres /= np.linalg.norm(centres, axis=0)
    inside = cosines @ np.linalg.inv(centres[:4])
    embeddings = tf.constant(np.c_[inside, np.sqrt(np.abs(1 - (inside**2).sum(axis=1)))], tf.float32)
    (head := CosFaceHead(4, 64, 0.35))(embeddings)
    head.kernel.assign(centres)
    batch = {"identity": tf.range(3), "group": tf.fill([3], -1), "slot": tf.range(3)}
    method = Cifp(CifpSettings())
    method.layers = [head]
    logits = method.dense_logits(embeddings, batch)
    np.testing.assert_allclose(np.diag(logits), [0, 16, 15.744], atol=1e-3)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(3), logits)
    assert np.mean(losses) == pytest.approx(23.552018, abs=1e-3)


@pytest.mark.parametrize("is_distance", [False, True])
def test_the_pair_loss_equals_a_count_over_the_pairs(is_distance, rng):
    vectors, margins = rng.normal(size=(7, 5)), rng.uniform(0, 0.3, 7)
    people, rows = np.array([0, 0, 1, 1, 2, 2, 3]), np.array([0, 1, 2, 3, 4, 4, 5])

    def score(a, b):
        a, b = vectors[a], vectors[b]
        return 1 - ((a - b) ** 2).mean() / 2 if is_distance else a @ b / np.sqrt((a @ a) * (b @ b))

    impostors = [
        score(a, b) + (margins[a] + margins[b]) / 2
        for a, b in itertools.permutations(range(7), 2)
        if people[a] != people[b]
    ]
    expected = np.mean(
        [np.log1p(np.exp(8 * (impostors - score(*pair))).sum() / 7) for pair in [(0, 1), (2, 3)]]
    )
    scores = pair_scores(tf.constant(vectors, tf.float32), is_distance)
    found = pair_loss(
        scores, tf.constant(people), tf.constant(rows), tf.constant(margins, tf.float32), CosFaceHead(1, 8)
    )
    assert found.numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "flags", [{"method": "adaface", "adaface_rate": 0.5}, {"method": "cifp"}, {"preset": "tune"}], ids=str
)
@pytest.mark.long
def test_three_devices_take_the_steps_of_one(flags, trained):
    (before, one, _), (_, three, _) = (trained(devices=n, learning_rate=0.001, **flags) for n in (1, 3))
    assert not np.allclose(one["encoder/fc/kernel"], before["encoder/fc/kernel"], atol=1e-4)
    for name in [name for name in one if name.startswith("head")] + ["encoder/fc/kernel"]:
        np.testing.assert_allclose(three[name], one[name], atol=5e-5, rtol=1e-4)


def test_drift_is_one_less_the_cosine_and_at_the_standard_radius_a_distance_gives_the_same(rng):
    rows = rng.normal(size=(2, 5, 16)).astype("f")
    units = rows / np.linalg.norm(rows, axis=2, keepdims=True)
    expected = 1 - np.sum(units[0] * units[1], axis=1)
    np.testing.assert_allclose(drift(*rows, is_distance=False), expected, atol=1e-6)
    np.testing.assert_allclose(drift(*(4 * units), is_distance=True), expected, atol=1e-6)
