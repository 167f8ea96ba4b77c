"""A margin for each group: what RL-RBN and M-RBN have in common, and M-RBN itself."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tffair.data.splits import per_group
from tffair.layers.replicas import global_mean
from tffair.methods.base import Extract, Logs, Method, Sections, Setup, TrainedRun, require_groups
from tffair.methods.heads import CosineHead
from tffair.models.encoder import Batch, Features
from tffair.notes import Note
from tffair.settings import Settings, setting
from tffair.stack import keras

MEAN_COLUMN = "margin_mean"
SetMargins = Callable[[Mapping[str, float]], None]


def column(group: str, gap: str = "") -> str:
    """The name in `history.csv` of a group's margin, or of its "inter" or "intra" gap."""
    return f"margin_gap_{gap}/{group}" if gap else f"margin/{group}"


class GroupMargins(Method):
    """Sets the margins of the run's head. Rows without a group keep the head's own `--margin`."""

    NAME: str

    @classmethod
    def preset(cls, name: str, head: type[Method]) -> Mapping[str, Any]:
        assert issubclass(head, CosineHead)
        network = {"backbone": "iresnet34", "scale": 60} if name == "paper" else {}
        return {"margin": head.BASE_MARGIN, **network, **super().preset(name, head)}

    @classmethod
    def refuse(cls, others: Sequence[type[Method]]) -> str | None:
        if not any(issubclass(other, CosineHead) for other in others):
            return "it sets margins, so it needs one of the heads nsoftmax, cosface, arcface or a similar one"
        if any(issubclass(other, GroupMargins) for other in others):
            return "each of mrbn and rlrbn sets the margins in its own way"
        return None

    def prepare(self, setup: Setup) -> list[str]:
        assert isinstance(setup.head, CosineHead)
        self._head = setup.head
        self.sizes = require_groups(setup.train, self.NAME)
        self.base_margin = setup.head.settings.margin
        self.default_grid = setup.head.default_grid()
        return []

    def margins(self) -> dict[str, float]:
        values = self._head.layers[0].margins.numpy()
        return {group: round(float(value), 6) for group, value in zip(self.sizes, values, strict=False)}

    def set_margins(self, margins: Mapping[str, float], others: float | None = None) -> None:
        """`others` is for the rows without a group."""
        others = self.base_margin if others is None else others
        self._head.layers[0].margins.assign([*(margins[group] for group in self.sizes), others])

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        margins = self._head.layers[0].margins_of(batch["group"])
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
    margins: tuple[str, ...] = setting((), "Set each group's margin directly, such as A:0.15,B:0.35.")


class MRbn(GroupMargins):
    """M-RBN (Wang and Deng, CVPR 2020): fixed margins, linear in 1 / each group's number of people."""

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
        span = max(rarity.values()) - least
        if not span:
            notes.append(Note("one_margin", "The groups are equally large, so M-RBN gives them one margin."))
        shares = {group: (own - least) / (span or 1) for group, own in rarity.items()}
        self._margins = {group: round(low + (high - low) * share, 6) for group, share in shares.items()}
        return notes

    def build(self, embedding_size: int) -> None:
        self.set_margins(self._margins)

    def review(self, run: TrainedRun) -> Sections:
        return {"mrbn": {"margins": self._margins, "people": self.sizes}}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        return ["Margins: " + ", ".join(f"{g} {m:.2f}" for g, m in report["mrbn"]["margins"].items())]
