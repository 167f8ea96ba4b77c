"""When a report calls a gap between groups closed."""

import numpy as np
import pytest

from tffair.audit.pages.outcome import of_verdict
from tffair.data.report_schema import FMR, FNMR
from tffair.debiasing import verdict as verdicts


def judge(*arguments):
    return verdicts.judge(FMR, *arguments)


def point(a, b, sure, pairs=10_000):
    gaps = {"a": (a, a - b), "b": (b, b - a)}
    groups = {
        name: {
            "fmr": rate,
            "fnmr": rate,
            "genuine_pairs": pairs,
            "people": 50,
            "impostor_pairs": pairs,
            **{
                key: {
                    "difference": gap,
                    "share": 0.5,
                    "ratio_bounds": [rate / (rate - gap) if sure and rate > gap else 9 * sure, 9],
                }
                for key in ("fmr_gap", "fnmr_gap")
            },
        }
        for name, (rate, gap) in gaps.items()
    }
    return {"target_fmr": 0.01, "people": 100, "groups": groups, "within_groups": {"fmr": (a + b) / 2}}


@pytest.mark.parametrize(
    ("before", "after", "doubt", "verdict"),
    [
        ((0.03, 0.001, True), (0.011, 0.01, False), 0.005, "closed"),
        ((0.03, 0.001, False), (0.011, 0.01, False), 0.005, "no_gap"),
        ((0.012, 0.01, True), (0.01, 0.01, False), 0.0001, "no_gap"),
        ((0.03, 0.001, True), (0.011, 0.01, False), 0.03, "unproven"),
        ((0.03, 0.001, True), (0.018, 0.008, True), 0.005, "narrowed"),
        ((0.03, 0.001, True), (0.028, 0.002, True), 0.005, "remains"),
        ((0.0288, 0.02, True), (0.0144, 0.01001, True), 0.0005, "remains"),
        ((0.03, 0.02, True), (0.0148, 0.01, True), 0.0005, "remains"),
        ((0.015, 0.01, True), (0.0304, 0.02, True), 0.0005, "remains"),
        ((0.001, 0.0002, False), (0.03, 0.01, True), 0.0001, "remains"),
        ((0.01, 0.01, False), (0.002, 0.02, True), 0.005, "opened"),
        ((0.02, 0.008, True), (0.001, 0.03, True), 0.005, "opened"),
        ((0.03, 0.001, False, 100), (0.01, 0.01, False, 100), 0.005, "no_groups"),
    ],
)
def test_a_gap_is_closed_only_if_it_was_significant_and_shrank_significantly_to_the_limit(
    before, after, doubt, verdict
):
    differences = dict(zip("ab", np.subtract(after[:2], before[:2]), strict=True))
    changes = {
        name: {"fmr": {"difference": each, "interval": [each - doubt, each + doubt]}}
        for name, each in differences.items()
    }
    assert judge(point(*before), point(*after), {"groups": changes}, 1.25)["verdict"] == verdict


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ((0.012, 0.01, True), (0.01, 0.01, False), "show no gap"),
        ((0.03, 0.001, False), (0.011, 0.01, False), "cannot show"),
        ((0.006, 0.0, False), (0.011, 0.01, False), "cannot show"),
        ((0.01, 0.01, False), (0.02, 0.01, False), "cannot show"),
    ],
)
def test_a_wide_gap_that_is_not_significant_is_not_called_absent(before, after, words):
    assert words in of_verdict(FMR, judge(point(*before), point(*after), {"groups": {}}, 1.25), 1.25)


def test_a_wider_gap_in_rejections_is_named_so():
    changes = {
        name: {"fnmr": {"difference": each, "interval": [each - 0.01, each + 0.01]}}
        for name, each in (("a", -0.02), ("b", -0.1))
    }
    assert (
        verdicts.judge(FNMR, point(0.45, 0.3, True), point(0.43, 0.2, True), {"groups": changes}, 1.25)[
            "verdict"
        ]
        == "widened"
    )


@pytest.mark.parametrize(
    ("others", "word"),
    [
        ([("no_gap", 1.1)], "closed"),
        ([("remains", 1.6)], "remains"),
        ([("widened", 1.6)], "widened"),
        ([("no_gap", 1.6)], "unproven"),
        ([("no_groups", None)], "unproven"),
        ([("closed", 1.1), ("narrowed", 1.6)], "narrowed"),
    ],
)
def test_closed_is_said_only_if_it_holds_for_every_rate(others, word, monkeypatch):
    outcomes = iter([("closed", 1.1), *others])
    monkeypatch.setattr(
        verdicts, "judge", lambda *_: dict(zip(("verdict", "ratio_after"), next(outcomes), strict=True))
    )
    report = {"operating_points": [{}], "open_set": [{}], "searching": {"asked_for": len(others) > 1}}
    assert verdicts.judge_all(report, report, report, 1.25)["verdict"] == word
