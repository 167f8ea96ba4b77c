"""Adaptive cohort normalisation, with the cohort distilled into a small function."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Labels, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.centroids import Centroids, FittedCentroids, Nearness
from tffair.matching.remedies.regression import TINY, centre_and_radius, fit_ridge, principal_axes

# These are choices. Stored runs depend on the last three.
_COHORT = 2000  # Faces. It bounds the matrix of their scores.
_NEAREST_SHARE = 0.03  # A wider share would measure a minority's distance from the majority.
_FEWEST_NEAREST = 10  # Fewer would give a noisy deviation.
_MOST_AXES = 128
_DEVIATION_RANGE = (0.002, 0.998)  # No prediction passes these quantiles of the cohort's own.
_SHARPNESSES = (1.0, 2.0, 4.0)
_SQUARED_AXES = 32
_SQUARE_SCALE = 3  # A square varies less than its root does, and would otherwise be penalised more.


def choose_cohort(labels: Labels) -> tuple[np.ndarray, int]:
    """The rows of a cohort in which every person has about the same share, and how many count as nearest."""
    rows = labels.sample(_COHORT)
    others = len(rows) - np.bincount(labels.people[rows]).max()
    return rows, min(max(round(_NEAREST_SHARE * len(rows)), _FEWEST_NEAREST), others)


def top_statistics(scores: np.ndarray, nearest: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the population deviation of each row's highest scores, as columns."""
    top = np.partition(scores, -nearest, axis=1)[:, -nearest:]
    return top.mean(axis=1, keepdims=True), top.std(axis=1, keepdims=True)


def normalised(faces: RemediedFaces, mean: Rows, deviation: Rows) -> RemediedFaces:
    """Adaptive S-norm: the mean of (score - mean) / deviation over a pair's two faces."""
    return faces._replace(weight=(deviation * 0.0 + 1.0) / deviation, offset=mean / deviation)


@dataclasses.dataclass(frozen=True, eq=False)
class AxesCohort(Part):
    """Predicts a face's `top_statistics` against impostors from its place along the cohort's principal axes.

    Runs of format 3 hold it as it is.

    Attributes:
        frame: The vectors' radius, and the lowest and the highest log deviation that it may predict.
        slopes, intercepts: Those of the mean and of the log deviation.
    """

    NAME = "cohort"
    STAGE = "scores"
    DOES = "measures a score against those that impostors would get with the same two faces"

    centre: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    frame: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray

    def _features(self, faces: RemediedFaces, ops: Ops) -> Rows:
        """The last is the deviation of the face's scores against the whole cohort, but for a factor."""
        centred = (faces.vector - self.centre) / float(self.frame[0])
        places = centred @ self.axes
        squares = places * places
        leading = np.eye(len(self.variances), _SQUARED_AXES, dtype=np.float32)[:, : len(self.variances)]
        deviation = ops.sqrt(squares @ self.variances + TINY)
        leading_squares = squares @ leading * _SQUARE_SCALE
        squared_radius = ops.row_sum(centred * centred)
        return ops.join([places, leading_squares, squared_radius, deviation * _SQUARE_SCALE])

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        features = self._features(faces, ops)
        mean, log = (features @ self.slopes[:, [n]] + float(self.intercepts[n]) for n in range(2))
        return normalised(faces, mean, ops.exp(ops.clip(log, *self.frame[1:].tolist())))


@dataclasses.dataclass(frozen=True, eq=False)
class CohortNormalisation(AxesCohort):
    """It also sees how near the face lies to the `Centroids`, whose fields these are."""

    origin: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "CohortNormalisation":
        fitted = FittedCentroids.of(faces, labels)
        cohort, nearest = choose_cohort(labels)
        faces, labels = faces.take(cohort), labels.take(cohort)
        scores = faces.scores(faces)
        scores[labels.people[:, None] == labels.people] = -np.inf
        means, deviations = top_statistics(scores, nearest)

        centre, radius = centre_and_radius(faces.vector, labels.weights)
        logs = np.log(np.maximum(deviations, 1e-4 * radius**2))
        frame = np.r_[radius, np.quantile(logs, _DEVIATION_RANGE)]
        axes, variances = principal_axes(faces.vector - centre, labels.weights, _MOST_AXES)
        part = cls(centre, axes, variances[:, None], frame, np.empty(0), np.empty(0), *fitted.centroids)
        nearness = Nearness._make(each[cohort] for each in fitted.nearness)
        features = part._with_nearness(faces, nearness, NUMPY)
        slopes, intercepts, _ = fit_ridge(features, np.hstack([means, logs]), labels)
        return dataclasses.replace(part, slopes=slopes, intercepts=intercepts)

    def _features(self, faces: RemediedFaces, ops: Ops) -> Rows:
        centroids = Centroids(self.origin, self.means, self.scales)
        return self._with_nearness(faces, centroids.nearness(centroids.directions(faces, ops)), ops)

    def _with_nearness(self, faces: RemediedFaces, nearness: Nearness, ops: Ops) -> Rows:
        """A long centroid is that of people who look much alike."""
        lengths = np.linalg.norm(self.means, axis=1, keepdims=True)
        features = [super()._features(faces, ops)]
        for sharpness in _SHARPNESSES:
            shares = nearness.shares(sharpness, ops) * _SQUARE_SCALE
            features += [ops.row_sum(shares * nearness.products), shares @ lengths]
        return ops.join(features)
