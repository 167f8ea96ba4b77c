"""RL-RBN's section of the report, and its lines for the console."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

from tffair.methods.rlrbn.gains import Gain
from tffair.methods.rlrbn.policy import Checks, Coverage, SearchCost

_LOWERED = {
    "accuracy": "raised their pair accuracy",
    "fmr": "narrowed the gap in FMR to the anchor",
    "fnmr": "lowered the worst group's FNMR",
}


class GroupEnd(TypedDict):
    margin: float
    inter_gap: float
    intra_gap: float


class RlRbnSection(TypedDict, total=False):
    """The report's `rlrbn`. The controls have no `search`, and only one by short runs has `gains`."""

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
    moved: list[str]


def describe_unmoved(gains: Mapping[str, Sequence[Gain]], moved: Collection[str]) -> str:
    """Names the groups that keep their margin, and why. It is empty if there are none."""
    unsafe = []
    unclear = []
    for group in (group for group in gains if group not in moved):
        is_unsafe = any(gain["is_significant"] and not gain["is_safe"] for gain in gains[group])
        (unsafe if is_unsafe else unclear).append(group)
    sentences = []
    if unclear:
        sentences.append(f"No margin gave a statistically significant gain for {', '.join(unclear)}.")
    if unsafe:
        sentences.append(
            f"The margins that helped {', '.join(unsafe)} were not safe: they raised the worst group's "
            "FNMR, or left the anchor behind."
        )
    if sentences:
        sentences.append(f"So RL-RBN moves no margin{' of theirs' if moved else ''}.")
    return " ".join(sentences)


def describe(section: RlRbnSection) -> list[str]:
    margins = {name: group["margin"] for name, group in section["groups"].items()}
    listed = ", ".join(f"{name} {margin:.2f}" for name, margin in margins.items())
    lines = [f"Last margins: {listed} (anchor {section['anchor']}; run's mean {section['mean_margin']:.3f})"]
    if "search" not in section:
        return lines
    if "gains" in section:
        lines += _describe_gains(section)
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


def _describe_gains(section: RlRbnSection) -> list[str]:
    lines = []
    if moved := section["moved"]:
        lowered = _LOWERED[section["gap"]]
        lines.append(f"In the search, the margin for {', '.join(moved)} significantly {lowered}.")
    if unmoved := describe_unmoved(section["gains"], moved):
        lines.append(unmoved)
    return lines
