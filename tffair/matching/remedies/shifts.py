"""Parts that lower a pair's score by the mean of its two faces' groups' shifts."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Faces, Labels, Ops, Part, Rows
from tffair.matching.remedies.regression import centre_and_radius, fit_ridge, principal_axes
from tffair.stack import logistic_regression

_LARGEST_LOGIT = 40.0


@dataclasses.dataclass(frozen=True, eq=False)
class Shift(Part):
    """`fit` leaves the `sizes` [groups, 1] at zero, since they have to be set on held-out pairs."""

    STAGE = "shift"

    sizes: np.ndarray

    def memberships(self, faces: Faces, ops: Ops = NUMPY) -> Rows:
        """How far each face counts as one of each group."""
        raise NotImplementedError

    def __call__(self, faces: Faces, ops: Ops = NUMPY) -> Faces:
        return faces.with_offset(self.memberships(faces, ops) @ self.sizes)


class KnownShift(Shift):
    NAME = "known_shift"
    DOES = "shifts a score by the two faces' groups, which it must be told"
    GROUP_USE = "known"

    @classmethod
    def fit(cls, faces: Faces, labels: Labels) -> "KnownShift":
        return cls(np.zeros((labels.group_count, 1)))

    def memberships(self, faces: Faces, ops: Ops = NUMPY) -> Rows:
        return faces.group


@dataclasses.dataclass(frozen=True, eq=False)
class InferredShift(Shift):
    """The estimate is a ridge regression, made a probability by a logistic one on held-out people."""

    NAME = "inferred_shift"
    DOES = "shifts a score by the two faces' groups, which it estimates internally"
    GROUP_USE = "inferred"

    slopes: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, faces: Faces, labels: Labels) -> "InferredShift":
        vectors, labels = faces.embedding[labels.groups >= 0], labels.take(labels.groups >= 0)
        slopes = np.zeros((vectors.shape[1], labels.group_count))
        intercepts, present = np.full(labels.group_count, -_LARGEST_LOGIT), np.unique(labels.groups)
        if len(present) > 1:
            centre, radius = centre_and_radius(vectors, labels.weights)
            axes = principal_axes(vectors - centre, labels.weights)[0] / radius
            ridge = fit_ridge((vectors - centre) @ axes, 1.0 * (labels.groups[:, None] == present), labels)
            model = logistic_regression(0.1, max_iter=1000).fit(ridge.held_out, labels.groups, labels.weights)
            # For two classes scikit-learn keeps the second one's logit alone.
            logits = np.pad(np.c_[model.coef_, model.intercept_], [(int(len(present) == 2), 0), (0, 0)]).T
            slopes[:, present] = axes @ ridge.slopes @ logits[:-1]
            intercepts[present] = ridge.intercepts @ logits[:-1] + logits[-1] - centre @ slopes[:, present]
        return cls(np.zeros((labels.group_count, 1)), slopes, intercepts)

    def memberships(self, faces: Faces, ops: Ops = NUMPY) -> Rows:
        odds = ops.exp(
            ops.clip(faces.embedding @ self.slopes + self.intercepts, -_LARGEST_LOGIT, _LARGEST_LOGIT)
        )
        return odds / ops.row_sum(odds)
