"""RL-RBN's section of the report, and its lines for the console."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np

from tffair.methods.rlrbn.gains import Gain
from tffair.methods.rlrbn.policy import Coverage, PolicyChecks, SearchCost
from tffair.notes import Note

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
    checks: PolicyChecks
    reused: bool
    gains: dict[str, list[Gain]]
    moved: list[str]


def unmoved_notes(gains: Mapping[str, Sequence[Gain]], moved: Collection[str]) -> list[str]:
    """Names the groups that keep their margin, and why."""
    unsafe: list[str] = []
    unclear: list[str] = []
    for group in (group for group in gains if group not in moved):
        would_help = any(gain["is_significant"] and gain["trend"] > 0 for gain in gains[group])
        (unsafe if would_help else unclear).append(group)
    sentences = []
    if unclear:
        sentences.append(f"No margin gave a statistically significant gain for {', '.join(unclear)}.")
    if unsafe:
        sentences.append(
            f"The margins that would help {', '.join(unsafe)} are not safe: they did not clearly lower the "
            "worst group's FNMR, or they made the anchor the less accurate group."
        )
    if not sentences:
        return []
    sentences.append("So RL-RBN leaves their margins unchanged." if moved else "So RL-RBN moves no margin.")
    return [Note("no_margin_gain", " ".join(sentences))]


def describe(section: RlRbnSection) -> list[str]:
    margins = {name: group["margin"] for name, group in section["groups"].items()}
    listed = ", ".join(f"{name} {margin:.2f}" for name, margin in margins.items())
    lines = [f"Last margins: {listed} (anchor {section['anchor']}; run's mean {section['mean_margin']:.3f})"]
    if "search" not in section:
        return lines
    if section.get("moved"):
        lines.append(_describe_moves(section))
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
        lines.append("The rewards were not tested for significance, so compare this run with a baseline.")
    return lines


def _describe_moves(section: RlRbnSection) -> str:
    gained: list[str] = []
    joined: list[str] = []
    for group in section["moved"]:
        level = np.argmin(np.abs(np.subtract(section["grid"], section["groups"][group]["margin"])))
        (gained if section["gains"][group][level]["is_significant"] else joined).append(group)
    text = f"In the search, the margin for {', '.join(gained)} significantly {_LOWERED[section['gap']]}."
    if joined:
        text += f" The margin for {', '.join(joined)} moved too, so that the threshold can fall."
    return text
