"""What a pass over all pairs keeps of each row's scores."""

from collections.abc import Sequence

import numpy as np

from tffair.audit.pairs import SAMPLE, Cut, Scored, cuts_by_count, cuts_by_weight

_CHUNK_ROWS = 256


class FalseMatches:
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
            self.chunks.append(Scored.joined(self._rows))
            self._rows = []


class HighestByCount:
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


class HighestByWeight:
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
