"""An error rate's counts, and the effective number of comparisons behind it. `counting` has the formulas."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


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
