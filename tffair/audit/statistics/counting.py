"""Counts errors, with a variance that allows for comparisons which share a person.

An identity pair i is two people, or for genuine comparisons one. It has m_i comparisons of images, of which
e_i are errors. When people are weighted equally, both are divided by m_i.

    p   = sum_i e_i / sum_i m_i             the error rate
    r_i = e_i - p m_i                       an identity pair's residual
    M_k = sum_{i with k} m_i                the comparisons of person k
    R_k = sum_{i with k} r_i                that person's residual
    h_k = M_k / sum_i m_i                   that person's leverage

The first estimate of Var(sum_i e_i) is from the residuals (Fogliato, Patil and Perona, 2023):

    S = sum_i r_i^2
    C = sum_k [(R_k / max(1 - h_k, 1/4))^2 - sum_{i with k} r_i^2]
    variance = S + max(C, 0)

Without its divisor, C is the sum of r_i r_j over the different i and j that share a person. The divisor is
the jackknife's correction: a person's own comparisons pull p towards them, which shrinks their residual.

That fails when a few people have most of the comparisons. Each gives one draw of their residual, and one who
sets p has almost none. So there is a second estimate, from the variance s^2 of the people's own true rates:

    uneven variance = s^2 [sum_k M_k^2 - (sum_k M_k)^2 / people]

It is zero when all have equally many comparisons. An interval uses the larger of the first estimate, and the
second plus the variance of independent comparisons.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tffair.audit.statistics.classes import Classes

# The constants are choices. docs/results.md has the coverage of the intervals that they give.
_PRIOR_SQUARED_VARIATION = 2.0  # Until several people have erred, rates vary by 1.4 times their mean.
_PRIOR_PEOPLE = 3.0  # That prior counts as so many people who erred.
_LEAST_DIVISOR = 0.25  # It limits the jackknife's correction for a person who is in most comparisons.
_HALF_WEIGHT_SIZE = 11  # A person with so many comparisons has half the full weight in s^2.
_TINY = 1e-300


class ErrorCount(NamedTuple):
    """`errors` among `pairs`. Counts on different people add up, field by field.

    Attributes:
        weighted_errors: The sum of e_i, which is `errors` unless people are weighted.
        weight: The sum of m_i, which is likewise `pairs`.
        squared_weight: The sum of each comparison's squared weight, which is likewise `pairs`.
        squared_sizes: The sum of m_i^2.
        variance: That of `weighted_errors`, from the residuals.
        uneven_variance: What people with many comparisons must add to it, given how people differ.
        uneven_factor: The same, divided by p (1 - p) at the typical person's rate p.
        degrees_of_freedom: Those of `variance`. They are few when a few people make it.
    """

    errors: int
    pairs: int
    people: int
    weighted_errors: float
    weight: float
    squared_weight: float
    squared_sizes: float
    variance: float
    uneven_variance: float
    uneven_factor: float
    degrees_of_freedom: float

    @classmethod
    def independent(cls, errors: int, pairs: int, variance: float = 0) -> "ErrorCount":
        return cls(errors, pairs, pairs, errors, pairs, pairs, pairs, variance, 0, 0, np.inf)

    @property
    def rate(self) -> float:
        return min(self.weighted_errors / self.weight, 1.0)

    @property
    def effective_size(self) -> float:
        """How many independent comparisons would be as precise.

        Where nothing or everything is wrong, the residuals say nothing, so an identity pair counts as one.
        """
        if self.errors in (0, self.pairs):
            return self.weight**2 / self.squared_sizes
        factor = max(self.variance / (self.rate * (1 - self.rate)), self.squared_weight + self.uneven_factor)
        return self.weight**2 / min(factor, self.weight**2)


def pool(counts: Iterable[ErrorCount]) -> ErrorCount:
    """Joins counts on different people."""
    return ErrorCount._make(map(sum, zip(*counts, strict=True)))


def quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Of numbers from zero up. Over zero it is infinite, or NaN if both are zero.

    `np.errstate` would not do: before NumPy 2, another thread can bring its warnings back.
    """
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.where(top > 0, np.inf, np.nan), where=bottom > 0)


