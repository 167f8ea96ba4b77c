"""Finds each probe's best-scoring entries in a gallery, exactly, a block at a time."""

from typing import NamedTuple

import numpy as np

from tffair.cores import on_blas_threads
from tffair.matching.metrics import Metric, row_blocks

_PROBES_AT_ONCE = 2048  # A choice, which keeps the matrix products large.
_SPARE_CANDIDATES = 32  # It affects only the speed, since a search with too few is repeated in full.


class Nearest(NamedTuple):
    """[probes, count], best first. Past the last entry, a score is -inf and its row -1."""

    scores: np.ndarray
    rows: np.ndarray

    def joined(self, other: "Nearest", offset: int) -> "Nearest":
        """With those of a further gallery, whose rows follow from `offset`."""
        scores = np.c_[self.scores, other.scores]
        rows = np.c_[self.rows, other.rows + offset]
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self.scores.shape[1]]
        return Nearest(*(np.take_along_axis(each, order, axis=1) for each in (scores, rows)))


def nearest(
    metric: Metric,
    probes: np.ndarray,
    gallery: np.ndarray,
    count: int,
    people: tuple[np.ndarray, np.ndarray] | None = None,
) -> Nearest:
    """The `probes` are prepared. The `gallery` need not be, and may be mapped from a file.

    Given the `people` of both, a probe's own entries are passed over. Of equal scores the earlier row wins.
    """
    found = Nearest(np.full((len(probes), count), -np.inf, probes.dtype), np.full((len(probes), count), -1))
    width = max(min(len(probes), _PROBES_AT_ONCE), 4 * gallery.shape[1])
    blocks = list(row_blocks(len(gallery), width))

    def search(start: int) -> None:
        own = slice(start, start + _PROBES_AT_ONCE)
        for block in blocks:
            scores = metric.against(probes[own], gallery[block])
            if people is not None:
                scores[people[0][own, None] == people[1][block]] = -np.inf
            _take_in(Nearest(found.scores[own], found.rows[own]), scores, block.start)

    list(on_blas_threads(search, range(0, len(probes), _PROBES_AT_ONCE)))
    return found


def nearest_discounted(metric: Metric, probes: np.ndarray, gallery: np.ndarray, count: int) -> Nearest:
    """The same result. For a few probes, it spares the work of a trained run's discount on every entry.

    No discount raises a score, so the best entries without it bound the scores of all the others.
    """
    fetched = count + _SPARE_CANDIDATES
    if metric.plain is metric or len(probes) * fetched >= len(gallery):
        return nearest(metric, probes, gallery, count)
    plain = nearest(metric.plain, probes, gallery, fetched)
    rows = np.unique(plain.rows)
    scores, places = nearest(metric, probes, gallery[rows], count)
    if np.all(scores[:, -1] > plain.scores[:, -1]):
        return Nearest(scores, rows[places])
    return nearest(metric, probes, gallery, count)


def _floor(scores: np.ndarray, count: int) -> np.ndarray:
    """For each row, a score that `count` of its entries reach, and few more.

    It ranks the maxima of a few sets of columns, which is much quicker than ranking all the columns.
    """
    rows, columns = scores.shape
    sets = min(8 * count, columns)
    maxima = scores[:, : columns - columns % sets].reshape(rows, -1, sets).max(axis=1)
    return np.partition(maxima, -count, axis=1)[:, -count, None]


def _take_in(best: Nearest, scores: np.ndarray, offset: int) -> None:
    """Merges a block of `scores`, whose first column is the gallery's row `offset`, into the `best`."""
    count = best.scores.shape[1]
    higher = scores > best.scores[:, -1:]
    if np.count_nonzero(higher) > 2 * best.scores.size:
        higher &= scores >= _floor(scores, count)
    probe, column = np.divmod(np.flatnonzero(higher), scores.shape[1])
    changed = np.unique(probe)
    owners = np.r_[np.repeat(changed, count), probe]
    values = np.r_[best.scores[changed].ravel(), scores[probe, column]]
    rows = np.r_[best.rows[changed].ravel(), column + offset]
    order = np.lexsort([-values, owners])
    kept = order[np.searchsorted(owners[order], changed)[:, None] + np.arange(count)]
    best.scores[changed] = values[kept]
    best.rows[changed] = rows[kept]
