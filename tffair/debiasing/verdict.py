"""Judges, on the test people, what became of each gap between the groups' error rates."""

import math
from collections.abc import Sequence

import numpy as np

from tffair.audit.measures.inequality import (
    as_printed,
    bounded,
    ratios_to_others,
    with_ratio_above,
    worst_ratio,
)
from tffair.audit.report.gate import people_to_settle
from tffair.audit.statistics.intervals import excludes_zero
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.report_schema import (
    FMR,
    FNMR,
    FPIR,
    Change,
    Changes,
    ComparedSystem,
    ErrorKind,
    GapOutcome,
    Gaps,
    OperatingPoint,
    Rates,
    Report,
    Verdict,
)
from tffair.debiasing.class_rates import FEWEST_ERRORS

_WORST_FIRST: tuple[Verdict, ...] = (
    "opened",
    "widened",
    "remains",
    "unproven",
    "narrowed",
    "closed",
    "no_gap",
)


def judge_all(
    before: Report, after: Report, changes: ComparedSystem, limit: float, has_test_people: bool = True
) -> Gaps:
    """The overall verdict is the least favourable of the rates' own.

    Without test people, the FMRs were evened out on these very pairs, so they cannot show a gap to be closed.
    """
    pairs = before["operating_points"][0], after["operating_points"][0], changes["operating_points"][0]
    gaps = Gaps(fmr=judge(FMR, *pairs, limit), fnmr=judge(FNMR, *pairs, limit))
    outcomes = [gaps["fmr"], gaps["fnmr"]]
    if "searching" in after and after["searching"]["asked_for"]:
        gaps["fpir"] = judge(FPIR, before["open_set"][0], after["open_set"][0], changes["open_set"][0], limit)
        outcomes.append(gaps["fpir"])
    for outcome in (outcomes[0], *outcomes[2:]):
        if outcome["verdict"] == "closed" and not has_test_people:
            outcome["verdict"] = "narrowed"

    verdicts = {each["verdict"] for each in outcomes}
    verdict: Verdict = next((each for each in _WORST_FIRST if each in verdicts), "no_groups")
    if verdict in ("closed", "narrowed") and any(_is_left_open(each, limit) for each in outcomes):
        verdict = "unproven"
    if verdict == "no_gap" and "no_groups" in verdicts:
        verdict = "no_groups"
    return {"verdict": verdict, **gaps}


def _is_left_open(outcome: GapOutcome, limit: float) -> bool:
    if outcome["verdict"] == "no_gap":
        return as_printed(outcome["ratio_after"]) > limit
    return outcome["verdict"] == "no_groups"


def judge(
    kind: ErrorKind, before: OperatingPoint, after: OperatingPoint, changes: Changes, limit: float
) -> GapOutcome:
    """A gap is a ratio that is significantly above the limit, as for the gate. It is closed once within it.

    The ratio must also have fallen significantly. A group with few pairs counts only if it has such a gap.
    """
    worse_before, worse_after = (with_ratio_above(point, kind, limit) for point in (before, after))
    groups = before.get("groups", {})
    judged = [
        name
        for name, part in groups.items()
        if kind.rate in part and (_has_enough(kind, part, before) or name in worse_before | worse_after)
    ]
    outcome = GapOutcome(verdict="no_groups", unjudged=[name for name in groups if name not in judged])
    if len(judged) < 2:
        return outcome
    was, now = (np.array([point["groups"][name][kind.rate] for name in judged]) for point in (before, after))
    weights = np.array([groups[name][kind.gap]["share"] for name in judged])
    outcome["ratio_before"] = bounded(worst_ratio(was, weights))
    outcome["ratio_after"] = bounded(worst_ratio(now, weights))
    ratio_before = as_printed(outcome["ratio_before"])
    ratio_after = as_printed(outcome["ratio_after"])
    worst_before, worst_after = (int(ratios_to_others(rates, weights).argmax()) for rates in (was, now))
    more_people = people_to_settle(after, kind, judged[worst_after], limit)
    if more_people:
        outcome["more_people"] = more_people

    had_gap = ratio_before > limit and not worse_before.isdisjoint(judged)
    has_gap = ratio_after > limit and not worse_after.isdisjoint(judged)
    if not (had_gap or has_gap):
        return {**outcome, "verdict": "no_gap"}
    own_changes = [changes["groups"][name][kind.rate] for name in judged]
    change = _change_of_ratio(was, now, weights, own_changes, (worst_before, worst_after))
    outcome["change"] = change
    outcome["group"] = judged[worst_after if has_gap else worst_before]
    if change["beyond_noise"] and has_gap and ratio_after > ratio_before:
        return {**outcome, "verdict": "opened" if kind is FMR else "widened"}
    if change["beyond_noise"] and had_gap and ratio_after < ratio_before:
        return {**outcome, "verdict": "closed" if ratio_after <= limit else "narrowed"}
    return {**outcome, "verdict": "remains" if has_gap else "unproven"}


def _has_enough(kind: ErrorKind, part: Rates, point: OperatingPoint) -> bool:
    targets = {FMR: point.get("target_fmr", 1), FPIR: point.get("target_fpir", 1)}
    return part["people"] >= FEWEST_PEOPLE and part[kind.pairs] * targets.get(kind, 1) >= FEWEST_ERRORS


def _change_of_ratio(
    was: np.ndarray, now: np.ndarray, weights: np.ndarray, changes: Sequence[Change], worst: tuple[int, int]
) -> Change:
    """That of the highest ratio, which the groups at the places `worst` have before and after.

    With a for that group's rate and b for the others', a1 b0 - a0 b1 has the sign of a1 / b1 - a0 / b0, and
    allows a rate of zero. It equals the mean b times the change of a, less the mean a times the change of b,
    which gives its interval. It is divided by the mean a plus the mean b, so that its unit is a rate's.
    """
    others = [np.where(np.arange(len(weights)) == place, 0, weights) for place in worst]
    shares = [each / each.sum() for each in others]
    own_before, own_after = was[worst[0]], now[worst[1]]
    others_before, others_after = shares[0] @ was, shares[1] @ now
    mean_own = (own_before + own_after) / 2
    mean_others = (others_before + others_after) / 2
    scale = mean_own + mean_others
    difference = float((own_after * others_before - own_before * others_after) / scale)

    halves = np.array([each["interval"][1] - each["interval"][0] for each in changes]) / 2
    half_of_own = halves[list(worst)].max()
    half_of_others = max(np.linalg.norm(each * halves) for each in shares)
    half = float(math.hypot(mean_others * half_of_own, mean_own * half_of_others) / scale)
    interval = [difference - half, difference + half]
    return Change(difference=difference, interval=interval, beyond_noise=excludes_zero(interval))
