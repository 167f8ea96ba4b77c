import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

from tffair.audit import comparisons, rates
from tffair.audit.comparisons import Block, all_pairs, unit_rows
from tffair.audit.identification import leave_one_out
from tffair.audit.verification import kfold_accuracy, pair_accuracy, spread

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.integers(2, 10))
def test_kfold_accuracy_equals_the_plain_loop(seed, folds):
    rng = np.random.default_rng(seed)
    same = rng.random(43) < 0.5
    scores = np.round(rng.normal(0.3 * same, 0.2), 2)
    right = np.array([(2 - 2 * scores < distance) == same for distance in np.arange(0, 4, 0.01)])
    expected = [
        right[right[:, fit].sum(axis=1).argmax(), test].mean() for fit, test in KFold(folds).split(same)
    ]
    assert kfold_accuracy(scores, same, folds) == pytest.approx(np.mean(expected))


def test_spread_of_a_published_row():
    found = spread([0.9618, 0.9467, 0.9372, 0.9398])
    assert found == pytest.approx({"average": 0.94638, "std": 0.01104, "std_ddof": 1, "ser": 1.644}, rel=1e-3)
    assert spread([1, 1])["ser"] == 1
    assert "ser" not in spread([1, 0.9])


def test_sorted_lists_and_thin_groups_are_said_in_words():
    notes, same = [], np.arange(20) < 10
    section = pair_accuracy(Block(same * 0.5, same, (np.arange(20) == 0) * 1), ["big", "thin"], 10, notes)
    assert list(section["groups"]) == ["big"]
    assert "one kind of pair only" in notes[0]
    assert "Group thin" in notes[1]


def test_inequality_of_a_worked_example():
    found = rates.inequality([0.001, 0.002, 0.004, 0.008], [0.02, 0.03, 0.04, 0.05])
    assert found == pytest.approx({"fdr": 0.9815, "inequity_rate": 4.472136, "garbe": 0.374603}, abs=1e-6)
    assert list(rates.inequality([0, 0.1], [0.1, 0.1])) == ["fdr", "garbe"]
    assert list(rates.inequality([0, 0], [0.1, 0.2])) == ["fdr"]


def test_allowed_errors_are_not_lost_to_rounding():
    assert [rates.allowed_errors(fmr, 100) for fmr in (0.29, 0.57, 0.009)] == [29, 57, 0]


@given(SEEDS, st.integers(0, 30))
def test_the_threshold_is_the_lowest_that_meets_the_target(seed, errors):
    scores = np.round(np.random.default_rng(seed).normal(size=90), 1).astype(np.float32)
    blocks = [Block(part, np.zeros(10, bool), np.full(10, -1)) for part in np.split(scores, 9)]
    (threshold,) = rates.thresholds_at(blocks, [errors])
    below = float(scores[scores < threshold].max())
    at, lower = rates.operating_points(blocks, [threshold, below], [])
    assert at["false_matches"] <= errors < lower["false_matches"]


def test_rates_over_all_pairs_equal_a_loop_over_pairs(rng, monkeypatch):
    monkeypatch.setattr(comparisons, "_BLOCK_SCORES", 100)
    people = rng.integers(9, size=30)
    x, groups = unit_rows(rng.normal(size=(30, 3))), people % 3 - 1
    pairs = pd.DataFrame(
        (x[i] @ x[j] >= 0.2, people[i] == people[j], groups[i] if groups[i] == groups[j] else -1)
        for i, j in itertools.combinations(range(30), 2)
    ).set_axis(["accepted", "same", "group"], axis=1)
    (point,) = rates.operating_points(all_pairs(x, people, groups), [0.2], ["a", "b"])
    parts = [pairs, pairs[pairs.group == 0], pairs[pairs.group == 1]]
    for found, part in zip([point, *point["groups"].values()], parts, strict=True):
        assert found["fmr"] == pytest.approx(part.accepted[~part.same].mean())
        assert found["fnmr"] == pytest.approx(1 - part.accepted[part.same].mean())
        assert (found["genuine_pairs"], found["impostor_pairs"]) == (part.same.sum(), (~part.same).sum())


def on_circle(*degrees):
    return np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]


def test_rank1_of_a_worked_example(monkeypatch):
    monkeypatch.setattr(comparisons, "_BLOCK_SCORES", 12)
    # Person 0's oldest image lies nearest person 1. Person 2 has one image and only distracts.
    people, ages = np.array([0, 0, 0, 1, 1, 2]), np.array([5, 10, 60, 20, 50, np.nan])
    found = leave_one_out(on_circle(0, 10, 70, 90, 95, 200), people, ages)
    assert found == {"rank1": 4 / 5, "probes": 5, "cross_age_rank1": 4 / 5, "cross_age_probes": 5}
    found = leave_one_out(on_circle(0, 10, 70, 90, 95, -30), people, ages)
    assert (found["rank1"], found["cross_age_rank1"]) == (4 / 5, 2 / 5)


def test_rank1_never_matches_the_probe_itself_nor_rewards_a_collapse():
    people, unknown = np.array([0, 0, 1]), np.full(3, np.nan)
    assert leave_one_out(on_circle(0, 100, 230), people, unknown) == {"rank1": 1, "probes": 2}
    assert leave_one_out(on_circle(0, 180, 90), people, unknown)["rank1"] == 0
    assert leave_one_out(on_circle(0, 0, 0), people, unknown)["rank1"] == 0


def test_rfw_scores_give_their_known_figures(real_data):
    table = pd.read_csv(real_data / "rfw_scores/balanced34.csv")
    codes, names = pd.factorize(table["group"], sort=True)
    block = Block(table["score"].to_numpy(), table["same"].to_numpy() == 1, codes)
    groups = pair_accuracy(block, list(names), 10, [])["groups"].values()
    assert [g["accuracy"] for g in groups] == pytest.approx([0.92200, 0.93017, 0.95917, 0.94067], abs=1e-5)
    (point,) = rates.operating_points([block], [0.3658538], list(names))
    assert [g["false_matches"] for g in point["groups"].values()] == [254, 91, 51, 190]
    assert [g["false_non_matches"] for g in point["groups"].values()] == [197, 349, 238, 192]
    assert (point["inequity_rate"], point["garbe"]) == pytest.approx((3.00880, 0.288797), abs=1e-5)
