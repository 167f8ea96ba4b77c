"""FairCal (Salvador and others, ICLR 2022): a calibrator for each cluster of embeddings."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import Adjust, Pairs, ScoredPairs
from tffair.stack import logistic_regression

# docs/measures.md says how this differs from the paper. The constants are our choices.
_PEOPLE_A_CLUSTER = 20
_MOST_CLUSTERS = 100  # As many as a reproduction of the paper uses.
_SAMPLE = 500_000  # Pairs of each kind.
_FEWEST_PAIRS = 30  # Of each kind, for a cluster's own calibrator.
_EDGE = 1e-6  # It keeps the logarithms finite.
_DECIMALS = 4  # Scores that agree to so many are fitted as one case.


def _features(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    share = np.clip(shares, _EDGE, 1 - _EDGE)
    return np.log(share), -np.log(1 - share)


def fit_beta(shares: np.ndarray, same: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Beta calibration: a, b and c in log-odds = a ln u - b ln(1 - u) + c, where u is one of `shares`.

    A term whose coefficient is negative is dropped, so that a higher score is never less likely.
    """
    # A complex number lets one sort find the distinct combinations of a score and a label.
    cases, places = np.unique(np.round(shares.astype(float), _DECIMALS) + 1j * same, return_inverse=True)
    features = np.column_stack(_features(cases.real))
    labels = cases.imag
    weights = np.bincount(places, weights)
    for terms in ([0, 1], [0], [1]):
        fitted = logistic_regression(0.01, solver="newton-cholesky").fit(features[:, terms], labels, weights)
        if (fitted.coef_ >= 0).all():
            return np.r_[np.bincount(terms, fitted.coef_[0], 2), fitted.intercept_]
    return np.array([0, 0, np.log(weights[labels == 1].sum() / weights[labels == 0].sum())])


class FairCal:
    def __init__(self, validation: AllPairs, clusters: int | None = None) -> None:
        fitting = int(np.clip((validation.people.max() + 1) // _PEOPLE_A_CLUSTER, 2, _MOST_CLUSTERS))
        self.clusters = min(clusters or fitting, len(validation.people))
        shuffled = np.random.default_rng(0).permutation(len(validation.genuine.scores))
        genuine = validation.genuine.take(shuffled[:_SAMPLE])
        pairs = ScoredPairs.joined([genuine, validation.sample_impostors(_SAMPLE)])
        same = np.arange(len(pairs.scores)) < len(genuine.scores)
        self._low, self._high = validation.metric.score_range(validation.embeddings)
        shares = self._shares(pairs.scores)
        # The method was made for lists that give each kind of pair, and each person, about the same weight.
        # Otherwise a cluster's calibrator would learn how many images its val people happen to have.
        owners = validation.people[pairs.first[same]]
        weights = np.full(len(same), len(np.unique(owners)) / np.sum(~same))
        weights[same] = 1 / np.bincount(owners)[owners]
        weights *= same.sum() / weights[same].sum()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Fewer distinct embeddings than clusters.
            self._means = KMeans(self.clusters, n_init=1, random_state=0).fit(validation.embeddings)
        shared = fit_beta(shares, same, weights)
        fits = []
        sizes = []
        first = self._means.labels_[pairs.first]
        second = self._means.labels_[pairs.second]
        for cluster in range(self.clusters):
            rows = (first == cluster) | (second == cluster)
            thin = min(np.sum(rows & same), np.sum(rows & ~same)) < _FEWEST_PAIRS
            own = shared if thin else fit_beta(shares[rows], same[rows], weights[rows])
            # A calibrator that rests on few people is noisy, so it is drawn towards the shared one.
            people = len(np.unique(owners[rows[same]]))
            fits.append(shared + (own - shared) * people / (people + _PEOPLE_A_CLUSTER))
            sizes.append(max(weights[rows].sum(), 1))
        self._table = np.column_stack([fits, sizes])

    def _shares(self, scores: np.ndarray) -> np.ndarray:
        """From 0 to 1: for cosines, (1 + cosine) / 2."""
        return (scores - self._low) / (self._high - self._low)

    def adjustment(self, pairs: Pairs) -> Adjust:
        """Gives a pair the mean of its two clusters' probabilities, weighted by their sizes.

        The result is that probability less 1, which keeps its precision at strict thresholds.
        """
        assert pairs.embeddings is not None
        table = self._table[self._means.predict(pairs.embeddings)].T.astype(pairs.embeddings.dtype, order="C")

        def adjust(scores: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
            low, high = _features(self._shares(scores))
            unlikely = 0
            total = 0
            for a, b, c, size in (table[:, first], table[:, second]):
                log_odds = np.minimum(a * low + b * high + c, 80)  # Its exponential fits float32.
                unlikely = unlikely + size / (1 + np.exp(log_odds))
                total = total + size
            return np.negative(unlikely / total)

        return adjust
