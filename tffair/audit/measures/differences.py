"""Paired differences between two systems on the same pairs. Each is the second's rate less the first's."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from tffair.audit.measures import verification
from tffair.audit.scoring.pairs import ListedPairs, Pairs
from tffair.audit.scoring.searches import Searches
from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import ErrorCount
from tffair.data.report_schema import Change, Changes, Measure


def _section(
    overall: Mapping[Measure, ErrorCount], groups: Mapping[str, Mapping[Measure, ErrorCount]]
) -> Changes:
    def entry(counts: Mapping[Measure, ErrorCount], comparisons: int) -> Changes:
        changes = {key: intervals.change_of(each, comparisons) for key, each in counts.items() if each.pairs}
        return cast(Changes, changes)

    section = entry(overall, 1)
    if groups:
        section["groups"] = {name: entry(counts, len(groups)) for name, counts in groups.items()}
    return section


def of_rates(one: Pairs, threshold: float, other: Pairs, other_threshold: float) -> Changes:
    """Each system is at its own threshold, which is given as a score."""
    counters = {classes: one.impostor_design(classes).counter() for classes in (one.whole, one.groups)}
    baseline = one.impostor_design(one.whole).counter()
    for old, new in zip(one.false_matches(threshold), other.false_matches(other_threshold), strict=True):
        baseline.add(old.first, old.second)
        if isinstance(one, ListedPairs) and isinstance(other, ListedPairs):
            (first, second, _), signs = one.impostor_changes(threshold, other, other_threshold)
        else:  # A pair that both accept cancels out in its identity pair's sum.
            first = np.r_[old.first, new.first]
            second = np.r_[old.second, new.second]
            signs = np.repeat([-1.0, 1.0], [len(old.first), len(new.first)])
        for counter in counters.values():
            counter.add(first, second, signs)
    change = one.genuine.accepted(threshold).astype(np.int8) - other.genuine.accepted(other_threshold)

    def by_class(classes: Classes) -> dict[str, dict[Measure, ErrorCount]]:
        genuine = one.count_genuine(classes, change)
        return {name: {"fmr": own, "fnmr": genuine[name]} for name, own in counters[classes].counts().items()}

    overall = by_class(one.whole)["all"]
    section = _section(overall, by_class(one.groups))
    if not len(change):
        return section
    fmr = baseline.counts()["all"].rate
    fmr_change = intervals.paired(overall["fmr"])
    return {"fnmr_at_equal_fmr": _at_equal_fmr(one, threshold, other, fmr, fmr_change), **section}


def _at_equal_fmr(one: Pairs, threshold: float, other: Pairs, fmr: float, change: list[float]) -> Change:
    """Moves `other` to the `fmr` that `one` has at `threshold`, and compares their FNMRs.

    Matching the two FMRs is itself uncertain, by the width of `change`, their difference's interval. The
    FNMR's interval includes that uncertainty, which is often its largest part.
    """
    margin = (change[1] - change[0]) / 2
    thresholds = other.counted_thresholds([fmr + margin, fmr, max(fmr - margin, 0)])
    lenient, equal, strict = (~other.genuine.accepted(each) for each in thresholds)
    # Both take the most lenient threshold with that FMR, or an unchanged system would seem to gain.
    gains = equal.astype(np.int8) - ~one.genuine.accepted(min(threshold, *one.counted_thresholds([fmr])))
    count = one.count_genuine(one.whole, gains)["all"]
    low, high = intervals.paired(count)
    gap = count.rate
    low_fnmr, fnmr, high_fnmr = (
        one.count_genuine(one.whole, each)["all"].rate for each in (lenient, equal, strict)
    )
    # Without a stricter threshold to try, nothing limits how many more would be rejected.
    most = high_fnmr if fmr > margin else 1
    interval = [
        max(gap - math.hypot(gap - low, fnmr - low_fnmr), -1.0),
        min(gap + math.hypot(high - gap, most - fnmr), 1.0),
    ]
    return {"difference": gap, "interval": interval, "beyond_noise": intervals.excludes_zero(interval)}


def of_searches(one: Searches, threshold: float, other: Searches, other_threshold: float) -> Changes:
    def by_class(classes: Classes) -> dict[str, dict[Measure, ErrorCount]]:
        counts = other.count_errors(classes, other_threshold, less=(one, threshold))
        return {name: {kind.rate: each for kind, each in own.items()} for name, own in counts.items()}

    return _section(by_class(one.people.whole)["all"], by_class(one.people.groups))


def of_accuracy(one: ListedPairs, other: ListedPairs) -> Changes:
    ours = verification.mistakes(one)
    theirs = verification.mistakes(other)
    gains = ours._replace(together=ours.together - theirs.together, apart=ours.apart - theirs.apart)
    overall, groups = verification.count_mistakes(one, gains)
    return _section(
        {} if overall is None else {"accuracy": overall},
        {name: {"accuracy": count} for name, count in groups.items()},
    )
