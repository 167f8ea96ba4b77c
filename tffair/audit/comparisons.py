"""Scored pairs, in blocks, so that all pairs of a large set never have to be in memory at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_BLOCK_SCORES = 4_000_000


class Block(NamedTuple):
    """For each pair: its cosine, whether it is genuine, and the code of the group that it lies in, or -1."""

    scores: np.ndarray
    same: np.ndarray
    groups: np.ndarray


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def row_blocks(count: int) -> Iterator[np.ndarray]:
    """Cuts `count` rows into ranges whose scores against all rows fit in one block."""
    step = max(_BLOCK_SCORES // count, 1)
    for start in range(0, count, step):
        yield np.arange(start, min(start + step, count))


def all_pairs(embeddings: np.ndarray, people: np.ndarray, groups: np.ndarray) -> Iterator[Block]:
    """Scores each unordered pair of unit `embeddings` [N, D] once. `people` and `groups` are codes [N]."""
    for rows in row_blocks(len(embeddings)):
        rest = slice(rows[0], None)
        later = rows[:, None] < np.arange(rows[0], len(embeddings))
        own = groups[rows, None]
        yield Block(
            (embeddings[rows] @ embeddings[rest].T)[later],
            (people[rows, None] == people[rest])[later],
            np.where(own == groups[rest], own, -1)[later],
        )
