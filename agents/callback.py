"""Stage 3: hands a policy to the recognition `fit` loop."""

from collections.abc import Callable

import keras

from agents.policy import Rule
from tffair.audit.gaps import Gaps
from tffair.methods.margins import GroupMargins, column


class MarginCallback(keras.callbacks.Callback):
    """After each epoch, logs the groups' signed gaps and lets `rule` move their margins for the next.

    Its only state is the head's margin variable. Moving that needs no retracing, and the checkpoint holds it,
    so this must run before the checkpoint is written. Without a rule it only logs.
    """

    def __init__(self, method: GroupMargins, measure: Callable[[], Gaps], rule: Rule | None) -> None:
        super().__init__()
        self._method, self._measure, self._rule = method, measure, rule

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        gaps = self._measure()
        for group, gap in gaps.items():
            logs.update({column(group, name): value for name, value in gap._asdict().items()})
        if self._rule is None or epoch + 1 == self.params["epochs"]:
            return
        space, margins, levels = self._rule.space, self._method.margins(), []
        for number, group in enumerate(space.groups):
            level = space.level(margins[group])
            levels.append(space.move(level, self._rule.action(number, level, gaps[group].inter)))
        self._method.set_margins(space.margins(tuple(levels)))
