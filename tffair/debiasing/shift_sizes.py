"""Finds the shifts at which the classes' false match rates meet at the target.

A shift lowers a class's level, its threshold for the target, by the mean of its pairs' memberships times the
sizes. So the sizes solve a small linear system.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tffair.audit.scoring.pairs import ClassPairs
from tffair.audit.thresholds.tails import ClassTails
from tffair.debiasing.cross_fitting import THIRDS
from tffair.debiasing.sample import FittingSet
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import LocalShift, Shift

# A cluster of n people gets the share n / (n + 12) of its shift, up to the most. With all of it, a cluster
# that measured low by chance had up to four times the target FMR on other people.
_PEOPLE_FOR_HALF = 12
_MOST_OF_A_CLUSTER = 0.7
_RIDGE = 0.02
# These are in the scale of the impostors' tail.
_USUAL_SHIFT = 5
_USUAL_FOR_A_CROSSING = 0.35
_LEAST_DISTANCE = 0.5  # Between the two levels that a stretch is to meet.
_STRETCH_BOUNDS = (-0.5, 1.0)
_NEAR_THE_THRESHOLD = 0.02  # The share of a class's pairs whose memberships count.


class ShiftCopies(NamedTuple):
    """A kind of shift, fitted on `everyone` and without each third of the people."""

    everyone: Shift
    thirds: Sequence[Shift]

    @classmethod
    def fit(cls, name: str, sample: FittingSet) -> "ShiftCopies":
        labels = sample.labels
        if name == LocalShift.NAME:
            labels = labels._replace(groups=sample.clusters.codes, group_count=len(sample.clusters.names))

        def fitted(rows: np.ndarray) -> Shift:
            part = PARTS[name].fit(sample.faces.take(rows), labels.take(rows))
            assert isinstance(part, Shift)
            return part

        return cls(fitted(sample.shares >= 0), [fitted(sample.shares // 2 != each) for each in range(THIRDS)])

    def memberships(self, sample: FittingSet) -> np.ndarray:
        """Each face's, by the copy that left its person out."""
        found = np.empty((len(sample.shares), len(self.everyone.sizes)), np.float32)
        for third, part in enumerate(self.thirds):
            rows = sample.shares // 2 == third
            found[rows] = part.memberships(sample.faces.take(rows))
        return found

    def sized(self, sizes: np.ndarray, stretches: np.ndarray | float = 0) -> "ShiftCopies":
        """`sizes` has one column, or one for each number of photographs."""
        arrays = {
            "sizes": np.broadcast_to(sizes.reshape(len(sizes), -1), self.everyone.sizes.shape),
            "stretches": np.broadcast_to(np.reshape(stretches, (-1, 1)), self.everyone.stretches.shape),
        }
        everyone, *thirds = (dataclasses.replace(part, **arrays) for part in (self.everyone, *self.thirds))
        return ShiftCopies(everyone, thirds)


def shifted(classes: Sequence[ClassPairs], offsets: np.ndarray) -> list[ClassPairs]:
    """`offsets` has each face's."""
    return [each.less((offsets[each.highest.first] + offsets[each.highest.second]) / 2) for each in classes]


def _effects(tails: ClassTails, memberships: np.ndarray) -> np.ndarray:
    """[judged classes, sizes]."""
    rows = []
    for each in tails.classes:
        near = np.argsort(-each.highest.scores)[: max(round(_NEAR_THE_THRESHOLD * each.pairs), 10)]
        rows.append(memberships[np.r_[each.highest.first[near], each.highest.second[near]]].mean(axis=0))
    return np.array(rows, float)


def of_clusters(
    clusters: Sequence[ClassPairs], memberships: np.ndarray, target: float, confidence: float
) -> np.ndarray:
    """A small cluster's shift includes its margin, so that the others do not pay for it."""
    tails = ClassTails(clusters)
    if len(tails.classes) < 2:
        return np.zeros(memberships.shape[1])
    levels = tails.levels(target)
    shares = np.minimum(tails.people / (tails.people + _PEOPLE_FOR_HALF), _MOST_OF_A_CLUSTER)
    effects = _effects(tails, memberships)
    ridge = _RIDGE * np.eye(memberships.shape[1])
    goals = shares * (levels - levels.mean()) + tails.margins(target, confidence)
    return np.linalg.solve(effects.T @ effects + ridge, effects.T @ (goals - goals.mean()))


def of_groups(
    groups: Sequence[ClassPairs], memberships: np.ndarray, margins: np.ndarray, target: float
) -> np.ndarray:
    """A group with few people pulls less. An intersectional group's shift is the sum of its `margins`' and
    of a small one of its own, so a small one borrows theirs.
    """
    count = memberships.shape[1]
    own = _USUAL_FOR_A_CROSSING if margins.size else _USUAL_SHIFT
    prior = own**2 * np.eye(count) + _USUAL_SHIFT**2 * (1.0 * margins) @ margins.T
    sizes = np.zeros(count)
    for _ in range(2):  # A shift changes which pairs lie near the threshold.
        tails = ClassTails(shifted(groups, memberships @ sizes))
        if len(tails.classes) < 2:
            break
        effects = _effects(tails, memberships)
        levels = tails.levels(target) + effects @ sizes
        noise = np.diag((tails.noise(target) / tails.scale(target)) ** 2)
        sizes = (
            prior @ effects.T @ np.linalg.solve(effects @ prior @ effects.T + noise, levels - levels.mean())
        )
    return sizes


def stretches_for(groups: Sequence[ClassPairs], target: float, rates: np.ndarray) -> tuple[np.ndarray, float]:
    """For `groups` that meet at the `target`: stretches with which they meet at their own `rates` too.

    Also gives the score at which they meet, which a stretch must leave in place.
    """
    tails = ClassTails(groups)
    stretches = np.zeros(len(groups))
    if len(tails.classes) < 2:
        return stretches, 0.0
    levels = tails.levels(target)
    distances = tails.levels(rates[tails.judged]) - levels
    least = _LEAST_DISTANCE * tails.scale(target)
    wanted = (distances.mean() - distances) * distances / (distances**2 + least**2)
    stretches[tails.judged] = wanted.clip(*_STRETCH_BOUNDS)
    return stretches, float(levels.mean())


def has_gap(groups: Sequence[ClassPairs], target: float, rates: np.ndarray | None, limit: float) -> bool:
    """Whether one group's FMR is significantly more than `limit` times another's.

    With `rates`, each is measured against its own rate, and not against the `target`.
    """
    tails = ClassTails(groups)
    count = len(tails.classes)
    if count < 2:
        return False
    levels = tails.levels(target if rates is None else rates[tails.judged])
    noise = tails.noise(target)
    excess = levels[:, None] - levels - np.log(limit) * tails.scale(target)
    significant = special.ndtri(1 - 0.05 / (count * (count - 1)))
    return bool(np.any(excess > significant * np.hypot(noise[:, None], noise)))
