from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tffair import InputError
from tffair.data.index import Index
from tffair.data.sampler import Sampler, SamplerSettings


def index_of(sizes, groups=""):
    people = pd.DataFrame({"path": "x", "identity": [str(n) for n in range(len(sizes))], "group": groups})
    return Index(
        people.loc[people.index.repeat(sizes)].sample(frac=1, random_state=0), Path(), "data", "table"
    )


def test_a_pass_deals_every_image_once_in_an_order_set_by_the_seed():
    sampler = Sampler(index_of([1, 7, 4]), SamplerSettings(batch_size=4))
    one, again, other = (sampler.batches(3, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert sorted(one.ravel()) == sorted(other.ravel()) == list(range(12))
    assert one.tolist() == again.tolist() != other.tolist()


def test_a_cap_holds_in_each_pass_and_still_reaches_every_image(rng):
    index = index_of([20, 2])
    settings = SamplerSettings(batch_size=5, max_images=3)
    rows = Sampler(index, settings).batches(60, rng)
    assert settings.images_per_pass(index) == 5
    assert ((index.column("identity")[rows] == "0").sum(axis=1) == 3).all()
    assert len(np.unique(rows)) == 22


@given(st.lists(st.integers(1, 9), min_size=3, max_size=12), st.integers(1, 4), st.integers(0, 5))
def test_balanced_batches_hold_runs_of_one_person_and_equal_groups(sizes, length, count):
    index = index_of(sizes, ["b", "c"] + ["a"] * (len(sizes) - 2))
    sampler = Sampler(
        index, SamplerSettings(batch_size=6 * length, images_per_person=length, balance_groups=True)
    )
    rows = sampler.batches(count, np.random.default_rng(0))
    assert rows.shape == (count, 6 * length)
    for run in rows.reshape(-1, length):
        (person,) = set(index.column("identity")[run])
        assert len(set(run)) == min(length, sizes[int(person)])
    for group in "abc":
        assert ((index.column("group")[rows] == group).sum(axis=1) == 2 * length).all()


def test_people_without_a_group_train_under_balancing_but_are_not_a_group(rng):
    index = index_of([2] * 21, ["a"] * 10 + ["b"] * 10 + [""])
    rows = Sampler(index, SamplerSettings(batch_size=8, balance_groups=True)).batches(100, rng)
    assert 0.03 < np.mean(index.column("group")[rows] == "") < 0.06


def test_impossible_batches_are_refused():
    with pytest.raises(InputError, match="must be a multiple"):
        SamplerSettings(batch_size=10, images_per_person=4)
    with pytest.raises(InputError, match="two groups or more"):
        Sampler(index_of([2, 2], "a"), SamplerSettings(balance_groups=True))
