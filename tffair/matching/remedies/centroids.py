"""A cohort that holds nobody's face: the means of small sets of similar people.

This is microaggregation (Domingo-Ferrer and Mateo-Sanz, 2002). Each person is in one set, so no two means
differ by one person. The tightest sets are formed first, so a minority of ten has a centroid of its own.
"""

from typing import NamedTuple

import numpy as np

from tffair.matching.metrics import unit_rows
from tffair.matching.remedies.base import NUMPY, Labels, Ops, RemediedFaces, Rows
from tffair.matching.remedies.regression import TINY, means_by

FEWEST_PEOPLE = 8  # A choice. The mean of fewer could resemble one of them.
_MOST_SEEDS = 2500  # People who start the sets. It bounds the matrix of their cosines.
_LARGEST_LOGIT = 80.0  # Its exponential still fits in float32.


def alike_sets(embeddings: np.ndarray, people: np.ndarray, size: int = FEWEST_PEOPLE) -> np.ndarray:
    """The number of each face's set. A set has `size` people or more, unless all of them are fewer."""
    means = means_by(embeddings, people)
    directions = unit_rows(means - means.mean(axis=0))
    step = len(directions) // _MOST_SEEDS + 1
    seeds = directions[::step]
    if len(seeds) <= 2 * size:
        return np.zeros(len(people), int)
    cosines = seeds @ seeds.T
    near = np.argpartition(cosines, -2 * size, axis=1)[:, -2 * size :]
    closeness = np.take_along_axis(cosines, near, axis=1)
    near = np.take_along_axis(near, np.argsort(-closeness, axis=1), axis=1)
    tightness = np.sort(closeness, axis=1)[:, size:].mean(axis=1)

    numbers = np.full(len(seeds), -1)
    count = 0
    for seed in np.argsort(-tightness):
        free = near[seed][numbers[near[seed]] < 0]
        if numbers[seed] < 0 and len(free) >= size:
            numbers[free[:size]] = count
            count += 1

    is_placed = numbers >= 0
    found = (directions @ unit_rows(means_by(seeds[is_placed], numbers[is_placed])).T).argmax(axis=1)
    found[step * np.flatnonzero(is_placed)] = numbers[is_placed]  # The others join their nearest set.
    return found[people]


class Nearness(NamedTuple):
    """Of faces to the centroids [faces, centroids].

    Attributes:
        products: The dot products of a face's direction with each.
        deviations: Its cosines with them, in the standard deviation of all such cosines.
    """

    products: Rows
    deviations: Rows

    def shares(self, sharpness: float, ops: Ops) -> Rows:
        """How far each face belongs to each centroid."""
        return ops.softmax(self.deviations * sharpness, _LARGEST_LOGIT)


class Centroids(NamedTuple):
    """`means` [centroids, D] are those of directions from the `origin`. `scales` turn products into cosines,
    in their standard deviation.
    """

    origin: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    def directions(self, faces: RemediedFaces, ops: Ops) -> Rows:
        return ops.unit(faces.embedding - self.origin)

    def nearness(self, directions: Rows) -> Nearness:
        products = directions @ np.ascontiguousarray(self.means.T)
        return Nearness(products, products * self.scales)


class FittedCentroids(NamedTuple):
    """With the fitting faces as new people's would be: each one's `own` centroid leaves its person out."""

    centroids: Centroids
    directions: np.ndarray
    own: np.ndarray
    nearness: Nearness

    @classmethod
    def of(cls, faces: RemediedFaces, labels: Labels) -> "FittedCentroids":
        origin = np.average(faces.embedding, axis=0, weights=labels.weights).astype(np.float32)
        directions = NUMPY.unit(faces.embedding - origin)
        of_people = means_by(directions, labels.people)
        set_of_person = np.zeros(len(of_people), int)
        set_of_person[labels.people] = labels.alike
        means = means_by(of_people, set_of_person)
        sizes = np.bincount(set_of_person).astype(np.float32)[labels.alike, None]
        own = (means[labels.alike] * sizes - of_people[labels.people]) / np.maximum(sizes - 1, 1)

        places = np.arange(len(own)), labels.alike
        products = directions @ means.T
        products[places] = np.sum(directions * own, axis=1)
        lengths = np.maximum(np.linalg.norm(means, axis=1), TINY**0.5)
        cosines = products / lengths
        cosines[places] = np.sum(directions * unit_rows(own), axis=1)
        deviation = max(float(cosines.std()), TINY**0.5)
        centroids = Centroids(origin, means, 1 / (lengths * deviation))
        return cls(centroids, directions, own, Nearness(products, cosines / deviation))
