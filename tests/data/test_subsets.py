from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tffair import InputError
from tffair.data.index import Index
from tffair.data.sampler import Sampler, SamplerSettings
from tffair.data.splits import SubsetSettings, group_sizes, share_of_each_group, subset

SIZES = {"A": 80, "B": 30, "C: x": 30, "D": 25, "": 5}
ROWS = [(f"{group}{n}", group) for group, size in SIZES.items() for n in range(size)] * 2
TRAIN = Index(pd.DataFrame(ROWS, columns=["identity", "group"]).assign(path="x"), Path(), "data", "table")


def taken(shares, people=None, index=TRAIN):
    entries = [f"{group}:{share}" for group, share in zip(SIZES, shares, strict=False)]
    return subset(index, SubsetSettings(tuple(entries), people))


@pytest.mark.parametrize(
    ("shares", "people", "sizes"),
    [
        ((4, 2, 2, 2), 100, [40, 20, 20, 20]),
        ((7, 1, 1, 1), 100, [70, 10, 10, 10]),
        ((0.4, 0.2, 0.2, 0.2), None, [50, 25, 25, 25]),
        ((1, 0, 1, 0), None, [30, 30]),
        ((), 34, [16, 6, 6, 5]),
    ],
)
def test_groups_get_their_shares_of_whole_people(shares, people, sizes):
    chosen = taken(shares, people)
    assert list(group_sizes(chosen).values()) == sizes
    assert len(chosen) == 2 * chosen.counts()["people"]


@given(st.tuples(*[st.integers(1, 5)] * 4), st.integers(16, 36))
def test_a_subset_has_its_size_and_ignores_the_order_of_rows(shares, people):
    names = taken(shares, people).names("identity")
    assert len(names) == people
    assert names == taken(shares, people, TRAIN.take(slice(None, None, -1))).names("identity")


@pytest.mark.parametrize("balance", [False, True])
def test_a_miniature_keeps_small_groups_and_is_all_that_its_sampler_deals(rng, balance):
    people = share_of_each_group(TRAIN, 0.35)
    assert TRAIN.person_groups()[people].value_counts().sort_index().tolist() == [5, 28, 10, 10, 10]
    rows = Sampler(TRAIN, SamplerSettings(balance_groups=balance), only=people).batches(9, rng)
    assert set(TRAIN.column("identity")[np.ravel(rows)]) == set(people)


def test_a_smaller_share_is_part_of_a_larger_one():
    even, skewed = (taken(shares, 100).person_groups() for shares in [(4, 2, 2, 2), (7, 1, 1, 1)])
    assert set(skewed.index[skewed == "B"]) < set(even.index)


@pytest.mark.parametrize(
    ("shares", "people", "message"),
    [
        ((1, 1, 1, 1), 104, "allows 100, as the group 'D' has 25"),
        ((1, 1, 1), None, "each training group one number from 0 up, as A:NUMBER,B:NUMBER"),
        ((1, 1, 1, -1), None, "from 0 up"),
        ((1, 1, 1, "nan"), None, "from 0 up"),
        ((0, 0, 0, 0), None, "a share above 0"),
        ((99, 1, 1, 1), 10, "leaves the group 'B' nobody"),
    ],
)
def test_impossible_shares_are_refused(shares, people, message):
    with pytest.raises(InputError, match=message):
        taken(shares, people)
