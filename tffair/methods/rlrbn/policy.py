"""Rules that choose a group's next margin: a saved DQN policy, and a plain threshold to compare it with."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from tffair import formats, storage
from tffair.agents.space import ACTIONS, DOWN, KEEP, UP, Space, State, stand_in
from tffair.errors import InputError
from tffair.inference.saved_model_ops import require_pure
from tffair.methods.rlrbn.gains import Gain

DESCRIPTION = "policy.json"


@dataclasses.dataclass(frozen=True)
class ThresholdRule:
    """Raises a margin while the group's people are more alike than the anchor's, and the reverse."""

    space: Space
    threshold: float

    def action(self, group: int, level: int, inter_gap: float) -> int:
        return UP if inter_gap > self.threshold else DOWN if inter_gap < -self.threshold else KEEP


class SearchCost(TypedDict, total=False):
    """`probes` counts the rollouts, and `cost` is the search's steps as a share of the run's.

    With repeated rollouts, `clear_share` is that of the states whose rewards exceeded their noise.
    """

    warm_up_steps: int
    probe_steps: int
    probes: int
    cost: float
    clear_share: float


class Coverage(TypedDict):
    transitions: int
    states: int
    visited_states: int
    margins: int
    visited_margins: int


class PolicyChecks(TypedDict):
    value_iteration: dict[str, float]
    agreement_without_discount: float


class PolicyFile(TypedDict, total=False):
    """`policy.json`. `actions` has the DQN's choice in each of the `visited` states; format 1 lacks it.

    A search by short runs adds each group's `gains`, with one for each margin of the grid, and the
    fixed `margins` that came of them.
    """

    format: int
    space: dict[str, Any]
    visited: Sequence[Sequence[int]]
    actions: list[int]
    head: str
    search: SearchCost
    unvisited: str
    coverage: Coverage
    checks: PolicyChecks
    gains: dict[str, list[Gain]]
    margins: dict[str, float]


def _ask_network(folder: Path, states: Sequence[State]) -> list[int]:
    """Format 1 has its actions only in its SavedModel. A session runs that without TF-Agents' types."""
    require_pure(folder)
    with storage.plainly_named(folder) as path, tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def["action"]
        feed: dict[str, Any] = {
            tensor.name: states if name.endswith("observation") else np.zeros(len(states))
            for name, tensor in signature.inputs.items()
        }
        return session.run(signature.outputs["action"].name, feed).tolist()


class SavedPolicy:
    """A policy folder. It has an action for each visited state. Where none stands in, the margin is kept."""

    def __init__(self, folder: Path) -> None:
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} holds no policy. Give --policy an RL-RBN run, or its policy folder.")
        self.folder = folder
        self.description: PolicyFile = storage.read_json(folder / DESCRIPTION, formats.POLICY)
        try:
            fields = self.description["space"].items()
            self.space = Space(**{key: tuple(x) if isinstance(x, list) else x for key, x in fields})
            self.visited = [State(*state) for state in self.description["visited"]]
            self.head = self.description["head"]
            self._nearest = self.description["unvisited"] == "nearest"
            has_table = self.description["format"] > 1
            actions = self.description["actions"] if has_table else _ask_network(folder, self.visited)
            self._actions = dict(zip(self.visited, map(ACTIONS.index, actions), strict=True))
            self.fixed_levels = self._fixed_levels()
        except (LookupError, AttributeError, TypeError, ValueError, OSError, RuntimeError, tf.errors.OpError):
            raise InputError(f"The policy {folder} is damaged. Restore it from a copy.") from None

    def _fixed_levels(self) -> tuple[int, ...] | None:
        if "margins" not in self.description:
            return None
        return tuple(self.space.grid.index(self.description["margins"][each]) for each in self.space.groups)

    def moved_groups(self) -> list[str]:
        """Those whose fixed margin is not the one at the start."""
        levels = zip(self.space.groups, self.space.start, self.fixed_levels or self.space.start, strict=True)
        return [group for group, start, level in levels if level != start]

    def decide(self, state: State) -> int:
        known = stand_in(state, self.visited, self._nearest)
        return KEEP if known is None else self.space.effective(state.level, self._actions[known])

    def table(self) -> list[int]:
        return [self.decide(state) for state in self.space.states()]

    def action(self, group: int, level: int, inter_gap: float) -> int:
        return self.decide(self.space.state(group, level, inter_gap))

    def require_fit(self, space: Space, head: str) -> None:
        own = self.space
        theirs, ours = (sorted([*each.groups, each.anchor]) for each in (own, space))
        if theirs != ours:
            raise InputError(
                f"The policy {self.folder} is for the groups {', '.join(theirs)}, but the training data has "
                f"{', '.join(ours)}. Leave out --policy to learn a new one."
            )
        flags = {
            f"--method=rlrbn,{self.head}": self.head != head,
            f"--rlrbn_anchor={own.anchor}": own.anchor != space.anchor,
            f"--rlrbn_gap={own.gap}": own.gap != space.gap,
            f"--margin={own.anchor_margin:g}": own.anchor_margin != space.anchor_margin,
            f"--rlrbn_grid={','.join(map(str, own.grid))}": own.grid != space.grid,
        }
        if any(flags.values()):
            wanted = " ".join(flag for flag, differs in flags.items() if differs)
            raise InputError(
                f"The policy {self.folder} does not fit this run: it was learned with {wanted}. "
                "Set that, or leave out --policy to learn a new one."
            )
