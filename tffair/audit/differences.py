"""Paired differences between two systems on the same pairs. Each is the second's rate less the first's."""

import math
from collections.abc import Mapping

import numpy as np

from tffair.audit import verification
from tffair.audit.pairs import ListedPairs, Pairs
from tffair.audit.sections import Change, Changes, Measure
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counts import Classes, ErrorCount, count_listed


def _section(
    overall: Mapping[Measure, ErrorCount], groups: Mapping[str, Mapping[Measure, ErrorCount]]
) -> Changes:
    """A group's `beyond_noise` allows for having looked at every group."""

    def entry(counts: Mapping[Measure, ErrorCount], comparisons: int) -> Changes:
        changes = Changes()
        for measure, count in counts.items():
            if count.pairs:
                sure = intervals.excludes_zero(intervals.paired(count, comparisons))
                changes[measure] = Change(
                    difference=count.rate, interval=intervals.paired(count), beyond_noise=sure
                )
        return changes

    section = entry(overall, 1)
    if groups:
        section["groups"] = {name: entry(counts, len(groups)) for name, counts in groups.items()}
    return section


def _by_measure(
    impostor: Mapping[str, ErrorCount], genuine: Mapping[str, ErrorCount]
) -> dict[str, dict[Measure, ErrorCount]]:
    return {name: {"fmr": impostor[name], "fnmr": genuine[name]} for name in impostor}


def of_rates(one: Pairs, threshold: float, other: Pairs, other_threshold: float) -> Changes:
    """Each system is at its own threshold."""
    divisions = [Classes.whole(len(one.people)), one.groups]
    counters, accepted = [one.impostor_counter(classes) for classes in divisions], 0
    for old, new in zip(one.false_matches(threshold), other.false_matches(other_threshold), strict=True):
        accepted += len(old.first)
        signs = np.repeat([-1.0, 1.0], [len(old.first), len(new.first)])
        for counter in counters:
            counter.add(np.r_[old.first, new.first], np.r_[old.second, new.second], signs)
    change = one.genuine.accepted(threshold).astype(np.int8) - other.genuine.accepted(other_threshold)
    overall, groups = (
        _by_measure(counter.counts(), count_listed(one.people, classes, *one.genuine[:2], change))
        for counter, classes in zip(counters, divisions, strict=True)
    )
    baseline = accepted / one.impostors
    equal = _at_equal_fmr(one, threshold, other, baseline, intervals.paired(overall["all"]["fmr"]))
    return {"fnmr_at_equal_fmr": equal, **_section(overall["all"], groups)}


def _at_equal_fmr(one: Pairs, threshold: float, other: Pairs, fmr: float, change: list[float]) -> Change:
    """Moves `other` to the `fmr` that `one` has at `threshold`, and compares their FNMRs.

    That the two FMRs are equal is known only to within the width of `change`, their difference's interval.
    What that doubt does to the FNMR is added to the interval, and is often most of it.
    """
    doubt = (change[1] - change[0]) / 2
    thresholds = other.survey([fmr + doubt, fmr, max(fmr - doubt, 0)]).thresholds
    lenient, equal, strict = (~other.genuine.accepted(each) for each in thresholds)
    gains = equal.astype(np.int8) - ~one.genuine.accepted(threshold)
    count = count_listed(one.people, Classes.whole(len(one.people)), *one.genuine[:2], gains)["all"]
    (low, high), gap = intervals.paired(count), count.rate
    # Without a stricter threshold to try, nothing limits how many more would be rejected.
    most = strict.mean() if fmr > doubt else 1
    interval = [
        max(gap - math.hypot(gap - low, equal.mean() - lenient.mean()), -1.0),
        min(gap + math.hypot(high - gap, most - equal.mean()), 1.0),
    ]
    return {"difference": gap, "interval": interval, "beyond_noise": intervals.excludes_zero(interval)}


def of_accuracy(one: ListedPairs, other: ListedPairs) -> Changes:
    (together, apart, names), theirs = verification.mistakes(one), verification.mistakes(other)
    gains = together.astype(np.int8) - theirs[0], apart.astype(np.int8) - theirs[1]
    overall, groups = verification.count_mistakes(one, *gains, names)
    return _section({"accuracy": overall}, {name: {"accuracy": count} for name, count in groups.items()})
