"""Whether some attempts are one person's, judged by what the log's own accounts look like.

That they match each other does not settle it, since a faulty camera makes impostors match.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn.covariance import ledoit_wolf

from tffair.deploy.monitor.times import FEWEST_PEOPLE
from tffair.matching.metrics import Metric

MOST_ATTEMPTS = 32  # A choice. A face's best match improves with their number, so it is the same for all.
FEWEST_ATTEMPTS = 8  # A choice. Fewer could be one person's bad day, and are too few to show an FMR.
_OUTLYING = 3.5  # Robust standard deviations, which is Iglewicz and Hoaglin's limit.
_TINY = 1e-12


class AttemptVectors(NamedTuple):
    """Some attempts: the model's prepared `rows`, and the encoder's prepared `vectors`."""

    rows: np.ndarray
    vectors: np.ndarray

    def take(self, places: np.ndarray) -> "AttemptVectors":
        return AttemptVectors(self.rows[places], self.vectors[places])


class Variation(NamedTuple):
    """The inverse covariances of vectors `within` one account, and among all accounts' in `total`."""

    within: np.ndarray
    total: np.ndarray

    @classmethod
    def fit(cls, accounts: Sequence[AttemptVectors]) -> "Variation":
        residuals = np.vstack([each.vectors - each.vectors.mean(axis=0) for each in accounts])
        vectors = np.vstack([each.vectors for each in accounts])
        return cls(*(np.linalg.pinv(ledoit_wolf(each)[0], hermitian=True) for each in (residuals, vectors)))

    def between_people(self, faces: AttemptVectors) -> float:
        """It is high if the faces differ in the directions in which people do, and not as photographs do.

        It is a ratio of two lengths, so a camera that moves all faces towards one point does not change it.
        """
        residuals = faces.vectors - faces.vectors.mean(axis=0)
        within, total = (np.sum(residuals @ each * residuals, axis=1) + _TINY for each in self)
        return float(np.median(np.log(within / total)))


class OnePerson(NamedTuple):
    """The limits of one person's attempts: on their median score, their best matches and their variation."""

    metric: Metric
    lowest_usual: float
    lowest_best: float = -np.inf
    threshold: float = -np.inf
    most_variation: Sequence[tuple[Variation, float]] = ()

    def fits(self, faces: AttemptVectors) -> bool:
        if len(faces.rows) < FEWEST_ATTEMPTS:
            return True
        usual, best = _usual_and_best(faces, self.metric)
        if usual < self.lowest_usual or (usual < self.threshold and best < self.lowest_best):
            return False
        # A person looks like several to the variation that was fitted on them, so one is enough to pass.
        passes = [variation.between_people(faces) <= most for variation, most in self.most_variation]
        return not passes or any(passes)


def fit_limits(accounts: Sequence[AttemptVectors], metric: Metric, threshold: float) -> list[OnePerson]:
    """Those for a whole cluster, and stricter ones for the pieces of one that fails. It needs FEWEST_PEOPLE.

    Faces that mostly match must be outliers to fail, and not merely rare. To take one person for several
    would make false matches of nearly all their pairs.
    """
    regulars = [each for each in accounts if len(each.rows) >= FEWEST_ATTEMPTS]
    if len(regulars) >= 2 * FEWEST_PEOPLE:
        accounts = regulars
    usual, best = np.transpose([_usual_and_best(each, metric) for each in accounts])
    held_out = []  # A variation that was fitted on half of the accounts, with its values on the others.
    if len(accounts) >= 2 * FEWEST_PEOPLE:
        for half, others in itertools.permutations([accounts[::2], accounts[1::2]]):
            variation = Variation.fit(half)
            held_out.append((variation, np.array([variation.between_people(each) for each in others])))

    def limits(rare_share: float, deviations: float) -> OnePerson:
        rare_usual, rare_best = np.quantile([usual, best], rare_share, axis=1, method="higher").tolist()
        lowest_usual = _lowest(usual, min(rare_usual, threshold), threshold)
        most = [(each, float(np.median(own) + deviations * _deviation(own))) for each, own in held_out]
        return OnePerson(metric, lowest_usual, _lowest(best, rare_best, threshold), threshold, most)

    # At 3.5 deviations, one of LFW's people failed with dlib. Many pieces are tried, so at the same limits
    # one would pass by chance. Their limits were chosen on eight replays of the monitor's benchmark.
    return [limits(rare_share=0.02, deviations=4), limits(rare_share=0.25, deviations=2)]


def _usual_and_best(faces: AttemptVectors, metric: Metric) -> tuple[float, float]:
    """The median of their scores with each other, and the median of each one's best."""
    size = len(faces.rows)
    scores = metric.matrix(faces.rows, faces.rows)[~np.eye(size, dtype=bool)].reshape(size, size - 1)
    return float(np.median(scores)), float(np.median(scores.max(axis=1)))


def _deviation(values: np.ndarray) -> float:
    return float(stats.median_abs_deviation(values, scale="normal"))


def _lowest(of_accounts: np.ndarray, rare: float, threshold: float) -> float:
    """At most halfway from the threshold to their median, since an impostor's photographs may be poorer."""
    median = np.median(of_accounts)
    outlying = median - _OUTLYING * _deviation(of_accounts)
    return float(min(max(rare, outlying), (threshold + median) / 2))
