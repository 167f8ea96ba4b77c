"""How embeddings are compared."""

from collections.abc import Iterator

import numpy as np

_BLOCK_SCORES = 16_000_000


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def row_blocks(count: int, width: int) -> Iterator[slice]:
    """Cuts `count` rows into ranges that fit in one block, at `width` numbers a row."""
    step = max(_BLOCK_SCORES // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def cosines(embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    blocks = row_blocks(len(first), embeddings.shape[1])
    return np.concatenate(
        [np.einsum("nd,nd->n", embeddings[first[n]], embeddings[second[n]]) for n in blocks]
    )
