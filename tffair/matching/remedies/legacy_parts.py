"""Parts that older runs hold and `debias` no longer fits. The adapters gained nothing on new people."""

import dataclasses
import functools

import numpy as np

from tffair.matching.remedies.base import NUMPY, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.shifts import soft_memberships

_STEEP = 1e12  # Any lead in a float32 score becomes a whole step.


@dataclasses.dataclass(frozen=True, eq=False)
class Adapter(Part):
    """x + [x, ReLU(x A + a)] W + b, on standardised vectors."""

    STAGE = "origin"

    centre: np.ndarray
    radius: np.ndarray
    hidden: np.ndarray
    hidden_bias: np.ndarray
    change: np.ndarray
    change_bias: np.ndarray

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        adapted = self._adapt((faces.vector - self.centre) / self.radius, faces, ops)
        return faces.with_vector(adapted * self.radius + self.centre, ops)

    def _adapt(self, x: Rows, faces: RemediedFaces, ops: Ops) -> Rows:
        hidden = ops.maximum(x @ self.hidden + self.hidden_bias, 0.0)
        return x + ops.join([x, hidden]) @ self.change + self.change_bias


class CosFaceAdapter(Adapter):
    NAME = "cosface"
    DOES = "is a small network, trained on pairs with one margin"


class AdaFaceAdapter(Adapter):
    NAME = "adaface"
    DOES = "is a small network, trained with AdaFace's loss"


class CifpAdapter(Adapter):
    NAME = "cifp"
    DOES = "is a small network, trained with CIFP's loss"


class RlRbnAdapter(Adapter):
    NAME = "rlrbn"
    DOES = "is a small network, trained with the margins that RL-RBN chose for the groups"


@dataclasses.dataclass(frozen=True, eq=False)
class DalAdapter(Adapter):
    NAME = "dal"
    DOES = "is a small network, from whose output DAL subtracts the part that moves with a nuisance"

    kernel1: np.ndarray
    bias1: np.ndarray
    kernel2: np.ndarray
    bias2: np.ndarray

    def _adapt(self, x: Rows, faces: RemediedFaces, ops: Ops) -> Rows:
        x = super()._adapt(x, faces, ops)
        hidden = ops.maximum(x @ self.kernel1 + self.bias1, 0.0)
        return x - ops.maximum(hidden @ self.kernel2 + self.bias2, 0.0) + 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class GacAdapter(Adapter):
    """The masks and gates have a row for each group. The rest is the classifier, BatchNorms folded."""

    NAME = "gac"
    DOES = "is a small network with masks and gates for each face's group, which it estimates internally"
    GROUP_USE = "inferred"

    hidden_masks: np.ndarray
    change_masks: np.ndarray
    gates: np.ndarray
    kernel1: np.ndarray
    bias1: np.ndarray
    kernel2: np.ndarray
    bias2: np.ndarray

    def _adapt(self, x: Rows, faces: RemediedFaces, ops: Ops) -> Rows:
        scores = ops.maximum(faces.vector @ self.kernel1 + self.bias1, 0.0) @ self.kernel2 + self.bias2
        columns = np.eye(len(self.gates), dtype=np.float32)[..., None]
        highest = functools.reduce(ops.maximum, (scores @ column for column in columns))
        group = ops.maximum((scores - highest) * _STEEP + 1.0, 0.0)
        group = group / ops.row_sum(group)
        hidden = ops.maximum(x * (group @ self.hidden_masks) @ self.hidden + self.hidden_bias, 0.0)
        change = ops.join([x, hidden]) * (group @ self.change_masks) @ self.change + self.change_bias
        return (x + change) * (group @ self.gates)


@dataclasses.dataclass(frozen=True, eq=False)
class WhitenedClusters(Part):
    """The part `local` in format 3. A face takes each cluster's mean and damping as far as it belongs there.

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
        members = soft_memberships(faces.embedding, self.slopes, self.intercepts, ops)
        centred = faces.vector - members @ self.means
        lost = (centred @ self.axes) * (members @ self.shares)
        return faces._replace(is_distance=False).with_vector(centred - lost @ self.axes.T, ops)


ADAPTERS: list[type[Part]] = [
    CosFaceAdapter,
    AdaFaceAdapter,
    CifpAdapter,
    RlRbnAdapter,
    DalAdapter,
    GacAdapter,
]
