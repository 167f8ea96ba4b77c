from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tffair import InputError
from tffair.data.index import Index
from tffair.methods.dal.nuisance import Nuisance


def index_of(**columns):
    return Index(pd.DataFrame({"path": "x", "identity": "a", **columns}), Path(), "data", "table")


def test_ages_fall_into_dals_eight_groups():
    index = index_of(age=[0, 12, 13, 18, 19, 25, 26, 35, 36, 45, 46, 55, 56, 65, 66, 99, np.nan])
    assert Nuisance.fit(index, "age").codes(index).tolist() == [*np.repeat(range(8), 2), -1]


def test_other_numbers_are_cut_at_the_training_octiles():
    train = index_of(pose=[str(n) for n in range(-8, 8)])
    nuisance = Nuisance.fit(train, "pose")
    assert nuisance.codes(train).tolist() == np.repeat(range(8), 2).tolist()
    assert nuisance.codes(index_of(pose=["-90", "", "90,5", "\N{MINUS SIGN}90"])).tolist() == [0, -1, 7, 0]


def test_text_is_taken_as_classes():
    nuisance = Nuisance.fit(index_of(pose=["side", "front", ""]), "pose")
    assert nuisance.codes(index_of(pose=["front", "side", "above", ""])).tolist() == [0, 1, -1, -1]
    assert nuisance.targets(index_of(pose=["front"])) is None


@pytest.mark.parametrize(
    ("columns", "name", "message"),
    [
        ({"age": [np.nan] * 2}, "age", "has 0"),
        ({"age": [30.0, 31.0]}, "age", "has 1"),
        ({"pose": ["1"]}, "yaw", "one of pose, group, age"),
        ({"pose": [*"0123456789", "left"]}, "pose", "numbers, but also 'left'"),
        ({"pose": [f"{n}°" for n in range(10)]}, "pose", "numbers, but also '0°'"),
        ({"pose": [f"({n}.5)" for n in range(10)]}, "pose", "a plain number"),
    ],
)
def test_an_unusable_column_is_refused(columns, name, message):
    with pytest.raises(InputError, match=message):
        Nuisance.fit(index_of(**columns), name)
