"""Holds each condition of a photograph as a class of pairs, by discounting what two faces share."""

import bisect
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.measures.rates import entry_of
from tffair.audit.scoring.pairs import ClassPairs, ScoredPairs
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import count_images
from tffair.audit.thresholds import tails
from tffair.audit.thresholds.tails import ClassTails
from tffair.data.report_schema import FMR, Rates
from tffair.debiasing.condition_networks import fit_networks
from tffair.debiasing.cross_fitting import THIRDS, Batch, HeldOut
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.images.conditions import CONDITIONS
from tffair.matching.metrics import Metric
from tffair.matching.remedies.conditions import ConditionDiscount

# The least is taken at any cost. Below it, two masks had tens of times the target FMR on easy photographs.
_STEEPNESSES = np.arange(2, 5.01, 0.25)
_MOST_COST = 0.03  # The rise in FNMR, for two clear faces and for one degraded face.
# Where no FNMR can show the cost, it is the threshold's rise and what a genuine pair would lose, in the
# tail's scale. Two photographs of one person share some of the noise in their estimates.
_MOST_RISE = 0.8
_SHARED_NOISE = 0.3
_DEVIATIONS = 2  # A camera's excess is the rise of its impostors' mean score plus so many deviations.


class ClearPairs(NamedTuple):
    """The held-out scores of the photographs as they are."""

    clusters: list[ClassPairs]
    genuine: ScoredPairs


def fit_discount(
    held_out: HeldOut,
    clear: ClearPairs,
    copies: DegradedCopies,
    target: float,
    confidence: float,
    only_lowers: bool,
) -> ConditionDiscount:
    """It is made steeper until it holds every condition, or until genuine users would pay too much.

    With `only_lowers` it is meant for the metric `Discounted`, which keeps the encoder's own threshold.
    """
    sample = held_out.sample
    size = len(sample.shares)
    metric = held_out.metric(Batch(sample.embeddings, np.arange(size)), Batch(copies.embeddings, copies.of))

    def scored(first: np.ndarray, second: np.ndarray) -> ScoredPairs:
        return ScoredPairs(first, second, metric.of_pairs(metric.rows, first, second))

    first, second = copies.pairs()
    impostors = scored(size + first, size + second)
    undegraded = scored(copies.of[first], copies.of[second])
    cameras = copies.cameras[first]
    excesses = np.maximum(_high_scores(impostors, cameras) - _high_scores(undegraded, cameras), 0)
    scale = ClassTails(clear.clusters).scale(target)
    discount = fit_networks(sample, copies, excesses, scale)

    thirds = sample.shares[np.r_[:size, copies.of]] // 2
    embeddings = np.vstack([sample.faces.embedding, sample.plain.faces(copies.embeddings).embedding])
    estimates = np.empty((len(thirds), discount.output.shape[2]), np.float32)
    for third in range(THIRDS):
        estimates[thirds == third] = discount.member(third).estimates(embeddings[thirds == third])

    conditions = _by_condition(impostors, copies.conditions[first])
    genuine = [clear.genuine, scored(*_with_another_photograph(clear.genuine, copies, size))]
    people = sample.labels.people
    # Only the pairs that could come near a threshold are discounted again at each steepness.
    clusters = [
        each.take(np.argsort(-each.highest.scores)[: round(tails.KEPT_SHARE * each.pairs) + 1])
        for each in clear.clusters
    ]

    lowest = ClassTails(clusters).threshold(target, confidence)

    def outcome(steepness: float) -> tuple[bool, float, np.ndarray]:
        """Whether it holds every condition, the clusters' threshold, and the two FNMRs."""
        shared = discount.with_steepness(steepness).shared(estimates)

        def amounts(pairs: ScoredPairs) -> np.ndarray:
            products = np.einsum("nd,nd->n", shared[pairs.first], shared[pairs.second])
            return discount.beyond_allowance(products) if only_lowers else products

        threshold = lowest
        if not only_lowers:
            discounted = [each.less(amounts(each.highest)) for each in clusters]
            threshold = ClassTails(discounted).threshold(target, confidence)
        needed = ClassTails([each.less(amounts(each.highest)) for each in conditions]).threshold(target, 0.5)
        fnmrs = [
            pd.Series(each.scores - amounts(each) < threshold).groupby(people[each.first]).mean().mean()
            for each in genuine
        ]
        return needed <= threshold, threshold, np.array(fnmrs, float)

    *_, before = outcome(0)

    def is_enough(steepness: float) -> bool:
        holds, threshold, fnmrs = outcome(steepness)
        if np.isnan(fnmrs).all():
            of_clear = discount.with_steepness(steepness).shared(estimates[:size])
            loss = _SHARED_NOISE * np.sum(of_clear**2, axis=1).mean()
            return holds or threshold - lowest + loss >= _MOST_RISE * scale
        return holds or bool(np.nanmax(fnmrs - before) >= _MOST_COST)

    place = bisect.bisect_left(_STEEPNESSES[:-1].tolist(), True, key=is_enough)
    return discount.with_steepness(_STEEPNESSES[place])


def threshold_for_conditions(
    held_out: HeldOut, copies: DegradedCopies, target: float, confidence: float
) -> float:
    """The lowest that holds each of them."""
    metric = held_out.metric(Batch(copies.embeddings, copies.of))
    first, second = copies.pairs()
    impostors = ScoredPairs(first, second, metric.of_pairs(metric.rows, first, second))
    return ClassTails(_by_condition(impostors, copies.conditions[first])).threshold(target, confidence)


def _high_scores(impostors: ScoredPairs, cameras: np.ndarray) -> np.ndarray:
    of_cameras = pd.Series(impostors.scores).groupby(cameras)
    return (of_cameras.mean() + _DEVIATIONS * of_cameras.std()).to_numpy()


def _by_condition(impostors: ScoredPairs, conditions: np.ndarray) -> list[ClassPairs]:
    found = []
    for condition in np.unique(conditions):
        own = impostors.take(conditions == condition)
        count = len(own.scores)
        found.append(ClassPairs(own, np.full(count, 1 / count), len(np.unique(own.first)), count, count))
    return found


def _with_another_photograph(
    genuine: ScoredPairs, copies: DegradedCopies, size: int
) -> tuple[np.ndarray, ...]:
    """Genuine pairs of a clear face and a copy. The copies' rows follow the `size` clear ones."""
    partners = np.full(size, -1)
    order = np.random.default_rng(0).permutation(2 * len(genuine.first))
    partners[np.r_[genuine.first, genuine.second][order]] = np.r_[genuine.second, genuine.first][order]
    has_partner = np.flatnonzero(partners[copies.of] >= 0)
    return partners[copies.of[has_partner]], size + has_partner


def rates_by_condition(
    copies: DegradedCopies, rows: np.ndarray, metric: Metric, threshold: float
) -> dict[str, Rates]:
    """The FMRs of the `copies`, whose `rows` these are. The intervals allow for pairs that share a camera."""
    first, second = copies.pairs()
    accepted = metric.of_pairs(rows, first, second).astype(float) >= threshold
    classes = Classes(copies.conditions[first], list(CONDITIONS))
    _, counts = count_images(copies.cameras[first], classes, np.arange(len(first)), accepted)
    rates = {name: entry_of({FMR: count}) for name, count in counts.items()}
    for own in rates.values():
        del own["people"]
    return rates
