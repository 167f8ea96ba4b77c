from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tffair.audit.report import AuditSettings, audit
from tffair.data.index import Index
from tffair.data.pairs import PairList


def people(degrees):
    table = pd.DataFrame({"path": "x", "identity": list("aabb"), "group": "g", "angle": np.radians(degrees)})
    return Index(table, Path(), "data", "table")


def embed(index):
    return np.c_[np.cos(index.column("angle")), np.sin(index.column("angle"))]


TEST = people([0, 10, 40, 100])  # Genuine pairs are 10 and 60 degrees apart; impostors 30, 40, 90 and 100.


def test_the_threshold_comes_from_validation_people_where_there_are_any():
    settings = AuditSettings(fmr=(0.25,), threshold=(0.6,))
    own, given = audit(embed, TEST, None, None, settings)["operating_points"]
    assert own["threshold"] == pytest.approx(np.cos(np.radians(40)))
    assert (own["fmr"], own["fnmr"], given["fmr"], given["threshold_from"]) == (0.25, 0.5, 0.5, "the user")
    point = audit(embed, TEST, people([0, 5, 75, 85]), None, settings)["operating_points"][0]
    assert point["threshold"] == pytest.approx(np.cos(np.radians(75)))
    assert (point["fmr"], point["fnmr"]) == (0.5, 0)
    assert "val" in point["threshold_from"]


def test_an_unreachable_target_is_said_in_words():
    (note,) = audit(embed, TEST, None, None, AuditSettings(fmr=(0.01,)))["notes"]
    assert note == "An FMR of 0.01 is out of reach of 4 impostor pairs."


def test_with_a_list_the_rates_are_the_lists():
    pairs = PairList(
        Path(), TEST, np.array([0, 0, 2, 1]), np.array([1, 3, 3, 3]), np.array([1, 0, 1, 0]) == 1, 2
    )
    report = audit(embed, None, None, pairs, AuditSettings(threshold=(0.6,)))
    (point,) = report["operating_points"]
    assert (point["fmr"], point["fnmr"], point["groups"]["g"]["impostor_pairs"]) == (0, 0.5, 2)
    assert report["pairs"]["accuracy"] == 0.75
    assert "identification" not in report
