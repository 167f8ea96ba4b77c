"""A division of the images into classes, such as groups."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.errors import InputError

MOST_GROUPS = 1000
WHOLE = "all"


@dataclasses.dataclass(frozen=True, eq=False)
class Classes:
    """A class for each image: its place in `names`, or -1. A pair is in a class when both its images are."""

    codes: np.ndarray
    names: Sequence[str]

    @classmethod
    def of(cls, labels: pd.Series) -> "Classes":
        codes, found = pd.factorize(labels, use_na_sentinel=False)
        names = sorted(set(found) - {""})
        refuse_many_groups(len(names))
        return cls(pd.Index(names, dtype=object).get_indexer(list(found)).astype(np.int16)[codes], names)

    @classmethod
    def whole(cls, images: int) -> "Classes":
        return cls(np.zeros(images, np.int8), [WHOLE])

    def take(self, rows: np.ndarray) -> "Classes":
        return Classes(self.codes[rows], self.names)

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        codes = self.codes[first]
        return np.where(codes == self.codes[second], codes, -1)

    def maxima(self, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each class's highest value, or -inf. `codes` has each value's class."""
        found = np.full(len(self.names) + 1, -np.inf)
        np.maximum.at(found, codes, values)
        return found[:-1]


def refuse_many_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(
            f"There are at least {count:,} groups, and the limit is {MOST_GROUPS:,}. Check the group column, "
            "or choose another with --group_by."
        )
