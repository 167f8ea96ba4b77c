"""Scored pairs: what the measures need of them, and a list of them."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.statistics.counts import Classes, ErrorCounter

BINS = 200

# Maps the scores of pairs, and the rows of their two images, to new scores. The rows may be broadcast.
Adjust = Callable[[np.ndarray, np.ndarray | int, np.ndarray | slice], np.ndarray]


class Scored(NamedTuple):
    """Pair n joins the images `first[n]` and `second[n]`."""

    first: np.ndarray
    second: np.ndarray
    scores: np.ndarray

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(self.first[rows], self.second[rows], self.scores[rows])

    def accepted(self, threshold: float) -> np.ndarray:
        return self.scores.astype(float) >= threshold


class Survey(NamedTuple):
    """What one pass over the impostor pairs finds.

    Attributes:
        thresholds: For each target FMR, the lowest threshold that meets it.
        histograms: Counts [1 + groups, bins] between `Pairs.edges`: of all pairs, then within each group.
        rivals: Each image's best score against another person.
    """

    thresholds: list[float]
    histograms: np.ndarray
    rivals: np.ndarray


def allowed_errors(fmr: float, impostors: int) -> int:
    return min(math.floor(round(fmr * impostors, 9)), impostors - 1)


def just_above(top: np.ndarray, errors: Sequence[int]) -> Iterator[float]:
    """For each k, the lowest threshold that accepts at most k of the scores. It reorders them."""
    for k in errors:
        top.partition(-1 - k)
        yield float(np.nextafter(top[-1 - k], top.dtype.type(np.inf)))


class Pairs:
    """A pair is accepted when its score is at least the threshold.

    Attributes:
        images: A row for each image, with `identity`, `group` and `age`, as in an index.
        embeddings: Their unit rows, unless only the scores are known.
        people: Their persons' codes.
        impostors: The number of impostor pairs.
        identified: Whether the identities are known. If not, no two pairs share a person.
    """

    genuine: Scored
    impostors: int
    identified = True

    def __init__(self, images: pd.DataFrame, embeddings: np.ndarray | None, description: str) -> None:
        self.images, self.embeddings, self.description = images, embeddings, description
        self.people = pd.factorize(images["identity"])[0]
        self.groups = Classes.of(images["group"])
        self.edges = np.linspace(-1, 1, BINS + 1)

    def survey(self, targets: Sequence[float] = ()) -> Survey:
        raise NotImplementedError

    def false_matches(self, threshold: float) -> Iterator[Scored]:
        """Chunks that depend on the images alone. Each holds all the false matches of its identity pairs."""
        raise NotImplementedError

    def impostor_counter(self, classes: Classes) -> ErrorCounter:
        raise NotImplementedError

    def impostors_between_groups(self) -> np.ndarray:
        """Symmetric counts [groups, groups]."""
        raise NotImplementedError

    def adjusted(self, adjust: Adjust) -> "Pairs":
        """The same pairs with other scores, which are for thresholds and rates only."""
        raise NotImplementedError

    def between_groups(self, pairs: Scored) -> np.ndarray:
        """Symmetric counts [groups, groups]."""
        size, codes = len(self.groups.names) + 1, self.groups.codes + 1
        cells = np.bincount(codes[pairs.first] * size + codes[pairs.second], minlength=size**2)
        directed = cells.reshape(size, size)[1:, 1:]
        return directed + directed.T - np.diag(directed.diagonal())

    def histograms(self, pairs: Scored) -> np.ndarray:
        """Counts [1 + groups, bins]: of all `pairs`, then of those within each group."""
        rows, groups = len(self.groups.names) + 1, self.groups.of_pairs(*pairs[:2]) + 1
        cells = groups * BINS + np.searchsorted(self.edges[1:-1], pairs.scores, side="right")
        counts = np.bincount(cells, minlength=rows * BINS).reshape(rows, BINS)
        return np.vstack([counts.sum(axis=0), counts[1:]])


class ListedPairs(Pairs):
    """`listed` is in the protocol's order, which `folds` cuts."""

    def __init__(
        self,
        images: pd.DataFrame,
        listed: Scored,
        same: np.ndarray,
        description: str,
        *,
        embeddings: np.ndarray | None = None,
        folds: int = 10,
        identified: bool = True,
    ) -> None:
        super().__init__(images, embeddings, description)
        self.listed, self.same, self.folds, self.identified = listed, same, folds, identified
        self.genuine, self._impostor = listed.take(same), listed.take(~same)
        self.impostors = int(np.sum(~same))
        self.is_cosine = embeddings is not None or bool(np.abs(listed.scores).max() <= 1.001)
        if not self.is_cosine:
            self.edges = np.linspace(listed.scores.min(), listed.scores.max(), BINS + 1)

    def survey(self, targets: Sequence[float] = ()) -> Survey:
        rivals, scores = np.full(len(self.people), -np.inf), self._impostor.scores
        for images in self._impostor[:2]:
            np.maximum.at(rivals, images, scores)
        thresholds = just_above(scores.copy(), [allowed_errors(fmr, self.impostors) for fmr in targets])
        return Survey(list(thresholds), self.histograms(self._impostor), rivals)

    def false_matches(self, threshold: float) -> Iterator[Scored]:
        yield self._impostor.take(self._impostor.accepted(threshold))

    def impostor_counter(self, classes: Classes) -> ErrorCounter:
        return ErrorCounter(self.people, classes, self._impostor[:2])

    def impostors_between_groups(self) -> np.ndarray:
        return self.between_groups(self._impostor)

    def adjusted(self, adjust: Adjust) -> "ListedPairs":
        other = copy.copy(self)
        other.listed = self.listed._replace(scores=adjust(self.listed.scores, *self.listed[:2]))
        other.genuine, other._impostor = other.listed.take(self.same), other.listed.take(~self.same)
        return other
