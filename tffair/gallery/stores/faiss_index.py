"""FAISS's inverted-file index: entries lie in cells, and a search reads only the cells near its probe.

A small gallery has one cell of whole vectors. A large one keeps four bits for every two dimensions, which is
enough to choose the entries that are then rescored.
"""

import math
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np
import pandas as pd

from tffair.gallery.stores.base import Fetched, Store
from tffair.matching.metrics import Metric, unit_rows

_SAMPLE_A_CELL = 64  # For k-means. It is a choice, above the 39 that FAISS asks for.
_LARGEST_EXACT = 20_000  # A choice. Up to here, scoring every entry is quick enough.
_FEWEST_IN_A_CELL = 8  # A choice. The mean of fewer people could resemble one who is later erased.
_BITS = 4  # FAISS's fast scan takes no other number.


class FaissIndex:
    """Of a store's entries, in memory. Several threads may fetch at once, while none changes it.

    Attributes:
        numbers: Those of the entries that it holds.
    """

    def __init__(self, store: Store, cells: Any = None) -> None:
        """`cells` is FAISS's own index. Without that, it starts empty and exact."""
        assert store.about is not None
        self._store = store
        self.cells = _exact(store.about["dimensions"]) if cells is None else cells
        self.numbers = np.concatenate([np.empty(0, np.int64), *(each for _, each in self._by_cell())])

    def is_outgrown_by(self, entries: int) -> bool:
        return _cells_for(entries) >= 2 * self.cells.nlist

    def train_for(self, entries: int) -> None:
        """It is then empty."""
        count = _cells_for(entries)
        sample = self._store.sample(_SAMPLE_A_CELL * count)
        self.cells = _trained(_points(self._store.metric, sample.vectors), sample.identities, count)
        self.numbers = np.empty(0, np.int64)

    def has_only(self, wanted: np.ndarray) -> bool:
        return bool(np.isin(self.numbers, wanted).all())

    def hold_only(self, wanted: np.ndarray) -> None:
        """If that fails, it can be repeated."""
        self._clear_cells_of(self.numbers[~np.isin(self.numbers, wanted)])
        for entries, numbers in self._store.in_blocks(wanted[~np.isin(wanted, self.numbers)]):
            self.cells.add_with_ids(_points(self._store.metric, entries.vectors), numbers)
            self.numbers = np.concatenate([self.numbers, numbers])

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        self.cells.nprobe = breadth
        _, found = self.cells.search(_points(self._store.metric, probes), count)
        entries, numbers = self._store.numbered(np.unique(found))
        places = np.searchsorted(numbers, found)
        is_enrolled = np.append(numbers, 0)[places] == found
        return Fetched(entries, numbers, np.where(is_enrolled, places, -1))

    def _by_cell(self) -> Iterator[tuple[int, np.ndarray]]:
        lists = self.cells.invlists
        for cell in range(self.cells.nlist):
            if size := lists.list_size(cell):
                yield cell, faiss.rev_swig_ptr(lists.get_ids(cell), size).copy()

    def _clear_cells_of(self, unwanted: np.ndarray) -> None:
        """Codes are packed in blocks, so removing single entries could leave theirs in the padding."""
        if not len(unwanted):
            return
        is_cleared = np.zeros(self.numbers.max() + 1, bool)
        is_cleared[unwanted] = True
        for cell, numbers in self._by_cell():
            if is_cleared[numbers].any():
                self.cells.invlists.resize(cell, 0)
                self.cells.ntotal -= len(numbers)
                is_cleared[numbers] = True
        self.numbers = self.numbers[~is_cleared[self.numbers]]


def _points(metric: Metric, vectors: np.ndarray) -> np.ndarray:
    """Between unit vectors, the distance ranks as the cosine does."""
    return np.ascontiguousarray(vectors if metric.keeps_lengths else unit_rows(vectors), np.float32)


def _cells_for(entries: int) -> int:
    """The factor was chosen on the trial in docs/results.md."""
    return 1 if entries <= _LARGEST_EXACT else round(2 * math.sqrt(entries))


def _exact(dimensions: int) -> Any:
    return faiss.IndexIVFFlat(_quantiser(np.zeros((1, dimensions), np.float32)), dimensions, 1)


def _trained(points: np.ndarray, identities: np.ndarray, cells: int) -> Any:
    dimensions = points.shape[1]
    means = faiss.Kmeans(dimensions, cells, niter=10, min_points_per_centroid=1)
    means.train(points)
    people = pd.Series(identities).groupby(means.assign(points)[1]).nunique()
    centroids = means.centroids[people.index[people >= _FEWEST_IN_A_CELL]]
    if not len(centroids):
        centroids = points.mean(axis=0, keepdims=True)
    codes = dimensions if dimensions % 2 else dimensions // 2
    index = faiss.IndexIVFPQFastScan(_quantiser(centroids), dimensions, len(centroids), codes, _BITS)
    index.train(points)
    return index


def _quantiser(centroids: np.ndarray) -> Any:
    quantiser = faiss.IndexFlatL2(centroids.shape[1])
    quantiser.add(centroids)
    return quantiser
