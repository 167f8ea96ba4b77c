"""A list of pairs to verify, with their images."""

import dataclasses
from pathlib import Path

import numpy as np

from tffair.data.index import Index
from tffair.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class PairList:
    """Pair n joins the rows `first[n]` and `second[n]` of `images`, which holds only the images in use."""

    path: Path
    images: Index
    first: np.ndarray
    second: np.ndarray
    same: np.ndarray
    folds: int

    @classmethod
    def of(cls, path: Path, index: Index, rows: np.ndarray, same: np.ndarray, folds: int) -> "PairList":
        """`rows` [N, 2] are the pairs' places in `index`."""
        if same.all() or not same.any():
            raise InputError(f"{path} needs both kinds of pair, genuine and impostor.")
        if len(same) < folds:
            raise InputError(f"{path} has {len(same)} pairs, too few for {folds} folds.")
        used, positions = np.unique(np.ravel(rows), return_inverse=True)
        return cls(path, index.take(used), positions[::2], positions[1::2], same, folds)

    def keeping(self, images: np.ndarray) -> "PairList":
        """The pairs whose images are both marked."""
        kept = images[self.first] & images[self.second]
        return self.of(
            self.path, self.images, np.c_[self.first, self.second][kept], self.same[kept], self.folds
        )
