"""Clusters of similar people, and the thresholds that their tails give."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ClassPairs, ScoredPairs
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_of
from tffair.audit.thresholds.safe_thresholds import room_of
from tffair.audit.thresholds.tails import ClassTails
from tffair.data.index import Index
from tffair.matching.metrics import unit_rows


def test_a_minority_of_two_percent_has_a_cluster_of_its_own(rng):
    vectors = rng.normal(size=(1000, 32))
    vectors[:20, 0] += 7
    codes = clusters_of(vectors, np.arange(1000)).codes
    assert len(set(codes[:20])) == 1 and np.sum(codes == codes[0]) < 30


@given(st.integers(2, 120), st.integers(0, 99))
def test_a_cluster_has_twelve_people_or_is_the_only_one(count, seed):
    people = np.arange(count).repeat(2)
    codes = clusters_of(np.random.default_rng(seed).normal(size=(len(people), 8)), people).codes
    assert (codes[::2] == codes[1::2]).all()
    assert np.bincount(codes[::2]).min() >= min(count, 12)


def test_small_classes_levels_are_near_the_true_quantiles_where_a_count_is_not(rng):
    """Twenty people with two images have 760 impostor pairs, so a count cannot reach 0.01%."""
    means = rng.normal(size=30)
    rows = np.arange(760)
    classes = [
        ClassPairs(ScoredPairs(rows, rows, rng.normal(mean, 1, 760)), np.full(760, 1 / 760), 20, 190, 760)
        for mean in means
    ]
    truth = means - special.ndtri(1e-4)
    assert np.abs(ClassTails(classes).levels(1e-4) - truth).mean() < 0.25
    assert np.mean(truth - [each.highest.scores.max() for each in classes]) > 0.4
    assert ClassTails(classes).threshold(1e-4, 0.95) > ClassTails(classes).threshold(1e-4, 0.8)


@given(st.booleans(), st.integers(0, 99))
def test_a_classes_highest_pairs_give_its_fmr_with_every_two_people_equal(has_sides, seed):
    rng = np.random.default_rng(seed)
    people = np.arange(30).repeat(rng.integers(2, 6, 30))
    table = pd.DataFrame({"identity": people, "group": np.where(people % 2, "b", "a")})
    sides = table.groupby("identity").cumcount().to_numpy() == 0
    vectors = unit_rows(rng.normal(size=(len(people), 6))).astype("f")
    pairs = AllPairs(table.assign(**{Index.SIDE: sides}) if has_sides else table, vectors)
    own = pairs.within(pairs.groups, 0.3)[0]

    counted = (people[:, None] != people) & (people[:, None] % 2 == 0) & (people % 2 == 0)
    first, second = np.nonzero(counted & (sides[:, None] & ~sides if has_sides else True))
    accepted = pd.Series(np.sum(vectors[first] * vectors[second], axis=1) >= 0.6)
    expected = accepted.groupby([people[first], people[second]]).mean().mean()
    assert own.weights[own.highest.accepted(0.6)].sum() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("groups", "has_room"),
    [
        (lambda people: people // 100, True),
        (lambda people: people // 200, False),
        (lambda people: people % 4, False),
        (lambda people: np.where(people % 2, people // 100, -1), False),
    ],
    ids=["races", "two groups", "another kind", "half labelled"],
)
def test_a_cluster_has_room_only_within_a_group_that_is_counted(groups, has_room):
    people = np.arange(400)
    codes = groups(people)
    named = Classes(codes, list("abcd"[: codes.max() + 1]))
    room = room_of(Classes(people // 50, list("12345678")), named, people, 0.001)
    assert (room > 1).tolist() == [has_room] * 8
