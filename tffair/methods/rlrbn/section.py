"""RL-RBN's section of the report, and its lines for the console."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from tffair.methods.rlrbn.gains import Gain, reward_for
from tffair.methods.rlrbn.policy import Checks, Coverage, SearchCost

_LOWERED = {
    "accuracy": "raised the pair accuracy",
    "fmr": "narrowed the gap in FMR to the anchor",
    "fnmr": "lowered the worst group's FNMR",
}


class GroupEnd(TypedDict):
    margin: float
    inter_gap: float
    intra_gap: float


class RlRbnSection(TypedDict, total=False):
    """The report's `rlrbn`. The controls have no policy, and so lack the last five."""

    control: str
    gap: str
    anchor: str
    grid: list[float]
    val_people: int
    mean_margin: float
    groups: dict[str, GroupEnd]
    search: SearchCost
    coverage: Coverage
    checks: Checks
    reused: bool
    gains: dict[str, list[Gain]]


def describe_unmoved(
    gains: Mapping[str, Sequence[Gain]], grid: Sequence[float], margins: Mapping[str, float]
) -> str:
    """Names the groups that keep the baseline's margin, and why. It is empty if there are none."""
    unsafe = []
    unclear = []
    for group, own in gains.items():
        if reward_for(_at(own, grid, margins[group])) <= 0:
            is_unsafe = any(gain["interval"][0] > 0 and not gain["is_safe"] for gain in own)
            (unsafe if is_unsafe else unclear).append(group)
    sentences = []
    if unclear:
        sentences.append(f"No margin gave a statistically significant gain for {', '.join(unclear)}.")
    if unsafe:
        sentences.append(
            f"The margins that helped {', '.join(unsafe)} made the groups less equal, or raised the worst "
            "group's FNMR."
        )
    if len(unsafe) + len(unclear) == len(gains):
        sentences.append("So RL-RBN gives everybody the baseline's margin.")
    elif sentences:
        sentences.append("So RL-RBN leaves their margin at the baseline's.")
    return " ".join(sentences)


def _at(gains: Sequence[Gain], grid: Sequence[float], margin: float) -> Gain:
    return gains[min(range(len(grid)), key=lambda level: abs(grid[level] - margin))]


def describe(section: RlRbnSection) -> list[str]:
    margins = {name: group["margin"] for name, group in section["groups"].items()}
    listed = ", ".join(f"{name} {margin:.2f}" for name, margin in margins.items())
    lines = [f"Last margins: {listed} (anchor {section['anchor']}; run's mean {section['mean_margin']:.3f})"]
    if "search" not in section:
        return lines
    if "gains" in section:
        lines += _describe_gains(section, margins)
    seen = section["coverage"]
    origin = "Reused policy" if section["reused"] else "Policy"
    lines.append(
        f"{origin}: its search cost {section['search']['cost']:.2f} runs, and visited "
        f"{seen['visited_states']} of {seen['states']} states. The DQN agrees with value iteration in "
        f"{section['checks']['value_iteration']['agreement']:.0%} of them."
    )
    if "clear_share" in section["search"]:
        clear = section["search"]["clear_share"]
        lines.append(f"The actions' rewards differed significantly in {clear:.0%} of the states.")
    elif "gains" not in section:
        lines.append("Its rewards' noise was not measured, so compare this run with a baseline.")
    return lines


def _describe_gains(section: RlRbnSection, margins: Mapping[str, float]) -> list[str]:
    gains = section["gains"]
    grid = section["grid"]
    moved = [group for group, own in gains.items() if reward_for(_at(own, grid, margins[group])) > 0]
    lines = []
    if moved:
        lines.append(
            f"In the search, the margin for {', '.join(moved)} significantly {_LOWERED[section['gap']]}."
        )
    if unmoved := describe_unmoved(gains, grid, margins):
        lines.append(unmoved)
    return lines
