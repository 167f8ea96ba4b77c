"""Cross-fitted scores, the rates at a worst-group FMR, and the sizes of shifts."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from tests.debiasing.people import recount, sample_of, uneven
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.debiasing import shift_sizes
from tffair.debiasing.class_rates import ClassRates, WithinClassPairs
from tffair.debiasing.cross_fitting import ChainFits, HeldOut
from tffair.matching.metrics import unit_rows
from tffair.matching.remedies.base import NUMPY, Part
from tffair.matching.remedies.remedy import PARTS


def pairs_of(table, vectors):
    return AllPairs(table, unit_rows(vectors), by_people=True)


def at_worst_group_fmr(pairs, fmr):
    return ClassRates.of(WithinClassPairs.of(pairs, pairs.groups, fmr))


def test_the_rates_at_a_worst_group_fmr_equal_a_recount_of_the_pairs(planted):
    pairs = pairs_of(*uneven(*planted(people=160, images=5)))
    scores = pairs.embeddings @ pairs.embeddings.T
    rates = at_worst_group_fmr(pairs, 0.02)
    fmrs, fnmrs = recount(pairs.images, scores >= rates.thresholds[0] + 1e-6)
    np.testing.assert_allclose(rates.fmrs[0], fmrs, atol=1e-9)
    np.testing.assert_allclose(rates.fnmrs[0], fnmrs, atol=1e-9)
    assert fmrs.max() <= 0.02 < recount(pairs.images, scores >= rates.thresholds[0] - 1e-6)[0].max()
    assert rates.worst[0] == pytest.approx(fnmrs.max())


def test_the_bootstraps_error_is_near_the_spread_between_new_sets_of_people(planted):
    found = [at_worst_group_fmr(pairs_of(*planted(people=120, seed=seed)), 0.02).worst for seed in range(30)]
    real = np.std([each[0] for each in found], ddof=1)
    assert 0.7 < np.mean([each[1:].std() for each in found]) / real < 1.5


def test_every_pair_is_scored_by_a_copy_that_saw_neither_person(planted, monkeypatch):
    @dataclasses.dataclass(frozen=True, eq=False)
    class Witness(Part):
        """A pair's score is 1, and 1 more for each of its faces that it was fitted on."""

        seen: np.ndarray

        @classmethod
        def fit(cls, faces, labels):
            assert 0.6 < len(faces.vector) / len(sample) < 0.73
            return cls(faces.embedding[:, 0])

        def __call__(self, faces, ops=NUMPY):
            seen = np.isin(faces.embedding[:, :1], self.seen).astype("f")
            return faces._replace(vector=0 * faces.vector).with_offset(-1 - 2 * seen)

    monkeypatch.setitem(PARTS, "witness", Witness)
    sample = sample_of(*uneven(*planted(people=120)))
    pairs = HeldOut(sample, ChainFits(sample).chains(("witness",))).pairs()
    assert (pairs.metric.matrix(pairs.embeddings, pairs.embeddings) == 1).all()


def test_cross_fitted_scores_are_the_same_in_any_order_and_either_way_round(planted, rng):
    sample = sample_of(*planted(people=60))
    held_out = HeldOut(sample, ChainFits(sample).chains(("local", "cohort")))
    rows, metric = held_out.scored(np.c_[: len(sample)])
    scores = metric.matrix(rows, rows)
    first, second = rng.integers(len(rows), size=(2, 300))
    np.testing.assert_allclose(scores, scores.T, atol=1e-3)
    np.testing.assert_allclose(metric.of_pairs(rows, first, second), scores[first, second], atol=1e-3)
    np.testing.assert_allclose(metric.matrix(rows[first], rows[second]), scores[first][:, second], atol=1e-3)


def shifts_of(pairs, marginals=None):
    members = np.eye(len(pairs.groups.names))[pairs.groups.codes]
    marginals = np.empty((members.shape[1], 0)) if marginals is None else marginals
    return shift_sizes.of_groups(pairs.within(pairs.groups, 0.3), members, marginals, 0.01)


def test_a_shift_evens_out_the_fmrs(planted):
    pairs = pairs_of(*uneven(*planted(people=300, images=4)))
    offsets = shifts_of(pairs)[pairs.groups.codes]
    scores = pairs.embeddings @ pairs.embeddings.T
    before, after = (
        recount(pairs.images, each >= np.quantile(each, 0.99))[0]
        for each in (scores, scores - (offsets[:, None] + offsets) / 2)
    )
    assert before.max() > 3 * before.min()
    assert after.max() < 1.25 * after.min()


def test_a_small_intersectional_group_takes_the_shifts_of_its_marginal_groups(planted):
    table, vectors = planted(people=400, images=3)
    number = pd.factorize(table["identity"])[0]
    table["group"] += np.where(number % 4 < 2, " & x", " & y")
    kept = (table["group"] != "b & y") | (number < 8)
    marginals = np.array([[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]])
    ax, ay, bx, by = shifts_of(pairs_of(table[kept], vectors[kept]), marginals)
    assert abs(by - bx) < 0.35 * (bx - ax) and abs(ay - ax) < 0.35 * (bx - ax)


def test_a_stretch_makes_groups_meet_at_their_search_rates_too(planted):
    pairs = pairs_of(*planted(people=700, images=2, alike=0))
    groups = pairs.within(pairs.groups, 0.3)
    rates = np.array([0.002, 0.0004])
    assert shift_sizes.has_gap(groups, 0.01, rates, 1.25)
    assert not shift_sizes.has_gap(groups, 0.01, np.full(2, 0.001), 1.25)

    stretches, meeting = shift_sizes.stretches_for(groups, 0.01, rates)
    whole = pairs.within(pairs.groups, 1)
    levels = [
        np.quantile(meeting + (scores - meeting) * (1 + stretch), [0.99, 1 - rate])
        for (*_, scores), stretch, rate in zip(
            (each.highest for each in whole), stretches, rates, strict=True
        )
    ]
    before = [np.quantile(each.highest.scores, 1 - rate) for each, rate in zip(whole, rates, strict=True)]
    at_target, at_rates = np.abs(np.subtract(*levels))
    assert at_target < 0.01 and at_rates < 0.4 * abs(np.subtract(*before))