class Design:
    """Who is compared with whom within each of `classes`: the `listed` pairs, or all impostors.

    With `sides`, which marks some images, the impostors are only those pairs that have one marked image.

    A member is a person within one class. Each sum over identity pairs is an array [2, 1 + classes]: the
    plain sum, and the sum that counts an identity pair once for each of its people.
    """

    def __init__(
        self,
        people: np.ndarray,
        classes: Classes,
        listed: tuple[np.ndarray, np.ndarray] | None = None,
        by_people: bool = False,
        sides: np.ndarray | None = None,
    ) -> None:
        self.classes = classes
        self.by_people = by_people
        self._width = len(classes.names) + 1
        member, keys = pd.factorize(people.astype(np.int64) * self._width + classes.codes + 1)
        self._member = member.astype(np.int32)
        self.class_of = (keys % self._width).astype(np.int16)
        self._images = np.bincount(self._member, classes.codes >= 0)
        self._listed: sparse.csr_array | None = None
        self._marked = None if sides is None else np.bincount(self._member, sides & (classes.codes >= 0))
        if listed is not None:
            self._count_listed(*listed)
        elif sides is None:
            self._count_all_impostors()
        else:
            self._count_across_sides()

    def _count_all_impostors(self) -> None:
        def over_identity_pairs(values: np.ndarray) -> np.ndarray:
            """The sum, over every two members of a class, of the product of their values."""
            return (self.by_class(values) ** 2 - self.by_class(values**2)) / 2

        present = np.sign(self._images)
        weights = present if self.by_people else self._images
        squared_weights = present / np.maximum(self._images, 1) if self.by_people else self._images
        self.member_sizes = weights * (self.by_class(weights)[self.class_of] - weights)
        self.weight = self.by_class(self.member_sizes) / 2
        self.pairs = over_identity_pairs(self._images)
        self.squared_sizes = np.outer([1, 2], over_identity_pairs(weights**2))
        self.squared_weight = over_identity_pairs(squared_weights)

    def _count_across_sides(self) -> None:
        """Members with the same class and numbers of images have the same sums, so one stands for all."""
        profiles = np.c_[self.class_of, self._images, self._marked]
        _, examples, profile_of, alike = np.unique(profiles, True, True, True, axis=0)
        same_class = self.class_of[examples, None] == self.class_of[examples]
        partners = same_class * alike - np.eye(len(alike))
        pairs = self.sizes(examples[:, None], examples)
        sizes = np.sign(pairs) if self.by_people else pairs

        def of_members(values: np.ndarray) -> np.ndarray:
            return np.sum(partners * values, axis=1)[profile_of.ravel()]

        self.member_sizes = of_members(sizes)
        self.weight = self.by_class(self.member_sizes) / 2
        self.pairs = self.by_class(of_members(pairs)) / 2
        self.squared_sizes = np.outer([1, 2], self.by_class(of_members(sizes**2)) / 2)
        self.squared_weight = self.by_class(of_members(sizes**2 / np.maximum(pairs, 1))) / 2

    def _count_listed(self, first: np.ndarray, second: np.ndarray) -> None:
        self._listed = self.by_identity_pair(first, second, np.ones(len(first), np.int32))
        table = self._listed.tocoo(copy=False)
        sizes = np.ones(table.nnz) if self.by_people else table.data.astype(float)
        self.member_sizes = self.by_member(table, sizes)
        self.squared_sizes = self.sums(table, sizes**2)
        self.weight = self.plain_sum(table, sizes)
        self.pairs = self.plain_sum(table, table.data)
        self.squared_weight = self.plain_sum(table, sizes**2 / table.data)

    def counter(self) -> "_PersonCounter":
        return _PersonCounter(self)

    def largest_shares(self) -> dict[str, float]:
        """For each class, the share of its weight that its heaviest person takes part in."""
        shares = self.classes.maxima(self.class_of - 1, self.member_sizes) / np.maximum(self.weight[1:], 1)
        return dict(zip(self.classes.names, shares.tolist(), strict=True))

    def sizes(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The numbers of comparisons between these members, the lower of each two first."""
        if self._listed is not None:
            return self._listed[one, other]
        if self._marked is None:
            return self._images[one] * self._images[other]
        unmarked = self._images - self._marked
        return self._marked[one] * unmarked[other] + unmarked[one] * self._marked[other]

    def by_identity_pair(self, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> sparse.csr_array:
        one = self._member.take(first)
        other = self._member.take(second)
        classes = self.class_of.take(one)
        within = np.flatnonzero((classes > 0) & (classes == self.class_of.take(other)))
        lower = np.minimum(one, other).take(within)
        higher = np.maximum(one, other).take(within)
        size = len(self.class_of)
        return sparse.csr_array((values.take(within), (lower, higher)), shape=(size, size))

    def by_class(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.class_of, values, self._width)

    def by_member(self, table: sparse.coo_array, values: np.ndarray) -> np.ndarray:
        size = len(self.class_of)
        partnered = values * (table.row != table.col)
        return np.bincount(table.row, values, size) + np.bincount(table.col, partnered, size)

    def plain_sum(self, table: sparse.coo_array, values: np.ndarray) -> np.ndarray:
        return self.by_class(np.bincount(table.row, values, len(self.class_of))).astype(float)

    def sums(self, table: sparse.coo_array, values: np.ndarray) -> np.ndarray:
        once = self.plain_sum(table, values)
        is_alone = table.row == table.col
        alone = np.bincount(self.class_of[table.row[is_alone]], values[is_alone], self._width)
        return np.array([once, 2 * once - alone])


class _PersonCounter:
    """Errors arrive before p is known, so it keeps the parts of sum r^2 = sum (e^2 - 2 p e m + p^2 m^2)."""

    def __init__(self, design: Design) -> None:
        self._design = design
        width = len(design.weight)
        self._raw_errors = np.zeros(width)
        self._errors = np.zeros(width)
        self._errors_squared = np.zeros((2, width))
        self._errors_by_size = np.zeros((2, width))
        # Each member's errors, and their magnitudes, which differ when two systems are compared.
        self._member_errors = np.zeros(len(design.class_of))
        self._member_magnitudes = np.zeros(len(design.class_of))

    def add(self, first: np.ndarray, second: np.ndarray, signs: np.ndarray | None = None) -> "_PersonCounter":
        """Counts wrong pairs of images. All those of one identity pair must come in one call.

        Signs of 1 and -1 count the difference between two systems.
        """
        design = self._design
        values = np.ones(len(first)) if signs is None else signs
        table = design.by_identity_pair(first, second, values).tocoo()
        if table.nnz:
            errors = table.data
            sizes = design.sizes(table.row, table.col)
            self._raw_errors += design.plain_sum(table, errors)
            if design.by_people:
                errors = errors / sizes
                sizes = np.ones(table.nnz)
            self._errors += design.plain_sum(table, errors)
            self._errors_squared += design.sums(table, errors**2)
            self._errors_by_size += design.sums(table, errors * sizes)
            by_member = design.by_member(table, errors)
            self._member_errors += by_member
            self._member_magnitudes += by_member if signs is None else design.by_member(table, np.abs(errors))
        return self

    def counts(self) -> dict[str, ErrorCount]:
        design = self._design
        weight = np.maximum(design.weight, 1)
        sizes = design.member_sizes
        rate = self._errors / weight  # p
        squares, squares_by_person = (  # S, and the sum over k of the sum of r_i^2
            self._errors_squared - 2 * rate * self._errors_by_size + rate**2 * design.squared_sizes
        )
        residuals = self._member_errors - rate[design.class_of] * sizes  # R_k
        leverages = sizes / weight[design.class_of]  # h_k
        person_squares = (residuals / np.maximum(1 - leverages, _LEAST_DIVISOR)) ** 2
        covariances = design.by_class(person_squares) - squares_by_person  # C
        variance = np.maximum(squares, 0) + np.maximum(covariances, 0)

        people = design.by_class(sizes > 0)
        between_people, typical_rate = self._variance_between_people()
        unevenness = np.maximum(
            design.by_class(sizes**2) - design.by_class(sizes) ** 2 / np.maximum(people, 1), 0
        )
        uneven_variance = between_people * unevenness
        uneven_factor = uneven_variance / (typical_rate * (1 - typical_rate))

        # Satterthwaite's rule, 2 / Var(log of the effective size). A person's influence on that logarithm is
        # their share of the variance less their share of the errors. The part of the variance that the second
        # estimate explains is taken as known.
        influences = self._share(person_squares) - self._share(np.abs(self._member_errors))
        explained = uneven_factor * np.abs(rate) * (1 - np.abs(rate)) / np.maximum(variance, 1e-12)
        log_variance = design.by_class(influences**2) * np.maximum(1 - explained, 0) ** 2
        degrees = np.clip(2 / np.maximum(log_variance, 1e-12), 1, np.maximum(people - 1, 1))

        whole = [each.round().astype(int) for each in (self._raw_errors, design.pairs, people)]
        sums = [self._errors, design.weight, design.squared_weight, design.squared_sizes[0]]
        columns = (
            each[1:].tolist() for each in (*whole, *sums, variance, uneven_variance, uneven_factor, degrees)
        )
        return dict(zip(design.classes.names, map(ErrorCount, *columns), strict=True))

    def _variance_between_people(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns s^2, and the typical person's rate, for each class. No person counts for more than one.

        By the method of moments: a person's own rate varies by s^2, plus the noise of their M_k comparisons.
        """
        design = self._design
        sizes, of_class = design.member_sizes, design.class_of
        rates, magnitudes = (
            each / np.maximum(sizes, 1) for each in (self._member_errors, self._member_magnitudes)
        )
        # People with few comparisons say little about s^2, and those with one say nothing.
        weights = np.maximum(sizes - 1, 0) / (sizes + (_HALF_WEIGHT_SIZE - 2))
        total = np.maximum(design.by_class(weights), _TINY)
        mean = design.by_class(weights * rates) / total
        noise = (magnitudes - rates**2) / np.maximum(sizes - 1, 1)
        excess = (rates - mean[of_class]) ** 2 - noise
        measured = design.by_class(weights * excess) / total
        # One standard error is added, since an estimate that is too low costs more than one that is too high.
        measured += np.sqrt(design.by_class((weights * (excess - measured[of_class])) ** 2)) / total

        people = np.maximum(design.by_class(sizes > 0), 1)
        geometric_mean_size = np.exp(design.by_class(np.log(np.maximum(sizes, 1))) / people)
        capped_sizes = np.minimum(sizes, geometric_mean_size[of_class])
        half_an_error = 0.5 / np.maximum(design.by_class(capped_sizes), 1)
        level = np.clip(design.by_class(weights * magnitudes) / total, half_an_error, 1 - half_an_error)
        prior = np.minimum(
            _PRIOR_SQUARED_VARIATION * np.minimum(level, 1 - level) ** 2, level * (1 - level) / 2
        )
        erring = design.by_class((weights > 0) & (magnitudes > 0))
        return (erring * np.maximum(measured, 0) + _PRIOR_PEOPLE * prior) / (erring + _PRIOR_PEOPLE), level

    def _share(self, values: np.ndarray) -> np.ndarray:
        return values / np.maximum(self._design.by_class(values), 1e-12)[self._design.class_of]


class IndependentDesign:
    """Listed pairs whose people are unknown, and so are taken to be all different."""

    def __init__(self, classes: Classes, listed: tuple[np.ndarray, np.ndarray]) -> None:
        self.classes = classes
        self.pairs = self.by_class(*listed)

    def counter(self) -> "_PairCounter":
        return _PairCounter(self)

    def largest_shares(self) -> dict[str, float]:
        return {}

    def by_class(self, first: np.ndarray, second: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.classes.of_pairs(first, second) + 1, values, len(self.classes.names) + 1)[1:]


class _PairCounter:
    def __init__(self, design: IndependentDesign) -> None:
        self._design = design
        self._errors, self._squares = np.zeros((2, len(design.pairs)))

    def add(self, first: np.ndarray, second: np.ndarray, signs: np.ndarray | None = None) -> "_PairCounter":
        """A pair on which both systems err must not be passed."""
        self._errors += self._design.by_class(first, second, signs)
        self._squares += self._design.by_class(first, second)
        return self

    def counts(self) -> dict[str, ErrorCount]:
        pairs = self._design.pairs
        variance = self._squares - self._errors**2 / np.maximum(pairs, 1)
        columns = self._errors.astype(int).tolist(), pairs.tolist(), variance.tolist()
        return dict(zip(self._design.classes.names, map(ErrorCount.independent, *columns), strict=True))


AnyDesign = Design | IndependentDesign


def count(
    design: AnyDesign, first: np.ndarray, second: np.ndarray, wrong: np.ndarray
) -> dict[str, ErrorCount]:
    """`wrong` has an entry for each of the design's listed pairs: 1 or 0, or the difference of two such."""
    errors = np.flatnonzero(wrong)
    return design.counter().add(first[errors], second[errors], wrong[errors].astype(float)).counts()


def count_images(
    people: np.ndarray, groups: Classes, images: np.ndarray, wrong: np.ndarray, by_people: bool = False
) -> tuple[ErrorCount, dict[str, ErrorCount]]:
    """For errors of single `images`, such as probes: the count over all, and each present group's."""
    overall, found = (
        count(Design(people, classes, (images, images), by_people), images, images, wrong)
        for classes in (Classes.whole(len(people)), groups)
    )
    return overall["all"], {name: each for name, each in found.items() if each.pairs}
