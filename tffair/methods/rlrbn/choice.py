"""From measured short runs to rewards, and from a policy to the margins that a run trains with."""

from collections.abc import Mapping

import numpy as np

from tffair.agents.space import Route, Space, State
from tffair.methods.rlrbn.gains import Gain, gain_of, reward_for, with_trend, worst_fnmr_together
from tffair.methods.rlrbn.rates import ResampledRates


class Rollouts:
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
        """A group that stays may keep the threshold high for the others. It joins if it loses nothing."""
        levels = []
        for gains, level, start in zip(self.gains, chosen, self._space.start, strict=True):
            trends = [gain["trend"] if gain["is_safe"] and gain["value"] > 0 else 0.0 for gain in gains]
            levels.append(int(np.argmax(trends)) if level == start and max(trends) > 0 else level)
        return tuple(levels)

    def _worst_fnmr(self, levels: tuple[int, ...]) -> float:
        return worst_fnmr_together([self._rates[each] for each in enumerate(levels)])
