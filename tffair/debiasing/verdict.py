"""Judges, on the test people, what became of the gap between the groups' false match rates."""

import math

from tffair.audit.inequality import bounded, worst_ratio
from tffair.audit.sections import Change, Changes, GapOutcome, OperatingPoint
from tffair.audit.statistics.intervals import excludes_zero
from tffair.debiasing.folds import FEWEST_ERRORS, FEWEST_IN_A_GROUP


def judge(before: OperatingPoint, after: OperatingPoint, changes: Changes, limit: float) -> GapOutcome:
    """A gap counts as closed only if it was beyond the noise and the limit, and is now within the limit.

    It must also have shrunk by more than the noise. A group with few pairs counts only if its gap is sure.
    """
    groups = before.get("groups", {})
    judged = [
        name
        for name, part in groups.items()
        if "fmr" in part
        and (
            (
                part["people"] >= FEWEST_IN_A_GROUP
                and part["impostor_pairs"] * before["target_fmr"] >= FEWEST_ERRORS
            )
            or _is_surely_worse(before, name)
            or _is_surely_worse(after, name)
        )
    ]
    outcome = GapOutcome(verdict="no_groups", unjudged=[name for name in groups if name not in judged])
    if len(judged) < 2:
        return outcome
    was, now = ({name: point["groups"][name]["fmr"] for name in judged} for point in (before, after))
    weights = [groups[name]["fmr_gap"]["share"] for name in judged]
    ratio_before = worst_ratio(list(was.values()), weights)
    ratio_after = worst_ratio(list(now.values()), weights)
    outcome["ratio_before"] = bounded(ratio_before)
    outcome["ratio_after"] = bounded(ratio_after)
    had_gap = ratio_before > limit and [name for name in judged if _is_surely_worse(before, name)]
    has_gap = ratio_after > limit and [name for name in judged if _is_surely_worse(after, name)]
    if has_gap and (not had_gap or ratio_after > ratio_before):
        name = max(has_gap, key=now.__getitem__)
        change = _change_of_lead(changes, name, min(now, key=now.__getitem__))
        is_sure = change["beyond_noise"] and change["difference"] > 0
        return {**outcome, "verdict": "opened" if is_sure else "remains", "group": name, "change": change}
    if not had_gap:
        return {**outcome, "verdict": "no_gap"}
    name = max(had_gap, key=was.__getitem__)
    change = _change_of_lead(changes, name, min(was, key=was.__getitem__))
    outcome["group"], outcome["change"] = name, change
    if not (change["beyond_noise"] and change["difference"] < 0 and ratio_after < ratio_before):
        return {**outcome, "verdict": "remains" if has_gap else "unproven"}
    return {**outcome, "verdict": "closed" if ratio_after <= limit else "narrowed"}


def _is_surely_worse(point: OperatingPoint, name: str) -> bool:
    gap = point["groups"][name].get("fmr_gap")
    return gap is not None and gap["beyond_noise"] and gap["difference"] > 0


def _change_of_lead(changes: Changes, worst: str, best: str) -> Change:
    one, other = (changes["groups"][name]["fmr"] for name in (worst, best))
    difference = one["difference"] - other["difference"]
    half = math.hypot(*(each["interval"][1] - each["interval"][0] for each in (one, other))) / 2
    interval = [difference - half, difference + half]
    return Change(difference=difference, interval=interval, beyond_noise=excludes_zero(interval))
