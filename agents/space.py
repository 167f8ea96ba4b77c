"""The states, actions and rules of the margin decision process."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

KEEP, UP, DOWN = ACTIONS = range(3)
ACTION_NAMES = ("keep", "up", "down")
_STEPS = (0, 1, -1)  # Along the grid of margins.
BINS = 4  # As in the paper.


class AnchorGap(NamedTuple):
    """How a group differs from the anchor. What a search does not measure stays 0.

    Attributes:
        inter: How much more alike its people are: in the paper's d_inter, or in the logarithm of the FMR.
        intra: How much more alike each person's images are, in the paper's d_intra.
        worst_fnmr: The worst group's FNMR, at the threshold that gives the worst group the target FMR.
    """

    inter: float
    intra: float = 0.0
    worst_fnmr: float = 0.0


Gaps = Mapping[str, AnchorGap]  # By group.
# Every group's level in each of the rollouts that have been trained since the warm-up.
Route = tuple[tuple[int, ...], ...]


class State(NamedTuple):
    """Positions in a space's groups, grid and bins."""

    group: int
    level: int
    bin: int


class Transition(NamedTuple):
    state: State
    action: int
    reward: float
    next_state: State


@dataclasses.dataclass(frozen=True)
class Space:
    """`groups` are those whose margins move: all but the anchor. `edges` cut the gap into bins.

    `gap` is the flag --rlrbn_gap. With "fmr" and "fnmr", a state's bin is that of the log of the FMR over the
    anchor's, and otherwise that of the size of the gap in d_inter. Without `edges`, a state has no bin.
    """

    groups: tuple[str, ...]
    anchor: str
    anchor_margin: float
    grid: tuple[float, ...]
    edges: tuple[float, ...] = ()
    gap: str = "similarity"

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.groups), len(self.grid), len(self.edges) + 1

    @property
    def watches_fmr(self) -> bool:
        return self.gap in ("fmr", "fnmr")

    def bias(self, gap: AnchorGap) -> float:
        """What the rewards of a search with a warm-up are for lowering."""
        return gap.worst_fnmr if self.gap == "fnmr" else abs(gap.inter) + abs(gap.intra)

    def stored(self, gap: AnchorGap) -> dict[str, float]:
        """As a run's files have it. Their format has two keys, so a measured FNMR takes the second."""
        return {"inter": gap.inter, "intra": gap.worst_fnmr if self.gap == "fnmr" else gap.intra}

    def restored(self, stored: Mapping[str, float]) -> AnchorGap:
        return (
            AnchorGap(stored["inter"], worst_fnmr=stored["intra"])
            if self.gap == "fnmr"
            else AnchorGap(**stored)
        )

    def states(self) -> list[State]:
        return [State(*state) for state in itertools.product(*map(range, self.shape))]

    def level(self, margin: float) -> int:
        return int(np.argmin(np.abs(np.subtract(self.grid, margin))))

    @property
    def start(self) -> tuple[int, ...]:
        """Each group's first level: the nearest to the anchor's margin."""
        return (self.level(self.anchor_margin),) * len(self.groups)

    def margins(self, levels: tuple[int, ...]) -> dict[str, float]:
        moving = {group: self.grid[level] for group, level in zip(self.groups, levels, strict=True)}
        return {self.anchor: self.anchor_margin, **moving}

    def state(self, group: int, level: int, inter_gap: float) -> State:
        size = inter_gap if self.watches_fmr else abs(inter_gap)
        return State(group, level, int(np.searchsorted(self.edges, size)))

    def move(self, level: int, action: int) -> int:
        """At either end of the grid, the step outwards stays where it is."""
        return min(max(level + _STEPS[action], 0), len(self.grid) - 1)

    def effective(self, level: int, action: int) -> int:
        return KEEP if self.move(level, action) == level else action


class Rule(Protocol):
    """Chooses the action for the group of that number, at that level of the grid."""

    @property
    def space(self) -> Space: ...

    def action(self, group: int, level: int, inter_gap: float) -> int: ...


def stand_in(state: State, visited: Collection[State], nearest: bool) -> State | None:
    """The visited state that stands for `state`: itself, or with `nearest` the closest bin at its margin."""
    similar = [other for other in visited if other == state or (nearest and other[:2] == state[:2])]
    return min(similar, key=lambda other: (abs(other.bin - state.bin), other.bin)) if similar else None
