"""Fits the discount on what two faces share through a cover or a fault, so that each condition's FMR holds.

Small networks learn from the degraded copies how a fault has moved an embedding. Then the steepness is set.
"""

import bisect
import dataclasses
import math

import numpy as np
import pandas as pd

from tffair.audit.scoring.pairs import ClassPairs, ScoredPairs
from tffair.audit.thresholds.tails import KEPT_SHARE, ClassTails
from tffair.cores import side_by_side
from tffair.debiasing.cross_fitting import THIRDS, Batch, HeldOut
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.debiasing.fitting_set import FittingSet, rows_to_fit
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.shift_sizes import Scores
from tffair.matching.metrics import unit_rows
from tffair.matching.remedies.base import NUMPY
from tffair.matching.remedies.conditions import ConditionDiscount, features_of
from tffair.matching.remedies.regression import TINY, centre_and_radius, means_by, principal_axes

# The least is taken at any cost. Below it, two masks had tens of times the target FMR on easy photographs.
_STEEPNESSES = np.arange(2, 5.01, 0.25)
_NOISE = 2  # In a clear face's usual squared estimate. On BFW's validation people it halved their cost.
# The rest are choices. docs/results.md measures the discount as a whole, and none of them by itself.
_MOST_COST = 0.03  # The rise in FNMR, for two clear faces and for one degraded face.
_MOST_RISE = 0.8  # Its stand-in without genuine pairs: the loss of score, in the scale of the tail.
_SHARED_NOISE = 0.3  # The assumed share of their estimates' noise that two photographs of one person share.
_DEVIATIONS = 2  # A camera's excess is the rise of its impostors' mean score plus so many deviations.
_SEVERE = 0.95  # The quantile of the cameras' excesses that a severe fault has.
_DIRECTIONS = 16  # In which faults move faces. There are a few more than kinds of fault.
_DIRECTION_WEIGHT = 1.3  # Against the severity, so that two faces with the same fault lose the most.
_SHRINKAGE = 0.02  # In the mean variance. It keeps whitening from magnifying the weakest axes.
_WEIGHT_DECAY = 0.3  # It is strong, so that a network learns the faults and not the people.
_LEARNING_RATE = 0.004  # Four times Adam's usual one, since training is short.
_TARGET_SCALE = 2.0  # The targets are multiplied by it for training only.
# These keep the training to seconds on a CPU.
_MOST_CLEAR = 6000
_MOST_AXES = 128
_HIDDEN = 128
_STEPS = 1400
_MOST_EPOCHS = 60
_BATCH = 256


def fit_discount(
    held_out: HeldOut, clear: Scores, copies: DegradedCopies, settings: DebiasSettings, only_lowers: bool
) -> ConditionDiscount:
    """It is made steeper until it holds every condition, or until it would raise the FNMR too much.

    With `only_lowers` it is meant for the metric `Discounted`, which keeps the encoder's own threshold.
    """
    sample, target, confidence = held_out.sample, settings.fmr[0], settings.confidence
    size = len(sample)
    metric = held_out.metric(Batch(sample.embeddings, np.arange(size)), Batch(copies.embeddings, copies.of))
    impostors = copies.impostors(metric.rows[size:], metric)
    undegraded = copies.impostors(metric.rows[copies.of], metric)
    excesses = np.maximum(_high_scores(impostors, copies) - _high_scores(undegraded, copies), 0)
    scale = clear.scale(target)
    degraded = sample.plain.faces(copies.embeddings).embedding
    discount = _fit_networks(sample, copies, degraded, excesses, scale)

    thirds = sample.thirds[np.r_[:size, copies.of]]
    embeddings = np.vstack([sample.faces.embedding, degraded])
    estimates = np.empty((len(thirds), discount.output.shape[2]), np.float32)
    for third in range(THIRDS):
        estimates[thirds == third] = discount.member(third).estimates(embeddings[thirds == third])

    conditions = _by_condition(impostors, copies)
    first, second = _with_another_photograph(clear.genuine, copies, size)
    genuine = [clear.genuine, ScoredPairs(first, second, metric.of_pairs(metric.rows, first, second))]
    people = sample.labels.people
    # Only the pairs that could come near a threshold are discounted again at each steepness.
    clusters = [
        each.take(np.argsort(-each.highest.scores)[: round(KEPT_SHARE * each.pairs) + 1])
        for each in clear.clusters
    ]
    lowest = ClassTails(clusters).threshold(target, confidence)

    def outcome(steepness: float) -> tuple[bool, float, np.ndarray]:
        """Whether it holds every condition, the clusters' threshold, and the two FNMRs."""
        shared = discount.with_steepness(steepness).shared(estimates)

        def amounts(pairs: ScoredPairs, start: int = 0) -> np.ndarray:
            products = np.einsum("nd,nd->n", shared[start + pairs.first], shared[start + pairs.second])
            return discount.beyond_allowance(products) if only_lowers else products

        threshold = lowest
        if not only_lowers:
            discounted = [each.less(amounts(each.highest)) for each in clusters]
            threshold = ClassTails(discounted).threshold(target, confidence)
        discounted = [each.less(amounts(each.highest, size)) for each in conditions]
        needed = ClassTails(discounted).threshold(target, confidence=0.5)  # That adds no margin.
        fnmrs = [
            pd.Series(each.scores - amounts(each) < threshold).groupby(people[each.first]).mean().mean()
            for each in genuine
        ]
        return needed <= threshold, threshold, np.array(fnmrs, float)

    *_, before = outcome(0)

    def is_enough(steepness: float) -> bool:
        holds, threshold, fnmrs = outcome(steepness)
        if sample.has_genuine_pairs:
            return holds or bool(np.nanmax(fnmrs - before) >= _MOST_COST)
        of_clear = discount.with_steepness(steepness).shared(estimates[:size])
        loss = _SHARED_NOISE * np.sum(of_clear**2, axis=1).mean()
        return holds or threshold - lowest + loss >= _MOST_RISE * scale

    place = bisect.bisect_left(_STEEPNESSES[:-1].tolist(), True, key=is_enough)
    return discount.with_steepness(_STEEPNESSES[place])


