"""Estimates from a gallery alone how often impostors would find someone in it.

An entry's best matches among the others are what an impostor would get, unless its person is enrolled twice.
Real galleries have more duplicates than the impostors' matches that a threshold allows, and no score tells
the two apart. So the best matches are not counted, and each entry's next ones are fitted instead.

Near a face, the share of impostors within a distance falls as a power of that distance. So with the closeness
c = -log(ceiling - score), where the ceiling is a face's score with itself, that share falls by a factor of e
in each `slope` of c. Each entry has a level and a slope of its own. Faces that resemble many others then make
the whole as heavy-tailed as it is in practice.

The result stands in for real impostors' searches, and a threshold is set on it as it is on theirs.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

# These are choices. docs/results.md compares the estimate with counted searches.
NEIGHBOURS = 96  # Three times the most ranks, which leaves room for duplicates.
FEWEST_OTHERS = 10
_PASSED_OVER = 2  # The best matches that are left out, since they may be duplicates.
_FEWEST_RANKS = 8
_MOST_RANKS = 32
_OWN_SLOPE = 0.2  # An entry's slope is its own by this share, and otherwise the mean of all.
_LINKING_FPIR = 0.05  # Two entries above the threshold for this are taken for one person.
_ROUNDS = 4
_SURE = 10.0  # The logarithm of a count at which an impostor surely finds someone.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_TINY = 1e-12


class NeighbourTails(NamedTuple):
    """Entry `rows[n]` expects exp(depth + (levels[n] - c) / slopes[n]) others to be closer than c."""

    rows: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray
    depth: float
    ceilings: np.ndarray

    @classmethod
    def fit(
        cls,
        neighbours: np.ndarray,
        ceilings: np.ndarray,
        others: int,
        clusters: np.ndarray,
        linking: np.ndarray,
    ) -> "NeighbourTails | None":
        """None if too few entries have enough neighbours who are other people.

        Each cluster has its own score above which two entries are taken for one person. With one for all, a
        minority's look-alikes would pass for duplicates.

        Args:
            neighbours: Each entry's best scores against the `others`, best first, and then -inf.
            ceilings: Each entry's score with itself.
            clusters: Each entry's.
            linking: Each cluster's first guess at that score.
        """
        ranks = np.arange(_PASSED_OVER, int(np.clip(others // 8, _FEWEST_RANKS, _MOST_RANKS)))
        tails = None
        for _ in range(_ROUNDS):
            tails = cls._fit_below(linking[clusters], neighbours, ceilings, ranks) or tails
            if tails is not None:
                of_clusters = tails.thresholds_of(clusters, _LINKING_FPIR)
                linking = np.maximum(of_clusters, tails.threshold_for(_LINKING_FPIR))
        return tails

    @classmethod
    def _fit_below(
        cls, linking: np.ndarray, neighbours: np.ndarray, ceilings: np.ndarray, ranks: np.ndarray
    ) -> "NeighbourTails | None":
        places = np.sum(neighbours > np.minimum(linking, ceilings)[:, None], axis=1, keepdims=True) + ranks
        rows = np.flatnonzero(places[:, -1] < np.isfinite(neighbours).sum(axis=1))
        if len(rows) < FEWEST_OTHERS:
            return None
        found = _closeness(np.take_along_axis(neighbours[rows], places[rows], axis=1), ceilings[rows, None])
        log_counts = special.digamma(ranks + 1)  # The mean logarithm of the count expected at each rank.
        weights = 1 / (ranks + 1)
        weights /= weights.sum()
        depth = float(weights @ log_counts)
        deviations = log_counts - depth
        slopes = -found @ (weights * deviations) / (weights @ deviations**2)
        slopes = _OWN_SLOPE * slopes + (1 - _OWN_SLOPE) * slopes.mean()
        return cls(rows, found @ weights, np.maximum(slopes, _TINY), depth, ceilings[rows].astype(float))

    def among_more(self, factor: float) -> "NeighbourTails":
        """For a gallery with so many times as many entries like these."""
        return self._replace(depth=self.depth + math.log(factor))

    def take(self, marked: np.ndarray) -> "NeighbourTails":
        return NeighbourTails(
            self.rows[marked], self.levels[marked], self.slopes[marked], self.depth, self.ceilings[marked]
        )

    def chances(self, threshold: float) -> np.ndarray:
        """That an impostor like each entry finds someone."""
        log_counts = self.depth + (self.levels - _closeness(threshold, self.ceilings)) / self.slopes
        return -np.expm1(-np.exp(np.minimum(log_counts, _SURE)))

    def best_scores(self, draws: int) -> np.ndarray:
        """[rows, draws]: those of so many impostors like each entry. Their chances are evenly spread."""
        starts = (np.arange(1, len(self.rows) + 1) * _GOLDEN_RATIO) % 1
        chances = (starts[:, None] + np.arange(draws)) / draws
        log_counts = np.log(-np.log1p(-chances))
        closeness = self.levels[:, None] + self.slopes[:, None] * (self.depth - log_counts)
        return self.ceilings[:, None] - np.exp(-closeness)

    def threshold_for(self, fpir: float) -> float:
        def excess(threshold: float) -> float:
            return self.chances(threshold).mean() - fpir

        lowest = np.min(self.ceilings - 2 * np.exp(-self.levels))
        highest = self.ceilings.max()
        if excess(lowest) <= 0 or excess(highest) >= 0:
            return float(lowest if excess(lowest) <= 0 else highest)
        return optimize.brentq(excess, lowest, highest, xtol=1e-8 * (highest - lowest))

    def thresholds_of(self, clusters: np.ndarray, fpir: float) -> np.ndarray:
        """The one that gives each cluster this FPIR, or -inf. `clusters` has every entry's."""
        own = clusters[self.rows]
        found = np.full(clusters.max() + 1, -np.inf)
        for code in np.unique(own):
            found[code] = self.take(own == code).threshold_for(fpir)
        return found


def rare_score(usual: np.ndarray, ceiling: float, others: int) -> float:
    """About the best that one impostor in twenty has among so many `others`, from `usual` impostor scores."""
    middle, high = np.quantile(_closeness(usual, ceiling), [0.5, 0.8])
    rare = middle + (high - middle) * special.ndtri(_LINKING_FPIR / others) / special.ndtri(0.2)
    return ceiling - math.exp(-rare)


def _closeness(scores: np.ndarray | float, ceilings: np.ndarray | float) -> np.ndarray:
    return -np.log(np.maximum(ceilings - np.asarray(scores, float), _TINY))


def without_copies(neighbours: np.ndarray, tie: float) -> np.ndarray:
    """A photograph that is enrolled twice gives the same score twice, and is still only one chance."""
    neighbours = neighbours.copy()
    neighbours[:, 1:][neighbours[:, 1:] >= neighbours[:, :-1] - tie] = -np.inf
    return -np.sort(-neighbours, axis=1)
