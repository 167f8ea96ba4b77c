"""What one encoder's embeddings look like, so that another encoder's of the same width are recognised.

An encoder hardly uses some directions, whoever the person and whatever the camera. Another encoder uses them
as much as any. So a profile keeps those directions, which resemble nobody, and the range of the lengths.
"""

import base64
import dataclasses
import math
from typing import TypedDict

import numpy as np

from tffair.matching.metrics import Metric, has_unit_length, unit_rows
from tffair.matching.remedies.base import NUMPY, Ops, Rows

# These are choices. The first three bound the profile's size and the time to fit it.
_MOST_AXES = 64
_MOST_COLUMNS = 512
_MOST_ROWS = 6000
_FOLDS = 4
_SHRINKAGE = 0.002  # In the mean variance.
_ROOM = 2.0  # A limit is this factor beyond what the encoder's own embeddings reach.
_UNIT_TOLERANCE = 0.05  # Of a squared length.
_TINY = 1e-20
UNUSUAL_SHARE = 0.05  # The monitor reports drift if many more than this are unusual.


class StoredProfile(TypedDict, total=False):
    """The arrays are little-endian float32, in base64. Older files lack `usual`."""

    centre: str
    axes: str
    by_direction: bool
    lengths: list[float]
    usual: float


@dataclasses.dataclass(frozen=True, eq=False)
class Profile:
    """The limits within which an embedding is familiar.

    Attributes:
        axes: [D, K], scaled so that a familiar embedding's squares along them add up to at most 1.
        by_direction: Whether embeddings are first scaled to unit length, as for the cosine.
        lengths: The shortest and the longest that are familiar beside 1. It is empty if any will do.
        usual: The sum of those squares that `UNUSUAL_SHARE` of new people like the fitted ones pass.
    """

    centre: np.ndarray
    axes: np.ndarray
    by_direction: bool
    lengths: list[float]
    usual: float | None = None

    @classmethod
    def fit(cls, embeddings: np.ndarray, people: np.ndarray, metric: Metric) -> "Profile":
        """The `embeddings` have the lengths that the encoder gave them. There must be several `people`."""
        step = len(embeddings) // _MOST_ROWS + 1
        vectors = np.asarray(embeddings[::step], float)
        folds = np.unique(people[::step], return_inverse=True)[1] % _FOLDS
        lengths = []
        by_direction = not metric.keeps_lengths
        if by_direction:
            if not has_unit_length(vectors):
                norms = np.linalg.norm(vectors, axis=1)
                lengths = [float(norms.min() / _ROOM), float(norms.max() * _ROOM)]
            vectors = unit_rows(vectors)

        own = np.empty(len(vectors))
        for fold in np.unique(folds):
            centre, axes = _unused_directions(vectors[folds != fold])
            own[folds == fold] = np.sum(((vectors[folds == fold] - centre) @ axes) ** 2, axis=1)
        centre, axes = _unused_directions(vectors)
        # What the same vectors would give after a random rotation, as those of another training run would.
        rotated = np.mean(vectors**2) * np.sum(axes**2) + np.sum((centre @ axes) ** 2)
        limit = max(math.sqrt(np.median(own) * rotated), _ROOM * float(np.quantile(own, 0.99)), _TINY)
        axes /= math.sqrt(limit)
        usual = float(np.quantile(own, 1 - UNUSUAL_SHARE)) / limit
        return cls(centre.astype(np.float32), axes.astype(np.float32), by_direction, lengths, usual)

    def _squares(self, embeddings: Rows, ops: Ops) -> Rows:
        vectors = ops.unit(embeddings) if self.by_direction else embeddings
        places = (vectors - self.centre) @ self.axes
        return ops.row_sum(places * places)

    def are_unusual(self, embeddings: np.ndarray) -> np.ndarray:
        """Another population or camera makes the same encoder use those directions a little more."""
        return self._squares(np.asarray(embeddings, np.float32), NUMPY)[:, 0] > self.usual

    def strangeness(self, embeddings: Rows, ops: Ops = NUMPY) -> Rows:
        """A column, which is above 1 for an embedding that looks like another encoder's."""
        found = self._squares(embeddings, ops)
        if not self.lengths:
            return found
        shortest, longest = self.lengths
        squares = ops.row_sum(embeddings * embeddings)
        out_of_range = ops.maximum(squares / longest**2, squares / -(shortest**2) + 2.0)
        off_unit = (squares - 1.0) / _UNIT_TOLERANCE
        return ops.maximum(found, ops.minimum(out_of_range, off_unit * off_unit))

    def made_familiar(self, embeddings: np.ndarray) -> np.ndarray:
        """Moves any vectors to where this encoder's lie, so that an export can be checked with them."""
        directions = unit_rows(self.axes.T)
        shared = self.centre @ directions.T @ directions
        own = embeddings - embeddings @ directions.T @ directions
        if self.by_direction:
            own = unit_rows(own) * math.sqrt(max(1 - float(shared @ shared), 0))
        return (shared + own).astype(np.float32)

    def share_unfamiliar(self, embeddings: np.ndarray) -> float:
        sample = np.asarray(embeddings[:: len(embeddings) // _MOST_ROWS + 1], np.float32)
        return float(np.mean(self.strangeness(sample) > 1))

    def as_json(self) -> StoredProfile:
        stored = StoredProfile(
            centre=_encoded(self.centre),
            axes=_encoded(self.axes),
            by_direction=self.by_direction,
            lengths=self.lengths,
        )
        return stored if self.usual is None else {**stored, "usual": self.usual}

    @classmethod
    def of_json(cls, stored: StoredProfile) -> "Profile":
        centre = _decoded(stored["centre"])
        axes = _decoded(stored["axes"]).reshape(len(centre), -1)
        return cls(centre, axes, stored["by_direction"], stored["lengths"], stored.get("usual"))


def _unused_directions(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the axes of least variance, each divided by its deviation."""
    centre = vectors.mean(axis=0)
    centred = (vectors - centre)[:, :_MOST_COLUMNS]
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    count = min(_MOST_AXES, len(variances) // 2)
    floor = _SHRINKAGE * max(variances.mean(), _TINY)
    axes = np.zeros((len(centre), count))
    axes[:_MOST_COLUMNS] = directions[:, :count] / np.sqrt(variances[:count].clip(0) + floor)
    return centre, axes


def _encoded(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def _decoded(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4")
