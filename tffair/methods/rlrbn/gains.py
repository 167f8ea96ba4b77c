"""What a margin gained for a group against the margin at the start, and whether that can be trusted."""

from typing import TypedDict

import numpy as np
from scipy import stats

from tffair.methods.rlrbn.rates import Rates

_CONFIDENCE = 0.95


class Gain(TypedDict):
    """The fall in what `--rlrbn_gap` lowers, with its interval.

    A margin `is_safe` if it does not raise the worst group's FNMR. For the gap in accuracy, it must also not
    lower the groups' mean, nor take the group significantly past the anchor.
    """

    value: float
    interval: list[float]
    is_safe: bool


def reward_for(gain: Gain) -> float:
    """Only the part of a gain that is statistically significant counts, and only if it is safe."""
    lowest = gain["interval"][0]
    return lowest if gain["is_safe"] else min(lowest, 0.0)


def gain_of(rates: Rates, baseline: Rates, group: int, gap: str, people: np.ndarray) -> Gain:
    """The groups are in the order of the rates, with the anchor first. `people` has the number in each."""
    fewest = min(people[0], people[group])
    fall = _bias(baseline, group, gap) - _bias(rates, group, gap)
    half = _half_width(fall, fewest)
    is_safe = rates.fnmr[:, 0].max() <= baseline.fnmr[:, 0].max()
    if gap == "accuracy":
        lead = -_bias(rates, group, gap)
        passes_anchor = lead[0] > _half_width(lead, fewest)
        lowers_mean = rates.error[:, 0].mean() > baseline.error[:, 0].mean()
        is_safe = is_safe and not passes_anchor and not lowers_mean
    return Gain(value=fall[0], interval=[fall[0] - half, fall[0] + half], is_safe=bool(is_safe))


def _bias(rates: Rates, group: int, gap: str) -> np.ndarray:
    """Some trainings go better than others for every group. A gap to the anchor cancels that."""
    if gap == "accuracy":
        return rates.error[group] - rates.error[0]
    if gap == "fmr":
        return np.abs(rates.log_fmr[group] - rates.log_fmr[0])
    return rates.fnmr.max(axis=0)


def _half_width(resampled: np.ndarray, people: int) -> float:
    """Of Student's interval, since a small group may have only a few people."""
    variance = resampled[1:].var() * (people + 1) / (people - 1)  # Exponential weights spread too little.
    return float(stats.t.ppf((1 + _CONFIDENCE) / 2, people - 1) * np.sqrt(variance))
