"""The part `local` as runs of format 3 hold it. `debias` no longer fits it."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Ops, Part, RemediedFaces
from tffair.matching.remedies.memberships import memberships


@dataclasses.dataclass(frozen=True, eq=False)
class WhitenedClusters(Part):
    """A face takes each cluster's mean and damping as far as it belongs there.

    Attributes:
        slopes, intercepts: Those of the memberships.
        means: [clusters, D].
        axes: [D, K], those of all the clusters side by side.
        shares: [clusters, K], how much of each axis a member loses.
    """

    NAME = "local"
    STAGE = "origin"

    slopes: np.ndarray
    intercepts: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    shares: np.ndarray

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        members = memberships(faces.embedding, self.slopes, self.intercepts, ops)
        centred = faces.vector - members @ self.means
        lost = (centred @ self.axes) * (members @ self.shares)
        return faces._replace(is_distance=False).with_vector(centred - lost @ self.axes.T, ops)
