"""RL-RBN's settings."""

import dataclasses
import itertools

from tffair.errors import InputError
from tffair.methods.rlrbn.gaps import FEWEST_PEOPLE
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class RlRbnSettings(Settings):
    PREFIX = "rlrbn_"

    policy: str | None = setting(
        None, "An RL-RBN run, or its policy folder, to reuse.", flag="policy", names="run"
    )
    control: str = setting(
        "none",
        "In the policy's place. threshold: a plain rule; common: the --policy run's mean margin for all.",
        choices=("none", "threshold", "common"),
    )
    gap: str = setting(
        "similarity",
        "What to lower: the paper's gap in how people cluster, the gap in FMR, or the worst group's FNMR.",
        choices=("similarity", "fmr", "fnmr"),
    )
    threshold: float = setting(0.01, "The gap beyond which the threshold rule moves a margin.", at_least=0)
    anchor: str | None = setting(None, "The group that keeps --margin. Default: the one with most people.")
    grid: tuple[float, ...] = setting(
        (),
        "The other groups' margins. Default: four from --margin up, or a fine grid with --compare=pairs.",
        at_least=0,
        below=1.5,
    )
    val_people: int = setting(60, "Most val people of each group to measure on.", at_least=FEWEST_PEOPLE)
    val_images: int = setting(4, "Most images of each of them.", at_least=2)

    budget: float = setting(0.7, "The search's cost as a share of the run's; 0 for no limit.", at_least=0)
    warm_up: float = setting(0.25, "The sampling network's training as a share of the run's.", above=0)
    probe_steps: int | None = setting(
        None, "Training steps in a rollout. Default: fitted to the budget, at most an epoch.", at_least=1
    )
    people_share: float = setting(0.3, "The share of the training people that the search sees.", above=0)
    together: bool = setting(True, "A rollout moves all groups' margins alike, and serves them all.")
    relative: bool = setting(True, "Reward an action against keeping the margin, not against the start.")
    level: bool = setting(False, "Reward a small gap, not a falling one. It outranks --rlrbn_relative.")
    repeats: int = setting(
        1, "Most times that a rollout is run, while the rewards are within their noise.", at_least=1
    )
    settle: bool = setting(True, "Rollouts train at a tenth of the warm-up's rate.")
    unvisited: str = setting(
        "nearest",
        "In a state never visited: act as in the nearest bin, or keep.",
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
        if self.people_share > 1:
            raise InputError("--rlrbn_people_share is a fraction, and cannot exceed 1.")
        if self.budget and self.warm_up >= self.budget:
            raise InputError(
                f"--rlrbn_budget={self.budget:g} leaves nothing after --rlrbn_warm_up={self.warm_up:g}. "
                "Raise the first, or lower the second."
            )
        if self.control == "common" and self.policy is None:
            raise InputError(
                "--rlrbn_control=common needs --policy: the finished run whose mean margin to use."
            )
        if self.control == "threshold" and self.policy is not None:
            raise InputError("--rlrbn_control=threshold uses no policy. Leave out one of the two flags.")
