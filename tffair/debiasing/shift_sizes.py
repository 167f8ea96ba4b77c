"""Finds the shifts at which the classes' false match rates meet at the target.

A class's level is the threshold that would give it the target FMR. A shift lowers that by the mean of its
pairs' memberships times the sizes. So the sizes solve a small linear system.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.scoring.pairs import ClassPairs, ScoredPairs
from tffair.audit.statistics.intervals import critical_value
from tffair.audit.thresholds.tails import ClassTails
from tffair.debiasing.cross_fitting import THIRDS
from tffair.debiasing.fitting_set import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import LocalShift, Shift

# A cluster of n people gets the share n / (n + 12) of its shift, up to the most. With all of it, a cluster
# that measured low by chance had up to four times the target FMR on other people.
_PEOPLE_FOR_HALF = 12
_MOST_OF_A_CLUSTER = 0.7
# The rest are choices. Distances between scores are in the scale of the impostors' tail.
_RIDGE = 0.02  # It keeps the sizes finite where clusters overlap.
_USUAL_SHIFT = 5  # The prior's deviation for a group. It is so wide that the data decides.
_USUAL_INTERACTION = 0.35  # The same for what an intersectional group adds to its marginal groups' shifts.
_LEAST_DISTANCE = 0.5  # Two levels that are closer than this would give a stretch that is mostly noise.
_STRETCH_BOUNDS = (-0.5, 1.0)  # So scores are at most halved or doubled.
_NEAR_THE_THRESHOLD = 0.02  # The share of a class's pairs whose memberships are averaged.
_FEWEST_NEAR = 10  # Such pairs, in a small class.


class Scores(NamedTuple):
    """One system's highest impostor pairs in each cluster and group, and its genuine pairs."""

    clusters: Sequence[ClassPairs]
    groups: Sequence[ClassPairs]
    genuine: ScoredPairs

    def less(self, offsets: np.ndarray) -> "Scores":
        """`offsets` has each face's."""
        first, second, scores = self.genuine
        genuine = ScoredPairs(first, second, scores - (offsets[first] + offsets[second]) / 2)
        return Scores(shifted(self.clusters, offsets), shifted(self.groups, offsets), genuine)

    def scale(self, target: float) -> float:
        """That of the impostors' tail: the rise of the threshold that lowers the FMR by a factor of e."""
        return ClassTails(self.clusters).scale(target)

    def with_length(self, sample: FittingSet, slope: float, target: float) -> tuple[LengthOffset, "Scores"]:
        """The part length, with a `slope` in the scale of the tail, and the scores after it."""
        slopes = np.array([slope * self.scale(target)])
        part = dataclasses.replace(LengthOffset.fit(sample.faces, sample.labels), slope=slopes)
        return part, self.less(np.asarray(part(sample.faces).offset).ravel())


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

        return cls(fitted(np.arange(len(sample))), [fitted(sample.thirds != each) for each in range(THIRDS)])

    def memberships(self, sample: FittingSet) -> np.ndarray:
        """Each face's, by the copy that left its person out."""
        found = np.empty((len(sample), len(self.everyone.sizes)), np.float32)
        for third, part in enumerate(self.thirds):
            rows = sample.thirds == third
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
    """[judged classes, sizes]: how far each size lowers each class's level."""
    rows = []
    for each in tails.classes:
        near = np.argsort(-each.highest.scores)[: max(round(_NEAR_THE_THRESHOLD * each.pairs), _FEWEST_NEAR)]
        rows.append(memberships[np.r_[each.highest.first[near], each.highest.second[near]]].mean(axis=0))
    return np.array(rows, float)


def of_clusters(scores: Scores, memberships: np.ndarray, settings: DebiasSettings) -> np.ndarray:
    """A small cluster's shift includes its safety margin, so that the others' threshold need not."""
    tails = ClassTails(scores.clusters)
    if len(tails.classes) < 2:
        return np.zeros(memberships.shape[1])
    levels = tails.levels(settings.fmr[0])
    shares = np.minimum(tails.people / (tails.people + _PEOPLE_FOR_HALF), _MOST_OF_A_CLUSTER)
    effects = _effects(tails, memberships)
    ridge = _RIDGE * np.eye(memberships.shape[1])
    goals = shares * (levels - levels.mean()) + tails.margins(settings.fmr[0], settings.confidence)
    return np.linalg.solve(effects.T @ effects + ridge, effects.T @ (goals - goals.mean()))


def of_groups(
    groups: Sequence[ClassPairs], memberships: np.ndarray, marginals: np.ndarray, target: float
) -> np.ndarray:
    """A Bayesian estimate, in which a group with few people counts less. An intersectional group's shift is
    the sum of its `marginals`' shifts and a small one of its own, so a small group borrows from theirs.
    """
    count = memberships.shape[1]
    own = _USUAL_INTERACTION if marginals.size else _USUAL_SHIFT
    prior = own**2 * np.eye(count) + _USUAL_SHIFT**2 * marginals.astype(float) @ marginals.T
    sizes = np.zeros(count)
    for _ in range(2):  # A shift changes which pairs lie near the threshold.
        tails = ClassTails(shifted(groups, memberships @ sizes))
        if len(tails.classes) < 2:
            break
        effects = _effects(tails, memberships)
        levels = tails.levels(target) + effects @ sizes
        noise = np.diag((tails.noise(target) / tails.scale(target)) ** 2)
        covariance = effects @ prior @ effects.T + noise
        sizes = prior @ effects.T @ np.linalg.solve(covariance, levels - levels.mean())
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
    return bool(np.any(excess > critical_value(math.comb(count, 2)) * np.hypot(noise[:, None], noise)))
