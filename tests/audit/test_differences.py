import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.audit.pages import findings
from tffair.matching.metrics import unit_rows

SAME = np.arange(6000) % 2 == 0


def scores(noise, gain=0.0):
    return pd.DataFrame(
        {"score": 0.1 * noise + (0.35 + gain) * SAME, "same": SAME, "group": ["a", "b", "c"] * 2000}
    )


def compared(one, other, **flags):
    (comparison,) = tffair.evaluate(scores=[one, other], **flags)["comparisons"]
    return comparison


def test_differences_are_those_of_the_two_reports(crowd, rng):
    table, x = crowd()
    report = tffair.evaluate(
        embeddings=[x, unit_rows(x + 0.15 * rng.normal(size=x.shape))], data=table, fmr=0.01
    )
    (other,) = report["comparisons"]
    (ours,), (theirs,), (change,) = (each["operating_points"] for each in (report, other["report"], other))
    for kind in ("fmr", "fnmr"):
        assert change[kind]["difference"] == pytest.approx(theirs[kind] - ours[kind])
        assert change["groups"]["b"][kind]["difference"] == pytest.approx(
            theirs["groups"]["b"][kind] - ours["groups"]["b"][kind]
        )
    assert change["fnmr_at_equal_fmr"]["difference"] == pytest.approx(change["fnmr"]["difference"])
    assert "significantly worse" in findings.of_comparison(other)[0]


def test_pairing_finds_a_gain_that_separate_intervals_miss(rng):
    noise = rng.normal(size=6000)
    found = compared(scores(noise), scores(noise, gain=0.005), threshold=0.2)
    (change,), (point,) = found["operating_points"], found["report"]["operating_points"]
    assert change["fnmr"]["beyond_noise"]
    assert (
        point["fnmr_interval"][0] < point["fnmr"] - change["fnmr"]["difference"] < point["fnmr_interval"][1]
    )
    assert compared(scores(noise), scores(noise, gain=0.05))["pairs"]["accuracy"]["interval"][0] > 0


def test_a_model_does_not_differ_from_itself(rng):
    table = scores(rng.normal(size=6000))
    assert all(line.endswith("not significant.") for line in findings.of_comparison(compared(table, table)))


def test_a_shift_of_all_scores_is_no_gain_at_equal_fmr(rng):
    table = scores(rng.normal(size=6000))
    (change,) = compared(table, table.assign(score=table["score"] + 0.05), threshold=0.2)["operating_points"]
    assert change["fnmr"]["interval"][1] < 0 < change["fmr"]["interval"][0]
    assert change["fnmr_at_equal_fmr"]["interval"][0] < 0 < change["fnmr_at_equal_fmr"]["interval"][1]


@pytest.mark.slow
def test_equally_good_models_differ_at_their_thresholds_but_not_at_equal_fmr(rng):
    changes = [
        compared(*(scores(noise).drop(columns="group") for noise in rng.normal(size=(2, 6000))), fmr=0.005)
        for _ in range(20)
    ]
    significant = {
        kind: sum(each["operating_points"][0][kind]["beyond_noise"] for each in changes)
        for kind in ("fnmr", "fnmr_at_equal_fmr")
    }
    assert significant["fnmr_at_equal_fmr"] <= 2 < 6 <= significant["fnmr"]


def test_other_pairs_cannot_be_compared(rng):
    table = scores(rng.normal(size=6000))
    for other, message in ((table[:-1], "5999 pairs, not 6000"), (table[::-1], "pair 1 has other labels")):
        with pytest.raises(tffair.InputError, match=message):
            compared(table, other)


@pytest.mark.parametrize("threshold", np.linspace(0.7, 0.95, 6))
def test_a_system_does_not_beat_itself_at_equal_fmr(crowd, threshold):
    table, x = crowd(people=12)
    (compared,) = tffair.evaluate(embeddings=[x, x], data=table, threshold=threshold)["comparisons"]
    assert compared["operating_points"][0]["fnmr_at_equal_fmr"]["difference"] == 0
