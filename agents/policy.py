"""Rules that choose a group's next margin: a saved DQN policy, and a plain threshold to compare it with."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

import tensorflow as tf

from agents.library import DqnAgent, PolicySaver, time_step
from agents.space import DOWN, KEEP, UP, Space, State, stand_in
from tffair import storage
from tffair.errors import InputError

_DESCRIPTION = "policy.json"


class Rule(Protocol):
    @property
    def space(self) -> Space: ...

    def action(self, group: int, level: int, inter_gap: float) -> int: ...


@dataclasses.dataclass(frozen=True)
class ThresholdRule:
    """Raises a margin while the group's people are closer together than the anchor's, and the reverse."""

    space: Space
    threshold: float

    def action(self, group: int, level: int, inter_gap: float) -> int:
        return UP if inter_gap > self.threshold else DOWN if inter_gap < -self.threshold else KEEP


def save_policy(
    agent: DqnAgent, space: Space, visited: Collection[State], details: Mapping[str, Any], folder: Path
) -> None:
    with storage.staged(folder) as partial, warnings.catch_warnings():
        # It says that loading will need TensorFlow Probability, which TF-Agents imports.
        warnings.filterwarnings("ignore", "Encoding a StructuredValue")
        PolicySaver(agent.policy, train_step=agent.train_step_counter).save(str(partial))
        description = {"space": dataclasses.asdict(space), "visited": sorted(visited), **details}
        storage.write_json(partial / _DESCRIPTION, description)


class SavedPolicy:
    """A policy folder. The network answers only for visited states; elsewhere the margin is kept."""

    def __init__(self, folder: Path) -> None:
        if not (folder / _DESCRIPTION).is_file():
            raise InputError(f"{folder} holds no policy. Give --policy an RL-RBN run, or its policy folder.")
        self.folder = folder
        self.description = storage.read_json(folder / _DESCRIPTION)
        try:
            fields = self.description["space"].items()
            self.space = Space(**{key: tuple(x) if isinstance(x, list) else x for key, x in fields})
            self.visited = [State(*state) for state in self.description["visited"]]
            self.head, self._nearest = self.description["head"], self.description["unvisited"] == "nearest"
            with storage.plainly_named(folder) as path:
                policy = tf.saved_model.load(str(path))
            actions = policy.action(time_step.restart(tf.constant(self.visited, tf.int32), len(self.visited)))
        except (KeyError, TypeError, ValueError, OSError, RuntimeError, IndexError, tf.errors.OpError):
            raise InputError(f"The policy {folder} is damaged. Restore it from a copy.") from None
        self._actions = dict(zip(self.visited, actions.action.numpy().tolist(), strict=True))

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
            f"--margin={own.anchor_margin:g}": own.anchor_margin != space.anchor_margin,
            f"--rlrbn_grid={','.join(map(str, own.grid))}": own.grid != space.grid,
        }
        if any(flags.values()):
            wanted = " ".join(flag for flag, differs in flags.items() if differs)
            raise InputError(
                f"The policy {self.folder} does not fit this run: it was learned with {wanted}. "
                "Set that, or leave out --policy to learn a new one."
            )
