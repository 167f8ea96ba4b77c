"""Judges the looks, so that all of them together seldom raise a false alarm.

The risk is divided equally among the periods, the spans and the two tests. Half of it goes to the groups, and
half to the slices of other columns, if there are any.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.statistics.intervals import wilson
from tffair.audit.thresholds import safe_thresholds
from tffair.deploy.monitor.looks import SPANS, FalseMatchCounter, Look, Slice

EXCEEDS = "exceeds"
ROSE = "rose"
RISING = "rising"
ALARMS = (EXCEEDS, ROSE)
BY_GRAVITY = (RISING, ROSE, EXCEEDS)
FEWEST_LOOKS = 12
_TESTS = 2
_LEAST_RISE = 1.5  # In near matches. False matches then about double.
_ONE_SIDED_RISK = 0.025  # Of an interval.
_MOST_RESTORED = 10


class Finding(NamedTuple):
    """Its `kind` is one of these:

    EXCEEDS: The FMR is significantly above the promise.
    ROSE: Near matches have risen significantly, by half or more, and the FMR measures above the promise.
    RISING: They have risen, but the FMR still measures within it.
    """

    kind: str
    look: Look


def findings_in(looks: Sequence[Look], periods: int, fmr: float, risk: float) -> list[Finding]:
    family_sizes = collections.Counter(bool(each.column) for each in {look.slice for look in looks})
    risk_of_a_family = risk / (len(family_sizes) * max(periods, FEWEST_LOOKS) * len(SPANS) * _TESTS)
    found = []
    for look in looks:
        own_risk = risk_of_a_family / family_sizes[bool(look.slice.column)]
        if wilson(look.false_matches, _ONE_SIDED_RISK / own_risk)[0] > fmr:
            found.append(Finding(EXCEEDS, look))
        elif look.rise is not None and look.rise.chance < own_risk and look.rise.factor >= _LEAST_RISE:
            found.append(Finding(ROSE if look.false_matches.rate > fmr else RISING, look))
    return found


def latest_of_each(findings: Sequence[Finding], newest: int) -> list[Finding]:
    """Each slice's latest, with the highest FMR first. Of one period's, the gravest stands for them.

    One in a thin period after the `newest` mostly repeats that period's, so it stands only if it is graver.
    """

    def order(finding: Finding) -> tuple[int, int, int, float]:
        look = finding.look
        return min(look.period, newest), BY_GRAVITY.index(finding.kind), -look.period, look.false_matches.rate

    latest = {finding.look.slice: finding for finding in sorted(findings, key=order)}
    return sorted(latest.values(), key=lambda finding: -finding.look.false_matches.rate)


def restoring_threshold(
    counter: FalseMatchCounter, slices: dict[Slice, np.ndarray], alarms: Sequence[Finding], confidence: float
) -> float:
    """The score that holds the promise wherever it is broken, by the rule that set the first threshold.

    It is set on each slice's worst stretch, since a longer one may reach back to before the change.
    """
    by_rate = sorted(alarms, key=lambda alarm: alarm.look.false_matches.rate)
    worst = {alarm.look.slice: alarm.look for alarm in by_rate}
    thresholds = [counter.threshold]
    for look in sorted(worst.values(), key=lambda look: -look.false_matches.rate)[:_MOST_RESTORED]:
        rows = counter.chosen(slices[look.slice], look.period + 1 - look.span, look.period)
        images = pd.DataFrame({"identity": counter.people[rows], "group": ""})
        pairs = AllPairs(images, counter.log.scored(rows), metric=counter.metric, by_people=True)
        thresholds.append(safe_thresholds.for_pairs(pairs, [counter.fmr], confidence)[0].threshold)
    return max(thresholds)
