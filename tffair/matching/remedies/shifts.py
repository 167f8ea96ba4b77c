"""Parts that lower a pair's score by the mean of its two faces' classes' shifts."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tffair.matching.remedies.base import NUMPY, Labels, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.memberships import fit_discriminant, memberships
from tffair.matching.remedies.regression import TINY

MOST_POOLED = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Shift(Part):
    """`fit` leaves these at zero, since they have to be set on held-out pairs.

    Attributes:
        sizes: [classes, `MOST_POOLED`]. Column n is for a face that pools n + 1 photographs.
        stretches: [classes, 1]. A class's scores are first multiplied by 1 plus this. So the classes can meet
            at two thresholds: that for pairs, and the higher one for searches.
    """

    STAGE = "shift"

    sizes: np.ndarray
    stretches: np.ndarray

    def memberships(self, faces: RemediedFaces, ops: Ops = NUMPY) -> Rows:
        """How far each face counts as one of each class."""
        raise NotImplementedError

    def for_pooled(self, count: int) -> "Shift":
        return dataclasses.replace(self, sizes=self.sizes[:, [count - 1]])

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        members = self.memberships(faces, ops)
        if self.stretches.any():
            faces = faces.stretched(members @ self.stretches + 1.0)
        return faces.with_offset(members @ self.sizes[:, :1])


def _at_rest(classes: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((classes, MOST_POOLED)), np.zeros((classes, 1))


class KnownShift(Shift):
    NAME = "known_shift"
    DOES = "shifts a score by the two faces' groups, which it must be told"
    GROUP_USE = "known"

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "KnownShift":
        return cls(*_at_rest(labels.group_count))

    def memberships(self, faces: RemediedFaces, ops: Ops = NUMPY) -> Rows:
        return faces.group

    def for_unknown(self, thresholds: Sequence[float]) -> "UnknownShift":
        """The strictest of its groups' shifts, for the faces that it leaves as they are.

        With stretches, which group is the strictest depends on the score. So this one meets the strictest at
        the lowest and the highest score that reaches one of the `thresholds`, and lies below all in between.
        """
        sizes = self.sizes[:, :1]
        reaching = (np.array(thresholds) + sizes) / (1 + self.stretches)
        ends = np.array([reaching.min(), reaching.max()])
        changes = np.min(self.stretches * ends - sizes, axis=0)
        stretch = (changes[1] - changes[0]) / max(ends[1] - ends[0], TINY)
        size = stretch * ends[0] - changes[0]
        return UnknownShift(np.array([[size]]), np.array([[stretch]]))


class UnknownShift(Shift):
    """Its one class has the faces of no known group. It follows from a `KnownShift`, and is not stored."""

    def memberships(self, faces: RemediedFaces, ops: Ops = NUMPY) -> Rows:
        return ops.row_sum(faces.group) * -1.0 + 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class _EstimatedShift(Shift):
    SOFTNESS: ClassVar[float]

    slopes: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "Shift":
        estimate = fit_discriminant(
            faces.embedding, labels.groups, labels.group_count, labels.weights, cls.SOFTNESS
        )
        return cls(*_at_rest(labels.group_count), *estimate)

    def memberships(self, faces: RemediedFaces, ops: Ops = NUMPY) -> Rows:
        return memberships(faces.embedding, self.slopes, self.intercepts, ops)


class InferredShift(_EstimatedShift):
    NAME = "inferred_shift"
    DOES = "shifts a score by the two faces' groups, which it estimates internally"
    GROUP_USE = "inferred"
    SOFTNESS = 0.7


class LocalShift(_EstimatedShift):
    """It is fitted on labels that have the clusters in place of the groups."""

    NAME = "local_shift"
    DOES = "shifts a score by the two faces' clusters of alike faces"
    SOFTNESS = 2.0
