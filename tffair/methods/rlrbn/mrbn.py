"""M-RBN (Wang and Deng, CVPR 2020): a fixed margin for each group."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from tffair.data.index import Index
from tffair.data.subsets import per_group
from tffair.methods.base import Sections, Setup
from tffair.methods.rlrbn.margins import GroupMargins
from tffair.models.encoder import Encoder
from tffair.notes import Note
from tffair.settings import Settings, setting


class MRbnSection(TypedDict):
    """The report's `mrbn`, by group."""

    margins: dict[str, float]
    people: dict[str, int]


@dataclasses.dataclass(frozen=True)
class MRbnSettings(Settings):
    PREFIX = "mrbn_"

    highest: float | None = setting(
        None, "The smallest group's margin; the largest has --margin. Default: RL-RBN's highest.", at_least=0
    )
    margins: tuple[str, ...] = setting((), "Each group's margin outright, such as A:0.15,B:0.35.")


class MRbn(GroupMargins):
    """Fixed margins, linear in the inverse of each group's number of people."""

    NAME = "M-RBN"
    SETTINGS = MRbnSettings

    def prepare(self, setup: Setup) -> list[str]:
        notes = super().prepare(setup)
        if self.settings.margins:
            self._margins = per_group(self.settings.margins, list(self.sizes), "mrbn_margins")
            return notes
        low = self.base_margin
        high = self.default_grid[-1] if self.settings.highest is None else self.settings.highest
        rarity = {group: 1 / max(size, 1) for group, size in self.sizes.items()}
        least = min(rarity.values())
        span = max(rarity.values()) - min(rarity.values())
        self._margins = {
            g: round(low + (high - low) * (r - least) / (span or 1), 6) for g, r in rarity.items()
        }
        return (
            notes
            if span
            else [*notes, Note("one_margin", "The groups are equally large, so M-RBN gives them one margin.")]
        )

    def build(self, embedding_size: int) -> None:
        self.set_margins(self._margins)

    def review(self, folder: Path, encoder: Encoder, unseen: Index) -> Sections:
        return {"mrbn": MRbnSection(margins=self._margins, people=self.sizes)}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        return ["Margins: " + ", ".join(f"{g} {m:.2f}" for g, m in report["mrbn"]["margins"].items())]
