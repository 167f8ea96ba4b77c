"""Stage 3: hands a policy to the recognition `fit` loop."""

from collections.abc import Mapping
from typing import Protocol

import tensorflow as tf

from .space import Gaps, Rule


class Margins(Protocol):
    """The margins of the head that is being trained, by group."""

    def margins(self) -> dict[str, float]: ...

    def set_margins(self, margins: Mapping[str, float]) -> None: ...

    def measure_gaps(self, logs: dict[str, float]) -> Gaps:
        """Measures the encoder as it stands, and adds the gaps to the epoch's `logs`."""


class MarginCallback(tf.keras.callbacks.Callback):
    """After each epoch, measures the groups' gaps and lets `rule` move their margins for the next.

    Its only state is the head's margin variable. Moving that needs no retracing, and the checkpoint holds it,
    so this must run before the checkpoint is written. Without a rule it measures only the last epoch.
    """

    def __init__(self, head: Margins, rule: Rule | None) -> None:
        super().__init__()
        self._head = head
        self._rule = rule

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if epoch + 1 == self.params["epochs"]:
            self._head.measure_gaps(logs)
            return
        if self._rule is None:
            return
        gaps = self._head.measure_gaps(logs)
        space = self._rule.space
        margins = self._head.margins()
        levels = []
        for number, group in enumerate(space.groups):
            level = space.level(margins[group])
            levels.append(space.move(level, self._rule.action(number, level, gaps[group].inter)))
        self._head.set_margins(space.margins(tuple(levels)))
