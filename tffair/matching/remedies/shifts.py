"""Parts that lower a pair's score by the mean of its two faces' classes' shifts."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tffair.matching.remedies.base import NUMPY, Labels, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.regression import TINY, principal_axes

MOST_POOLED = 5  # Enrolled photographs. A choice, since few data sets have more for enough people.
_LARGEST_LOGIT = 40.0  # Far within float32 after `exp`.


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
    """It estimates each face's class from its embedding, by a linear discriminant."""

    SOFTNESS: ClassVar[float]  # The discriminant's shrinkage. Both values are choices.

    slopes: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "Shift":
        estimate = _fit_discriminant(faces.embedding, labels, cls.SOFTNESS)
        return cls(*_at_rest(labels.group_count), *estimate)

    def memberships(self, faces: RemediedFaces, ops: Ops = NUMPY) -> Rows:
        return soft_memberships(faces.embedding, self.slopes, self.intercepts, ops)


class InferredShift(_EstimatedShift):
    NAME = "inferred_shift"
    DOES = "shifts a score by the two faces' groups, which it estimates internally"
    GROUP_USE = "inferred"
    SOFTNESS = 0.7


class LocalShift(_EstimatedShift):
    """It is fitted on labels that have the clusters in place of the groups."""

    NAME = "local_shift"
    DOES = "shifts a score by the two faces' clusters of similar faces"
    SOFTNESS = 2.0


def _fit_discriminant(
    embeddings: np.ndarray, labels: Labels, shrinkage: float
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and the intercepts of the groups' logits. Faces without a group are left out.

    The `shrinkage` is in the mean variance within the groups. More of it makes the memberships softer.
    """
    count = labels.group_count
    known = labels.groups >= 0
    embeddings, codes, weights = embeddings[known], labels.groups[known], labels.weights[known]
    if not known.any():
        return np.zeros((embeddings.shape[1], count)), np.zeros(count)
    shares = ((codes[:, None] == np.arange(count)) * weights[:, None]).astype(np.float32)
    means = shares.T @ embeddings / np.maximum(shares.sum(axis=0), TINY)[:, None]
    residuals = embeddings - means[codes]
    axes, variances = principal_axes(residuals, weights)
    mean_variance = max(float(np.average(np.mean(residuals**2, axis=1), weights=weights)), TINY)

    centre = np.average(embeddings, axis=0, weights=weights)
    apart = means - centre
    damped = apart - (apart @ axes * (variances / (variances + shrinkage))) @ axes.T
    slopes = damped.T / (shrinkage * mean_variance)
    priors = shares.sum(axis=0) / weights.sum()
    intercepts = np.log(np.maximum(priors, TINY)) - np.sum((centre + apart / 2) * slopes.T, axis=1)
    return slopes * (priors > 0), np.where(priors > 0, intercepts, -_LARGEST_LOGIT)


def soft_memberships(embeddings: Rows, slopes: np.ndarray, intercepts: np.ndarray, ops: Ops) -> Rows:
    return ops.softmax(embeddings @ slopes + intercepts, _LARGEST_LOGIT)
