"""Error counts, with a variance that allows for comparisons which share a person.

The estimator follows Fogliato, Patil and Perona (2023). An identity pair i is two people, or for genuine
comparisons one. It has m_i comparisons of images, of which e_i are errors.

    p   = sum_i e_i / sum_i m_i             the error rate
    r_i = e_i - p m_i                       an identity pair's residual
    R_k = sum_{i with k} r_i                the residual of person k
    h_k = sum_{i with k} m_i / sum_i m_i    that person's leverage

    S = sum_i r_i^2
    C = sum_k [(R_k / max(1 - h_k, 1/4))^2 - sum_{i with k} r_i^2]
    Var(sum_i e_i) = S + max(C, 0)

Without its divisor, C is the sum of r_i r_j over the different i and j that share a person. The divisor is
the jackknife's correction: a person's own comparisons pull p towards them, which shrinks their residual.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse


class ErrorCount(NamedTuple):
    """`errors` among `pairs`.

    Attributes:
        identity_pairs: How many identity pairs of equal size would weigh as these do (Kish's number).
        degrees_of_freedom: Those behind `effective_size`. They are few when a few people make the variance.
    """

    errors: int
    pairs: int
    variance: float
    people: int
    identity_pairs: float
    degrees_of_freedom: float

    @classmethod
    def independent(cls, errors: int, pairs: int) -> "ErrorCount":
        return cls(errors, pairs, 0, pairs, pairs, np.inf)

    @property
    def rate(self) -> float:
        return self.errors / self.pairs

    @property
    def effective_size(self) -> float:
        """How many independent pairs would be as precise.

        Where nothing or everything is wrong, the data cannot tell, and an identity pair counts as one pair.
        """
        if self.errors in (0, self.pairs):
            return self.identity_pairs
        independent = self.errors * (1 - self.rate)
        return self.pairs * independent / max(self.variance, independent)


def pool(counts: Iterable[ErrorCount]) -> ErrorCount:
    """Joins counts on different people."""
    return ErrorCount._make(map(sum, zip(*counts, strict=True)))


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


class ErrorCounter:
    """Counts errors within each of `classes`, among the `listed` pairs or else all of different people.

    Errors arrive in chunks, before p is known. So it keeps the sums of e^2, e m and m^2, from which
    sum r^2 = sum e^2 - 2 p sum e m + p^2 sum m^2. Each is an array [2, classes]: the sum over identity pairs,
    and the sum that counts an identity pair once for each of its people.
    """

    def __init__(
        self, people: np.ndarray, classes: Classes, listed: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        self._classes, width = classes, len(classes.names) + 1
        # A member is a person within one class.
        self._member, keys = pd.factorize(people.astype(np.int64) * width + classes.codes + 1)
        self._class = keys % width
        self._images = np.bincount(self._member, classes.codes >= 0)
        self._errors, self._member_errors = np.zeros(width), np.zeros(len(keys))
        self._errors_squared, self._errors_by_size = np.zeros((2, 2, width))
        if listed is None:
            self._listed, n = None, self._images
            self._member_pairs = n * (self._by_class(n)[self._class] - n)
            self._pairs = self._by_class(self._member_pairs) / 2
            self._sizes_squared = np.outer([0.5, 1], self._by_class(n**2) ** 2 - self._by_class(n**4))
        else:
            self._listed = self._by_identity_pair(*listed, np.ones(len(listed[0])))
            sizes = self._listed.tocoo()
            self._member_pairs = self._by_member(sizes)
            self._pairs, self._sizes_squared = (
                self._sums(sizes, sizes.data)[0],
                self._sums(sizes, sizes.data**2),
            )

    def add(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None) -> "ErrorCounter":
        """Counts wrong pairs of images. All those of one identity pair must come in one call.

        Weights of 1 and -1 count the difference between two systems.
        """
        errors = self._by_identity_pair(
            first, second, np.ones(len(first)) if weights is None else weights
        ).tocoo()
        if errors.nnz:
            one, other = errors.row, errors.col
            sizes = (
                self._images[one] * self._images[other] if self._listed is None else self._listed[one, other]
            )
            self._errors += self._sums(errors, errors.data)[0]
            self._errors_squared += self._sums(errors, errors.data**2)
            self._errors_by_size += self._sums(errors, errors.data * sizes)
            self._member_errors += self._by_member(errors)
        return self

    def counts(self) -> dict[str, ErrorCount]:
        pairs = np.maximum(self._pairs, 1)
        rate = self._errors / pairs  # p
        squares, squares_by_person = (  # S, and the sum over k of the sum of r_i^2
            self._errors_squared - 2 * rate * self._errors_by_size + rate**2 * self._sizes_squared
        )
        residuals = self._member_errors - rate[self._class] * self._member_pairs  # R_k
        leverages = self._member_pairs / pairs[self._class]  # h_k
        person_squares = (residuals / np.maximum(1 - leverages, 0.25)) ** 2
        covariances = self._by_class(person_squares) - squares_by_person  # C
        variance = np.maximum(squares, 0) + np.maximum(covariances, 0)

        people = self._by_class(self._member_pairs > 0)
        identity_pairs = pairs**2 / np.maximum(self._sizes_squared[0], 1)
        degrees = self._degrees_of_freedom(person_squares, people)
        errors, sizes, people = (each.round().astype(int) for each in (self._errors, self._pairs, people))
        columns = (each[1:].tolist() for each in (errors, sizes, variance, people, identity_pairs, degrees))
        return dict(zip(self._classes.names, map(ErrorCount, *columns), strict=True))

    def _degrees_of_freedom(self, person_squares: np.ndarray, people: np.ndarray) -> np.ndarray:
        """Satterthwaite's rule: 2 / Var(log of the effective size).

        A person's influence on that logarithm is their share of the variance less their share of the errors.
        """
        influences = self._share(person_squares) - self._share(np.abs(self._member_errors))
        return np.clip(2 / np.maximum(self._by_class(influences**2), 1e-12), 1, np.maximum(people - 1, 1))

    def _share(self, values: np.ndarray) -> np.ndarray:
        return values / np.maximum(self._by_class(values), 1e-12)[self._class]

    def _by_identity_pair(
        self, first: np.ndarray, second: np.ndarray, weights: np.ndarray
    ) -> sparse.csr_array:
        within = self._classes.of_pairs(first, second) >= 0
        a, b, size = self._member[first[within]], self._member[second[within]], len(self._class)
        return sparse.csr_array((weights[within], (np.minimum(a, b), np.maximum(a, b))), shape=(size, size))

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._class, values, len(self._errors))

    def _by_member(self, table: sparse.coo_array) -> np.ndarray:
        size, partnered = len(self._class), table.data * (table.row != table.col)
        return np.bincount(table.row, table.data, size) + np.bincount(table.col, partnered, size)

    def _sums(self, table: sparse.coo_array, values: np.ndarray) -> np.ndarray:
        classes, people = self._class[table.row], 1 + (table.row != table.col)
        return np.array([np.bincount(classes, each, len(self._errors)) for each in (values, values * people)])


def count_listed(
    people: np.ndarray, classes: Classes, first: np.ndarray, second: np.ndarray, wrong: np.ndarray
) -> dict[str, ErrorCount]:
    """`wrong` has an entry for each pair: true or false, or the difference of two such."""
    errs = wrong != 0
    return (
        ErrorCounter(people, classes, (first, second))
        .add(first[errs], second[errs], wrong[errs].astype(float))
        .counts()
    )


def count_groups(
    people: np.ndarray, groups: Classes, first: np.ndarray, second: np.ndarray, wrong: np.ndarray
) -> tuple[ErrorCount, dict[str, ErrorCount]]:
    """The count over all the pairs, and that of each group which has any."""
    (overall,) = count_listed(people, Classes.whole(len(people)), first, second, wrong).values()
    found = count_listed(people, groups, first, second, wrong)
    return overall, {name: count for name, count in found.items() if count.pairs}
