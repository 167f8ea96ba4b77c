"""A list of pairs to verify, with their images."""

import dataclasses
from pathlib import Path

import numpy as np

from tffair.data.index import Index
from tffair.errors import InputError

USUAL_FOLDS = 10  # As in LFW's protocol.
MOST_FOLDS = 100  # A choice. A column `fold` with more values is taken to mean something else.

Folds = int | np.ndarray  # A number of equal, consecutive parts of the list, or each pair's fold.


@dataclasses.dataclass(frozen=True, eq=False)
class PairList:
    """Pair n joins the rows `first[n]` and `second[n]` of `images`, which holds only the images in use.

    The images of a list that `is_outside` are not rows of the data.
    """

    path: Path
    images: Index
    first: np.ndarray
    second: np.ndarray
    same: np.ndarray
    folds: Folds
    is_outside: bool = False

    def keeping(self, images: np.ndarray) -> "PairList":
        """The pairs whose images are both marked."""
        kept = images[self.first] & images[self.second]
        folds = self.folds if isinstance(self.folds, int) else self.folds[kept]
        rows = np.c_[self.first, self.second][kept]
        return pair_list(self.path, self.images, rows, self.same[kept], folds, self.is_outside)

    def fingerprint(self) -> list[object]:
        """The labels of outside images shape no training, so they may be added to a run that has begun."""
        images = self.images
        if self.is_outside:
            images = dataclasses.replace(images, table=images.table[["path", "identity"]])
        return [images.fingerprint(), np.c_[self.first, self.second].tolist()]


def pair_list(
    path: Path, index: Index, rows: np.ndarray, same: np.ndarray, folds: Folds, is_outside: bool = False
) -> PairList:
    """`rows` [N, 2] are the pairs' places in `index`."""
    if same.all() or not same.any():
        raise InputError(f"{path} needs both kinds of pair, genuine and impostor.")
    if isinstance(folds, int) and len(same) < folds:
        raise InputError(f"{path} has {len(same)} pairs, too few for {folds} folds.")
    used = np.zeros(len(index), bool)
    used[rows[:, 0]] = used[rows[:, 1]] = True
    places = used.cumsum(dtype=np.int32) - 1
    return PairList(path, index.take(used), places[rows[:, 0]], places[rows[:, 1]], same, folds, is_outside)
