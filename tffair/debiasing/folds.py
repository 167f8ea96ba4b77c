"""Cross-validation over people: the folds, and the error rates of their pairs together.

Only pairs within a fold are scored, so that a remedy has seen neither person. The images of all the folds
are numbered as one run of "slots".
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.pairs import SAMPLE, Scored, cuts_by_weight
from tffair.matching.remedies.base import Labels

FOLDS = 4
_SLOTS, _REPEATS = 16_000, (2, 4)
FEWEST_ERRORS, FEWEST_IN_A_GROUP = 5, 8
_MARGIN, _SMALLEST_SHARE = 4, 0.001  # Of impostor pairs, so many times the target's share are kept.


def deal_people(labels: Labels, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each image's fold. Sorting the people before dealing makes the folds alike in groups and in pairs."""
    has_pairs = np.bincount(labels.people) > 1
    groups = pd.Series(labels.groups).groupby(labels.people).median().round()
    order = np.lexsort([rng.random(len(groups)), groups, has_pairs])
    place_in_order = order.argsort()
    return place_in_order[labels.people] % count


class Folds:
    """Repeated divisions of the people. The `labels` must be in the order of their groups.

    Attributes:
        rows: For each fold, the images that it holds out.
        spans: For each fold, its slots.
        weights, group_weights: Each slot's share of its person's images: of all, and of those in its group.
        pairs, group_pairs: The numbers of pairs of two people: in all, and within each group.
        errors: How many false matches the target FMR leaves each group, in one division.
        judged: Which groups have enough of them, and enough people, for their rates to mean something.
    """

    def __init__(self, labels: Labels, fmr: float, seed: int) -> None:
        self.labels, rng = labels, np.random.default_rng(seed)
        self.repeats = int(np.clip(_SLOTS // len(labels.people), *_REPEATS))
        self.rows = []
        for _ in range(self.repeats):
            folds = deal_people(labels, FOLDS, rng)
            self.rows += [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
        ends = itertools.accumulate(map(len, self.rows), initial=0)
        self.spans = list(itertools.starmap(slice, itertools.pairwise(ends)))

        slots = np.concatenate(self.rows)
        self.people, self.groups, self.weights = (
            labels.people[slots],
            labels.groups[slots],
            labels.weights[slots],
        )
        cells = labels.people * (labels.group_count + 1) + labels.groups + 1
        self.group_weights = 1 / np.bincount(cells)[cells[slots]]
        self.pairs = sum(_pairs(self.weights[span].sum()) for span in self.spans)
        people, images = (
            np.array([self.by_group(self.groups[span], each[span]) for span in self.spans])
            for each in (self.group_weights, np.ones(len(slots)))
        )
        self.group_pairs = _pairs(people).sum(axis=0).round()
        self.errors = fmr * _pairs(images).sum(axis=0) / self.repeats
        enough_people = people.sum(axis=0).round() >= FEWEST_IN_A_GROUP * self.repeats
        self.judged = (self.errors >= FEWEST_ERRORS) & enough_people & (self.group_pairs > 0)

    def by_group(self, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(groups + 1, weights, self.labels.group_count + 1)[1:]

    def training(self, fold: int) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.labels.people)), self.rows[fold])

    def weigh(self, pairs: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What each impostor pair adds to the FMR; its group, or -1; and what it adds to that group's FMR."""
        first, second, _ = pairs
        groups = np.where(self.groups[first] == self.groups[second], self.groups[first], -1)
        own = self.group_weights[first] * self.group_weights[second] / np.r_[self.group_pairs, np.inf][groups]
        return self.weights[first] * self.weights[second] / self.pairs, groups, own


def _pairs(count: np.ndarray) -> np.ndarray:
    return count * (count - 1) / 2


class Figures(NamedTuple):
    """The lowest threshold at which no group's FMR is past the target, and the rates that it gives."""

    threshold: float
    fnmrs: np.ndarray
    group_fmrs: np.ndarray


class HeldOutScores:
    """One remedy's scores [images, images] in each fold, which it takes over.

    In its methods, a pair's score is lowered by the mean of its slots' `offsets`.
    """

    def __init__(self, folds: Folds, blocks: Sequence[np.ndarray], target: float) -> None:
        self.folds = folds
        self.target = target
        self._blocks = blocks
        self._share = min(max(_MARGIN * target, _SMALLEST_SHARE), 1)
        rng, genuine, sample = np.random.default_rng(0), [], []
        for block, span in zip(blocks, folds.spans, strict=True):
            same = folds.people[span, None] == folds.people[span]
            first, second = np.nonzero(np.triu(same, 1))
            genuine.append((first + span.start, second + span.start, block[first, second]))
            chances = folds.weights[span] / folds.weights[span].sum()
            drawn = rng.choice(len(block), (2, min(SAMPLE // len(blocks), 4 * block.size)), p=chances)
            first, second = (each[~same[drawn[0], drawn[1]]] for each in drawn)
            sample.append((first + span.start, second + span.start, block[first, second]))
            block[same | np.tri(len(block), dtype=bool)] = -np.inf
        self._genuine, self._sample = Scored.joined(genuine), Scored.joined(sample)

    def highest(self, offsets: np.ndarray, of_each_group: bool = False) -> Scored:
        """The impostor pairs that a threshold near the target's accepts, with their scores before the shift.

        With `of_each_group`, also the highest of a group that has few among those.
        """
        halves, found = offsets.astype(np.float32) / 2, []
        floor = np.quantile(shifted(self._sample, offsets), 1 - self._share, method="lower")
        floor -= 1e-5 * abs(floor)  # The blocks are shifted in float32.
        for block, span in zip(self._blocks, self.folds.spans, strict=True):
            scores = block - halves[span, None] - halves[span] if halves.any() else block
            kept = scores >= np.float32(floor)
            for group in np.flatnonzero(self.folds.judged & of_each_group):
                if len(rows := np.flatnonzero(self.folds.groups[span] == group)) > 1:
                    own = (slice(rows[0], rows[-1] + 1),) * 2
                    rank = int(self._share * _pairs(np.array(len(rows)))) + 2
                    kept[own] |= scores[own] > np.partition(scores[own], -rank, axis=None)[-rank]
            first, second = np.divmod(np.flatnonzero(kept), len(block))
            found.append((first + span.start, second + span.start, block[first, second]))
        return Scored.joined(found)

    def figures(self, offsets: np.ndarray) -> Figures:
        highest = self.highest(offsets)
        scores = shifted(highest, offsets).astype(np.float32)
        weights, groups, own = self.folds.weigh(highest)
        cuts = cuts_by_weight(scores, weights, [self.target])
        for group in np.flatnonzero(self.folds.judged):
            within = groups == group
            if own[within].sum() > self.target:
                cuts += cuts_by_weight(scores[within], own[within], [self.target])
        threshold = max(cut.threshold for cut in cuts)
        rejected = pd.Series(shifted(self._genuine, offsets) < threshold)
        return Figures(
            threshold,
            rejected.groupby(self.folds.people[self._genuine.first]).mean().to_numpy(),
            self.folds.by_group(groups, own * (scores >= threshold)),
        )


def shifted(pairs: Scored, offsets: np.ndarray) -> np.ndarray:
    return pairs.scores - (offsets[pairs.first] + offsets[pairs.second]) / 2
