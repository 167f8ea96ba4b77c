"""All pairs of a set of embeddings, scored exactly, but never in memory at once."""

import concurrent.futures
import copy
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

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
_CHUNK_ROWS = 256
_MOST_KEPT, _SAMPLED_IMAGES, _ROOM = 16_000_000, 1000, 1.3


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
        self.impostors = int(len(order) ** 2 - np.sum(self._sizes**2)) // 2
        self.edges = np.linspace(*metric.score_range(embeddings), BINS + 1)
        self._adjust: Adjust | None = None
        self._kept: _FalseMatches | None = None
        parts = []
        for end, size in zip(np.cumsum(self._sizes), self._sizes, strict=True):
            own, (first, second) = self.embeddings[end - size : end], _triangle(size)
            scores = metric.matrix(own, own)[first, second]
            parts.append((first + int(end - size), second + int(end - size), scores))
        self.genuine = Scored(*map(np.concatenate, zip(*parts, strict=True)))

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
        rows = np.random.default_rng(0).permutation(len(self.people))[:_SAMPLED_IMAGES]
        scores = self.metric.matrix(self.embeddings[rows], self.embeddings[rows])
        scores = scores[self.people[rows, None] != self.people[rows]]
        return (
            float(np.quantile(scores, max(1 - _ROOM * fmr - 50 / len(scores), 0))) if len(scores) else np.inf
        )

    def survey(self, targets: Sequence[float] = (), counted_at: Sequence[float] | None = None) -> Survey:
        kept = None
        if counted_at is not None:
            floor = min([*counted_at, self._below_the_cut(max(targets)) if targets else np.inf])
            kept = _FalseMatches(floor, self.embeddings.dtype, len(self.people))
        count, codes, people = len(self.people), self.groups.codes, len(self._sizes)
        shares = 1 / self._sizes[self.people] if self.by_people else None
        highest: _HighestByCount | _HighestByWeight = (
            _HighestByWeight([fmr * people * (people - 1) / 2 for fmr in targets])
            if self.by_people
            else _HighestByCount(
                [allowed_errors(fmr, self.impostors) for fmr in targets], count, self.embeddings.dtype
            )
        )
        rivals = np.full(count, -np.inf, self.embeddings.dtype)
        # The last axis has a bin to spare for the highest score. The middle one marks pairs within a group.
        counts = np.zeros((len(self.groups.names) + 1, 2, BINS + 1), float if self.by_people else np.int64)
        shift = functools.lru_cache(4)(lambda code: (codes == code) * (BINS + 1))
        for image, start, scores in self._rows():
            weights = None if shares is None else shares[image] * shares[start:]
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
        return Survey(highest.cuts(), histograms, rivals)

    def false_matches(self, threshold: float) -> Iterator[Scored]:
        if self._kept is not None and threshold >= self._kept.threshold:
            yield from (chunk.take(np.flatnonzero(chunk.accepted(threshold))) for chunk in self._kept.chunks)
            return
        found = _FalseMatches(threshold, self.embeddings.dtype, len(self.people))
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
        return Scored(first, second, self.metric.of_pairs(self.embeddings, first, second))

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


class _FalseMatches:
    """Gathers the rows' scores that reach a threshold into `chunks`, each of which ends with a person."""

    def __init__(self, threshold: float, dtype: np.dtype, images: int) -> None:
        self.threshold, self._images, self._lowest = threshold, images, dtype.type(threshold)
        if float(self._lowest) < threshold:
            self._lowest = np.nextafter(self._lowest, dtype.type(np.inf))
        self.chunks: list[Scored] = []
        self.size = 0
        self._rows: list[tuple[np.ndarray, ...]] = []

    def add(self, image: int, start: int, scores: np.ndarray) -> None:
        (places,) = np.nonzero(scores >= self._lowest)
        self._rows.append(
            (np.full(len(places), image, np.int32), places.astype(np.int32) + start, scores[places])
        )
        self.size += len(places)
        if image + 1 == start and (len(self._rows) >= _CHUNK_ROWS or start == self._images):
            self.chunks.append(Scored(*map(np.concatenate, zip(*self._rows, strict=True))))
            self._rows = []


class _HighestByCount:
    """Keeps as many of the highest scores as the cuts for these numbers of `errors` need."""

    def __init__(self, errors: Sequence[int], longest_row: int, dtype: np.dtype) -> None:
        self._errors, self._keep, self._room = errors, max(errors, default=0) + 1, longest_row
        self._top = np.empty(self._keep + self._keep // 2 + longest_row, dtype)
        self._filled, self._floor = 0, -np.inf

    def add(self, scores: np.ndarray, weights: np.ndarray | None) -> None:
        high, top, keep = scores[scores > self._floor], self._top, self._keep
        filled = self._filled + len(high)
        top[self._filled : filled], self._filled = high, filled
        if filled > len(top) - self._room:
            top[:filled].partition(filled - keep)
            top[:keep], self._filled, self._floor = top[filled - keep : filled], keep, top[filled - keep]

    def cuts(self) -> list[Cut]:
        return cuts_by_count(self._top[: self._filled], self._errors)


class _HighestByWeight:
    """The same, for cuts that accept these `allowed` weights."""

    def __init__(self, allowed: Sequence[float]) -> None:
        self._allowed, self._floor = allowed, -np.inf if allowed else np.inf
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []
        self._size, self._limit = 0, SAMPLE

    def add(self, scores: np.ndarray, weights: np.ndarray | None) -> None:
        assert weights is not None
        high = np.flatnonzero(scores > self._floor)
        self._parts.append((scores[high], weights[high]))
        self._size += len(high)
        if self._size > self._limit:
            scores, weights = map(np.concatenate, zip(*self._parts, strict=True))
            if weights.sum() > max(self._allowed) * (1 + 1e-6):
                self._floor = cuts_by_weight(scores, weights, [max(self._allowed)])[0].score
            kept = scores >= self._floor
            self._parts, self._size = [(scores[kept], weights[kept])], int(kept.sum())
            self._limit = 2 * self._size + SAMPLE

    def cuts(self) -> list[Cut]:
        scores, weights = map(np.concatenate, zip(*self._parts, strict=True))
        return cuts_by_weight(scores, weights, self._allowed)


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
