"""Tests each window, so that all the tests together seldom raise a false alarm.

The risk is divided equally among the periods, the windows' lengths and the two tests (Bonferroni). Half of it
goes to the groups, and half to the slices of other columns, if there are any.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.statistics.intervals import TAIL, wilson
from tffair.audit.thresholds import safe_thresholds
from tffair.deploy.monitor.false_matches import SPANS, FalseMatchCounter, Window
from tffair.deploy.monitor.report_schema import Alarm, Slice

EXCEEDS = "exceeds"  # The FMR is significantly above the target.
ROSE = "rose"  # Near matches have risen significantly, and the measured FMR is above the target.
RISING = "rising"  # They have risen, but the measured FMR is still within it.
ALARMS = (EXCEEDS, ROSE)
BY_SEVERITY = (RISING, ROSE, EXCEEDS)
_FEWEST_PERIODS = 12  # --risk is for so many, so a shorter log does not use it all up.
_TESTS = 2  # Of the FMR, and of a rise.
_LEAST_RISE = 1.5  # In near matches. It is a choice: false matches then about double.
_MOST_RESTORED = 10  # A choice, for time: so many of the worst slices set the proposed threshold.


class Finding(NamedTuple):
    kind: str
    window: Window


def findings_in(windows: Sequence[Window], periods: int, fmr: float, risk: float) -> list[Finding]:
    slices = {window.slice for window in windows}
    family_sizes = collections.Counter(bool(each.column) for each in slices)
    risk_of_a_family = risk / (len(family_sizes) * max(periods, _FEWEST_PERIODS) * len(SPANS) * _TESTS)
    found = []
    for window in windows:
        own_risk = risk_of_a_family / family_sizes[bool(window.slice.column)]
        rise = window.rise
        if wilson(window.false_matches, TAIL / own_risk)[0] > fmr:
            found.append(Finding(EXCEEDS, window))
        elif rise is not None and rise.p_value < own_risk and rise.factor >= _LEAST_RISE:
            found.append(Finding(ROSE if window.fmr > fmr else RISING, window))
    return found


def latest_of_each(findings: Sequence[Finding], names: Sequence[str], newest: int) -> list[Alarm]:
    """Each slice's latest, with the highest FMR first. Of one period's, the most severe stands for them.

    One in a sparse period after the `newest` mostly repeats that period's, so it must be more severe.
    """

    def order(finding: Finding) -> tuple[int, int, int, float]:
        kind, window = finding
        return min(window.last, newest), BY_SEVERITY.index(kind), -window.last, window.fmr

    latest = {finding.window.slice: finding for finding in sorted(findings, key=order)}
    return [
        Alarm(
            **window.slice.during(names[window.last]),
            kind=kind,
            start=names[window.first],
            first_seen=names[min(other.last for _, other in findings if other.slice == window.slice)],
            fmr=window.fmr,
            interval=wilson(window.false_matches),
        )
        for kind, window in sorted(latest.values(), key=lambda finding: -finding.window.fmr)
    ]


def restoring_threshold(
    counter: FalseMatchCounter, slices: dict[Slice, np.ndarray], alarms: Sequence[Finding], confidence: float
) -> float:
    """The score that meets the target wherever it is exceeded, by the rule that set the first threshold.

    It is set on each slice's worst window, since a longer one may reach back to before the change.
    """
    worst = {window.slice: window for _, window in sorted(alarms, key=lambda alarm: alarm.window.fmr)}
    thresholds = [counter.threshold]
    for window in sorted(worst.values(), key=lambda window: -window.fmr)[:_MOST_RESTORED]:
        pairs = counter.pairs_among(counter.chosen(slices[window.slice], window.first, window.last))
        thresholds.append(safe_thresholds.for_pairs(pairs, [counter.fmr], confidence)[0].threshold)
    return max(thresholds)
