"""Finds the shift at which the classes' false match rates meet at the target, and if asked their FPIRs too.

It is least squares on the logarithms of smoothed rates. A class with few errors or few people pulls less. A
crossing's shift is the sum of its margins' and of a small one of its own, so a small crossing borrows theirs.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from tffair.audit.pairs import Scored, cuts_by_weight
from tffair.debiasing.comparisons import FEWEST_ERRORS, FEWEST_IN_A_GROUP, Comparisons
from tffair.matching.remedies.shifts import KnownShift

# These are in the scale of the impostors' tail, over which the FMR falls by a factor of e.
_SMOOTHING = 0.2
_USUAL_SHIFT = 5
_USUAL_FOR_A_CROSSING = 0.35

_SERVED_SHARE = 0.7  # A safe threshold gives about this share of the FPIR that it promises.
_FAVOUR = 1.1
_FAR_LESS = 0.15
_USUAL_STRETCH = 0.5
_STRETCH_BOUNDS = (-0.5, 1.0)
_PERSONS_VARIANCE = 1.5  # That of a rate's logarithm, times the number of people.
_MOST_PAIRS = 6000  # Of each class.
_SURE = 2.0  # In standard errors.


class Gallery(NamedTuple):
    """What searches are held to. `chances` has how many entries each face stands for in the gallery."""

    fpir: float
    chances: np.ndarray


class _Rates(NamedTuple):
    """One for each class: the `sums` [classes, pairs] of the pairs that a threshold near `cut` accepts."""

    pairs: Scored
    sums: sparse.csr_array
    target: float | np.ndarray
    cut: float
    trust: np.ndarray


def tail_scale(comparisons: Comparisons, target: float) -> float:
    """The mean excess of the classes' false matches over each one's own threshold."""
    pairs, codes, weights = comparisons.within_classes()
    excess = []
    for code in np.unique(codes):
        scores = pairs.scores[codes == code]
        own = weights[codes == code]
        (cut,) = cuts_by_weight(scores, own, [2 * target])
        above = scores >= cut.score
        excess.append(np.average(scores[above] - cut.score, weights=own[above]))
    return float(np.mean(excess)) if excess else 0.0


def equalising_shift(
    comparisons: Comparisons,
    memberships: np.ndarray,
    margins: np.ndarray,
    target: float,
    gallery: Gallery | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A size and a stretch for each class, given the faces' `memberships` [faces, classes]."""
    count = memberships.shape[1]
    scale = tail_scale(comparisons, target)
    if not scale > 0:
        return np.zeros(count), np.zeros(count)
    own_spread = _USUAL_FOR_A_CROSSING if margins.size else _USUAL_SHIFT
    effects = np.hstack([own_spread * np.eye(count), _USUAL_SHIFT * margins])
    every_rates = [_of_pairs(comparisons, target)]
    if gallery is not None:
        every_rates.append(_of_searches(comparisons, gallery))
    anchor = every_rates[0].cut
    stretched = count if gallery is not None else 0

    # The unknowns are the effects, the stretches, and then the change of each kind of rate's threshold.
    slopes = []
    for number, rates in enumerate(every_rates):
        mean = (memberships[rates.pairs.first] + memberships[rates.pairs.second]) / 2
        by_stretch = mean[:, :stretched] * ((rates.pairs.scores - anchor) / scale * _USUAL_STRETCH)[:, None]
        by_threshold = np.tile(np.arange(len(every_rates)) == number, (len(mean), 1))
        slopes.append(np.hstack([-mean @ effects, by_stretch, -1.0 * by_threshold]))
    priors = np.eye(effects.shape[1] + stretched, slopes[0].shape[1])

    def residuals_and_jacobian(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = [priors @ unknowns]
        jacobian = [priors]
        for rates, own in zip(every_rates, slopes, strict=True):
            accepted = special.expit(((rates.pairs.scores - rates.cut) / scale + own @ unknowns) / _SMOOTHING)
            found = rates.sums @ accepted + 1e-200
            changes = rates.sums.multiply(accepted * (1 - accepted) / _SMOOTHING) @ own
            residuals.append(rates.trust * np.log(found / rates.target))
            jacobian.append(changes * (rates.trust / found)[:, None])
        return np.concatenate(residuals), np.vstack(jacobian)

    stretches = slice(effects.shape[1], len(priors))
    bounds = np.outer([-1, 1], np.full(priors.shape[1], np.inf))
    bounds[:, stretches] = np.c_[np.array(_STRETCH_BOUNDS)] / _USUAL_STRETCH
    solved = optimize.least_squares(
        lambda unknowns: residuals_and_jacobian(unknowns)[0],
        np.zeros(priors.shape[1]),
        lambda unknowns: residuals_and_jacobian(unknowns)[1],
        bounds=tuple(bounds),
        ftol=1e-3,
        max_nfev=30,
    ).x
    stretch = np.pad(solved[stretches] * _USUAL_STRETCH, (0, count - stretched))
    return effects @ solved[: effects.shape[1]] * scale + stretch * anchor, stretch


def followed_by(shift: KnownShift, sizes: np.ndarray, stretches: np.ndarray) -> KnownShift:
    """One shift that does what these two do in turn."""
    factors = 1 + stretches[:, None]
    return KnownShift(shift.sizes * factors + sizes[:, None], (1 + shift.stretches) * factors - 1)


def has_gap_in_searches(comparisons: Comparisons, gallery: Gallery, limit: float) -> bool:
    """Whether one class's FPIR is surely more than `limit` times another's."""
    rates = _of_searches(comparisons, gallery)
    trusted = np.flatnonzero(rates.trust)
    if len(trusted) < 2:
        return False
    found = (rates.sums @ (rates.pairs.scores >= rates.cut))[trusted]
    variances = rates.trust[trusted] ** -2.0
    # The root of a count has about the same noise whatever its size, even at zero.
    roots = 2 * np.sqrt(found / rates.target)
    excess = roots[:, None] - roots * limit**0.5
    standard_errors = np.sqrt(variances[:, None] + variances)
    return bool(np.any(excess > _SURE * standard_errors))


def _trust(errors: np.ndarray, people: np.ndarray) -> np.ndarray:
    """One over the standard error of a rate's logarithm. A class that may well have no error gets none."""
    can_judge = (errors >= FEWEST_ERRORS) & (people >= FEWEST_IN_A_GROUP)
    return can_judge * np.sqrt(errors * people / np.maximum(people + _PERSONS_VARIANCE * errors, 1))


def _aims(comparisons: Comparisons, target: float) -> np.ndarray:
    """The worst-served class aims at the `target`, and those that are rejected far less aim a little lower.

    With equal aims, chance would often let a well-served class set the threshold, at the worst one's cost.
    """
    plan, genuine = comparisons.plan, comparisons.genuine
    pairs, codes, weights = comparisons.within_classes()
    genuine_codes = plan.classes.of_pairs(genuine.first, genuine.second)
    fnmrs = np.zeros(len(plan.pairs))
    for code in np.intersect1d(np.flatnonzero(plan.judged(target)), np.intersect1d(codes, genuine_codes)):
        (cut,) = cuts_by_weight(pairs.scores[codes == code], weights[codes == code], [target])
        own = genuine.take(genuine_codes == code)
        fnmrs[code] = pd.Series(own.scores <= cut.score).groupby(plan.people[own.first]).mean().mean()
    lead = 1 - fnmrs / fnmrs.max() if fnmrs.any() else fnmrs
    return target / _FAVOUR ** np.minimum(lead / _FAR_LESS, 1)


def _of_pairs(comparisons: Comparisons, target: float) -> _Rates:
    plan = comparisons.plan
    pairs, codes, weights = comparisons.within_classes()
    (cut,) = cuts_by_weight(pairs.scores, weights, [target * len(np.unique(codes))])

    # Only the lower scores of a class with many are thinned out.
    chances = np.ones(len(codes))
    for code in np.flatnonzero(np.bincount(codes) > _MOST_PAIRS):
        own = np.flatnonzero(codes == code)
        ranks = np.argsort(-pairs.scores[own]).argsort() + 1
        chances[own] = np.minimum(_MOST_PAIRS / 2 / ranks, 1)
    used = np.random.default_rng(0).random(len(chances)) < chances
    places = (codes[used], np.arange(used.sum()))
    sums = sparse.csr_array(((weights / chances)[used], places), shape=(len(plan.pairs), used.sum()))
    trust = _trust(target * plan.pairs, plan.class_people) * (sums.sum(axis=1) > 0)
    return _Rates(pairs.take(used), sums, _aims(comparisons, target), cut.score, trust)


def _of_searches(comparisons: Comparisons, gallery: Gallery) -> _Rates:
    """A class's FPIR is about the number of entries that one of its strangers can expect to match."""
    plan, pairs = comparisons.plan, comparisons.impostors
    probes = np.r_[pairs.first, pairs.second]
    entries = np.r_[pairs.second, pairs.first]
    codes = plan.classes.codes[probes]
    known = codes >= 0
    weights = (plan.weights[probes] * gallery.chances[entries])[known] / plan.class_people[codes[known]]
    numbers = np.tile(np.arange(len(pairs.scores)), 2)[known]
    aim = _SERVED_SHARE * gallery.fpir
    allowed = aim * len(plan.pairs)
    cut, lowest = cuts_by_weight(pairs.scores[numbers], weights, [allowed, 30 * allowed])

    used = np.flatnonzero(pairs.scores >= lowest.score)
    sums = sparse.csr_array((weights, (codes[known], numbers)), shape=(len(plan.pairs), len(pairs.scores)))
    sums = sums[:, used]
    faces = plan.by_class(plan.classes.codes, plan.weights > 0)
    errors = aim / gallery.chances.sum() * faces * faces.sum() / 2
    trust = _trust(errors / 2, plan.class_people) * (sums.sum(axis=1) > 0)
    return _Rates(pairs.take(used), sums, aim, cut.score, trust)
