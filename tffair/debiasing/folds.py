"""Divisions of the people, so that a pair is scored by a remedy that was fitted without either of them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.debiasing.comparisons import Block
from tffair.matching.remedies.base import Labels

FOLDS = 3
_SHARES = 6
_FACES_ON_A_SIDE = 1500


class Rounds(NamedTuple):
    """The people are dealt into shares. Each fit leaves out some shares, and scores pairs among those.

    Attributes:
        shares: [shares, people], which marks each one's people.
        meetings: The two shares of each block of pairs, and the number of its fit.
    """

    shares: np.ndarray
    meetings: Sequence[tuple[int, int, int]]

    @classmethod
    def of_folds(cls, labels: Labels, repeats: int, seed: int) -> "Rounds":
        """Ordinary folds, in which only pairs within a fold are scored."""
        rng = np.random.default_rng(seed)
        shares = np.vstack([_deal_people(labels, FOLDS, rng) for _ in range(repeats)])
        return cls(shares, [(fold, fold, fold) for fold in range(len(shares))])

    @classmethod
    def of_all_pairs(cls, labels: Labels, seed: int) -> "Rounds":
        """A fit without each two shares. So a threshold rests on every pair, and not on a third of them."""
        shares = _deal_people(labels, _SHARES, np.random.default_rng(seed))
        couples = list(itertools.combinations(range(_SHARES), 2))
        meetings = [(one, other, fit) for fit, (one, other) in enumerate(couples)]
        for share in range(_SHARES):
            low, high = sorted([share, (share + 1) % _SHARES])
            meetings.append((share, share, couples.index((low, high))))
        return cls(shares, meetings)

    def left_out(self) -> np.ndarray:
        """[fits, people]."""
        marks = np.zeros((max(fit for _, _, fit in self.meetings) + 1, self.shares.shape[1]), bool)
        for one, other, fit in self.meetings:
            marks[fit] |= self.shares[one] | self.shares[other]
        return marks

    def blocks(
        self, people: np.ndarray, probes: np.ndarray, enrolled: np.ndarray | None = None
    ) -> list[Block]:
        """Pairs among the `probes`, or of those with the `enrolled`. `people` has each face's person."""
        firsts = [probes[share[people[probes]]] for share in self.shares]
        if enrolled is None:
            return [Block(firsts[one], firsts[other], fit) for one, other, fit in self.meetings]
        seconds = [enrolled[share[people[enrolled]]] for share in self.shares]
        both_ways = {*self.meetings, *((other, one, fit) for one, other, fit in self.meetings)}
        return [Block(firsts[one], seconds[other], fit) for one, other, fit in sorted(both_ways)]


def blocks_of_all_pairs(people: np.ndarray) -> list[Block]:
    """For a system that was fitted on none of them."""
    count = len(people) // _FACES_ON_A_SIDE + 1
    sides = [np.flatnonzero(people % count == share) for share in range(count)]
    return [Block(one, other) for one, other in itertools.combinations_with_replacement(sides, 2)]


def _deal_people(labels: Labels, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sorting the people before dealing makes the shares alike in groups and in genuine pairs."""
    has_pairs = np.bincount(labels.people) > 1
    classes = pd.Series(labels.groups).groupby(labels.people).median().round()
    order = np.lexsort([rng.random(len(classes)), classes, has_pairs])
    place_in_order = order.argsort()
    return place_in_order % count == np.arange(count)[:, None]
