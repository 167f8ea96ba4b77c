"""Adaptive cohort normalisation, with the cohort distilled into a small function."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Faces, Labels, Ops, Part, Rows
from tffair.matching.remedies.regression import TINY, centre_and_radius, fit_ridge, principal_axes

_COHORT = 1500
_NEAREST_SHARE = 0.08
_FEWEST_NEAREST = 10
_MOST_FITTED = 3000
_SQUARED_AXES = 32
_SQUARE_SCALE = 3  # A square varies less than its root does, and would otherwise be penalised more.


def choose_cohort(labels: Labels) -> tuple[np.ndarray, int]:
    """The rows of a cohort in which every person has about the same share, and how many count as nearest."""
    rows = labels.sample(_COHORT)
    strangers = len(rows) - np.bincount(labels.people[rows]).max()
    return rows, min(max(round(_NEAREST_SHARE * len(rows)), _FEWEST_NEAREST), strangers)


def top_statistics(scores: np.ndarray, nearest: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the population deviation of each row's highest scores, as columns."""
    top = np.partition(scores, -nearest, axis=1)[:, -nearest:]
    return top.mean(axis=1, keepdims=True), top.std(axis=1, keepdims=True)


def normalised(faces: Faces, mean: Rows, deviation: Rows) -> Faces:
    """Adaptive S-norm: the mean of (score - mean) / deviation over a pair's two faces."""
    return faces._replace(weight=(deviation * 0.0 + 1.0) / deviation, offset=mean / deviation)


@dataclasses.dataclass(frozen=True, eq=False)
class CohortNormalisation(Part):
    """Predicts a face's `top_statistics` against strangers from its place along the cohort's principal axes.

    Attributes:
        frame: The vectors' radius, and the lowest and the highest log deviation that it may predict.
        slopes, intercepts: Those of the mean and of the log deviation.
    """

    NAME = "cohort"
    STAGE = "scores"
    DOES = "measures a score against those that strangers would get with the same two faces"

    centre: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    frame: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, faces: Faces, labels: Labels) -> "CohortNormalisation":
        some = labels.sample(_MOST_FITTED)
        faces, labels = faces.take(some), labels.take(some)
        cohort, nearest = choose_cohort(labels)
        scores = faces.scores(faces.take(cohort))
        scores[labels.people[:, None] == labels.people[cohort]] = -np.inf
        means, deviations = top_statistics(scores, nearest)
        centre, radius = centre_and_radius(faces.vector, labels.weights)
        logs = np.log(np.maximum(deviations, 1e-4 * radius**2))
        frame = np.r_[radius, np.quantile(logs, [0.002, 0.998])]
        axes, variances = principal_axes(faces.vector - centre, labels.weights)
        part = cls(centre, axes, variances[:, None], frame, np.empty(0), np.empty(0))
        slopes, intercepts, _ = fit_ridge(part._features(faces, NUMPY), np.hstack([means, logs]), labels)
        return dataclasses.replace(part, slopes=slopes, intercepts=intercepts)

    def _features(self, faces: Faces, ops: Ops) -> Rows:
        """The last is the deviation of the face's scores against the whole cohort, but for a factor."""
        centred = (faces.vector - self.centre) / float(self.frame[0])
        places = centred @ self.axes
        squares = places * places
        leading = np.eye(len(self.variances), _SQUARED_AXES, dtype=np.float32)[:, : len(self.variances)]
        deviation = ops.sqrt(squares @ self.variances + TINY)
        return ops.join(
            [
                places,
                squares @ leading * _SQUARE_SCALE,
                ops.row_sum(centred * centred),
                deviation * _SQUARE_SCALE,
            ]
        )

    def __call__(self, faces: Faces, ops: Ops = NUMPY) -> Faces:
        features = self._features(faces, ops)
        mean, log = (features @ self.slopes[:, [n]] + float(self.intercepts[n]) for n in range(2))
        return normalised(faces, mean, ops.exp(ops.clip(log, *self.frame[1:].tolist())))