def threshold_for_conditions(held_out: HeldOut, copies: DegradedCopies, settings: DebiasSettings) -> float:
    """The lowest that holds each of them."""
    metric = held_out.metric(Batch(copies.embeddings, copies.of))
    conditions = _by_condition(copies.impostors(metric.rows, metric), copies)
    return ClassTails(conditions).threshold(settings.fmr[0], settings.confidence)


def _high_scores(impostors: ScoredPairs, copies: DegradedCopies) -> np.ndarray:
    of_cameras = pd.Series(impostors.scores).groupby(copies.cameras[impostors.first])
    return (of_cameras.mean() + _DEVIATIONS * of_cameras.std()).to_numpy()


def _by_condition(impostors: ScoredPairs, copies: DegradedCopies) -> list[ClassPairs]:
    found = []
    for condition in np.unique(copies.conditions):
        own = impostors.take(copies.conditions[impostors.first] == condition)
        count = len(own.scores)
        found.append(ClassPairs(own, np.full(count, 1 / count), len(np.unique(own.first)), count, count))
    return found


def _with_another_photograph(genuine: ScoredPairs, copies: DegradedCopies, size: int) -> list[np.ndarray]:
    """Genuine pairs of a clear face and a copy. The copies' rows follow the `size` clear ones."""
    partners = np.full(size, -1)
    order = np.random.default_rng(0).permutation(2 * len(genuine.first))
    partners[np.r_[genuine.first, genuine.second][order]] = np.r_[genuine.second, genuine.first][order]
    has_partner = np.flatnonzero(partners[copies.of] >= 0)
    return [partners[copies.of[has_partner]], size + has_partner]


def _fit_networks(
    sample: FittingSet, copies: DegradedCopies, degraded: np.ndarray, excesses: np.ndarray, scale: float
) -> ConditionDiscount:
    """`excesses` has what each camera adds to its impostors' scores, whose tail has this `scale`.

    Network n leaves out the third n of the people.
    """
    from sklearn.neural_network import MLPRegressor  # scikit-learn is slow to import.

    clear = rows_to_fit(sample.labels.people, _MOST_CLEAR)
    height = max(float(np.quantile(excesses, _SEVERE)), TINY) ** 0.5
    of_cameras = _targets(sample, copies, degraded, excesses) / height
    embeddings = np.vstack([sample.faces.embedding[clear], degraded])
    targets = np.vstack([np.zeros((len(clear), of_cameras.shape[1])), of_cameras[copies.cameras]])
    thirds = sample.thirds[np.r_[clear, copies.of]]
    is_clear = np.arange(len(thirds)) < len(clear)
    width = min(_MOST_AXES, *(int(np.sum(is_clear & (thirds != third))) for third in range(THIRDS)))

    def fit(third: int) -> list[np.ndarray]:
        seen = thirds != third
        frame = _frame(embeddings[seen & is_clear], width)
        features = features_of(embeddings, *frame, NUMPY).astype(np.float32)
        network = MLPRegressor(
            hidden_layer_sizes=(_HIDDEN,),
            alpha=_WEIGHT_DECAY,
            batch_size=min(_BATCH, int(seen.sum())),
            learning_rate_init=_LEARNING_RATE,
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
    """A centre, axes and a radius that whiten the `clear` faces."""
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
