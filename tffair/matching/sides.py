"""Tells a remedy's probe vectors from its gallery vectors, once a user has stored them apart.

Both have a column that is always 1, by which the other side's offset is multiplied. In a probe vector it
comes one place later than in a gallery vector, and no later column is constant.
"""

import numpy as np

from tffair.errors import InputError
from tffair.matching.metrics import sides


def is_a_side(vectors: np.ndarray, width: int) -> bool:
    """`width` is that of the remedy's probe vectors."""
    return vectors.shape[1] == width and bool(np.all(_last_one(vectors) >= 0))


def as_rows(vectors: np.ndarray) -> np.ndarray:
    """Each stands in the place of both sides."""
    return np.hstack([vectors, vectors])


def facing(one: np.ndarray, other: np.ndarray, has_two_sides: bool) -> tuple[np.ndarray, np.ndarray]:
    """A probe vector and a gallery vector for each pair of rows. Either array may come from `as_rows`."""
    one_probe, one_gallery = sides(one)
    other_probe, other_gallery = sides(other)
    has_stored_side = has_two_sides and any(np.array_equal(*sides(rows[:1])) for rows in (one, other))
    if not has_stored_side:
        return one_probe, other_gallery
    for first, second in ((one_probe, other_gallery), (one_gallery, other_probe)):
        steps = _last_one(first) - _last_one(second)
        if np.all(steps == 1):
            return first, second
        if np.all(steps == -1):
            return second, first
    raise InputError(
        "A score needs one face's probe vector and the other's gallery vector, and these are of one kind. "
        "Store each face's embedding instead, which serves on either side."
    )


def _last_one(vectors: np.ndarray) -> np.ndarray:
    """The last column of each row that is exactly 1, or -1."""
    is_one = vectors[:, ::-1] == 1
    return np.where(is_one.any(axis=1), vectors.shape[1] - 1 - is_one.argmax(axis=1), -1)
