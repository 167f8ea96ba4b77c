import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tffair.methods.gac.method import debiasing_loss


def loss(embeddings, groups, by_person=True, rows=None):
    rows = np.arange(np.prod(embeddings.shape[:2])).reshape(embeddings.shape[:2]) if rows is None else rows
    return debiasing_loss(
        tf.convert_to_tensor(embeddings), tf.constant(rows), tf.constant(groups), 4, by_person
    )


@given(st.integers(0, 999), st.lists(st.integers(-1, 3), min_size=2, max_size=8), st.booleans())
def test_the_loss_follows_the_papers_formula(seed, groups, by_person):
    embeddings = np.random.default_rng(seed).normal(size=(len(groups), 3, 5))
    spread = np.square(embeddings - embeddings.mean(axis=1, keepdims=True)).sum(axis=2).mean(axis=1)
    own = [spread[np.equal(groups, group)] for group in set(groups) - {-1}]
    expected = 0
    if len(own) > 1:
        overall = np.mean([each.mean() for each in own])
        expected = np.mean([np.abs((each if by_person else each.mean()) - overall).mean() for each in own])
    assert loss(embeddings, groups, by_person).numpy() == pytest.approx(expected, abs=1e-9)


def test_repeated_images_fake_no_gap():
    corners = np.eye(4)
    rows = np.array([[0, 1, 2, 3], [0, 1, 0, 1], [2, 2, 2, 2]])
    assert loss(corners[rows], [0, 1, 2], rows=rows).numpy() == pytest.approx(0, abs=1e-12)
    assert loss(corners[rows], [0, 1, 2]).numpy() > 0.2


def test_the_gradient_equals_finite_differences(rng):
    start, groups = rng.normal(size=(4, 2, 3)), [0, 1, 1, 3]
    variable = tf.Variable(start)
    with tf.GradientTape() as tape:
        value = loss(variable, groups)
    gradient = tape.gradient(value, variable)
    for place in itertools.product(*map(range, start.shape)):
        step = np.zeros_like(start)
        step[place] = 1e-6
        slope = (loss(start + step, groups) - loss(start - step, groups)) / 2e-6
        assert gradient[place].numpy() == pytest.approx(slope.numpy(), abs=1e-6)
