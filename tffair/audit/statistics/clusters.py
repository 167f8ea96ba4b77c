"""Clusters of similar people. A served threshold keeps the FMR of each within its target, labels or not.

They come from spectral clustering of a graph that joins each person to their nearest few. That finds a small
minority, where k-means would rather divide the majority.
"""

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse import linalg

from tffair.audit.statistics.classes import Classes
from tffair.matching.metrics import COSINE, Metric, unit_rows
from tffair.matching.nearest import nearest
from tffair.matching.remedies.regression import means_by

FEWEST_PEOPLE = 12  # A choice: it leaves a cluster above the least that `tails` can judge.
# Times the root of the number of people: 8 clusters for 160, and 28 for 1,900. With half as many, a
# minority of 20 shared its cluster with others, and had up to three times the target FMR.
_CLUSTERS = 0.65
_NEIGHBOURS = 10  # A choice, below the size of the smallest cluster.
# These three are choices that bound the time and the memory.
_MOST_CLUSTERS = 40
_MOST_LINKED = 2500
_MOST_BY_ONE_FACE = 4000


def clusters_of(vectors: np.ndarray, people: np.ndarray, most: int = _MOST_CLUSTERS) -> Classes:
    """The cluster of each face's person. `people` are numbered without a gap."""
    means = means_by(np.asarray(vectors, np.float32), people)
    return clusters_by(COSINE, unit_rows(means - means.mean(axis=0)), most).take(people)


def clusters_by_one_face(metric: Metric, vectors: np.ndarray, people: np.ndarray) -> Classes:
    """The cluster of each row's person, for vectors that cannot be averaged.

    Of many people, a sample is divided, and the others are in no cluster.
    """
    _, firsts, numbers = np.unique(people, return_index=True, return_inverse=True)
    chosen = np.sort(np.random.default_rng(0).permutation(len(firsts))[:_MOST_BY_ONE_FACE])
    found = clusters_by(metric, metric.prepare(vectors[firsts[chosen]]))
    codes = np.full(len(firsts), -1, found.codes.dtype)
    codes[chosen] = found.codes
    return Classes(codes[numbers], found.names)


def clusters_by(metric: Metric, rows: np.ndarray, most: int = _MOST_CLUSTERS) -> Classes:
    """For one prepared row of each person. The largest cluster comes first."""
    count = min(round(_CLUSTERS * len(rows) ** 0.5), len(rows) // FEWEST_PEOPLE, most)
    codes = np.zeros(len(rows), int)
    if count > 1:
        each = np.arange(len(rows))
        neighbours = nearest(metric, rows, rows, _NEIGHBOURS, (each, each)).rows
        codes = _divide(_spectral_embedding(neighbours, count), count)
    by_size = np.argsort(-np.bincount(codes), kind="stable").argsort()
    names = [f"cluster {number + 1}" for number in range(len(by_size))]
    return Classes(by_size[codes].astype(np.int16), names)


def _spectral_embedding(neighbours: np.ndarray, count: int) -> np.ndarray:
    """After Ng, Jordan and Weiss (2001)."""
    size = len(neighbours)
    ends = (np.arange(size).repeat(_NEIGHBOURS), neighbours.ravel())
    links = sparse.csr_array((np.ones(neighbours.size), ends), shape=(size, size))
    links += links.T
    scaling = sparse.diags(links.sum(axis=1) ** -0.5)
    start = np.random.default_rng(0).random(size)
    return unit_rows(linalg.eigsh(scaling @ links @ scaling, count, which="LA", tol=1e-4, v0=start)[1])


def _divide(places: np.ndarray, count: int) -> np.ndarray:
    """By Ward's linkage. The people of a cluster that is too small then join the nearest others."""
    some = places[:: len(places) // _MOST_LINKED + 1]
    codes = hierarchy.fcluster(hierarchy.linkage(some, "ward"), count, "maxclust") - 1
    if len(some) < len(places):
        codes = (places @ unit_rows(means_by(some, codes)).T).argmax(axis=1)
    while True:
        codes = np.unique(codes, return_inverse=True)[1]
        sizes = np.bincount(codes)
        if sizes.min() >= FEWEST_PEOPLE:
            return codes
        cosines = places @ unit_rows(means_by(places, codes)).T
        cosines[:, sizes.argmin()] = -np.inf
        codes = np.where(codes == sizes.argmin(), cosines.argmax(axis=1), codes)
