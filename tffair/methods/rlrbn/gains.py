"""What a margin gained for a group against the margin at the start, and whether that can be trusted."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import stats

from tffair.methods.rlrbn.rates import Rates

_CONFIDENCE = 0.95


class Gain(TypedDict):
    """The fall in what `--rlrbn_gap` lowers, with its interval.

    A margin `is_safe` if it raises neither the worst group's FNMR, nor the group above the anchor.
    """

    value: float
    interval: list[float]
    is_safe: bool


def reward_for(gain: Gain) -> float:
    """Only the part of a gain that is statistically significant counts, and only if it is safe."""
    lowest = gain["interval"][0]
    return lowest if gain["is_safe"] else min(lowest, 0.0)


class Comparison:
    """Compares the `rollouts` with the first of them, which has the baseline's margins.

    `people` has the number in each group. The groups are in the order of the rates, with the anchor first.
    """

    def __init__(self, gap: str, rollouts: Sequence[Rates], people: np.ndarray) -> None:
        self._gap = gap
        self._rollouts = rollouts
        self._people = people

    def gain(self, rates: Rates, group: int) -> Gain:
        start = self._rollouts[0]
        fall = self._bias(start, group) - self._bias(rates, group)
        is_safe = rates.fnmr[:, 0].max() <= start.fnmr[:, 0].max()
        training_variance = 0.0
        if self._gap == "accuracy":
            lead = rates.error[0] - rates.error[group]
            is_safe &= lead[0] <= self._half_width(lead, group)
            training_variance = 0.0 if rates is start else 2 * self._variance_between_rollouts()
        half = self._half_width(fall, group, training_variance)
        return Gain(value=fall[0], interval=[fall[0] - half, fall[0] + half], is_safe=bool(is_safe))

    def _bias(self, rates: Rates, group: int) -> np.ndarray:
        if self._gap == "fmr":
            return np.abs(rates.log_fmr[group] - rates.log_fmr[0])
        if self._gap == "fnmr":
            return rates.fnmr.max(axis=0)
        # The groups share the blame for what their margins do to the anchor.
        return rates.error[group] + rates.error[0] / (len(rates.error) - 1)

    def _half_width(self, resampled: np.ndarray, group: int, more_variance: float = 0.0) -> float:
        """Student's, since a small group may have only a few people."""
        people = min(self._people[0], self._people[group])
        variance = resampled[1:].var() * (people + 1) / (people - 1)  # Exponential weights spread too little.
        return float(stats.t.ppf((1 + _CONFIDENCE) / 2, people - 1) * np.sqrt(variance + more_variance))

    def _variance_between_rollouts(self) -> float:
        """Some trainings simply go better than others. That shows in the anchor, whose margin never moves."""
        errors = np.array([rates.error[0] for rates in self._rollouts])
        from_people = (errors[:, 1:] - errors[:, :1]).var(axis=0, ddof=1).mean()
        return max(errors[:, 0].var(ddof=1) - from_people, 0.0)
