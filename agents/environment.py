"""The margin decision process as a TF-Agents environment."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import stats

from .library import py_environment, specs, time_step
from .space import ACTIONS, KEEP, Route, Space, State

_EPISODE_STEPS = 8  # A choice. It does not bound the search, which sets the state before each step.
_CONFIDENCE = 0.95  # The usual level.


class Network(Protocol):
    """It trains along a `route` and measures the group of that number. Asking again costs nothing."""

    def gap(self, route: Route, group: int) -> float:
        """The number that decides the state's bin."""

    def bias(self, route: Route, group: int, repeat: int = 0) -> float:
        """What the rewards are for lowering. Each `repeat` trains the last rollout anew, on other batches."""

    def release(self, route: Route) -> None:
        """Learns that no more rollouts will start from the end of `route`."""


class Position(NamedTuple):
    group: int
    route: Route


def observation_spec(space: Space) -> specs.BoundedArraySpec:
    return specs.BoundedArraySpec((3,), np.int32, (0, 0, 0), np.subtract(space.shape, 1), "group_level_bin")


def action_spec() -> specs.BoundedArraySpec:
    return specs.BoundedArraySpec((), np.int32, 0, len(ACTIONS) - 1, "keep_up_down")


class MarginEnvironment(py_environment.PyEnvironment):
    """An episode starts at the anchor's margin, and moves one group's margin; episodes take groups in turn.

    A step trains one rollout. Its reward is the fall in the network's `bias`: since before the rollout,
    as in the paper, or with `relative` against keeping the margin, which cancels what training does anyway.
    With `level` it is minus the size of the gap that the step leaves, which no round trip can gain from.
    Rollouts are repeated, at most `repeats` times in all, until the actions' rewards differ
    significantly. With `together` the other groups take the same action, so that their episodes can reuse the
    rollout. `set_state` rewinds, so that sibling actions start from one snapshot.
    """

    def __init__(
        self,
        space: Space,
        network: Network,
        relative: bool = True,
        together: bool = True,
        level: bool = False,
        repeats: int = 1,
    ) -> None:
        super().__init__(handle_auto_reset=True)
        self.space = space
        self.network = network
        self._relative = relative
        self._together = together
        self._level = level
        self._repeats = repeats
        self.is_clear: dict[Position, bool] = {}
        self._position = Position(-1, ())

    def observation_spec(self) -> specs.BoundedArraySpec:
        return observation_spec(self.space)

    def action_spec(self) -> specs.BoundedArraySpec:
        return action_spec()

    def get_state(self) -> Position:
        return self._position

    def set_state(self, state: Position) -> None:
        self._position = state
        self._current_time_step = time_step.restart(self._observation())

    def observe(self, position: Position) -> State:
        gap = self.network.gap(position.route, position.group)
        return self.space.state(position.group, self._levels(position)[position.group], gap)

    def after(self, position: Position, action: int) -> Position:
        levels = (
            self.space.move(level, action) if self._together or group == position.group else level
            for group, level in enumerate(self._levels(position))
        )
        return Position(position.group, (*position.route, tuple(levels)))

    def rollouts_needed(self, position: Position) -> int:
        """Of each action. With two or more, `is_clear` says whether the best action beat the worst."""
        for count in range(2, self._repeats + 1):
            rewards = np.array(
                [[self._reward(position, action, repeat) for repeat in range(count)] for action in ACTIONS]
            )
            worst, *_, best = rewards[np.argsort(rewards.mean(axis=1))]
            lead = best - worst
            self.is_clear[position] = bool(
                lead.mean() > stats.t.ppf(_CONFIDENCE, count - 1) * stats.sem(lead)
            )
            if self.is_clear[position]:
                return count
        return self._repeats

    def _reward(self, position: Position, action: int, repeat: int) -> float:
        left = self._bias(self.after(position, action), repeat)
        if self._level:
            return -left
        reference = self._bias(self.after(position, KEEP), repeat) if self._relative else self._bias(position)
        return reference - left

    def _reset(self) -> time_step.TimeStep:
        self._position = Position((self._position.group + 1) % len(self.space.groups), ())
        return time_step.restart(self._observation())

    def _step(self, action: np.ndarray) -> time_step.TimeStep:
        count = self.rollouts_needed(self._position)
        reward = np.mean([self._reward(self._position, int(action), repeat) for repeat in range(count)])
        self._position = self.after(self._position, int(action))
        # The process has no end of its own, so an episode is cut off and not terminated.
        make = time_step.transition if len(self._position.route) < _EPISODE_STEPS else time_step.truncation
        return make(self._observation(), reward)

    def _levels(self, position: Position) -> tuple[int, ...]:
        return position.route[-1] if position.route else self.space.start

    def _observation(self) -> np.ndarray:
        return np.array(self.observe(self._position), np.int32)

    def _bias(self, position: Position, repeat: int = 0) -> float:
        return self.network.bias(position.route, position.group, repeat)
