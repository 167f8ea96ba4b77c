import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import tffair
from tffair.audit.measures import inequality
from tffair.audit.measures.verification import kfold_errors, stretches
from tffair.audit.statistics.counting import ErrorCount


def counts(*rates, pairs=100_000):
    return [ErrorCount.independent(round(rate * pairs), pairs) for rate in rates]


@given(st.integers(0, 10_000), st.integers(2, 10))
def test_kfold_errors_equal_the_plain_loop(seed, folds):
    rng = np.random.default_rng(seed)
    same = rng.random(43) < 0.5
    scores = np.round(rng.normal(0.3 * same, 0.2), 2)
    right = np.array([(2 - 2 * scores < distance) == same for distance in np.arange(0, 4, 0.01)])
    expected = [~right[right[:, fit].sum(axis=1).argmax(), test] for fit, test in KFold(folds).split(same)]
    assert (kfold_errors(scores, same, stretches(43, folds)) == np.concatenate(expected)).all()


def test_scores_of_another_scale_are_about_as_accurate(rng):
    same = np.arange(2000) % 2 == 0
    scores = rng.normal(0.3 * same, 0.1)
    cosine, other = (tffair.evaluate(scores={"score": s, "same": same}) for s in (scores, 900 * scores + 500))
    assert other["pairs"]["accuracy"] == pytest.approx(cosine["pairs"]["accuracy"], abs=0.005)
    assert other["operating_points"][0]["fnmr"] == cosine["operating_points"][0]["fnmr"]


@pytest.mark.parametrize(("ddof", "std"), [(1, 0.01104), (0, 0.00956)])
def test_spread_of_a_published_row(ddof, std):
    found = inequality.of_accuracies(counts(*1 - np.array([0.9618, 0.9467, 0.9372, 0.9398])), ddof)
    assert (found["average"], found["std"]) == pytest.approx((0.94638, std), abs=6e-6)
    assert (found["ser"], found["std_ddof"]) == (pytest.approx(1.644, abs=5e-4), ddof)


def test_ser_without_errors():
    assert inequality.of_accuracies(counts(0, 0), 1)["ser"] == 1
    assert "ser" not in inequality.of_accuracies(counts(0, 0.1), 1)


def test_inequality_of_a_worked_example():
    fmr, fnmr = [0.001, 0.002, 0.004, 0.008], [0.02, 0.03, 0.04, 0.05]
    found = inequality.at_threshold(counts(*fmr), counts(*fnmr))
    expected = {
        "fdr": 0.9815,
        "inequity_rate": 4.472136,
        "garbe": 0.374603,
        "fmr_max_over_geomean": 2.828427,
        "fnmr_max_over_geomean": 1.510688,
    }
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, abs=1e-6)
        assert found[f"{name}_interval"][0] < value < found[f"{name}_interval"][1]
    assert inequality.gini(np.array([[fmr], [fnmr]])) == pytest.approx([0.511111, 0.238095], abs=1e-6)


def test_a_zero_rate_leaves_ratios_undefined():
    one, both = (inequality.at_threshold(counts(0, rate), counts(0.1, 0.2)) for rate in (0.1, 0))
    assert not {"inequity_rate", "fmr_max_over_geomean"} & one.keys()
    assert ("garbe" in one, "garbe" in both, both["fdr"]) == (True, False, pytest.approx(0.95))


def test_sorted_lists_and_small_groups_are_said_in_words():
    same = np.arange(300) < 150
    report = tffair.evaluate(scores={"score": same * 0.5, "same": same, "group": ["thin"] + ["big"] * 299})
    assert list(report["pairs"]["groups"]) == ["big"]
    assert report["pairs"]["accuracy"] == 1
    assert "one kind of pair only" in " ".join(report["notes"])
    assert "no pair accuracy for group thin" in " ".join(report["notes"])


@pytest.mark.parametrize(
    ("name", "threshold", "accepted", "rejected", "accuracy", "inequity", "garbe"),
    [
        (
            "balanced34",
            0.3658538,
            [254, 91, 51, 190],
            [197, 349, 238, 192],
            [92.2, 93.017, 95.917, 94.067],
            3.0088,
            0.288797,
        ),
        (
            "global34",
            0.3975828,
            [110, 124, 7, 68],
            [282, 270, 319, 236],
            [93.25, 93.133, 97.1, 94.933],
            4.89329,
            0.25127,
        ),
    ],
)
def test_rfw_scores_give_their_known_figures(
    real_data, name, threshold, accepted, rejected, accuracy, inequity, garbe
):
    report = tffair.evaluate(scores=real_data / f"rfw_scores/{name}.csv", threshold=threshold)
    (point,) = report["operating_points"]
    assert list(point["groups"]) == ["African", "Asian", "Caucasian", "Indian"]
    assert [100 * g["accuracy"] for g in report["pairs"]["groups"].values()] == pytest.approx(
        accuracy, abs=5e-4
    )
    assert [g["false_matches"] for g in point["groups"].values()] == accepted
    assert [g["false_non_matches"] for g in point["groups"].values()] == rejected
    assert point["inequity_rate"] == pytest.approx(inequity, abs=5e-6)
    assert point["garbe"] == pytest.approx(garbe, abs=5e-7)
