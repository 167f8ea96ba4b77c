"""Judges, on the test people, what became of each gap between the groups' error rates."""

import math

from tffair.audit.gate import people_to_settle
from tffair.audit.inequality import bounded, worst_ratio
from tffair.audit.sections import (
    FMR,
    FNMR,
    FPIR,
    Change,
    Changes,
    Comparison,
    ErrorKind,
    GapOutcome,
    Gaps,
    OperatingPoint,
    Rates,
    Report,
    Verdict,
)
from tffair.audit.statistics.intervals import excludes_zero
from tffair.debiasing.comparisons import FEWEST_ERRORS, FEWEST_IN_A_GROUP

_WORST_FIRST: tuple[Verdict, ...] = (
    "opened",
    "widened",
    "remains",
    "unproven",
    "narrowed",
    "closed",
    "no_gap",
)


def judge_all(before: Report, after: Report, changes: Comparison, limit: float) -> Gaps:
    """The one word for them all is the least favourable."""
    pairs = before["operating_points"][0], after["operating_points"][0], changes["operating_points"][0]
    gaps = Gaps(fmr=judge(FMR, *pairs, limit), fnmr=judge(FNMR, *pairs, limit))
    outcomes = [gaps["fmr"], gaps["fnmr"]]
    if after["searching"]["asked_for"]:
        gaps["fpir"] = judge(FPIR, before["open_set"][0], after["open_set"][0], changes["open_set"][0], limit)
        outcomes.append(gaps["fpir"])

    verdicts = {each["verdict"] for each in outcomes}
    verdict: Verdict = next((each for each in _WORST_FIRST if each in verdicts), "no_groups")
    if verdict in ("closed", "narrowed") and any(_is_left_open(each, limit) for each in outcomes):
        verdict = "unproven"
    if verdict == "no_gap" and "no_groups" in verdicts:
        verdict = "no_groups"
    return {"verdict": verdict, **gaps}


def _is_left_open(outcome: GapOutcome, limit: float) -> bool:
    if outcome["verdict"] == "no_gap":
        return outcome["ratio_after"] is None or outcome["ratio_after"] > limit
    return outcome["verdict"] == "no_groups"


def judge(
    kind: ErrorKind, before: OperatingPoint, after: OperatingPoint, changes: Changes, limit: float
) -> GapOutcome:
    """A gap counts as closed only if it was beyond the noise and the limit, and is now within the limit.

    It must also have shrunk by more than the noise. A group with few pairs counts only if its gap is sure.
    """

    def is_surely_worse(point: OperatingPoint, name: str) -> bool:
        gap = point["groups"][name].get(kind.gap)
        return gap is not None and gap["beyond_noise_of_a_verdict"] and gap["difference"] > 0

    groups = before.get("groups", {})
    judged = [
        name
        for name, part in groups.items()
        if kind.rate in part
        and (_has_enough(kind, part, before) or is_surely_worse(before, name) or is_surely_worse(after, name))
    ]
    outcome = GapOutcome(verdict="no_groups", unjudged=[name for name in groups if name not in judged])
    if len(judged) < 2:
        return outcome
    was, now = ({name: point["groups"][name][kind.rate] for name in judged} for point in (before, after))
    weights = [groups[name][kind.gap]["share"] for name in judged]
    ratio_before = worst_ratio(list(was.values()), weights)
    ratio_after = worst_ratio(list(now.values()), weights)
    outcome["ratio_before"] = bounded(ratio_before)
    outcome["ratio_after"] = bounded(ratio_after)
    more_people = people_to_settle(after, kind, max(now, key=now.__getitem__), limit)
    if more_people:
        outcome["more_people"] = more_people

    had_gap = ratio_before > limit and [name for name in judged if is_surely_worse(before, name)]
    has_gap = ratio_after > limit and [name for name in judged if is_surely_worse(after, name)]
    if has_gap and (not had_gap or ratio_after > ratio_before):
        name = max(has_gap, key=now.__getitem__)
        change = _change_of_lead(kind, changes, name, min(now, key=now.__getitem__))
        verdict: Verdict = "remains"
        if change["beyond_noise"] and change["difference"] > 0:
            verdict = "opened" if kind is FMR else "widened"
        return {**outcome, "verdict": verdict, "group": name, "change": change}
    if not had_gap:
        return {**outcome, "verdict": "no_gap"}
    name = max(had_gap, key=was.__getitem__)
    change = _change_of_lead(kind, changes, name, min(was, key=was.__getitem__))
    outcome["group"] = name
    outcome["change"] = change
    if not (change["beyond_noise"] and change["difference"] < 0 and ratio_after < ratio_before):
        return {**outcome, "verdict": "remains" if has_gap else "unproven"}
    return {**outcome, "verdict": "closed" if ratio_after <= limit else "narrowed"}


def _has_enough(kind: ErrorKind, part: Rates, point: OperatingPoint) -> bool:
    targets = {FMR: point.get("target_fmr", 1), FPIR: point.get("target_fpir", 1)}
    return part["people"] >= FEWEST_IN_A_GROUP and part[kind.pairs] * targets.get(kind, 1) >= FEWEST_ERRORS


def _change_of_lead(kind: ErrorKind, changes: Changes, worst: str, best: str) -> Change:
    one, other = (changes["groups"][name][kind.rate] for name in (worst, best))
    difference = one["difference"] - other["difference"]
    half = math.hypot(*(each["interval"][1] - each["interval"][0] for each in (one, other))) / 2
    interval = [difference - half, difference + half]
    return Change(difference=difference, interval=interval, beyond_noise=excludes_zero(interval))
