"""Trains the networks that tell from an embedding how a fault of its photograph has moved it."""

import dataclasses
import math

import numpy as np

from tffair.cores import side_by_side
from tffair.debiasing.cross_fitting import THIRDS
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.debiasing.sample import FittingSet, rows_to_fit
from tffair.matching.metrics import unit_rows
from tffair.matching.remedies.base import NUMPY
from tffair.matching.remedies.conditions import ConditionDiscount, features_of
from tffair.matching.remedies.regression import TINY, centre_and_radius, means_by, principal_axes

_DIRECTIONS = 16
_DIRECTION_WEIGHT = 1.3  # Against the severity.
_SEVERE = 0.95  # The quantile of the cameras' excesses that a severe fault has.
_MOST_CLEAR = 6000
_SHRINKAGE = 0.02  # In the mean variance.
_MOST_AXES = 128
_HIDDEN = 128
_STEPS = 1400
_MOST_EPOCHS = 60
_BATCH = 256
_TARGET_SCALE = 2.0
_NOISE = 2  # In a clear face's usual squared estimate. On BFW's validation people it halved their cost.


def fit_networks(
    sample: FittingSet, copies: DegradedCopies, excesses: np.ndarray, scale: float
) -> ConditionDiscount:
    """`excesses` has what each camera adds to its impostors' scores, whose tail has this `scale`.

    Network n leaves out the third n of the people.
    """
    from sklearn.neural_network import MLPRegressor  # scikit-learn is slow to import.

    degraded = sample.plain.faces(copies.embeddings).embedding
    clear = rows_to_fit(sample.labels.people, _MOST_CLEAR)
    height = max(float(np.quantile(excesses, _SEVERE)), TINY) ** 0.5
    of_cameras = _targets(sample, copies, degraded, excesses) / height
    embeddings = np.vstack([sample.faces.embedding[clear], degraded])
    targets = np.vstack([np.zeros((len(clear), of_cameras.shape[1])), of_cameras[copies.cameras]])
    thirds = sample.shares[np.r_[clear, copies.of]] // 2
    is_clear = np.arange(len(thirds)) < len(clear)

    width = min(_MOST_AXES, *(int(np.sum(is_clear & (thirds != third))) for third in range(THIRDS)))

    def fit(third: int) -> list[np.ndarray]:
        seen = thirds != third
        frame = _frame(embeddings[seen & is_clear], width)
        features = features_of(embeddings, *frame, NUMPY).astype(np.float32)
        network = MLPRegressor(
            hidden_layer_sizes=(_HIDDEN,),
            alpha=0.3,
            batch_size=min(_BATCH, int(seen.sum())),
            learning_rate_init=0.004,
            random_state=np.random.RandomState(third),
        )
        given = features[seen], (targets[seen] * _TARGET_SCALE).astype(np.float32)
        for _ in range(min(math.ceil(_STEPS * _BATCH / seen.sum()), _MOST_EPOCHS)):
            network.partial_fit(*given)
        of_clear = network.predict(features[~seen & is_clear])
        median = np.median(of_clear[:, -1])  # Half of the clear faces then have no severity at all.
        of_clear[:, -1] = np.maximum(of_clear[:, -1] - median, 0)
        output_bias = network.intercepts_[1].copy()
        output_bias[-1] -= median
        weights = np.r_[np.full(len(output_bias) - 1, _DIRECTION_WEIGHT), 1] / _TARGET_SCALE
        output = [each * weights for each in (network.coefs_[1], output_bias, of_clear.mean(axis=0))]
        return [*map(np.asarray, frame), network.coefs_[0], network.intercepts_[0], *output]

    arrays = [np.array(each) for each in zip(*side_by_side(fit, range(THIRDS)), strict=True)]
    discount = ConditionDiscount(*arrays, np.empty(0))  # type: ignore[call-arg]
    unseen = [
        discount.member(each).estimates(embeddings[is_clear & (thirds == each)]) for each in range(THIRDS)
    ]
    noise = _NOISE * float(np.median(np.sum(np.vstack(unseen) ** 2, axis=1)))
    return dataclasses.replace(discount, sizes=np.array([1, height, scale, max(noise, TINY), 0]))


def _frame(clear: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, float]:
    """It gives the `clear` faces a variance of about 1 along each axis."""
    weights = np.ones(len(clear), np.float32)
    centre, radius = centre_and_radius(clear, weights)
    axes, variances = principal_axes(unit_rows(clear - centre), weights, width)
    return centre, (axes * np.sqrt(clear.shape[1] / (variances + _SHRINKAGE))).astype(np.float32), radius


def _targets(
    sample: FittingSet, copies: DegradedCopies, degraded: np.ndarray, excesses: np.ndarray
) -> np.ndarray:
    """For each camera: the way that it moves faces, and then the root of its excess.

    Every fault also takes away some of what its cluster's faces share. That says nothing of the fault.
    """
    centre = np.average(sample.faces.embedding, axis=0, weights=sample.labels.weights).astype(np.float32)
    before = means_by(unit_rows(sample.faces.embedding[copies.of] - centre), copies.cameras)
    moves = means_by(unit_rows(degraded - centre), copies.cameras) - before
    own = unit_rows(before)
    moves -= own * np.sum(moves * own, axis=1, keepdims=True)
    places = moves @ principal_axes(moves, np.ones(len(moves)), _DIRECTIONS)[0]
    places *= math.sqrt(excesses.mean() / max(float(np.mean(np.sum(places**2, axis=1))), TINY))
    return np.c_[places, np.sqrt(excesses)]
