"""Whether some attempts are one person's, judged by what the log's own accounts look like.

That they match each other does not settle it, since a faulty camera makes impostors match.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn.covariance import ledoit_wolf

from tffair.matching.metrics import Metric

MOST_ATTEMPTS = 32  # A face's best match improves with their number, so all are judged on as many.
FEWEST_ATTEMPTS = 8  # Fewer could be one person's bad day, and are too few to show an FMR.
_FEWEST_ACCOUNTS = 10  # Fewer say too little of what is usual.
_OUTLYING = 3.5  # Robust deviations, which is Iglewicz and Hoaglin's limit.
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
        within, total = (
            np.linalg.pinv(ledoit_wolf(each)[0], hermitian=True) for each in (residuals, vectors)
        )
        return cls(within, total)

    def between_people(self, faces: AttemptVectors) -> float:
        """It is high if the faces differ in the directions in which people do, and not as photographs do.

        It is a ratio of two lengths, so a camera that moves all faces towards one point does not change it.
        """
        residuals = faces.vectors - faces.vectors.mean(axis=0)
        within, total = (np.sum(residuals @ each * residuals, axis=1) + _TINY for each in self)
        return float(np.median(np.log(within / total)))


class Strictness(NamedTuple):
    """Scores as low as this `share` of accounts' are rare, and so is a variation so many `deviations` out."""

    share: float
    deviations: float


BEYOND_DOUBT = Strictness(0.02, 4)  # At 3.5 deviations, one of LFW's people failed with dlib.
# For the pieces of a cluster that failed. Many are tried, so at the same limits one would pass by chance.
# These were chosen on eight replays of benchmarks/monitor_trial.py.
ON_BALANCE = Strictness(0.25, 2)


class Signs(NamedTuple):
    """An entry for each account. Each of the `variations` was fitted on half of them, and has the `spreads`
    of the other half.
    """

    metric: Metric
    threshold: float
    usual: np.ndarray
    best: np.ndarray
    variations: list[Variation]
    spreads: list[np.ndarray]

    @classmethod
    def of(cls, accounts: Sequence[AttemptVectors], metric: Metric, threshold: float) -> "Signs | None":
        """None if there are too few."""
        regulars = [each for each in accounts if len(each.rows) >= FEWEST_ATTEMPTS]
        if len(regulars) >= 2 * _FEWEST_ACCOUNTS:
            accounts = regulars
        if len(accounts) < _FEWEST_ACCOUNTS:
            return None
        usual, best = np.transpose([_usual_and_best(each, metric) for each in accounts])
        halves = [accounts[::2], accounts[1::2]] if len(accounts) >= 2 * _FEWEST_ACCOUNTS else []
        variations = [Variation.fit(half) for half in halves]
        spreads = [
            np.array([variation.between_people(each) for each in other_half])
            for variation, other_half in zip(variations, halves[::-1], strict=True)
        ]
        return cls(metric, threshold, usual, best, variations, spreads)

    def limits(self, strictness: Strictness) -> "OnePerson":
        """Faces that mostly match must be outliers to fail, and not merely rare.

        To take one person for several would then make false matches of nearly all their pairs.
        """
        rare_usual = min(_rare(self.usual, strictness), self.threshold)
        usual = _lowest(self.usual, rare_usual, self.threshold)
        best = _lowest(self.best, _rare(self.best, strictness), self.threshold)
        most = [float(np.median(each) + strictness.deviations * _deviation(each)) for each in self.spreads]
        return OnePerson(self.metric, usual, best, self.threshold, self.variations, most)


class OnePerson(NamedTuple):
    """The limits of one person's attempts: on their usual score, their best matches and their variation."""

    metric: Metric
    lowest_usual: float
    lowest_best: float = -np.inf
    threshold: float = -np.inf
    variations: Sequence[Variation] = ()
    most_variations: Sequence[float] = ()

    def fits(self, faces: AttemptVectors) -> bool:
        if len(faces.rows) < FEWEST_ATTEMPTS:
            return True
        usual, best = _usual_and_best(faces, self.metric)
        if usual < self.lowest_usual or (usual < self.threshold and best < self.lowest_best):
            return False
        # A person looks like several to the variation that was fitted on them, so one is enough to pass.
        limits = zip(self.variations, self.most_variations, strict=True)
        return not self.variations or any(each.between_people(faces) <= most for each, most in limits)


def _usual_and_best(faces: AttemptVectors, metric: Metric) -> tuple[float, float]:
    """The median of their scores with each other, and the median of each one's best."""
    size = len(faces.rows)
    scores = metric.matrix(faces.rows, faces.rows)[~np.eye(size, dtype=bool)].reshape(size, size - 1)
    return float(np.median(scores)), float(np.median(scores.max(axis=1)))


def _deviation(values: np.ndarray) -> float:
    return float(stats.median_abs_deviation(values, scale="normal"))


def _rare(of_accounts: np.ndarray, strictness: Strictness) -> float:
    return float(np.quantile(of_accounts, strictness.share, method="higher"))


def _lowest(of_accounts: np.ndarray, rare: float, threshold: float) -> float:
    """At most halfway from the threshold to their median, since an impostor's photographs may be poorer."""
    median = np.median(of_accounts)
    outlying = median - _OUTLYING * _deviation(of_accounts)
    return float(min(max(rare, outlying), (threshold + median) / 2))
