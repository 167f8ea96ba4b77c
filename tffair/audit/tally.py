"""Error counts, with a variance that allows for pairs sharing a person (Fogliato, Patil and Perona, 2023).

Two people (or one, for genuine pairs) have m pairs of images, of which e are wrong. With p the overall rate,
their residual is r = e - p m. S is the sum of all r^2, and C that of the products of two residuals which
share a person. The count's variance is S + max(C, 0). C comes from each person's squared sum of residuals.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse


class Count(NamedTuple):
    """`errors` among `pairs`.

    Attributes:
        couples: How many equal couples of people would weigh as these do.
        freedom: The degrees of freedom behind `size`. They are few when a few people make the variance.
    """

    errors: int
    pairs: int
    variance: float
    people: int
    couples: float
    freedom: float

    @classmethod
    def independent(cls, errors: int, pairs: int) -> "Count":
        return cls(errors, pairs, 0, pairs, pairs, np.inf)

    @property
    def rate(self) -> float:
        return self.errors / self.pairs

    @property
    def size(self) -> float:
        """How many independent pairs would be as precise.

        Where nothing or everything is wrong, the data cannot tell, and a couple counts as one pair.
        """
        if self.errors in (0, self.pairs):
            return self.couples
        independent = self.errors * (1 - self.rate)
        return self.pairs * independent / max(self.variance, independent)


def pool(counts: Iterable[Count]) -> Count:
    """Joins counts on different people."""
    return Count._make(map(sum, zip(*counts, strict=True)))


@dataclasses.dataclass(frozen=True, eq=False)
class Classes:
    """A class for each image: its place in `names`, or -1. A pair is in a class when both its images are."""

    codes: np.ndarray
    names: Sequence[str]

    @classmethod
    def of(cls, labels: pd.Series) -> "Classes":
        codes, names = pd.factorize(labels.where(labels != ""), sort=True)
        return cls(codes, list(names))

    @classmethod
    def whole(cls, images: int) -> "Classes":
        return cls(np.zeros(images, int), ["all"])

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(self.codes[first] == self.codes[second], self.codes[first], -1)


class Tally:
    """Counts errors within each of `classes`, among the `listed` pairs or else all of different people."""

    def __init__(
        self, people: np.ndarray, classes: Classes, listed: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        self._classes, width = classes, len(classes.names) + 1
        # A member is a person within one class.
        self._member, keys = pd.factorize(people.astype(np.int64) * width + classes.codes + 1)
        self._class = keys % width
        self._images = np.bincount(self._member, classes.codes >= 0)
        # The sums of e^2, e m and m^2 in each class: over all couples, and once for each of their people.
        self._moments = np.zeros((3, 2, width))
        self._errors, self._member_errors = np.zeros(width), np.zeros(len(keys))
        if listed is None:
            self._listed, n = None, self._images
            self._member_pairs = n * (self._by_class(n)[self._class] - n)
            self._pairs = self._by_class(self._member_pairs) / 2
            self._moments[2] = np.outer([0.5, 1], self._by_class(n**2) ** 2 - self._by_class(n**4))
        else:
            self._listed = self._couples(*listed, np.ones(len(listed[0])))
            couples = self._listed.tocoo()
            self._member_pairs = self._by_member(couples)
            self._pairs, self._moments[2] = (
                self._sums(couples, couples.data)[0],
                self._sums(couples, couples.data**2),
            )

    def add(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None) -> "Tally":
        """Counts wrong pairs of images. All those of one couple of people must come in one call.

        Weights of 1 and -1 count the difference between two systems.
        """
        wrong = self._couples(first, second, np.ones(len(first)) if weights is None else weights).tocoo()
        if wrong.nnz:
            a, b = wrong.row, wrong.col
            sizes = self._images[a] * self._images[b] if self._listed is None else self._listed[a, b]
            self._errors += self._sums(wrong, wrong.data)[0]
            self._moments[0] += self._sums(wrong, wrong.data**2)
            self._moments[1] += self._sums(wrong, wrong.data * sizes)
            self._member_errors += self._by_member(wrong)
        return self

    def counts(self) -> dict[str, Count]:
        pairs = np.maximum(self._pairs, 1)
        p, (ee, em, mm) = self._errors / pairs, self._moments
        squares, per_person = ee - 2 * p * em + p**2 * mm
        # The jackknife's correction: a person's own pairs pull p towards them, which shrinks their residual.
        others = np.maximum(1 - self._member_pairs / pairs[self._class], 0.25)
        own = ((self._member_errors - p[self._class] * self._member_pairs) / others) ** 2
        variance = np.maximum(squares, 0) + np.maximum(self._by_class(own) - per_person, 0)
        people, couples = self._by_class(self._member_pairs > 0), pairs**2 / np.maximum(mm[0], 1)
        # Satterthwaite's rule. A person moves log(size) by their share of variance less that of errors.
        sway = self._by_class((self._share(own) - self._share(np.abs(self._member_errors))) ** 2)
        freedom = np.clip(2 / np.maximum(sway, 1e-12), 1, np.maximum(people - 1, 1))
        errors, sizes, people = (each.round().astype(int) for each in (self._errors, self._pairs, people))
        columns = (each[1:].tolist() for each in (errors, sizes, variance, people, couples, freedom))
        return dict(zip(self._classes.names, map(Count, *columns), strict=True))

    def _share(self, values: np.ndarray) -> np.ndarray:
        return values / np.maximum(self._by_class(values), 1e-12)[self._class]

    def _couples(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        within = self._classes.of_pairs(first, second) >= 0
        a, b, size = self._member[first[within]], self._member[second[within]], len(self._class)
        return sparse.csr_array((weights[within], (np.minimum(a, b), np.maximum(a, b))), shape=(size, size))

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._class, values, len(self._errors))

    def _by_member(self, couples: sparse.coo_array) -> np.ndarray:
        size, partnered = len(self._class), couples.data * (couples.row != couples.col)
        return np.bincount(couples.row, couples.data, size) + np.bincount(couples.col, partnered, size)

    def _sums(self, couples: sparse.coo_array, values: np.ndarray) -> np.ndarray:
        classes, people = self._class[couples.row], 1 + (couples.row != couples.col)
        return np.array([np.bincount(classes, each, len(self._errors)) for each in (values, values * people)])


def count_listed(
    people: np.ndarray, classes: Classes, first: np.ndarray, second: np.ndarray, wrong: np.ndarray
) -> dict[str, Count]:
    """`wrong` has an entry for each pair: true or false, or the difference of two such."""
    errs = wrong != 0
    return (
        Tally(people, classes, (first, second))
        .add(first[errs], second[errs], wrong[errs].astype(float))
        .counts()
    )


def count_groups(
    people: np.ndarray, groups: Classes, first: np.ndarray, second: np.ndarray, wrong: np.ndarray
) -> tuple[Count, dict[str, Count]]:
    """The count over all the pairs, and that of each group which has any."""
    (overall,) = count_listed(people, Classes.whole(len(people)), first, second, wrong).values()
    found = count_listed(people, groups, first, second, wrong)
    return overall, {name: count for name, count in found.items() if count.pairs}
