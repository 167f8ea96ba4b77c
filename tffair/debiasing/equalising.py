"""Finds the shifts at which the groups' false match rates meet at the target."""

import numpy as np
from scipy import optimize, special

from tffair.audit.pairs import Scored, cuts_by_weight
from tffair.debiasing.folds import HeldOutScores, shifted

# These are in the scale of the impostors' tail, over which the FMR falls by a factor of e.
_SMOOTHING, _USUAL_SHIFT = 0.15, 5
_MOST_ERRORS = 100
_MOST_PAIRS = 40_000  # Of each group, and of those in none.


def equalising_shifts(scores: HeldOutScores, memberships: np.ndarray) -> np.ndarray:
    """A shift for each group, given the slots' `memberships` [slots, groups]. A thin group's is zero."""
    sizes, judged = np.zeros(memberships.shape[1]), scores.folds.judged
    # A large shift brings other pairs near the threshold, so the pairs are collected a second time.
    for first_round in (True, False):
        pairs = scores.highest(memberships @ sizes, of_each_group=first_round)
        sizes[judged] = _solve(scores, pairs, memberships[:, judged], sizes[judged])
    return sizes


def _solve(scores: HeldOutScores, pairs: Scored, memberships: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Least squares on the logarithms of smoothed rates. A group with few errors pulls less."""
    folds, target = scores.folds, scores.target
    weights, groups, own = folds.weigh(pairs)
    current = shifted(pairs, memberships @ start)
    (cut,) = cuts_by_weight(current, weights, [target])
    above = current >= cut.score
    if not (scale := np.average(current[above] - cut.score, weights=weights[above])) > 0:
        return start

    chances = np.minimum(_MOST_PAIRS / np.bincount(groups + 1)[groups + 1], 1)
    used = np.random.default_rng(0).random(len(chances)) < chances
    pairs = pairs.take(used)
    groups = groups[used]
    own = (own / chances)[used]
    trust = np.sqrt(np.minimum(folds.errors[folds.judged], _MOST_ERRORS))

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        """The unknowns are the threshold's change and the shifts."""
        excess = (shifted(pairs, memberships @ unknowns[1:] * scale) - cut.score) / scale - unknowns[0]
        accepted = special.expit(excess / _SMOOTHING)
        logs = np.log(folds.by_group(groups, own * accepted)[folds.judged] + 1e-200)
        return np.r_[trust * (logs - np.log(target)), unknowns[1:] / _USUAL_SHIFT]

    found = optimize.least_squares(residuals, np.r_[0, start / scale], method="lm", xtol=1e-3, ftol=1e-3)
    return found.x[1:] * scale
