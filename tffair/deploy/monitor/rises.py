"""Whether a rate over pairs of people has risen from one stretch of time to another.

Mostly the same people come in both, and their look-alikes then cancel out. So the variance is that of the
difference, person by person. With e the share of a couple's pairs that count, p its mean, and W the number of
couples, a couple's residual in one stretch is (e - p) / (W sqrt(p)). With d the difference of its two
residuals, of which a missing one is 0, the variance of 2 (sqrt(p_now) - sqrt(p_before)) is

    the sum over people of (the sum of their couples' d)^2, less the sum of d^2, which that counts twice.

The root evens out the noise of rare events.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

_FEWEST_PEOPLE = 10


class Couples(NamedTuple):
    """`shares` [people, people] has e above its diagonal. `present` marks the people who came."""

    shares: sparse.csr_array
    present: np.ndarray

    @classmethod
    def of(cls, people: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> "Couples":
        """From each image's person, and the pairs of images that count, with the lower person first."""
        images = np.bincount(people, minlength=size)
        one, other = people[first], people[second]
        weights = 1 / (images[one] * images[other])
        return cls(sparse.csr_array((weights, (one, other)), shape=(size, size)), images > 0)

    @property
    def rate(self) -> float:
        return float(self.shares.sum()) / _couples_among(self.present)

    @property
    def scale(self) -> float:
        """What turns e - p into a residual."""
        return 1 / (_couples_among(self.present) * math.sqrt(self.rate))

    def residuals_by_person(self) -> np.ndarray:
        totals = self.shares.sum(axis=0) + self.shares.sum(axis=1)
        return self.scale * (totals - self.rate * (self.present.sum() - 1) * self.present)

    def product(self, other: "Couples") -> float:
        """The sum over couples of its residual times the other's."""
        common = self.present & other.present
        mine, theirs = (common @ (each.shares @ common.astype(float)) for each in (self, other))
        total = (self.shares * other.shares).sum() - other.rate * mine - self.rate * theirs
        return self.scale * other.scale * float(total + self.rate * other.rate * _couples_among(common))


def _couples_among(present: np.ndarray) -> int:
    return math.comb(int(present.sum()), 2)


class Rise(NamedTuple):
    """The rate is `factor` times what it was. Noise alone gives as much with this `chance`."""

    factor: float
    chance: float


def rise(now: Couples, before: Couples) -> Rise | None:
    """None if there is too little to compare."""
    people = int(min(now.present.sum(), before.present.sum()))
    if people < _FEWEST_PEOPLE or not now.rate or not before.rate:
        return None
    of_couples = now.product(now) + before.product(before) - 2 * now.product(before)
    of_people = np.sum((now.residuals_by_person() - before.residuals_by_person()) ** 2)
    variance = max(of_people - of_couples, of_couples)
    if variance <= 0:
        return None
    change = 2 * (math.sqrt(now.rate) - math.sqrt(before.rate))
    return Rise(now.rate / before.rate, float(special.stdtr(people - 1, -change / math.sqrt(variance))))
