"""The transitions as a table, and its exact solution, which the DQN is checked against."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .space import ACTIONS, State, Transition, stand_in

_TOLERANCE = 1e-9  # Of value iteration, in rewards whose root mean square is 1.
_TIE = 1e-6  # Actions whose values are this close are equally good.


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The visited `states`, and for each of them and each action a reward and the row that follows.

    Rewards are scaled so that their root mean square is 1. Where a transition leads to a state that nothing
    stands in for, the policy would keep the margin, so the future is worth nothing and `goes_on` is False.
    """

    states: list[State]
    rewards: np.ndarray
    following: np.ndarray
    goes_on: np.ndarray

    @classmethod
    def of(cls, transitions: Sequence[Transition], nearest: bool, level: bool = False) -> "Table":
        states = sorted({transition.state for transition in transitions})
        rewards = np.zeros((len(states), len(ACTIONS)))
        following = np.full(rewards.shape, -1)
        for state, action, reward, reached in transitions:
            rewards[states.index(state), action] = reward
            if (known := stand_in(reached, states, nearest)) is not None:
                following[states.index(state), action] = states.index(known)
        if level:  # The worst reward becomes 0, so that a state without a future is not a way out.
            rewards -= rewards.min()
        return cls(states, rewards / (np.sqrt(np.mean(rewards**2)) or 1), following, following >= 0)


def value_iteration(table: Table, discount: float) -> np.ndarray:
    """Returns Q [states, actions]."""
    values = np.zeros_like(table.rewards)
    while True:
        updated = table.rewards + discount * table.goes_on * values.max(axis=1)[table.following]
        if np.abs(updated - values).max() < _TOLERANCE:
            return updated
        values = updated


def compare(learned: np.ndarray, exact: np.ndarray) -> dict[str, float]:
    """How often the learned values pick a best action, and how far they are off, in scaled rewards."""
    regret = exact.max(axis=1) - exact[np.arange(len(exact)), learned.argmax(axis=1)]
    return {
        "agreement": float(np.mean(regret < _TIE)),
        "largest_regret": float(regret.max()),
        "largest_error": float(np.abs(learned - exact).max()),
    }
