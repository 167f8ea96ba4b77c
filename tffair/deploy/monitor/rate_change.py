"""Tests whether a rate over pairs of identities has risen from one window of time to another.

Mostly the same people come in both, and their look-alikes then cancel out. So the variance is that of the
difference, person by person. Let e be the share of an identity pair's comparisons that count, p its mean, and
W the number of identity pairs. A pair's residual in one window is (e - p) / (W sqrt(p)). With d the
difference of its two residuals, of which a missing one is 0, the variance of 2 (sqrt(p_now) - sqrt(p_before))
is

    the sum over people of (the sum of their pairs' d)^2, less the sum of d^2, which that counts twice.

The square root stabilises the variance of rare events.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from tffair.deploy.monitor.times import FEWEST_PEOPLE


class IdentityPairRates(NamedTuple):
    """`shares` [people, people] has e above its diagonal. `present` marks the people who came."""

    shares: sparse.csr_array
    present: np.ndarray

    @classmethod
    def of(cls, people: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> "IdentityPairRates":
        """From each image's person, and the pairs of images that count, with the lower person first."""
        images = np.bincount(people, minlength=size)
        one, other = people[first], people[second]
        weights = 1 / (images[one] * images[other])
        return cls(sparse.csr_array((weights, (one, other)), shape=(size, size)), images > 0)

    @property
    def rate(self) -> float:
        return float(self.shares.sum()) / _pairs_among(self.present)

    @property
    def scale(self) -> float:
        """What turns e - p into a residual."""
        return 1 / (_pairs_among(self.present) * math.sqrt(self.rate))

    def residuals_by_person(self) -> np.ndarray:
        totals = self.shares.sum(axis=0) + self.shares.sum(axis=1)
        return self.scale * (totals - self.rate * (self.present.sum() - 1) * self.present)

    def product(self, other: "IdentityPairRates") -> float:
        """The sum over identity pairs of its residual times the other's."""
        common = self.present & other.present
        mine, theirs = (common @ (each.shares @ common.astype(float)) for each in (self, other))
        total = (self.shares * other.shares).sum() - other.rate * mine - self.rate * theirs
        return self.scale * other.scale * float(total + self.rate * other.rate * _pairs_among(common))


def _pairs_among(present: np.ndarray) -> int:
    return math.comb(int(present.sum()), 2)


class Rise(NamedTuple):
    """The rate is `factor` times what it was. The `p_value` is one-sided."""

    factor: float
    p_value: float


def rise(now: IdentityPairRates, before: IdentityPairRates) -> Rise | None:
    """None if there is too little to compare."""
    people = int(min(now.present.sum(), before.present.sum()))
    if people < FEWEST_PEOPLE or not now.rate or not before.rate:
        return None
    of_pairs = now.product(now) + before.product(before) - 2 * now.product(before)
    of_people = np.sum((now.residuals_by_person() - before.residuals_by_person()) ** 2)
    variance = max(of_people - of_pairs, of_pairs)
    if variance <= 0:
        return None
    change = 2 * (math.sqrt(now.rate) - math.sqrt(before.rate))
    return Rise(now.rate / before.rate, float(special.stdtr(people - 1, -change / math.sqrt(variance))))
