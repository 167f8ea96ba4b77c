"""Signs of a poor photograph in its embedding. Many encoders give such a photograph a shorter one."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Labels, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.regression import centre_and_radius, fit_ridge, principal_axes, within_people

# These are choices. Stored runs depend on them.
MOST_RETAKEN = 0.5
_RETAKEN_SHARES = np.linspace(0, MOST_RETAKEN, 51)  # In steps of 1%.
_UNIT_TOLERANCE = 0.002  # A length so near to 1 has been normalised.
_LEAST_VARIATION = 0.01  # Of the mean length. Lengths that vary less say nothing.
_MOST_LENIENT = 1.0  # In deviations of the lengths. A worse photograph earns no further allowance.
_FARTHEST = 2.5  # In those deviations. An outlier counts for no more.


def length_frame(lengths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Their mean, and 1 over their deviation. That is zero if they hardly vary."""
    mean = np.average(lengths[:, 0], weights=weights)
    deviation = np.sqrt(np.average((lengths[:, 0] - mean) ** 2, weights=weights))
    return np.array([mean, 1 / deviation if deviation > _LEAST_VARIATION * mean else 0])


def standard_lengths(lengths: Rows, frame: np.ndarray, ops: Ops) -> Rows:
    """A vector that was scaled to length 1 has lost its own, and counts as an average one."""
    off_unit = (lengths - 1.0) / _UNIT_TOLERANCE
    is_known = ops.clip(off_unit * off_unit - 1.0, 0.0, 1.0)
    return ops.clip((lengths - float(frame[0])) * float(frame[1]), -_FARTHEST, _FARTHEST) * is_known


@dataclasses.dataclass(frozen=True, eq=False)
class LengthOffset(Part):
    """Good photographs of one person score high, so they can spare what poor ones are allowed.

    Attributes:
        frame: That of the lengths.
        slope: The offset for a length that is one deviation above the mean. It is set on held-out pairs.
    """

    NAME = "length"
    STAGE = "length"
    DOES = "asks more of good photographs than of poor ones, which it tells apart by the embeddings' lengths"

    frame: np.ndarray
    slope: np.ndarray

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "LengthOffset":
        assert faces.length is not None
        return cls(length_frame(faces.length, labels.weights), np.zeros(1))

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        slope = float(self.slope[0])
        offsets = standard_lengths(faces.length, self.frame, ops) * slope
        return faces.with_offset(ops.maximum(offsets, -_MOST_LENIENT * abs(slope)))


@dataclasses.dataclass(frozen=True, eq=False)
class Quality:
    """Predicts how much better or worse a photograph matches its person than their others do.

    It learns from differences within people, so that it judges the photograph and not who is in it.

    Attributes:
        frame: That of the lengths.
        slopes: Those of the embedding, and then of its standard length.
        limits: The qualities below which 0%, 1%, and so on of the fitting people's photographs lie.
    """

    frame: np.ndarray
    slopes: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels, own_scores: np.ndarray) -> "Quality":
        """`own_scores` has each face's mean score against its person's other faces, or NaN."""
        assert faces.length is not None
        frame = length_frame(faces.length, labels.weights)
        paired = np.isfinite(own_scores)
        own, own_labels = faces.take(paired), labels.take(paired)
        centre, radius = centre_and_radius(own.embedding, own_labels.weights)
        axes = principal_axes(own.embedding - centre, own_labels.weights)[0] / radius
        features = np.hstack([own.embedding @ axes, standard_lengths(own.length, frame, NUMPY)])
        targets, _ = within_people(own_scores[paired, None], own_labels.people)
        fitted = fit_ridge(features, targets, own_labels).slopes
        slopes = np.vstack([axes @ fitted[:-1], fitted[-1:]]).astype(np.float32)
        qualities = cls(frame, slopes, np.empty(0)).of(faces)

        order = np.argsort(qualities)
        shares = np.cumsum(labels.weights[order]) / labels.weights.sum()
        return cls(frame, slopes, np.interp(_RETAKEN_SHARES, shares, qualities[order]))

    def of(self, faces: RemediedFaces) -> np.ndarray:
        features = np.hstack([faces.embedding, standard_lengths(faces.length, self.frame, NUMPY)])
        return (features @ self.slopes)[:, 0]

    def are_poor(self, faces: RemediedFaces, share: float) -> np.ndarray:
        """Whether each would have been among that worst `share` of the fitting people's photographs."""
        return self.of(faces) < np.interp(share, _RETAKEN_SHARES, self.limits)
