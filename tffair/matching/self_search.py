"""Estimates from a gallery alone how often strangers would find someone in it.

An entry's best matches among the others are what a stranger would get, unless its person is enrolled twice.
Real galleries have more duplicates than the strangers' matches that a threshold allows, and no score tells
the two apart. So the best matches are not counted. Each entry's next ones are fitted by the tail of a normal
distribution, which is then followed upwards. Faces that resemble many others have higher tails, and these
make the whole as heavy-tailed as it is in practice.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

NEIGHBOURS = 96
FEWEST_OTHERS = 10
_PASSED_OVER = 2
_FEWEST_RANKS, _MOST_RANKS = 8, 32
_OWN_SLOPE = 0.3  # An entry's slope is its own by this share, and otherwise the mean of all.
_LINKING_FPIR = 0.05  # Two entries above the threshold for this are taken for one person.
_ROUNDS = 4
_ALLOWANCE = 1.5  # On real faces, the fitted tail has been too light by up to about this factor.
_REACH = 16.0  # In slopes.
_STEP = 1e-3
_TINY = 1e-12


class Tails(NamedTuple):
    """Entry `rows[n]` reaches the score levels[n] + slopes[n] (x - z) as often as a normal does x."""

    rows: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray
    z: float
    others: int

    @classmethod
    def fit(cls, neighbours: np.ndarray, others: int, usual_scores: np.ndarray) -> "Tails | None":
        """None if too few entries have enough neighbours who are other people.

        Args:
            neighbours: Each entry's best scores against the `others`, best first, and then -inf.
            usual_scores: Those of pairs of entries at random, from which the first round starts.
        """
        middle, high = np.quantile(usual_scores, [0.5, 0.8])
        linking = middle + (high - middle) * special.ndtri(_LINKING_FPIR / others) / special.ndtri(0.2)
        tails = None
        for _ in range(_ROUNDS):
            tails = cls._fit_below(linking, neighbours, others) or tails
            if tails is not None:
                linking = tails.threshold_for(_LINKING_FPIR)
        return tails

    @classmethod
    def _fit_below(cls, linking: float, neighbours: np.ndarray, others: int) -> "Tails | None":
        ranks = np.arange(_PASSED_OVER, int(np.clip(others // 8, _FEWEST_RANKS, _MOST_RANKS)))
        places = np.sum(neighbours > linking, axis=1, keepdims=True) + ranks
        rows = np.flatnonzero(places[:, -1] < np.isfinite(neighbours).sum(axis=1))
        if len(rows) < FEWEST_OTHERS:
            return None
        scores = np.take_along_axis(neighbours[rows], places[rows], axis=1).astype(float)
        expected = -special.ndtri((ranks + 0.6) / others)  # Blom's, for ranks from 0.
        weights = 1 / (ranks + 1)
        weights /= weights.sum()
        z = float(weights @ expected)
        slopes = scores @ (weights * (expected - z)) / (weights @ (expected - z) ** 2)
        return cls(rows, scores @ weights, slopes, z, others)

    def chances(self, threshold: float, stretch: float = 1.0) -> np.ndarray:
        """That a stranger like each entry finds someone, with the mean slope times `stretch`."""
        slopes = _OWN_SLOPE * self.slopes + (1 - _OWN_SLOPE) * stretch * self.slopes.mean()
        of_one_pair = special.ndtr(-self.z - (threshold - self.levels) / np.maximum(slopes, _TINY))
        return -np.expm1(-self.others * of_one_pair)

    def _solve(self, excess: Callable[[float], float]) -> float:
        reach = _REACH * max(self.slopes.max(), _TINY)
        return optimize.brentq(
            excess, self.levels.min() - reach, self.levels.max() + reach, xtol=1e-7 * reach
        )

    def threshold_for(self, fpir: float) -> float:
        return self._solve(lambda threshold: self.chances(threshold).mean() - fpir)

    def safe_threshold(
        self, people: np.ndarray, targets: Mapping[int, float], groups: np.ndarray, confidence: float
    ) -> float:
        """The lowest at which the groups' confidences multiply to this one. Group -1 stands for everyone.

        `people` and `groups` have a number for each of the `rows`.
        """

        def excess(threshold: float) -> float:
            sureness = {
                group: self._confidence(threshold, people, (groups == group) | (group < 0), target)
                for group, target in targets.items()
            }
            of_everyone = sureness.pop(-1)
            return min(of_everyone, math.prod(sureness.values())) - confidence

        return self._solve(excess)

    def _confidence(self, threshold: float, people: np.ndarray, members: np.ndarray, target: float) -> float:
        """That the FPIR of the `members` is within the target, by the delta method on its logarithm."""
        chances = self.chances(threshold)
        rate = chances[members].mean()
        if rate < _TINY:
            return 1.0
        by_slope = (self.chances(threshold, 1 + _STEP)[members].mean() / rate - 1) / _STEP
        influences = members * (chances / rate - 1) / members.sum()
        influences += by_slope * (self.slopes / max(self.slopes.mean(), _TINY) - 1) / len(self.slopes)
        # Two entries are each other's neighbours, which doubles the variance.
        variance = 2 * np.sum(np.bincount(people, influences) ** 2)
        return float(special.ndtr(math.log(target / _ALLOWANCE / rate) / math.sqrt(variance + _TINY)))


def without_copies(neighbours: np.ndarray, tie: float) -> np.ndarray:
    """A photograph that is enrolled twice gives the same score twice, and is still only one chance."""
    neighbours = neighbours.copy()
    neighbours[:, 1:][neighbours[:, 1:] >= neighbours[:, :-1] - tie] = -np.inf
    return -np.sort(-neighbours, axis=1)


def strangers_needed(fpir: float, confidence: float, groups: int) -> int:
    """In each group, for a count of searches without any find to support the target."""
    risk = 1 - confidence ** (1 / max(groups, 1))
    return math.ceil(math.log(risk) / math.log1p(-fpir))
