"""What a pass over all pairs keeps of each tile's scores."""

from collections.abc import Sequence

import numpy as np

from tffair.audit.scoring.pairs import SAMPLE, Cut, ScoredPairs, cuts_by_count, cuts_by_weight
from tffair.audit.scoring.tiles import MOST_CELLS, Tile, TilePlace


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
        self._needed = max(errors, default=0) + 1
        self._floor = -np.inf if errors else np.inf
        self._top: np.ndarray | None = None
        self._filled = 0

    def add(self, tile: Tile) -> None:
        high = tile.scores[tile.scores > self._floor]
        limit = self._needed + self._needed // 2
        if self._top is None:
            self._top = np.empty(limit + MOST_CELLS, high.dtype)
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
        self._floor = -np.inf if allowed else np.inf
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
        if weights.sum() > max(self._allowed) * (1 + 1e-6):
            self._floor = cuts_by_weight(scores, weights, [max(self._allowed)])[0].score
        kept = scores >= self._floor
        self._parts = [(scores[kept], weights[kept])]
        self._size = int(kept.sum())
        self._limit = 2 * self._size + SAMPLE

    def cuts(self) -> list[Cut]:
        scores, weights = map(np.concatenate, zip(*self._parts, strict=True))
        return cuts_by_weight(scores, weights, self._allowed)
