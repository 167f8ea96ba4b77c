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

SAMPLE_A_CELL = 64
_LARGEST_EXACT = 20_000
_FEWEST_IN_A_CELL = 8  # The mean of fewer people could resemble one who is later erased.
_BITS = 4


def cells_for(entries: int) -> int:
    return 1 if entries <= _LARGEST_EXACT else round(2 * math.sqrt(entries))


def exact_index(dimensions: int) -> Any:
    return faiss.IndexIVFFlat(_quantiser(np.zeros((1, dimensions), np.float32)), dimensions, 1)


def trained_index(points: np.ndarray, identities: np.ndarray, cells: int) -> Any:
    """It is empty."""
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


def _numbers_by_cell(index: Any) -> Iterator[tuple[int, np.ndarray]]:
    for cell in range(index.nlist):
        size = index.invlists.list_size(cell)
        if size:
            yield cell, faiss.rev_swig_ptr(index.invlists.get_ids(cell), size).copy()


def numbers_in(index: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(numbers for _, numbers in _numbers_by_cell(index))])


def clear_cells_of(index: Any, unwanted: np.ndarray) -> np.ndarray:
    """Empties the cells that hold those entries, and returns the others that were there.

    Codes are packed in blocks, so removing single entries could leave theirs in the padding.
    """
    others = [np.empty(0, np.int64)]
    marks = np.zeros(int(numbers_in(index).max(initial=0)) + 1, bool)
    marks[unwanted] = True
    for cell, numbers in _numbers_by_cell(index):
        is_unwanted = marks[numbers]
        if is_unwanted.any():
            index.invlists.resize(cell, 0)
            index.ntotal -= len(numbers)
            others.append(numbers[~is_unwanted])
    return np.concatenate(others)
