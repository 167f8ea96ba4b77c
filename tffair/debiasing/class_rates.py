"""Each class's error rates at equal security: the lowest threshold that holds every class's FMR to a target.

Their noise comes from a Bayesian bootstrap over people, which sets that threshold again in every resample.
Every system gets the same resamples, so differences between two systems are paired.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.pairs import Scored
from tffair.audit.statistics.classes import Classes
from tffair.debiasing.comparisons import FEWEST_IN_A_GROUP, Block, Comparisons, Plan

BEYOND_NOISE = 1.645  # In standard errors.
_RESAMPLES = 200
_REACH = 4  # No resample needs more than so many times the target's share of a class's impostors.
_MOST_RESAMPLED_PAIRS = 3000


class ClassRates(NamedTuple):
    """Row 0 is for the people as they are, and each other row for a resample.

    Attributes:
        fmrs: [rows, classes].
        fnmrs: [rows, classes + 1]. The last is for the genuine pairs that are in no class. NaN is for no
            pairs.
        judged: Marks the classes that set the threshold.
        rated: Marks the columns of `fnmrs` that rest on enough people.
        resolution: Half a person's share in an FNMR. The resamples cannot show the noise of so few errors.
    """

    thresholds: np.ndarray
    fmrs: np.ndarray
    fnmrs: np.ndarray
    judged: np.ndarray
    rated: np.ndarray
    resolution: float

    @property
    def worst(self) -> np.ndarray:
        """The highest FNMR of a class."""
        of_classes = self.fnmrs[:, :-1][:, self.rated[:-1]]
        return of_classes.max(axis=1) if of_classes.size else self.mean

    @property
    def mean(self) -> np.ndarray:
        return self.fnmrs[:, self.rated].mean(axis=1)

    def worse_than(self, other: "ClassRates") -> np.ndarray:
        """Marks the columns of the FNMRs that are higher beyond the noise."""
        changes = self.fnmrs - other.fnmrs
        return self.rated & (changes[0] > BEYOND_NOISE * noise(changes, self.resolution))


def noise(figures: np.ndarray, resolution: float = 0) -> np.ndarray:
    """The standard error of row 0."""
    return np.hypot(figures[1:].std(axis=0), resolution)


def plan_to_judge(people: np.ndarray, classes: Classes, blocks: list[Block], target: float) -> Plan:
    """Everyone is one class if no class can be judged."""
    plan = Plan(people, classes, blocks)
    return plan if plan.judged(target).any() else Plan(people, Classes.whole(len(people)), blocks)


def at_equal_security(comparisons: Comparisons, target: float) -> ClassRates:
    return _rates(comparisons, target, None)


def at_threshold(comparisons: Comparisons, target: float, threshold: float) -> ClassRates:
    """The `comparisons` must have kept every pair that reaches it."""
    return _rates(comparisons, target, threshold)


def _rates(comparisons: Comparisons, target: float, threshold: float | None) -> ClassRates:
    plan = comparisons.plan
    judged = plan.judged(target)
    if not judged.any():
        judged = plan.couples > 0
    counts = np.random.default_rng(0).exponential(size=(1 + _RESAMPLES, plan.people.max() + 1))
    counts[0] = 1
    counts = counts.astype(np.float32)

    pairs, codes, weights = comparisons.within_classes()
    tails = []
    for code in range(len(plan.classes.names)):
        own = codes == code
        members = np.unique(plan.people[(plan.classes.codes == code) & (plan.weights > 0)])
        scaled = counts / counts[:, members].mean(axis=1, keepdims=True) if len(members) else counts
        tails.append(_Tail(pairs.take(own), weights[own], plan.people, scaled, target, threshold))
    if threshold is None:
        thresholds = np.max([tails[code].cuts(target) for code in np.flatnonzero(judged)], axis=0)
        thresholds = np.maximum(thresholds, comparisons.sample.min())
    else:
        thresholds = np.full(len(counts), threshold)

    fnmrs, people = _fnmrs(comparisons, counts, thresholds)
    rated = np.r_[judged, True] & (people >= min(FEWEST_IN_A_GROUP, max(people.max(), 1)))
    fmrs = np.column_stack([tail.rates(thresholds) for tail in tails])
    if not rated.any():
        rated = people > 0
    return ClassRates(
        thresholds, fmrs, fnmrs, judged, rated, 0.5 / people[rated].min(initial=len(plan.people))
    )


class _Tail:
    """A class's FMR at each of its highest scores. For the resamples, neighbouring pairs count as one."""

    def __init__(
        self,
        pairs: Scored,
        weights: np.ndarray,
        people: np.ndarray,
        counts: np.ndarray,
        target: float,
        threshold: float | None,
    ) -> None:
        order = np.argsort(-pairs.scores)
        needed = np.searchsorted(np.cumsum(weights[order]), _REACH * target) + 1
        if threshold is not None:
            needed = np.sum(pairs.accepted(threshold))
        pairs = pairs.take(order[:needed])
        weights = weights[order[:needed]]
        self._scores = np.r_[pairs.scores.astype(float), -np.inf]
        self._fmrs = np.r_[0, np.cumsum(weights)]

        starts = np.arange(0, len(weights), len(weights) // _MOST_RESAMPLED_PAIRS + 1)
        self._coarse_scores = np.r_[self._scores[starts], -np.inf]
        coarse = np.diff(self._fmrs[np.r_[starts, len(weights)]]).astype(np.float32)
        resampled = (
            counts[1:, people[pairs.first[starts]]] * counts[1:, people[pairs.second[starts]]] * coarse
        )
        self._coarse_fmrs = np.pad(np.cumsum(resampled, axis=1), [(0, 0), (1, 0)])

    def cuts(self, target: float) -> np.ndarray:
        exact = self._scores[np.sum(self._fmrs[1:] <= target * (1 + 1e-9))]
        resampled = self._coarse_scores[np.sum(self._coarse_fmrs[:, 1:] <= target, axis=1)]
        return np.nextafter(np.r_[exact, resampled], np.inf)

    def rates(self, thresholds: np.ndarray) -> np.ndarray:
        exact = self._fmrs[np.sum(self._scores >= thresholds[0])]
        accepted = np.searchsorted(-self._coarse_scores, -thresholds[1:], side="right")
        return np.r_[exact, self._coarse_fmrs[np.arange(len(accepted)), accepted]]


def _fnmrs(
    comparisons: Comparisons, counts: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Also how many people stand behind each column."""
    plan, genuine = comparisons.plan, comparisons.genuine
    width = len(plan.classes.names) + 1
    columns = plan.classes.of_pairs(genuine.first, genuine.second) % width
    members, keys = pd.factorize(plan.people[genuine.first] * width + columns)
    person, column = np.divmod(keys, width)

    order = np.argsort(thresholds)
    steps = len(thresholds) + 1
    first_to_reject = np.searchsorted(thresholds[order], genuine.scores, side="right")
    table = np.bincount(members * steps + first_to_reject, minlength=len(keys) * steps).reshape(-1, steps)
    rejected = table.cumsum(axis=1)[:, np.argsort(order)] / table.sum(axis=1, keepdims=True)

    marks = column[:, None] == np.arange(width)
    with np.errstate(invalid="ignore"):
        return (counts[:, person] * rejected.T) @ marks / (counts[:, person] @ marks), marks.sum(axis=0)
