"""Divisions of the images into classes: groups, other attributes, and their intersections."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.data.readers.labels.grouping import JOIN, Attribute, intersectional_groups
from tffair.errors import InputError

# The limits are choices. Past them, a column is more likely to be a mistake than a grouping.
MOST_GROUPS = 1000
_MOST_CLASSES = 200
_MOST_ATTRIBUTES = 3  # With the group, they have 14 combinations.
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

    def count_people(self, people: np.ndarray) -> list[int]:
        """How many each class has. `people` has each image's person."""
        return [len(np.unique(people[self.codes == code])) for code in range(len(self.names))]

    def maxima(self, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each class's highest value, or -inf. `codes` has each value's class."""
        found = np.full(len(self.names) + 1, -np.inf)
        np.maximum.at(found, codes, values)
        return found[:-1]


def people_of(identities: np.ndarray) -> np.ndarray:
    """A number for each image's person. An image without an identity shows a person of its own."""
    named = pd.factorize(identities)[0]
    return pd.factorize(np.where(identities == "", -1 - np.arange(len(named)), named))[0]


def refuse_many_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(
            f"There are at least {count:,} groups, and the limit is {MOST_GROUPS:,}. Check the group column, "
            "or choose another with --group_by."
        )


def intersections(images: pd.DataFrame, attributes: Sequence[str], source: str) -> dict[str, Classes]:
    """Every combination of the group and the `attributes`, but the group alone."""
    asked = {each.column: each for each in map(Attribute.parse, attributes) if each.column != "group"}
    if len(asked) > _MOST_ATTRIBUTES:
        raise InputError(f"--attributes takes up to {_MOST_ATTRIBUTES} columns, not {len(asked)}.")
    if asked and (images["group"] != "").any():
        asked = {"group": Attribute("group", None), **asked}
    labels = {name: each.labels(images, "attributes", source) for name, each in asked.items()}
    found = {}
    for size in range(1, len(labels) + 1):
        for chosen in itertools.combinations(labels, size):
            if chosen == ("group",):
                continue
            classes = found[JOIN.join(chosen)] = Classes(
                *intersectional_groups([labels[name] for name in chosen])
            )
            if not 0 < len(classes.names) <= _MOST_CLASSES:
                fewer = f"Name fewer columns, or cut a number into bands, as in {chosen[-1]}:10:20."
                raise InputError(
                    f"--attributes needs 1 to {_MOST_CLASSES} classes of {JOIN.join(chosen)} among the "
                    f"scored images, and {source} has {len(classes.names)}. "
                    f"{fewer if classes.names else 'Fill in that column.'}"
                )
    return found
