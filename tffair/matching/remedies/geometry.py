"""Parts that move the vectors."""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Labels, Ops, Part, RemediedFaces
from tffair.matching.remedies.centroids import Centroids, FittedCentroids
from tffair.matching.remedies.regression import principal_axes, within_people

# These are choices.
_SHRINKAGE = 2  # In the mean variance within people.
_NUISANCE_AXES = 2  # More would take more of the identity with them.
_SHARPNESS = 3.0  # Of the softmax over the centroids. Stored runs depend on it.


@dataclasses.dataclass(frozen=True, eq=False)
class Centring(Part):
    NAME = "centre"
    STAGE = "origin"
    DOES = "subtracts the mean face, and compares directions from there"

    mean: np.ndarray

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "Centring":
        return cls(np.average(faces.vector, axis=0, weights=labels.weights))

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        return faces._replace(is_distance=False).with_vector(faces.vector - self.mean, ops)


@dataclasses.dataclass(frozen=True, eq=False)
class LocalCentring(Part):
    """Its fields are those of `Centroids`."""

    NAME = "local"
    STAGE = "origin"
    DOES = "subtracts the mean of the faces that are most like this one, and compares directions from there"

    origin: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit_and_apply(cls, faces: RemediedFaces, labels: Labels) -> tuple["LocalCentring", RemediedFaces]:
        centroids, directions, own, nearness = FittedCentroids.of(faces, labels)
        shares = nearness.shares(_SHARPNESS, NUMPY)
        own_share = shares[np.arange(len(own)), labels.alike, None]
        local_means = shares @ centroids.means + own_share * (own - centroids.means[labels.alike])
        return cls(*centroids), faces._replace(is_distance=False).with_vector(directions - local_means, NUMPY)

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        centroids = Centroids(self.origin, self.means, self.scales)
        directions = centroids.directions(faces, ops)
        local_means = centroids.nearness(directions).shares(_SHARPNESS, ops) @ self.means
        return faces._replace(is_distance=False).with_vector(directions - local_means, ops)


@dataclasses.dataclass(frozen=True, eq=False)
class _Damping(Part):
    """Takes away these `shares` of the vectors' components along the `axes`."""

    axes: np.ndarray
    shares: np.ndarray

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        return faces.with_vector(faces.vector - faces.vector @ self.axes @ (self.axes * self.shares).T, ops)


class Whitening(_Damping):
    """Within-class covariance normalisation, shrunk towards doing nothing."""

    NAME = "whiten"
    DOES = "damps the directions in which one person's images differ most"

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "Whitening":
        axes, variances = principal_axes(*within_people(faces.vector, labels.people))
        return cls(axes, 1 - np.sqrt(_SHRINKAGE / (variances + _SHRINKAGE)))


class NuisanceRemoval(_Damping):
    """Regresses each person's changes on the changes of the nuisance, and removes the fit's leading axes."""

    NAME = "nuisance"
    DOES = "removes the directions in which a person's images move with a nuisance, such as age"

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "NuisanceRemoval":
        known = np.isfinite(labels.nuisance).all(axis=1)
        changes, weights = within_people(faces.vector[known], labels.people[known])
        terms, _ = within_people(labels.nuisance[known], labels.people[known])
        roots = np.sqrt(weights)[:, None]
        explained = terms @ np.linalg.lstsq(terms * roots, changes * roots, rcond=1e-6)[0]
        axes, variances = (each[..., :_NUISANCE_AXES] for each in principal_axes(explained, weights))
        return cls(axes, variances > 1e-6)
