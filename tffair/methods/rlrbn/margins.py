"""What the methods that give each group its own margin have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tffair.layers.replicas import global_mean
from tffair.methods.base import Extract, Logs, Method, Setup, require_groups
from tffair.methods.heads import CosineHead
from tffair.models.encoder import Batch, Features
from tffair.stack import keras

MEAN_COLUMN = "margin_mean"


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
            return "it sets margins, so it needs one of the heads nsoftmax, cosface, arcface, or their like"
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
        margins = tf.gather(self._head.layers[0].margins, batch["group"] % (len(self.sizes) + 1))
        return tf.constant(0.0), {MEAN_COLUMN: global_mean(margins)}

    def callbacks(self, extract: Extract) -> list[keras.callbacks.Callback]:
        def log(epoch: int, logs: dict[str, float]) -> None:
            logs.update({column(group): margin for group, margin in self.margins().items()})

        return [keras.callbacks.LambdaCallback(on_epoch_end=log)]
