"""What the methods that give each group its own margin have in common, and the simplest of them, M-RBN."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tffair.data.index import Index
from tffair.data.pipeline import Batch
from tffair.data.subsets import per_group
from tffair.layers.replicas import global_mean
from tffair.methods.base import Extract, Logs, Method, Setup, require_groups
from tffair.models.encoder import Encoder, Features
from tffair.settings import Settings, setting

# Wang and Deng's soft, cos and arc variants: the anchor's margin, and the step of a grid that starts there.
VARIANTS = {"nsoftmax": (0.0, 0.2), "cosface": (0.15, 0.1), "arcface": (0.3, 0.1)}
_LEVELS = 4
MEAN_COLUMN = "margin_mean"


def column(group: str, gap: str = "") -> str:
    """The name in `history.csv` of a group's margin, or of its "inter" or "intra" gap."""
    return f"margin_gap_{gap}/{group}" if gap else f"margin/{group}"


class GroupMargins(Method):
    """Sets the margins of the run's head. Rows without a group keep the head's own `--margin`."""

    NAME: str

    @classmethod
    def preset(cls, name: str, head: str) -> Mapping[str, Any]:
        network = {"backbone": "iresnet34", "scale": 60} if name == "paper" else {}
        return {"margin": VARIANTS[head][0], **network, **super().preset(name, head)}

    @classmethod
    def refuse(cls, others: Sequence[str]) -> str | None:
        if not VARIANTS.keys() & set(others):
            return f"it sets margins, so it needs one of the heads {', '.join(VARIANTS)}"
        return "each of mrbn and rlrbn sets the margins in its own way" if "mrbn" in others else None

    def prepare(self, setup: Setup) -> list[str]:
        self._head, self.sizes = setup.head, require_groups(setup.train, self.NAME)
        self.base_margin = setup.head.settings.margin
        steps = (level * VARIANTS[setup.head_name][1] for level in range(_LEVELS))
        self.default_grid = tuple(round(self.base_margin + step, 6) for step in steps)
        return []

    def margins(self) -> dict[str, float]:
        values = self._head.layers[0].margins.numpy()
        return {group: round(float(value), 6) for group, value in zip(self.sizes, values, strict=False)}

    def set_margins(self, margins: Mapping[str, float], others: float | None = None) -> None:
        """`others` is for the rows without a group."""
        others = self.base_margin if others is None else others
        self._head.layers[0].margins.assign([*(margins[group] for group in self.sizes), others])

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        margins = tf.gather(self._head.layers[0].margins, batch["group"] % (len(self.sizes) + 1))
        return tf.constant(0.0), {MEAN_COLUMN: global_mean(margins)}

    def callbacks(self, extract: Extract) -> list[keras.callbacks.Callback]:
        def log(epoch: int, logs: dict[str, float]) -> None:
            logs.update({column(group): margin for group, margin in self.margins().items()})

        return [keras.callbacks.LambdaCallback(on_epoch_end=log)]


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
        least, span = min(rarity.values()), max(rarity.values()) - min(rarity.values())
        self._margins = {
            g: round(low + (high - low) * (r - least) / (span or 1), 6) for g, r in rarity.items()
        }
        return notes if span else [*notes, "The groups are equally large, so M-RBN gives them one margin."]

    def build(self, embedding_size: int) -> None:
        self.set_margins(self._margins)

    def review(self, folder: Path, encoder: Encoder, unseen: Index) -> dict[str, Any]:
        return {"mrbn": {"margins": self._margins, "people": self.sizes}}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        return ["Margins: " + ", ".join(f"{g} {m:.2f}" for g, m in report["mrbn"]["margins"].items())]
