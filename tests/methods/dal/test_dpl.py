import numpy as np
import pytest
from scipy import optimize

from tffair.matching.metrics import unit_rows
from tffair.methods.dal.diagnostics import dpl_against_cosine
from tffair.methods.dal.dpl import _update_synthesis, fit_dictionary_pairs


@pytest.fixture
def subspaces(rng):
    """Five classes, each a plane through the origin, so that their means tell nothing."""
    x = np.concatenate([rng.normal(size=(40, 2)) @ rng.normal(size=(2, 12)) for _ in range(5)])
    return unit_rows(x + 0.01 * rng.normal(size=x.shape)), np.repeat(list("abcde"), 40)


def test_dpl_separates_subspaces_where_the_cosine_cannot(subspaces):
    x, labels = subspaces
    found = dpl_against_cosine(x[::2], labels[::2], x[1::2], labels[1::2])
    assert found["dpl"] >= 0.99
    assert found["cosine"] < 0.7


def test_rounds_lower_the_objective_within_the_constraint(subspaces):
    x, labels = subspaces

    def objective(rounds):
        model, total = fit_dictionary_pairs(x, labels, atoms=3, rounds=rounds), 0
        for label, d, p in zip(model.classes, model.synthesis, model.analysis, strict=True):
            own, others, root = x[labels == label].T, x[labels != label].T, np.sqrt(0.05)
            stacked, wanted = np.vstack([d, root * np.eye(3)]), np.vstack([own, root * p @ own])
            total += np.linalg.lstsq(stacked, wanted, rcond=None)[1].sum()
            total += 0.003 * np.sum((p @ others) ** 2) + 1e-4 * np.sum(p**2)
            assert np.linalg.norm(d, axis=0).max() <= 1 + 1e-12
        return total

    assert (np.diff([objective(rounds) for rounds in (1, 2, 5, 20)]) < 0).all()


def test_admm_agrees_with_a_general_solver(rng):
    x, codes = 3 * rng.normal(size=(4, 9)), rng.normal(size=(2, 9))
    inside = {"type": "ineq", "fun": lambda d: 1 - np.sum(d.reshape(4, 2) ** 2, axis=0)}
    best = optimize.minimize(
        lambda d: np.sum((x - d.reshape(4, 2) @ codes) ** 2), np.zeros(8), constraints=inside
    )
    np.testing.assert_allclose(_update_synthesis(x, codes, np.zeros((4, 2))).ravel(), best.x, atol=5e-3)
