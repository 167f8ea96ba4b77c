"""All pairs of a set of embeddings, scored exactly, but never in memory at once."""

import concurrent.futures
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit.high_scores import FalseMatches, HighestByCount, HighestByWeight
from tffair.audit.pairs import (
    BINS,
    SAMPLE,
    Adjust,
    Cut,
    Pairs,
    Scored,
    Survey,
    allowed_errors,
    cuts_by_count,
    cuts_by_weight,
)
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import Design
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, Metric, row_blocks

MOST_GENUINE_PAIRS = 50_000_000
_MOST_KEPT = 16_000_000
_SAMPLED_IMAGES = 2000
_ROOM = 1.15
_GENEROUS = 2


class AllPairs(Pairs):
    """Every unordered pair of prepared `embeddings`. It puts a person's images together."""

    embeddings: np.ndarray

    def __init__(
        self,
        images: pd.DataFrame,
        embeddings: np.ndarray,
        description: str = "",
        metric: Metric = COSINE,
        by_people: bool = False,
    ) -> None:
        order = np.argsort(pd.factorize(images["identity"])[0], kind="stable")
        super().__init__(
            images.iloc[order].reset_index(drop=True), embeddings[order], description, metric, by_people
        )
        self._sizes = images_of_each(images, description)
        self._ends = np.cumsum(self._sizes)[self.people]
        self._shares = 1 / self._sizes[self.people]
        self.impostors = int(len(order) ** 2 - np.sum(self._sizes**2)) // 2
        self.edges = np.linspace(*metric.score_range(embeddings), BINS + 1)
        self._adjust: Adjust | None = None
        self._kept: FalseMatches | None = None
        parts = []
        for end, size in zip(np.cumsum(self._sizes), self._sizes, strict=True):
            own, (first, second) = self.embeddings[end - size : end], _triangle(size)
            scores = metric.matrix(own, own)[first, second]
            parts.append((first + int(end - size), second + int(end - size), scores))
        self.genuine = Scored.joined(parts)

    def _rows(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each image, where the later people's images start, and its scores against them.

        One row fits in the processor's cache, so the work on it is faster than on a block.
        """
        for rows, block in self._blocks():
            offset = self._ends[rows.start]
            for image, (row, start) in enumerate(
                zip(block, self._ends[rows].tolist(), strict=True), rows.start
            ):
                scores = row[start - offset :]
                yield (
                    image,
                    start,
                    self._adjust(scores, image, slice(start, None)) if self._adjust else scores,
                )

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The work on a block takes one core, so the next block is multiplied meanwhile."""

        def product(rows: slice) -> tuple[slice, np.ndarray]:
            return rows, self.metric.matrix(self.embeddings[rows], self.embeddings[self._ends[rows.start] :])

        first, *later = row_blocks(len(self.people), len(self.people))
        ready = product(first)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            for rows in later:
                coming = pool.submit(product, rows)
                yield ready
                ready = coming.result()
        yield ready

    def _below_the_cut(self, fmr: float) -> float:
        """A guess from a sample of the images. If it is too high, that costs only time."""
        keys = np.random.default_rng(0).exponential(size=len(self.people))
        rows = np.argsort(keys / self._shares if self.by_people else keys)[:_SAMPLED_IMAGES]
        scores = self.metric.matrix(self.embeddings[rows], self.embeddings[rows])
        if self._adjust:
            scores = self._adjust(scores, rows[:, None], rows[None])
        scores = scores[self.people[rows, None] != self.people[rows]]
        if not len(scores):
            return np.inf
        return float(np.quantile(scores, max(1 - _ROOM * fmr - 50 / len(scores), 0)))

    def counted_thresholds(self, targets: Sequence[float]) -> list[float]:
        """It keeps the highest scores, which later calls and `false_matches` then use."""
        generous = _GENEROUS * max(targets)
        if self._kept is None and _ROOM * generous * self.impostors <= _MOST_KEPT:
            self._kept = FalseMatches(self._below_the_cut(generous), self.embeddings.dtype, len(self.people))
            for row in self._rows():
                self._kept.add(*row)
        return [cut.threshold for cut in self._cuts_from(self._kept, targets)]

    def survey(self, targets: Sequence[float] = (), counted_at: Sequence[float] | None = None) -> Survey:
        codes, count, kept = self.groups.codes, len(self.people), None
        if (
            counted_at is not None
            and not self._adjust
            and _ROOM * max(targets, default=0) * self.impostors <= _MOST_KEPT
        ):
            floor = min([*counted_at, self._below_the_cut(max(targets)) if targets else np.inf])
            kept = FalseMatches(floor, self.embeddings.dtype, count)
        highest = self._highest(targets) if kept is None else None
        rivals = np.full(count, -np.inf, self.embeddings.dtype)
        # The last axis has a bin to spare for the highest score. The middle one marks pairs within a group.
        counts = np.zeros((len(self.groups.names) + 1, 2, BINS + 1), float if self.by_people else np.int64)
        shift = functools.lru_cache(4)(lambda code: (codes == code) * (BINS + 1))
        for image, start, scores in self._rows():
            weights = self._weights(image, start)
            if highest is not None:
                highest.add(scores, weights)
            if kept is not None:
                kept.add(image, start, scores)
                kept = kept if kept.size <= _MOST_KEPT else None
            if len(scores) and not self._adjust:
                np.maximum(rivals[start:], scores, out=rivals[start:])
                rivals[image] = max(rivals[image], scores.max())
                cells = self.bins(scores)
                if not self.metric.is_geometric:
                    cells.clip(0, BINS, out=cells)
                cells += shift(codes[image])[start:]
                counts[codes[image]] += np.bincount(cells, weights, counts[0].size).reshape(2, -1)
        self._kept = kept or self._kept
        counts[..., -2] += counts[..., -1]
        histograms = np.vstack([counts.sum(axis=(0, 1)), counts[:-1, 1]])[:, :-1]
        return Survey(highest.cuts() if highest else self._cuts_from(kept, targets), histograms, rivals)

    def _weights(self, image: int, start: int) -> np.ndarray | None:
        return self._shares[image] * self._shares[start:] if self.by_people else None

    def _allowed(self, targets: Sequence[float]) -> list[Any]:
        """The weight, or the number, of the false matches that each target allows."""
        couples = len(self._sizes) * (len(self._sizes) - 1) / 2
        return [fmr * couples if self.by_people else allowed_errors(fmr, self.impostors) for fmr in targets]

    def _highest(self, targets: Sequence[float]) -> HighestByCount | HighestByWeight:
        if self.by_people:
            return HighestByWeight(self._allowed(targets))
        return HighestByCount(self._allowed(targets), len(self.people), self.embeddings.dtype)

    def _cuts_from(self, kept: FalseMatches | None, targets: Sequence[float]) -> list[Cut]:
        """It takes another pass if too few false matches were kept, or none."""
        if not (allowed := self._allowed(targets)):
            return []
        if kept is not None:
            scores = np.concatenate([chunk.scores for chunk in kept.chunks])
            if not self.by_people and len(scores) > max(allowed):
                return cuts_by_count(scores, allowed)
            if self.by_people:
                weights = np.concatenate(
                    [self._shares[one] * self._shares[other] for one, other, _ in kept.chunks]
                )
                if weights.sum() > max(allowed) * (1 + 1e-6):
                    return cuts_by_weight(scores, weights, allowed)
        highest = self._highest(targets)
        for image, start, row in self._rows():
            highest.add(row, self._weights(image, start))
        return highest.cuts()

    def false_matches(self, threshold: float) -> Iterator[Scored]:
        if self._kept is not None and threshold >= self._kept.threshold:
            yield from (chunk.take(np.flatnonzero(chunk.accepted(threshold))) for chunk in self._kept.chunks)
            return
        found = FalseMatches(threshold, self.embeddings.dtype, len(self.people))
        for row in self._rows():
            found.add(*row)
            if found.chunks:
                yield found.chunks.pop()

    def sample_impostors(self, most: int = SAMPLE) -> Scored:
        """Random pairs. The second image is drawn from the other people's, so even a dominant person gets
        some.
        """
        rng, count = np.random.default_rng(0), len(self.people)
        others = count - self._sizes[self.people]
        first = rng.choice(count, min(most, 10 * self.impostors), p=others / others.sum())
        second = (self._ends[first] + rng.integers(others[first])) % count
        scores = self.metric.of_pairs(self.embeddings, first, second)
        return Scored(first, second, self._adjust(scores, first, second) if self._adjust else scores)

    def highest_impostors(self, classes: Classes) -> np.ndarray:
        codes = classes.codes
        of_images = [
            scores[codes[start:] == codes[image]].max(initial=-np.inf)
            for image, start, scores in self._rows()
        ]
        return classes.maxima(codes, np.array(of_images))

    def impostors_between_groups(self) -> np.ndarray:
        sizes = np.bincount(self.groups.codes + 1, minlength=len(self.groups.names) + 1)[1:]
        every = np.outer(sizes, sizes) - np.diag(sizes * (sizes + 1) // 2)
        return every - self.between_groups(self.genuine)

    def adjusted(self, adjust: Adjust) -> "AllPairs":
        other = copy.copy(self)
        other.genuine = self.genuine._replace(scores=adjust(self.genuine.scores, *self.genuine[:2]))
        other._adjust, other._kept = adjust, None
        return other

    def _impostor_design(self, classes: Classes) -> Design:
        return Design(self.people, classes, by_people=self.by_people)


def images_of_each(images: pd.DataFrame, description: str) -> np.ndarray:
    """Each person's number of images. Genuine pairs are held in memory, so too many are refused."""
    sizes = np.bincount(pd.factorize(images["identity"])[0])
    if (pairs := int(np.sum(sizes * (sizes - 1))) // 2) > MOST_GENUINE_PAIRS:
        raise InputError(
            f"There are {pairs:,} genuine pairs in {description}, and the limit is {MOST_GENUINE_PAIRS:,}. "
            f"One person has {sizes.max():,} images. Check the identity column, or score fewer of each."
        )
    return sizes


@functools.lru_cache(32)
def _triangle(size: int) -> tuple[np.ndarray, ...]:
    return tuple(rows.astype(np.int32) for rows in np.triu_indices(size, 1))
