"""RL-RBN's settings."""

import dataclasses
import itertools

from tffair.errors import InputError
from tffair.settings import Settings, setting

FEWEST_PEOPLE = 3  # In a group. With two, each is the other's nearest.
# With these, a warm-up makes about as many passes over its people as the run does.
_WARM_UP = 0.25
_PEOPLE_IN_A_WARM_UP = 0.3


@dataclasses.dataclass(frozen=True)
class RlRbnSettings(Settings):
    PREFIX = "rlrbn_"

    policy: str | None = setting(
        None, "An RL-RBN run, or its policy folder, to reuse.", flag="policy", names="run"
    )
    control: str = setting(
        "none",
        "Use a control, not a policy. threshold: a simple rule; common: the --policy run's mean margin.",
        choices=("none", "threshold", "common"),
    )
    gap: str | None = setting(
        None,
        "What to lower: each group's error in pair accuracy, the gap in FMR, the worst group's FNMR, or the "
        "paper's gap in how people cluster. Default: accuracy, or similarity with a warm-up.",
        choices=("accuracy", "fmr", "fnmr", "similarity"),
    )
    threshold: float = setting(0.01, "The gap beyond which the threshold rule moves a margin.", at_least=0)
    anchor: str | None = setting(None, "The group that keeps --margin. Default: the one with most people.")
    grid: tuple[float, ...] = setting(
        (),
        "The other groups' margins. Default: four from --margin up, or around it with --compare=pairs.",
        at_least=0,
        below=1.5,
    )
    val_people: int = setting(200, "Most people of a group to measure on.", at_least=FEWEST_PEOPLE)
    val_images: int = setting(10, "Most images of each person who is measured.", at_least=2)

    budget: float = setting(
        2.0, "The most that the search may cost, in whole runs; 0 for no limit.", at_least=0
    )
    warm_up: float | None = setting(
        None,
        "Search as the paper does, from a network that has had this share of the run's training. With 0, "
        "each rollout is a short run of its own. Default: 0, or 0.25 with --rlrbn_gap=similarity.",
        at_least=0,
    )
    probe_steps: int | None = setting(
        None, "Training steps in a rollout. Default: fitted to the budget.", at_least=1
    )
    people_share: float | None = setting(
        None, "The share of the training people that the search sees. Default: fitted to the budget.", above=0
    )
    together: bool = setting(True, "Move all groups' margins alike in a rollout, so that they share it.")
    relative: bool = setting(True, "Reward an action against keeping the margin, not against the start.")
    level: bool = setting(False, "Reward a small gap, not a falling one. Overrides --rlrbn_relative.")
    repeats: int = setting(
        1,
        "Repeats of each rollout. After a warm-up, they stop once the rewards differ significantly.",
        at_least=1,
    )
    settle: bool = setting(True, "After a warm-up, rollouts train at a tenth of its rate.")
    unvisited: str = setting(
        "nearest",
        "In a state that a search with a warm-up never visited: act as in the nearest bin, or keep.",
        choices=("nearest", "keep"),
    )

    discount: float = setting(0.5, "The DQN's discount (gamma).", at_least=0, below=0.9999)
    hidden_units: int = setting(64, "Width of the DQN's hidden layer.", at_least=1)
    dqn_rate: float = setting(0.02, "The DQN's highest Adam learning rate.", above=0)
    dqn_steps: int = setting(2000, "The DQN's training steps, each on all transitions.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(high - low < 1e-4 for low, high in itertools.pairwise(self.grid)):
            raise InputError("--rlrbn_grid must list its margins in rising order, each once.")
        self._fill_in_the_search()
        if self.gap == "accuracy" and self.warm_up:
            raise InputError(
                "--rlrbn_gap=accuracy can be measured only over a whole run. Leave out --rlrbn_warm_up."
            )
        if self.gap == "similarity" and not self.warm_up:
            raise InputError("--rlrbn_gap=similarity is the paper's, and needs a --rlrbn_warm_up above 0.")
        if self.people_share and self.people_share > 1:
            raise InputError("--rlrbn_people_share is a fraction, and cannot exceed 1.")
        if self.budget and self.warm_up and self.warm_up >= self.budget:
            raise InputError(
                f"--rlrbn_budget={self.budget:g} leaves nothing after --rlrbn_warm_up={self.warm_up:g}. "
                "Raise the first, or lower the second."
            )
        if self.control == "common" and self.policy is None:
            raise InputError("--rlrbn_control=common needs --policy: the run whose mean margin to use.")
        if self.control == "threshold" and self.policy is not None:
            raise InputError("--rlrbn_control=threshold uses no policy. Leave out one of the two flags.")

    def _fill_in_the_search(self) -> None:
        """The gap and the warm-up imply each other. A policy that is reused brings its own gap."""
        if self.warm_up is None:
            object.__setattr__(self, "warm_up", _WARM_UP if self.gap == "similarity" else 0.0)
        if self.gap is None and self.policy is None:
            object.__setattr__(self, "gap", "similarity" if self.warm_up else "accuracy")
        if self.people_share is None and self.warm_up:
            object.__setattr__(self, "people_share", _PEOPLE_IN_A_WARM_UP)
