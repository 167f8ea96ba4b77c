"""Centring and whitening, with a mean and axes for each neighbourhood of the embeddings."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Faces, Labels, Ops, Part
from tffair.matching.remedies.memberships import class_means, fit_discriminant, memberships
from tffair.matching.remedies.regression import principal_axes, within_people

_AXES = 32  # Of each neighbourhood, which lie among those that all share.
_SHARED_AXES = 128
_SHRINKAGE = 2  # In the mean variance within people.
_SOFTNESS = 8
_BORROWED = 0.1  # Every face has this share in every neighbourhood's axes.
_MOST_ROWS = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class LocalGeometry(Part):
    """A face takes each neighbourhood's mean and damping as far as it belongs there.

    Attributes:
        slopes, intercepts: Those of the memberships.
        means: [neighbourhoods, D].
        axes: [D, K], those of all the neighbourhoods side by side.
        shares: [neighbourhoods, K], how much of each axis a member loses.
    """

    NAME = "local"
    STAGE = "origin"
    DOES = (
        "subtracts the mean of a face's neighbourhood among the embeddings, and damps the directions in "
        "which one person's images differ most there"
    )

    slopes: np.ndarray
    intercepts: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, faces: Faces, labels: Labels) -> "LocalGeometry":
        codes = np.unique(labels.neighbourhoods, return_inverse=True)[1]
        count = codes.max() + 1
        slopes, intercepts = fit_discriminant(faces.embedding, codes, count, labels.weights, _SOFTNESS)
        members = memberships(faces.embedding, slopes, intercepts, NUMPY).astype(np.float32)
        means = class_means(faces.vector, members * labels.weights[:, None]).astype(np.float32)

        changes, weights = within_people(NUMPY.unit(faces.vector - members @ means), labels.people)
        some = np.flatnonzero(changes.any(axis=1))
        some = some[:: len(some) // _MOST_ROWS + 1] if len(some) else np.arange(len(changes))
        shared_axes, _ = principal_axes(changes[some], weights[some], _SHARED_AXES)
        places = changes[some] @ shared_axes
        axes = []
        shares = []
        for number in range(count):
            own_weights = weights[some] * (members[some, number] + _BORROWED)
            own_axes, variances = principal_axes(places, own_weights, _AXES)
            damping = 1 - np.sqrt((variances[-1] + _SHRINKAGE) / (variances + _SHRINKAGE))
            axes.append(shared_axes @ own_axes)
            shares.append(np.outer(np.arange(count) == number, damping))
        return cls(slopes, intercepts, means, np.hstack(axes), np.hstack(shares))

    def __call__(self, faces: Faces, ops: Ops = NUMPY) -> Faces:
        members = memberships(faces.embedding, self.slopes, self.intercepts, ops)
        centred = faces.vector - members @ self.means
        lost = (centred @ self.axes) * (members @ self.shares)
        return faces._replace(is_distance=False).with_vector(centred - lost @ self.axes.T, ops)
