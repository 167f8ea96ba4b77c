"""The default search: each rollout is a short run of its own, with fixed margins from its first step.

It has the run's schedule and the run's passes over each image, on a share of the people. A margin acts over
a whole run, and most once the network gets its people nearly right, so less training would not show it.
"""

import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tffair import formats, storage
from tffair.agents.space import Space
from tffair.data.splits import share_of_each_group
from tffair.methods.base import RolloutTrainer, Setup
from tffair.methods.rlrbn.gains import MeasuredMargins
from tffair.methods.rlrbn.margins import SetMargins
from tffair.methods.rlrbn.panels import RatePanel, ResampledRates
from tffair.methods.rlrbn.settings import RlRbnSettings

_FEWEST_STEPS_BETWEEN_SNAPSHOTS = 1000  # A choice: a shorter stretch is cheap to train again.


class ShortRuns:
    """Plans the rollouts, and then trains and measures each once, even across processes.

    Each of the `rollouts` has every group's level, and the baseline's comes first. It trains `people` for
    `steps`. `count` includes the repeats, and `cost` is the whole search's in training steps.
    """

    def __init__(self, settings: RlRbnSettings, setup: Setup, space: Space) -> None:
        self._space = space
        self._repeats = settings.repeats
        self._tries = {}  # For each group and level, the rollout that tries it.
        for group, level in np.ndindex(space.shape[:2]):
            levels = [level] * len(space.groups) if settings.together else list(space.start)
            levels[group] = level
            self._tries[group, level] = tuple(levels)
        self.rollouts = list(dict.fromkeys([space.start, *self._tries.values()]))
        self.count = len(self.rollouts) * settings.repeats
        share = settings.budget / self.count if settings.budget else math.inf  # Of a run, for each rollout.
        self.people = share_of_each_group(setup.train, settings.people_share or min(share, 1))

        # Whoever the rollouts leave out is measured too, since a small group has few val people.
        left_out = setup.train.take(~setup.train.table["identity"].isin(self.people).to_numpy())
        parts = [setup.validation, left_out, *filter(None, [setup.spare])]
        self.panel = RatePanel(parts, (space.anchor, *space.groups), space.anchor, settings, setup)

        run_steps = math.prod(setup.length)
        allowed = share * run_steps
        # Measuring never takes more than half of a very short run's budget from its training.
        fitted = min(max(allowed - self.panel.cost, allowed / 2, 1), run_steps)
        self.steps = settings.probe_steps or int(fitted)
        self.cost = self.count * (self.steps + self.panel.cost)
        self._epoch_steps = setup.length[1]

    def measure(
        self, trainer: RolloutTrainer, set_margins: SetMargins, folder: Path, advance: Callable[[int], None]
    ) -> MeasuredMargins:
        """`advance` is told the cost of each piece of work."""
        snapshots = folder / "snapshots"
        rates: dict[tuple[int, ...], list[ResampledRates]] = {levels: [] for levels in self.rollouts}
        for number, (levels, repeat) in enumerate(itertools.product(self.rollouts, range(self._repeats))):
            name = f"rollout-{number}"
            record = folder / f"{name}.json"
            if record.exists():
                advance(self.steps)
            else:
                margins = self._space.margins(levels)
                adjust = functools.partial(set_margins, margins)
                self._train(trainer, adjust, repeat, snapshots / name, advance)
                measured = self.panel.measure(trainer.embed(self.panel.index))
                listed = {kind: values.tolist() for kind, values in measured._asdict().items()}
                storage.write_json(record, formats.ROLLOUTS, {"margins": margins, **listed})
                storage.remove(snapshots / name)
            advance(self.panel.cost)
            stored = storage.read_json(record, formats.ROLLOUTS)
            rates[levels].append(ResampledRates(*(np.array(stored[kind]) for kind in ResampledRates._fields)))
        storage.remove(snapshots)
        means = {key: _mean(rates[levels]) for key, levels in self._tries.items()}
        return MeasuredMargins(self._space, means, self.panel.sizes)

    def _train(
        self,
        trainer: RolloutTrainer,
        adjust: Callable[[], None],
        repeat: int,
        folder: Path,
        advance: Callable[[int], None],
    ) -> None:
        """In stretches, with a snapshot in `folder` between them, so that a long rollout resumes."""
        initial = folder.with_name("start")
        if not trainer.has_snapshot(initial):
            trainer.save(initial)
        length = max(self._epoch_steps, _FEWEST_STEPS_BETWEEN_SNAPSHOTS)
        starts = range(0, self.steps, length)
        done = max((start for start in starts if trainer.has_snapshot(folder / str(start))), default=0)
        advance(done)
        for start in range(done, self.steps, length):
            steps = range(start, min(start + length, self.steps))
            trainer.restore(folder / str(start) if start else initial)
            adjust()
            trainer.train(steps, repeat)
            if steps.stop < self.steps:
                trainer.save(folder / str(steps.stop))
                storage.remove(folder / str(start))
            advance(len(steps))


def _mean(repeats: list[ResampledRates]) -> ResampledRates:
    return ResampledRates(*(np.mean(kind, axis=0) for kind in zip(*repeats, strict=True)))
