"""Scores blocks of pairs, and keeps what error rates need: the genuine pairs and the highest impostors.

Within each class, every two people count equally in the FMR, and every person in the FNMR.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.pairs import Scored
from tffair.audit.statistics.classes import Classes
from tffair.cores import side_by_side

FEWEST_ERRORS = 5
FEWEST_IN_A_GROUP = 8
_SAMPLED_SIDE = 200
_FEWEST_KEPT = 2000  # Of each block.
_FEWEST_KEPT_IN_A_CLASS = 300
_MARGIN = 3  # So many times the target's share of the impostors are kept.
_SMALLEST_SHARE = 0.009


class Block(NamedTuple):
    """Every face of `first` against every one of `second`, or if those are one array, each pair of it once.

    A side holds all of a person's faces of its kind. `fit` numbers the copy of a remedy that scores them.
    """

    first: np.ndarray
    second: np.ndarray
    fit: int = 0

    @property
    def is_triangle(self) -> bool:
        return self.first is self.second


def share_for(target: float) -> float:
    """That of the impostor pairs which a threshold near the `target` could accept."""
    return min(_MARGIN * target + _SMALLEST_SHARE, 1)


class Plan:
    """Who is compared with whom. It depends on the labels alone, so every remedy shares it.

    Attributes:
        weights: Each face's share of those of its person in its class, on its side of a block.
        couples, pairs: For each class, the impostor comparisons: of two people, and of two faces.
        class_people: How many people each class has.
    """

    def __init__(self, people: np.ndarray, classes: Classes, blocks: Sequence[Block]) -> None:
        self.people = people
        self.classes = classes
        self.blocks = [block for block in blocks if len(block.first) and len(block.second)]
        self._members = pd.factorize(people * (len(classes.names) + 1) + classes.codes + 1)[0]
        self.weights = np.zeros(len(people))
        for block in self.blocks:
            for side in (block.first, block.second):
                self.weights[side] = 1 / np.bincount(self._members[side])[self._members[side]]
        self.couples = np.sum([self._impostors(block, self.weights) for block in self.blocks], axis=0).round()
        self.pairs = np.sum([self._impostors(block, np.ones(len(people))) for block in self.blocks], axis=0)
        used = np.flatnonzero(self.weights)
        one_of_each = used[np.unique(self._members[used], return_index=True)[1]]
        self.class_people = self.by_class(classes.codes[one_of_each], None)
        self._genuine_places = [self._places_of_genuine(block) for block in self.blocks]

    def by_class(self, codes: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(codes + 1, values, len(self.classes.names) + 1)[1:]

    def judged(self, target: float) -> np.ndarray:
        """Marks the classes that have enough people and pairs for their FMRs to mean something."""
        return (self.class_people >= FEWEST_IN_A_GROUP) & (target * self.pairs >= FEWEST_ERRORS)

    def _impostors(self, block: Block, weights: np.ndarray) -> np.ndarray:
        codes = self.classes.codes
        first = block.first
        second = block.second
        everyone = self.by_class(codes[first], weights[first]) * self.by_class(codes[second], weights[second])
        of_members = np.bincount(self._members[second], weights[second], len(self.people))
        genuine = self.by_class(codes[first], weights[first] * of_members[self._members[first]])
        return (everyone - genuine) / (2 if block.is_triangle else 1)

    def _places_of_genuine(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        first = self.people[block.first]
        second = self.people[block.second]
        order = np.argsort(second, kind="stable")
        starts = np.searchsorted(second[order], first, side="left")
        counts = np.searchsorted(second[order], first, side="right") - starts
        rows = np.repeat(np.arange(len(first)), counts)
        columns = order[np.arange(len(rows)) + np.repeat(starts + counts - counts.cumsum(), counts)]
        once = rows < columns if block.is_triangle else slice(None)
        return rows[once], columns[once]

    def compare(
        self, score: Callable[[Block], np.ndarray], share: float, lowest: float = np.inf
    ) -> "Comparisons":
        """Keeps about that `share` of the impostor pairs, of all and of each class, and all from `lowest`."""

        def of_block(number: int) -> tuple[Scored, Scored, np.ndarray, float]:
            block = self.blocks[number]
            rows, columns = self._genuine_places[number]
            scores = score(block)
            sample = self._sample(block, scores, np.random.default_rng(number))
            floor = min(_floor(sample.scores, share, _FEWEST_KEPT / scores.size), lowest)
            high = self._highest(block, scores, np.minimum(self._class_floors(block, sample, share), floor))
            genuine = Scored(block.first[rows], block.second[columns], scores[rows, columns])
            return high, genuine, sample.scores, floor

        high, genuine, samples, floors = zip(*side_by_side(of_block, range(len(self.blocks))), strict=True)
        impostors = Scored.joined(high)
        floor = max(*floors, float(impostors.scores.min(initial=np.inf)))
        return Comparisons(self, impostors, Scored.joined(genuine), floor, np.concatenate(samples))

    def _sample(self, block: Block, scores: np.ndarray, rng: np.random.Generator) -> Scored:
        """Impostor pairs, in which every person has about the same share."""
        chances = (self.weights[side] / self.weights[side].sum() for side in block[:2])
        rows, columns = (rng.choice(len(each), min(_SAMPLED_SIDE, 2 * len(each)), p=each) for each in chances)
        first, second = np.meshgrid(block.first[rows], block.second[columns], indexing="ij")
        strangers = self.people[first] != self.people[second]
        return Scored(first[strangers], second[strangers], scores[np.ix_(rows, columns)][strangers])

    def _class_floors(self, block: Block, sample: Scored, share: float) -> np.ndarray:
        """The last is for faces without a class."""
        codes = self.classes.of_pairs(sample.first, sample.second)
        first, second = (self.by_class(self.classes.codes[side], None) for side in block[:2])
        floors = [
            _floor(sample.scores[codes == code], share, _FEWEST_KEPT_IN_A_CLASS / pairs) if pairs else np.inf
            for code, pairs in enumerate(first * second)
        ]
        return np.array([*floors, np.inf])

    def _highest(self, block: Block, scores: np.ndarray, floors: np.ndarray) -> Scored:
        """`floors` has each class's, and then that of all other pairs."""
        floors = floors.astype(scores.dtype)
        places = np.flatnonzero(scores >= floors[self.classes.codes[block.first], None])
        rows, columns = np.divmod(places, scores.shape[1])
        found = Scored(block.first[rows], block.second[columns], scores.ravel()[places])
        kept = found.scores >= floors[self.classes.of_pairs(found.first, found.second)]
        kept &= self.people[found.first] != self.people[found.second]
        return found.take(kept & (rows < columns) if block.is_triangle else kept)


def _floor(sample: np.ndarray, *shares: float) -> float:
    if max(shares) >= 1 or not len(sample):
        return -np.inf
    return float(np.quantile(sample, 1 - max(shares), method="lower"))


class Comparisons(NamedTuple):
    """One system's scores on a `plan`.

    Attributes:
        impostors: Every impostor pair that reaches the `floor`, and the highest of each class.
        sample: Scores drawn from all the impostor pairs.
    """

    plan: Plan
    impostors: Scored
    genuine: Scored
    floor: float
    sample: np.ndarray

    def within_classes(self) -> tuple[Scored, np.ndarray, np.ndarray]:
        """The impostor pairs within a class, their classes, and what each adds to its class's FMR."""
        plan = self.plan
        codes = plan.classes.of_pairs(self.impostors.first, self.impostors.second)
        pairs = self.impostors.take(codes >= 0)
        codes = codes[codes >= 0]
        return pairs, codes, plan.weights[pairs.first] * plan.weights[pairs.second] / plan.couples[codes]
