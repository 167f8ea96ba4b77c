"""Clusters of alike faces, which stand in for groups where there are no labels."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.cluster import vq

from tffair.audit.statistics.classes import Classes
from tffair.matching.metrics import unit_rows
from tffair.matching.remedies.base import Labels
from tffair.matching.remedies.regression import principal_axes

_PEOPLE_IN_EACH = 60
_MOST = 8
_FEWEST_PEOPLE = 8  # The mean of fewer could resemble one of them.
_SAMPLE = 3000
_AXES = 32
_STARTS = 5


class Neighbourhoods(NamedTuple):
    """A face is in that of the nearest of the `centroids`, seen from the `centre` along the `axes`."""

    centre: np.ndarray
    axes: np.ndarray
    centroids: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, labels: Labels) -> "Neighbourhoods":
        """By k-means, in which every person has about the same say. The largest comes first."""
        centre = np.average(vectors, axis=0, weights=labels.weights).astype(np.float32)
        directions = unit_rows(vectors - centre)
        axes, _ = principal_axes(directions, labels.weights, _AXES)
        places = directions @ axes
        rng = np.random.default_rng(0)
        sample = places[rng.choice(len(places), _SAMPLE, p=labels.weights / labels.weights.sum())]

        most = int(np.clip((labels.people.max() + 1) // _PEOPLE_IN_EACH, 2, _MOST))
        for count in range(most, 1, -1):
            centroids = _best_centroids(sample, count, rng)
            people = np.bincount(vq.vq(places, centroids)[0], labels.weights, count)
            if people.min() >= _FEWEST_PEOPLE:
                return cls(centre, axes, centroids[np.argsort(-people)])
        return cls(centre, axes, places.mean(axis=0, keepdims=True))

    def of(self, vectors: np.ndarray) -> Classes:
        places = unit_rows(vectors - self.centre) @ self.axes
        names = [f"neighbourhood {number + 1}" for number in range(len(self.centroids))]
        return Classes(vq.vq(places, self.centroids)[0], names)


def _best_centroids(sample: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # An empty cluster, which the caller refuses.
        starts = [sample[rng.choice(len(sample), count, replace=False)] for _ in range(_STARTS)]
        found = [vq.kmeans2(sample, start, iter=20, minit="matrix")[0] for start in starts]
    return min(found, key=lambda centroids: np.sum(vq.vq(sample, centroids)[1] ** 2))
