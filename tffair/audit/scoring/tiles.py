"""Cuts the matrix of all impostor pairs into tiles, and keeps the highest scores of a pass over them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.audit.scoring.pairs import BINS, SAMPLE, Cut, ScoredPairs, cuts_by_count, cuts_by_weight

_ROWS = 512
_COLUMNS = 2048  # So a tile has 4 MB of scores, which suits a processor's cache.
_MOST_CELLS = 2 * _ROWS * _COLUMNS


class TilePlace(NamedTuple):
    """The images of a tile's rows and columns.

    Tiles come in strips, each of which has all the rows of a few people. `ends_strip` marks its last tile.
    """

    rows: slice
    columns: slice
    ends_strip: bool


def places(ends: np.ndarray) -> list[TilePlace]:
    """`ends` has, for each image, the row after its person's last. The later rows are its impostors."""
    found = []
    start = 0
    while start < len(ends) and ends[start] < len(ends):
        stop = int(ends[min(start + _ROWS, len(ends)) - 1])
        strip = [
            TilePlace(rows, columns, ends_strip=False)
            for rows in _even_parts(start, stop, 2 * _ROWS)
            for columns in _even_parts(int(ends[rows.start]), len(ends), _COLUMNS)
        ]
        strip[-1] = strip[-1]._replace(ends_strip=True)
        found += strip
        start = stop
    return found


def _even_parts(start: int, stop: int, longest: int) -> list[slice]:
    count = math.ceil((stop - start) / longest)
    edges = [start + (stop - start) * part // max(count, 1) for part in range(count + 1)]
    return [slice(*ends) for ends in itertools.pairwise(edges)]


class Tile(NamedTuple):
    """Scores [rows, columns].

    Attributes:
        skipped: Marks the cells that are genuine pairs, or that mirror another cell. Their score is -inf.
            Most tiles have none, and then this is None.
        shares: Every image's weight, unless all pairs weigh the same. A pair's is the product of its two.
    """

    place: TilePlace
    scores: np.ndarray
    skipped: np.ndarray | None
    shares: np.ndarray | None

    def reaching(self, threshold: float) -> ScoredPairs:
        """The pairs that this threshold accepts."""
        kind = self.scores.dtype.type
        lowest = kind(max(threshold, np.finfo(kind).min))
        if float(lowest) < threshold:
            lowest = np.nextafter(lowest, kind(np.inf))
        return self.pairs_where(self.scores >= lowest)

    def pairs_where(self, marked: np.ndarray) -> ScoredPairs:
        cells = np.flatnonzero(marked).astype(np.int32)
        rows, columns = np.divmod(cells, self.scores.shape[1])
        first = rows + self.place.rows.start
        second = columns + self.place.columns.start
        return ScoredPairs(first, second, self.scores.take(cells))

    def histograms(self, bins: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
        """Weights [1 + groups, BINS]: of all the pairs, then of those within each group.

        `bins` has each cell's bin as uint8, from 0 to `BINS`. `groups` has every image's code, or -1.
        """
        if self.skipped is not None:
            bins[self.skipped] = BINS + 1
        found = np.zeros((1 + group_count, BINS), np.int64 if self.shares is None else float)
        found[0] = self._histogram(bins, slice(None), slice(None))
        row_groups = groups[self.place.rows]
        column_groups = groups[self.place.columns]
        for group in np.intersect1d(row_groups[row_groups >= 0], column_groups):
            rows = np.flatnonzero(row_groups == group)
            columns = np.flatnonzero(column_groups == group)
            found[1 + group] = self._histogram(bins[rows].take(columns, axis=1), rows, columns)
        return found

    def _histogram(
        self, bins: np.ndarray, rows: np.ndarray | slice, columns: np.ndarray | slice
    ) -> np.ndarray:
        """`bins` are those of these of its `rows` and `columns`."""
        if self.shares is None:
            # Pillow counts bytes four times as fast as `np.bincount`, which first widens them.
            counts = np.array(Image.fromarray(bins).histogram())
        else:
            weights = np.outer(self.shares[self.place.rows][rows], self.shares[self.place.columns][columns])
            counts = np.bincount(bins.ravel(), weights.ravel(), BINS + 1)
        counts[BINS - 1] += counts[BINS]
        return counts[:BINS]


class FalseMatches:
    """Gathers the pairs that reach a threshold into `chunks`, one for each strip of tiles."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.chunks: list[ScoredPairs] = []
        self.size = 0
        self._strip: list[ScoredPairs] = []

    def add(self, place: TilePlace, pairs: ScoredPairs) -> None:
        self._strip.append(pairs)
        self.size += len(pairs.scores)
        if place.ends_strip:
            self.chunks.append(ScoredPairs.joined(self._strip))
            self._strip = []


class HighestByCount:
    """Keeps as many of the highest scores as the cuts for these numbers of `errors` need."""

    def __init__(self, errors: Sequence[int]) -> None:
        self._errors = errors
        self._needed = max(errors) + 1
        self._floor = -np.inf
        self._top: np.ndarray | None = None
        self._filled = 0

    def add(self, tile: Tile) -> None:
        high = tile.scores[tile.scores > self._floor]
        limit = self._needed + self._needed // 2
        if self._top is None:
            self._top = np.empty(limit + _MOST_CELLS, high.dtype)
        self._top[self._filled : self._filled + len(high)] = high
        self._filled += len(high)
        if self._filled > limit:
            spare = self._filled - self._needed
            self._top[: self._filled].partition(spare)
            self._floor = self._top[spare]
            self._top[: self._needed] = self._top[spare : self._filled]
            self._filled = self._needed

    def cuts(self) -> list[Cut]:
        return [] if self._top is None else cuts_by_count(self._top[: self._filled], self._errors)


class HighestByWeight:
    """The same, for cuts that accept these `allowed` weights."""

    def __init__(self, allowed: Sequence[float]) -> None:
        self._allowed = allowed
        self._floor = -np.inf
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []
        self._size = 0
        self._limit = SAMPLE

    def add(self, tile: Tile) -> None:
        assert tile.shares is not None
        first, second, scores = tile.pairs_where(tile.scores > self._floor)
        self._parts.append((scores, tile.shares[first] * tile.shares[second]))
        self._size += len(scores)
        if self._size > self._limit:
            self._drop_the_low()

    def _drop_the_low(self) -> None:
        scores, weights = map(np.concatenate, zip(*self._parts, strict=True))
        if weights.sum() > max(self._allowed) * (1 + 1e-6):  # Clear of rounding.
            self._floor = cuts_by_weight(scores, weights, [max(self._allowed)])[0].score
        kept = scores >= self._floor
        self._parts = [(scores[kept], weights[kept])]
        self._size = int(kept.sum())
        self._limit = 2 * self._size + SAMPLE

    def cuts(self) -> list[Cut]:
        scores, weights = map(np.concatenate, zip(*self._parts, strict=True))
        return cuts_by_weight(scores, weights, self._allowed)
