"""Estimates the threshold for a target FMR in classes that are too small to count their false matches.

Twenty people make 190 pairs of identities, so one pair of look-alikes is an FMR of 0.5%. But they do show the
score that a few percent of their impostors reach, and how widely their scores spread. From there to the
target, a class follows the shape of the tail that all the classes have together:

    level_c(p) = q_c(a_c) + spread_c [Z(p) - Z(a_c)]

q_c(a) is the score that the share a of the class's impostor pairs reach. Its anchor a_c is the lowest share
that it can count. Z is the same for all the classes' scores together, once each is standardised.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ClassPairs
from tffair.audit.statistics.classes import Classes

# All but the last are choices. docs/results.md measures the thresholds that they give together.
KEPT_SHARE = 0.3  # Of each class's impostor pairs, for a target up to the highest anchor.
FEWEST_PEOPLE = 8  # They make 28 pairs of identities, about the fewest that can reach the highest anchor.
_SPREAD_BETWEEN = (0.04, 0.25)  # A class's spread is the distance between the scores that these shares reach.
_PEOPLE_OF_A_PRIOR = 15  # A class's spread leans towards the others', as if on so many more people.
_HIGHEST_ANCHOR = 0.15
_ANCHOR_OVER_TARGET = 3
# So many pairs of identities, and of images, must reach an anchor. The pooled shape makes do with fewer.
_ANCHOR_IDENTITY_PAIRS = 4
_ANCHOR_PAIRS = 12
_POOLED_IDENTITY_PAIRS = 1.5
_PERSONS_DEVIATION = 1.2  # That of a rate's logarithm, times the root of the number of people.
_PEOPLE_FOR_A_SCALE = 11  # Set on BFW's validation people, with minorities of 20 and 30.
_TINY = 1e-12


def highest_within(pairs: AllPairs, classes: Classes, target: float, most_images: int) -> list[ClassPairs]:
    """Enough of each class's highest impostor pairs to follow its tail to the `target`."""
    return pairs.within(classes, max(KEPT_SHARE, 2 * target), most_images)


class _Quantiles:
    def __init__(self, scores: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(-scores)
        self.scores = scores[order].astype(float)
        self.weights = weights[order]
        self._shares = np.cumsum(self.weights) - self.weights / 2

    def __call__(self, shares: Sequence[float] | np.ndarray | float) -> np.ndarray:
        return np.interp(shares, self._shares, self.scores)


class ClassTails:
    """Each array has an entry for each of the `classes` that is `judged`, which needs a few people."""

    def __init__(self, classes: Sequence[ClassPairs]) -> None:
        self.judged = np.array([each.people >= FEWEST_PEOPLE and each.pairs > 0 for each in classes], bool)
        self.classes = [each for each, is_judged in zip(classes, self.judged, strict=True) if is_judged]
        if not self.classes:
            return
        self.people, self._identity_pairs, self._pairs = np.array(
            [(each.people, each.identity_pairs, each.pairs) for each in self.classes]
        ).T
        self._own = [_Quantiles(each.highest.scores, each.weights) for each in self.classes]
        high, low = np.array([own(_SPREAD_BETWEEN) for own in self._own]).T
        logs = np.log(np.maximum(high - low, _TINY))
        trust = self.people / (self.people + _PEOPLE_OF_A_PRIOR)
        self._spreads = np.exp(trust * logs + (1 - trust) * np.average(logs, weights=self.people))

        shares = self.people / self.people.sum()
        standardised = [(own.scores - high[n]) / self._spreads[n] for n, own in enumerate(self._own)]
        weights = [own.weights * share for own, share in zip(self._own, shares, strict=True)]
        self._pooled = _Quantiles(np.concatenate(standardised), np.concatenate(weights))
        rarest = max(_POOLED_IDENTITY_PAIRS / self._identity_pairs.sum(), _ANCHOR_PAIRS / self._pairs.sum())
        self._rarest = min(rarest, _SPREAD_BETWEEN[0])

    def _shape(self, shares: np.ndarray | float) -> np.ndarray:
        """Z. Past the data, each further factor in the share takes as much as the last one did."""
        last, before = self._pooled([self._rarest, self._rarest * math.e**2])
        beyond = np.log(np.maximum(self._rarest / np.asarray(shares), 1))
        return self._pooled(np.maximum(shares, self._rarest)) + beyond * (last - before) / 2

    def anchors(self, target: float | np.ndarray) -> np.ndarray:
        countable = np.maximum(_ANCHOR_IDENTITY_PAIRS / self._identity_pairs, _ANCHOR_PAIRS / self._pairs)
        anchors = np.minimum(np.maximum(countable, _ANCHOR_OVER_TARGET * target), _HIGHEST_ANCHOR)
        return np.maximum(anchors, target)

    def levels(self, target: float | np.ndarray) -> np.ndarray:
        """The threshold that gives each the `target`, or its own target."""
        anchors = self.anchors(target)
        counted = np.array([own(anchor) for own, anchor in zip(self._own, anchors, strict=True)])
        return counted + self._spreads * (self._shape(target) - self._shape(anchors))

    def scale(self, target: float) -> float:
        """The rise of a threshold near the `target` that lowers a usual class's FMR by a factor of e."""
        rise = float(self._shape(target) - self._shape(min(target * math.e**2, _SPREAD_BETWEEN[1])))
        return max(rise / 2, 0.1) * float(np.median(self._spreads))

    def noise(self, target: float) -> np.ndarray:
        """About the standard error of each level."""
        return self.scale(target) * _PERSONS_DEVIATION / np.sqrt(self.people)

    def margins(self, target: float, confidence: float) -> np.ndarray:
        """A small class needs more than its noise, since it may hold a minority that is smaller still."""
        return special.ndtri(confidence) * self.scale(target) * _PEOPLE_FOR_A_SCALE / self.people

    def threshold(self, target: float, confidence: float, room: np.ndarray | float = 1) -> float:
        """The lowest that holds each class. `room` is a factor on the target, for each of all the classes."""
        if not self.classes:
            return -np.inf
        targets = np.minimum(
            target * np.broadcast_to(room, self.judged.shape)[self.judged], max(target, KEPT_SHARE)
        )
        return float(np.max(self.levels(targets) + self.margins(target, confidence)))
