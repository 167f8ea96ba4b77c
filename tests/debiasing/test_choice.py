import numpy as np
import pytest

from tffair.audit.sections import FMR, FNMR
from tffair.audit.statistics.classes import Classes
from tffair.debiasing import verdict as verdicts
from tffair.debiasing.choice import Candidate, choose
from tffair.debiasing.class_rates import ClassRates
from tffair.debiasing.cross_fitting import Finish
from tffair.debiasing.holding import holding_of
from tffair.matching.remedies.base import Labels
from tffair.reporting.verdicts import of_verdict


def candidate(parts, fnmrs, fmrs=(1, 1), unshifted_fmrs=(1, 0.3)):
    """Each FNMR has a noise of 0.007 of its own, and each FMR one of 0.05."""
    names = parts.split()
    rng = np.random.default_rng(list(parts.encode()))
    noise = np.vstack([np.zeros(5), rng.normal(size=(200, 5))])
    rates = ClassRates(
        noise[:, 0],
        fmrs + 0.05 * noise[:, :2],
        [*fnmrs, np.nan] + 0.007 * noise[:, 2:],
        np.r_[True, True],
        np.r_[True, True, False],
        0.001,
    )
    if not parts.endswith("shift"):
        return Candidate(tuple(names), Finish(), None, rates)
    unshifted = candidate(" ".join(names[:-1]), fnmrs, unshifted_fmrs)
    return Candidate(tuple(names[:-1]), Finish(), names[-1], rates, unshifted)


@pytest.mark.parametrize(
    ("others", "max_ratio", "chosen"),
    [
        # The worst group decides, and not the mean.
        ([("cohort", (0.35, 0.2)), ("whiten", (0.39, 0.1))], None, "cohort"),
        ([("cohort", (0.35, 0.2)), ("whiten", (0.352, 0.1))], None, "whiten"),
        # Nobody pays for it.
        ([("cohort", (0.3, 0.25)), ("whiten", (0.36, 0.2))], None, "whiten"),
        # The encoder stays unless the worst group gains, or even FMRs were asked for.
        ([("cohort", (0.397, 0.1))], None, ""),
        ([("cohort", (0.387, 0.19))], None, ""),
        ([("cohort", (0.387, 0.05))], None, "cohort"),
        ([("inferred_shift", (0.4, 0.19))], None, ""),
        ([("inferred_shift", (0.4, 0.19))], 1.25, "inferred_shift"),
        ([("inferred_shift", (0.405, 0.2))], 1.25, ""),
        # Groups are estimated or told only where that is measurably better, and there is a gap.
        ([("cohort", (0.35, 0.2)), ("cohort inferred_shift", (0.348, 0.198))], None, "cohort"),
        ([("cohort", (0.35, 0.2)), ("cohort inferred_shift", (0.35, 0.15))], None, "cohort inferred_shift"),
        (
            [("cohort", (0.35, 0.2)), ("cohort inferred_shift", (0.3, 0.15), (1, 1), (1, 0.95))],
            None,
            "cohort",
        ),
        ([("inferred_shift", (0.35, 0.2)), ("known_shift", (0.348, 0.198))], None, "inferred_shift"),
        ([("inferred_shift", (0.35, 0.2)), ("known_shift", (0.3, 0.2))], None, "known_shift"),
    ],
)
def test_the_choice_lowers_the_worst_fnmr_and_harms_nobody(others, max_ratio, chosen):
    original = candidate("", (0.4, 0.2), (1, 0.3))
    assert choose([original, *(candidate(*each) for each in others)], max_ratio).parts == chosen.split()


def holding(sizes, is_crossed=False):
    """`sizes` has each group's people, with "" for those without a label."""
    names = sorted(set(sizes) - {""})
    codes = np.repeat([[*names, ""].index(name) for name in sizes], list(sizes.values()))
    groups, people = Classes(np.where(codes < len(names), codes, -1), names), np.arange(len(codes))
    near = Classes(people % 4, [f"near {n}" for n in range(4)])
    return holding_of(
        Labels(people, groups.codes, len(names), None, near.codes), groups, near, is_crossed, 0.001, 0.8
    )


@pytest.mark.parametrize(
    ("sizes", "are_groups", "held", "note"),
    [
        ({"a": 200, "b": 5}, True, {"a", "b"}, ""),
        (
            {"a": 160, "b": 160, "": 80},
            True,
            {"a", "b", "near"},
            "80 of the 400 fitting people have no group",
        ),
        ({"a": 36, "b": 36, "": 328}, False, {"near"}, "Only 72 of the 400"),
        ({"a": 100, "b": 10, "": 290}, False, {"a", "near"}, "it holds a."),
        ({"": 400}, False, {"near"}, "nothing to any named group"),
    ],
)
def test_neighbourhoods_are_held_where_labels_are_lacking(sizes, are_groups, held, note):
    found = holding(sizes)
    assert found.are_groups == are_groups
    assert {name.split()[0] for each in found.divisions for name in each.pools} == held
    assert note in " ".join(found.notes) and bool(note) == bool(found.notes)


def test_a_small_crossing_is_held_through_its_margins():
    found = holding({"a & x": 60, "a & y": 60, "b & x": 60, "b & y": 6}, is_crossed=True)
    (held,) = found.divisions
    assert held.watched == ["b & y"] and "b & y" in found.notes[0]
    assert (held.pools["b & any"], held.pools["any & y"]) == (["b & x", "b & y"], ["a & y", "b & y"])
    assert found.margins.sum(axis=1).tolist() == [2, 2, 2, 2]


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
                    "beyond_noise_of_a_verdict": sure,
                    "share": 0.5,
                    "ratio_bounds": [1, 9],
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
def test_a_gap_is_closed_only_if_it_was_sure_and_surely_shrank_to_within_the_limit(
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
def test_a_wide_gap_within_the_noise_is_not_called_absent(before, after, words):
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
