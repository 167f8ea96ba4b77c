"""Scored pairs: what the measures need of them, and a list of them."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import AnyDesign, Design, ErrorCount, IndependentDesign, count
from tffair.matching.metrics import COSINE, Metric

BINS = 200  # Of a histogram of scores. A tile's bins must fit in a byte.
SAMPLE = 200_000  # Pairs. A choice: enough for any quantile that is read from a sample.
_COSINE_BOUND = 1.001  # With room for rounding.
P = TypeVar("P", bound="Pairs")

# Maps the scores of pairs, and the rows of their two images, to new scores. The rows may be broadcast.
Adjust = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class ScoredPairs(NamedTuple):
    """Pair n joins the images `first[n]` and `second[n]`."""

    first: np.ndarray
    second: np.ndarray
    scores: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[tuple[np.ndarray, ...]]) -> "ScoredPairs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "ScoredPairs":
        return ScoredPairs(self.first[rows], self.second[rows], self.scores[rows])

    def adjusted(self, adjust: Adjust) -> "ScoredPairs":
        return self._replace(scores=adjust(self.scores, self.first, self.second))

    def accepted(self, threshold: float) -> np.ndarray:
        return self.scores.astype(float, copy=False) >= threshold

    def reaching(self, threshold: float) -> "ScoredPairs":
        accepted = self.accepted(threshold)
        return self if accepted.all() else self.take(np.flatnonzero(accepted))

    def sample(self) -> "ScoredPairs":
        size = len(self.scores)
        return self if size <= SAMPLE else self.take(np.random.default_rng(0).integers(size, size=SAMPLE))


class ClassPairs(NamedTuple):
    """The `highest` impostor pairs within one class, with what each adds to its FMR.

    The class has so many `people`, and in all so many pairs of identities and of images.
    """

    highest: ScoredPairs
    weights: np.ndarray
    people: int
    identity_pairs: int
    pairs: int

    def take(self, rows: np.ndarray) -> "ClassPairs":
        return self._replace(highest=self.highest.take(rows), weights=self.weights[rows])

    def less(self, amounts: np.ndarray) -> "ClassPairs":
        """With each of its `highest` scores lower by so much."""
        return self._replace(highest=self.highest._replace(scores=self.highest.scores - amounts))


class Cut(NamedTuple):
    """The lowest threshold that meets a target FMR. At least `ties` impostors have the `score` below it."""

    threshold: float
    score: float
    ties: int


class Survey(NamedTuple):
    """What one pass over the impostor pairs finds.

    Attributes:
        cuts: One for each target FMR.
        histograms: Weights [1 + groups, bins] between `Pairs.edges`: of all pairs, then within each group.
        rivals: Each image's best score against another person. A list of pairs has none.
    """

    cuts: list[Cut]
    histograms: np.ndarray
    rivals: np.ndarray

    @property
    def thresholds(self) -> list[float]:
        return [cut.threshold for cut in self.cuts]


def allowed_errors(fmr: float, impostors: int) -> int:
    return min(math.floor(round(fmr * impostors, 9)), impostors - 1)


def _cut_at(score: np.floating, top: np.ndarray) -> Cut:
    return Cut(float(np.nextafter(score, top.dtype.type(np.inf))), float(score), int(np.sum(top == score)))


def cuts_by_count(top: np.ndarray, errors: Sequence[int]) -> list[Cut]:
    """For each k, the cut that accepts at most k of the scores. It reorders them."""
    if errors:
        top.partition([-1 - k for k in errors])
    return [_cut_at(top[-1 - k], top) for k in errors]


def cuts_by_weight(top: np.ndarray, weights: np.ndarray, allowed: Sequence[float]) -> list[Cut]:
    """For each weight, the cut that accepts at most so much."""
    order = np.argsort(-top)
    places = np.searchsorted(np.cumsum(weights[order]), np.multiply(allowed, 1 + 1e-9), side="right")
    return [_cut_at(top[order[min(place, len(top) - 1)]], top) for place in places]


class Pairs:
    """A pair is accepted when its score is at least the threshold.

    Attributes:
        images: A row for each image, with `identity`, `group` and `age`, as in an index.
        embeddings: Their rows as `metric` prepares them, unless only the scores are known.
        by_people: Whether each identity pair weighs the same, in place of each pair of images.
        people: The images' persons' codes.
        whole, groups: All the images as one class, and by group.
        impostors: The number of impostor pairs.
        edges: Those of the histograms' bins.
        identified: Whether the identities are known. If not, no two pairs are taken to share a person.
    """

    impostors: int
    edges: np.ndarray
    identified = True

    def __init__(
        self,
        images: pd.DataFrame,
        embeddings: np.ndarray | None,
        description: str,
        metric: Metric,
        by_people: bool,
    ) -> None:
        self.images = images
        self.embeddings = embeddings
        self.description = description
        self.metric = metric
        self.by_people = by_people
        self.people = pd.factorize(images["identity"])[0]
        self.whole = Classes.whole(len(images))
        self.groups = Classes.of(images["group"])
        # Designs depend on the labels alone, so every threshold and every adjusted copy shares them.
        self._designs: dict[tuple[str, Classes], AnyDesign] = {}

    @functools.cached_property
    def genuine(self) -> ScoredPairs:
        raise NotImplementedError

    def weighing_people(self: P) -> P:
        """The same pairs, with equal weight for each identity pair."""
        if self.by_people:
            return self
        other = copy.copy(self)
        other.by_people = True
        other._designs = {}
        return other

    def genuine_design(self, classes: Classes) -> AnyDesign:
        if (key := ("genuine", classes)) not in self._designs:
            self._designs[key] = self.design(classes, self.genuine, self.by_people)
        return self._designs[key]

    def impostor_design(self, classes: Classes) -> AnyDesign:
        if (key := ("impostor", classes)) not in self._designs:
            self._designs[key] = self._impostor_design(classes)
        return self._designs[key]

    def survey(self, targets: Sequence[float] = (), counted_at: Sequence[float] | None = None) -> Survey:
        """`counted_at` announces `false_matches` there and at the cuts, which may save a second pass."""
        raise NotImplementedError

    def counted_thresholds(self, targets: Sequence[float]) -> list[float]:
        """Those of a `survey`, which may be quicker to find by themselves."""
        return self.survey(targets).thresholds

    def false_matches(self, threshold: float) -> Iterator[ScoredPairs]:
        """Chunks that depend on the images alone. Each holds all the false matches of its identity pairs."""
        raise NotImplementedError

    def sample_impostors(self) -> ScoredPairs:
        raise NotImplementedError

    def highest_impostors(self, classes: Classes) -> np.ndarray:
        """The highest score of an impostor pair within each class, or -inf."""
        raise NotImplementedError

    def impostors_between_groups(self) -> np.ndarray:
        """Symmetric counts [groups, groups]."""
        raise NotImplementedError

    def adjusted(self, adjust: Adjust) -> "Pairs":
        """The same pairs with other scores, which are for thresholds and rates only."""
        raise NotImplementedError

    def of_group(self, code: int) -> "Pairs":
        """Those within one group, which are for its `counted_thresholds` only."""
        raise NotImplementedError

    def _impostor_design(self, classes: Classes) -> AnyDesign:
        raise NotImplementedError

    def design(self, classes: Classes, pairs: ScoredPairs, by_people: bool) -> AnyDesign:
        if not self.identified:
            return IndependentDesign(classes, pairs[:2])
        return Design(self.people, classes, pairs[:2], by_people)

    def count_genuine(self, classes: Classes, wrong: np.ndarray) -> dict[str, ErrorCount]:
        return count(self.genuine_design(classes), *self.genuine[:2], wrong)

    def count_impostors(self, classes: Classes, wrong: ScoredPairs) -> dict[str, ErrorCount]:
        return self.impostor_design(classes).counter().add(wrong.first, wrong.second).counts()

    def all_false_matches(self, threshold: float) -> ScoredPairs:
        return ScoredPairs.joined(list(self.false_matches(threshold)))

    def identity_pairs(self, pairs: ScoredPairs) -> np.ndarray:
        """A number for each pair's two people: the lower code times the number of images, plus the higher."""
        one, other = self.people[pairs.first], self.people[pairs.second]
        return np.minimum(one, other) * len(self.people) + np.maximum(one, other)

    def weights(self, pairs: ScoredPairs, classes: np.ndarray | int = 0) -> np.ndarray | None:
        """With `by_people`, one over the number of `pairs` that each one's identity pair has in its class."""
        if not (self.by_people and self.identified):
            return None
        codes = pd.factorize(self.identity_pairs(pairs) * (len(self.groups.names) + 1) + classes)[0]
        return 1 / np.bincount(codes)[codes]

    def between_groups(self, pairs: ScoredPairs) -> np.ndarray:
        """Symmetric counts [groups, groups]."""
        size = len(self.groups.names) + 1
        codes = self.groups.codes.astype(np.int32) + 1
        cells = np.bincount(codes[pairs.first] * size + codes[pairs.second], minlength=size**2)
        directed = cells.reshape(size, size)[1:, 1:]
        return directed + directed.T - np.diag(directed.diagonal())

    def unrounded_bins(self, scores: np.ndarray) -> np.ndarray:
        """From 0 to `BINS`. The last is for the highest edge, and belongs to the bin below it."""
        scale = float(BINS / (self.edges[-1] - self.edges[0]))
        places = scores * scale
        places -= float(self.edges[0]) * scale
        return places

    def histograms(self, pairs: ScoredPairs) -> np.ndarray:
        """Weights [1 + groups, bins]: of all `pairs`, then of those within each group."""
        rows = len(self.groups.names) + 1
        cells = self.unrounded_bins(pairs.scores).astype(np.intp).clip(0, BINS - 1)
        cells += (self.groups.of_pairs(*pairs[:2]).astype(np.int32) + 1) * BINS
        counts = np.bincount(cells, self.weights(pairs, cells // BINS), rows * BINS).reshape(rows, BINS)
        return np.vstack([np.bincount(cells % BINS, self.weights(pairs), BINS), counts[1:]])


class ListedPairs(Pairs):
    """`listed` is in the protocol's order. `folds` is a number of stretches, or each pair's fold."""

    def __init__(
        self,
        images: pd.DataFrame,
        listed: ScoredPairs,
        same: np.ndarray,
        description: str,
        *,
        embeddings: np.ndarray | None = None,
        folds: int | np.ndarray = 10,
        identified: bool = True,
        metric: Metric = COSINE,
        by_people: bool = False,
    ) -> None:
        super().__init__(images, embeddings, description, metric, by_people)
        self._hold(listed, same)
        self.folds = folds
        self.identified = identified
        low = float(listed.scores.min())
        high = float(listed.scores.max())
        self.is_cosine = metric.plain is COSINE and max(-low, high) <= _COSINE_BOUND
        self.is_cosine |= metric.name == "similarity" and _look_like_cosines(listed.sample().scores)
        if self.is_cosine:
            low, high = -1, 1
        self.edges = np.linspace(low, high if high > low else low + 1, BINS + 1)

    def _hold(self, listed: ScoredPairs, same: np.ndarray) -> "ListedPairs":
        self.listed = listed
        self.same = same
        self.genuine = listed.take(same)
        self._impostor = listed.take(~same)
        self.impostors = len(self._impostor.scores)
        return self

    def of_group(self, code: int) -> "ListedPairs":
        rows = self.groups.of_pairs(*self.listed[:2]) == code
        return copy.copy(self)._hold(self.listed.take(rows), self.same[rows])

    def survey(self, targets: Sequence[float] = (), counted_at: Sequence[float] | None = None) -> Survey:
        scores = self._impostor.scores
        weights = self.weights(self._impostor) if targets else None
        if weights is None:
            cuts = cuts_by_count(scores.copy(), [allowed_errors(fmr, self.impostors) for fmr in targets])
        else:
            cuts = cuts_by_weight(scores, weights, [fmr * weights.sum() for fmr in targets])
        return Survey(cuts, self.histograms(self._impostor), np.empty(0))

    def false_matches(self, threshold: float) -> Iterator[ScoredPairs]:
        yield self._impostor.reaching(threshold)

    def impostor_changes(
        self, threshold: float, other: "ListedPairs", theirs: float
    ) -> tuple[ScoredPairs, np.ndarray]:
        """The impostor pairs that only one of two systems accepts, with 1 where that is `other`, or -1."""
        signs = other._impostor.accepted(theirs).astype(float) - self._impostor.accepted(threshold)
        return self._impostor.take(signs != 0), signs[signs != 0]

    def sample_impostors(self) -> ScoredPairs:
        return self._impostor.sample()

    def highest_impostors(self, classes: Classes) -> np.ndarray:
        first, second, scores = self._impostor
        return classes.maxima(classes.of_pairs(first, second), scores)

    def impostors_between_groups(self) -> np.ndarray:
        return self.between_groups(self._impostor)

    def adjusted(self, adjust: Adjust) -> "ListedPairs":
        return copy.copy(self)._hold(self.listed.adjusted(adjust), self.same)

    def _impostor_design(self, classes: Classes) -> AnyDesign:
        return self.design(classes, self._impostor, self.by_people)


def _look_like_cosines(scores: np.ndarray) -> bool:
    """Whether they lie in -1 to 1, some below zero, and spread widely enough for the field's grid of 400."""
    if not -_COSINE_BOUND <= scores.min() < 0 < scores.max() <= _COSINE_BOUND:
        return False
    steps, _ = np.histogram(scores, 400, (-_COSINE_BOUND, _COSINE_BOUND))
    return bool(steps.max() <= 0.04 * len(scores))  # A choice: a fuller step would make the grid too coarse.
