"""What each margin gained in the short runs, whether that can be trusted, and which margins to take."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
from scipy import stats

from tffair.agents.space import Route, Space, State
from tffair.methods.rlrbn.panels import ResampledRates

_CONFIDENCE = 0.95  # The usual level.


class Gain(TypedDict):
    """The fall in what `--rlrbn_gap` lowers, with its interval over people.

    A margin `is_safe` if it does not raise the worst group's FNMR. For a gain in FMR, it must lower that
    significantly. A gain in accuracy must not take the group significantly past the anchor.

    `trend` is the value on a smooth curve through all margins' gains.
    """

    value: float
    trend: float
    interval: list[float]
    is_significant: bool
    is_safe: bool


def reward_for(gain: Gain) -> float:
    """A gain that is not significant or not safe earns nothing."""
    counts = gain["is_significant"] and gain["is_safe"]
    return gain["trend"] if counts else min(gain["value"], 0.0)


def gain_of(
    rates: ResampledRates, baseline: ResampledRates, group: int, gap: str, people: np.ndarray
) -> Gain:
    """The groups are in the order of the rates, with the anchor first. `people` has the number in each."""
    fewest = min(people[0], people[group])
    fall = _bias(baseline, group, gap) - _bias(rates, group, gap)
    half = _half_width(fall, fewest)
    is_significant = fall[0] > half
    is_safe = rates.fnmr[:, 0].max() <= baseline.fnmr[:, 0].max()
    if gap == "fmr":
        # A margin evens out the FMRs by lowering a group's scores, which by itself only rejects more of them.
        relief = _bias(baseline, group, "fnmr") - _bias(rates, group, "fnmr")
        is_safe &= rates is baseline or relief[0] > _half_width(relief, people.min())
    if gap == "accuracy":
        # Some trainings go better than others for every group. So the group must gain on the anchor too.
        lead = rates.error[0] - rates.error[group]
        catching_up = lead - (baseline.error[0] - baseline.error[group])
        is_significant &= catching_up[0] > _half_width(catching_up, fewest)
        is_safe &= lead[0] <= _half_width(lead, fewest)
    return Gain(
        value=fall[0],
        trend=fall[0],
        interval=[fall[0] - half, fall[0] + half],
        is_significant=bool(is_significant),
        is_safe=bool(is_safe),
    )


def with_trend(gains: Sequence[Gain], margins: Sequence[float], start: int) -> list[Gain]:
    """Training noise is as large as the difference between two good margins, and a fit averages it out.

    The curve is a parabola through four margins, and has one more degree for each further margin.
    """
    if len(margins) < 4:
        return list(gains)
    curve = np.polynomial.Polynomial.fit(margins, [gain["value"] for gain in gains], len(margins) - 2)
    trends = curve(np.array(margins)) - curve(margins[start])
    return [gain | {"trend": trend} for gain, trend in zip(gains, trends, strict=True)]


def worst_fnmr_together(rollouts: Sequence[ResampledRates]) -> float:
    """The worst FNMR at the strictest threshold, if each group scored as in its own one of the `rollouts`.

    A margin lowers a group's genuine scores too. That costs it dearly while another group's false matches
    keep the threshold high.
    """
    anchor = np.mean([rates.genuine[0] for rates in rollouts], axis=0)
    others = [rates.genuine[group] for group, rates in enumerate(rollouts, start=1)]
    threshold = max(0, *(rates.threshold[group] for group, rates in enumerate(rollouts, start=1)))
    shares = np.linspace(0, 1, len(anchor))
    return max(float(np.interp(threshold, quantiles, shares)) for quantiles in (anchor, *others))


def _bias(rates: ResampledRates, group: int, gap: str) -> np.ndarray:
    if gap == "accuracy":
        # The groups share the blame for what their margins do to the anchor.
        return rates.error[group] + rates.error[0] / (len(rates.error) - 1)
    if gap == "fmr":
        return np.abs(rates.log_fmr[group] - rates.log_fmr[0])
    return rates.fnmr.max(axis=0)


def _half_width(resampled: np.ndarray, people: int) -> float:
    """Of Student's interval, since a small group may have only a few people."""
    variance = resampled[1:].var() * (people + 1) / (people - 1)  # Exponential weights spread too little.
    return float(stats.t.ppf((1 + _CONFIDENCE) / 2, people - 1) * np.sqrt(variance))


class MeasuredMargins:
    """Implements `environment.Network`. A rollout starts afresh, so only a route's last margins matter.

    `rates` has, for each group and level, those of the rollout that tried it.
    """

    def __init__(
        self, space: Space, rates: Mapping[tuple[int, int], ResampledRates], people: np.ndarray
    ) -> None:
        self._space = space
        self._rates = rates
        self.gains: list[list[Gain]] = []
        for group, start in enumerate(space.start):
            tried = [rates[group, level] for level in range(len(space.grid))]
            gains = [gain_of(each, tried[start], 1 + group, space.gap, people) for each in tried]
            # The other gaps have a corner at their best margin.
            self.gains.append(with_trend(gains, space.grid, start) if space.gap == "accuracy" else gains)

    def gap(self, route: Route, group: int) -> float:
        """Nothing has trained when the margins are chosen, so all states lie in one bin."""
        return 0.0

    def bias(self, route: Route, group: int, repeat: int = 0) -> float:
        levels = route[-1] if route else self._space.start
        return -reward_for(self.gains[group][levels[group]])

    def release(self, route: Route) -> None:
        """It holds no snapshots."""

    def follow(self, actions: Mapping[State, int]) -> tuple[int, ...]:
        """The levels to which a policy leads, where their gains count and are safe together."""
        space = self._space
        levels = []
        for group, start in enumerate(space.start):
            level = start
            for _ in space.grid:
                level = space.move(level, actions[State(group, level, 0)])
            levels.append(level if reward_for(self.gains[group][level]) > 0 else start)
        chosen = tuple(levels)
        for candidate in (chosen, self._with_the_others(chosen)):
            if self._worst_fnmr(candidate) <= self._worst_fnmr(space.start):
                return candidate
        return space.start

    def _with_the_others(self, chosen: tuple[int, ...]) -> tuple[int, ...]:
        """A group that keeps its margin may hold the threshold high. It moves too if it loses nothing."""
        levels = []
        for gains, level, start in zip(self.gains, chosen, self._space.start, strict=True):
            trends = [gain["trend"] if gain["is_safe"] and gain["value"] > 0 else 0.0 for gain in gains]
            levels.append(int(np.argmax(trends)) if level == start and max(trends) > 0 else level)
        return tuple(levels)

    def _worst_fnmr(self, levels: tuple[int, ...]) -> float:
        return worst_fnmr_together([self._rates[each] for each in enumerate(levels)])
