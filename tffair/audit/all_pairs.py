"""All pairs of a set of embeddings, scored exactly, but never in memory at once."""

import copy
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tffair.audit.pairs import BINS, Adjust, Pairs, Scored, Survey, allowed_errors, just_above
from tffair.audit.statistics.counts import Classes, ErrorCounter
from tffair.errors import InputError
from tffair.matching.metrics import row_blocks

MOST_GENUINE_PAIRS = 50_000_000
_CHUNK_ROWS = 256


class AllPairs(Pairs):
    """Every unordered pair of unit `embeddings`. It reorders the images, so that a person's are together."""

    embeddings: np.ndarray

    def __init__(self, images: pd.DataFrame, embeddings: np.ndarray, description: str = "") -> None:
        order = np.argsort(pd.factorize(images["identity"])[0], kind="stable")
        super().__init__(images.iloc[order].reset_index(drop=True), embeddings[order], description)
        self._sizes = count_images(images, description)
        self._ends = np.cumsum(self._sizes)[self.people]
        self.impostors = int(len(order) ** 2 - np.sum(self._sizes**2)) // 2
        self._adjust: Adjust | None = None
        parts = []
        for end, size in zip(np.cumsum(self._sizes), self._sizes, strict=True):
            own, (first, second) = self.embeddings[end - size : end], _triangle(size)
            parts.append((first + int(end - size), second + int(end - size), (own @ own.T)[first, second]))
        self.genuine = Scored(*map(np.concatenate, zip(*parts, strict=True)))

    def _rows(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each image, where the later people's images start, and its scores against them.

        One row fits in the processor's cache, so the work on it is faster than on a block.
        """
        count = len(self.people)
        for rows in row_blocks(count, count):
            offset = self._ends[rows.start]
            block = self.embeddings[rows] @ self.embeddings[offset:].T
            for row, (image, start) in zip(
                block, enumerate(self._ends[rows].tolist(), rows.start), strict=True
            ):
                scores = row[start - offset :]
                yield (
                    image,
                    start,
                    self._adjust(scores, image, slice(start, None)) if self._adjust else scores,
                )

    def survey(self, targets: Sequence[float] = ()) -> Survey:
        errors = [allowed_errors(fmr, self.impostors) for fmr in targets]
        keep, count, codes = max(errors, default=0) + 1, len(self.people), self.groups.codes
        top, filled, floor = np.empty(keep + keep // 2 + count, self.embeddings.dtype), 0, -np.inf
        rivals = np.full(count, -np.inf, top.dtype)
        # The last axis has a bin to spare for a score of 1. The middle one marks pairs within a group.
        counts = np.zeros((len(self.groups.names) + 1, 2, BINS + 1), np.int64)
        shift = functools.lru_cache(4)(lambda code: (codes == code) * (BINS + 1))
        for image, start, scores in self._rows():
            high = scores[scores > floor]
            top[filled : filled + len(high)], filled = high, filled + len(high)
            if filled > len(top) - count:
                top[:filled].partition(filled - keep)
                top[:keep], filled, floor = top[filled - keep : filled], keep, top[filled - keep]
            if len(scores) and not self._adjust:
                np.maximum(rivals[start:], scores, out=rivals[start:])
                rivals[image] = max(rivals[image], scores.max())
                cells = (scores * (BINS // 2) + BINS // 2).astype(np.intp)
                cells += shift(codes[image])[start:]
                counts[codes[image]] += np.bincount(cells, minlength=counts[0].size).reshape(2, -1)
        counts[..., -2] += counts[..., -1]
        histograms = np.vstack([counts.sum(axis=(0, 1)), counts[:-1, 1]])[:, :-1]
        return Survey(list(just_above(top[:filled], errors)), histograms, rivals)

    def false_matches(self, threshold: float) -> Iterator[Scored]:
        lowest = self.embeddings.dtype.type(threshold)
        if float(lowest) < threshold:
            lowest = np.nextafter(lowest, type(lowest)(np.inf))
        found = []
        for image, start, scores in self._rows():
            (places,) = np.nonzero(scores >= lowest)
            found.append((np.full(len(places), image), places + start, scores[places]))
            if image + 1 == start and (len(found) >= _CHUNK_ROWS or start == len(self.people)):
                yield Scored(*map(np.concatenate, zip(*found, strict=True)))
                found = []

    def impostor_counter(self, classes: Classes) -> ErrorCounter:
        return ErrorCounter(self.people, classes)

    def impostors_between_groups(self) -> np.ndarray:
        sizes = np.bincount(self.groups.codes + 1, minlength=len(self.groups.names) + 1)[1:]
        every = np.outer(sizes, sizes) - np.diag(sizes * (sizes + 1) // 2)
        return every - self.between_groups(self.genuine)

    def adjusted(self, adjust: Adjust) -> "AllPairs":
        other = copy.copy(self)
        other.genuine = self.genuine._replace(scores=adjust(self.genuine.scores, *self.genuine[:2]))
        other._adjust = adjust
        return other


def count_images(images: pd.DataFrame, description: str) -> np.ndarray:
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
