"""The default search: each rollout is a short run of its own, with fixed margins from its first step.

It has the run's schedule and the run's passes over each image, on a share of the people. A margin acts over
a whole run, and most once the network gets its people nearly right, so less training would not show it.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tffair import formats, storage
from tffair.agents.space import Space
from tffair.data.subsets import share_of_each_group
from tffair.methods.base import RolloutTrainer, Setup
from tffair.methods.rlrbn.choice import Rollouts
from tffair.methods.rlrbn.rates import RatePanel, ResampledRates
from tffair.methods.rlrbn.rollouts import FORWARD_COST
from tffair.methods.rlrbn.settings import RlRbnSettings

Levels = tuple[int, ...]
_FEWEST_STEPS_BETWEEN_SNAPSHOTS = 1000


def _levels_to_try(space: Space, together: bool) -> dict[tuple[int, int], Levels]:
    """For each group and level, all groups' levels in the rollout that tries it."""
    return {
        (group, level): tuple(
            level if together or other == group else start for other, start in enumerate(space.start)
        )
        for group in range(len(space.groups))
        for level in range(len(space.grid))
    }


@dataclasses.dataclass(frozen=True, eq=False)
class ShortRunPlan:
    """The `rollouts` begin with the baseline's. Each trains `people` for `steps`, `repeats` times."""

    tries: dict[tuple[int, int], Levels]
    rollouts: list[Levels]
    repeats: int
    people: list[str]
    panel: RatePanel
    steps: int
    measure_steps: int
    epoch_steps: int

    @classmethod
    def fit(cls, settings: RlRbnSettings, setup: Setup, space: Space) -> "ShortRunPlan":
        tries = _levels_to_try(space, settings.together)
        rollouts = list(dict.fromkeys([space.start, *tries.values()]))
        run_steps = math.prod(setup.length)
        allowed = settings.budget / (len(rollouts) * settings.repeats) if settings.budget else math.inf
        people = share_of_each_group(setup.train, settings.people_share or min(allowed, 1))

        # Whoever the rollouts leave out is measured too, since a small group has few val people.
        left_out = setup.train.take(~setup.train.table["identity"].isin(people).to_numpy())
        panel = RatePanel(
            [setup.validation, left_out, *filter(None, [setup.spare])],
            (space.anchor, *space.groups),
            settings.val_people,
            settings.val_images,
            setup.encoder.metric,
            setup.fmr,
        )
        measure_steps = math.ceil(FORWARD_COST * len(panel.index) / setup.sampler.batch_size)
        # Measuring never takes more than half of a very short run's budget from its training.
        fitted = min(max(allowed * run_steps - measure_steps, allowed * run_steps / 2, 1), run_steps)
        steps = settings.probe_steps or int(fitted)
        return cls(tries, rollouts, settings.repeats, people, panel, steps, measure_steps, setup.length[1])

    @property
    def count(self) -> int:
        return len(self.rollouts) * self.repeats

    @property
    def cost(self) -> int:
        """In training steps."""
        return self.count * (self.steps + self.measure_steps)

    @property
    def stretches(self) -> list[range]:
        """A snapshot follows each, so that a long rollout resumes."""
        length = max(self.epoch_steps, _FEWEST_STEPS_BETWEEN_SNAPSHOTS)
        return [range(start, min(start + length, self.steps)) for start in range(0, self.steps, length)]


class ShortRuns:
    """Trains and measures each rollout once, even across processes."""

    def __init__(
        self,
        trainer: RolloutTrainer,
        set_margins: Callable[[Mapping[str, float]], None],
        space: Space,
        plan: ShortRunPlan,
        folder: Path,
    ) -> None:
        self._trainer = trainer
        self._set_margins = set_margins
        self._space = space
        self._plan = plan
        self._folder = folder
        self._snapshots = folder / "snapshots"

    def measure(self, advance: Callable[[int], None]) -> Rollouts:
        """`advance` is told the cost of each piece of work."""
        plan = self._plan
        rates = {}
        for number, levels in enumerate(plan.rollouts):
            repeats = [self._rates(number, repeat, advance) for repeat in range(plan.repeats)]
            rates[levels] = ResampledRates(*(np.mean(kind, axis=0) for kind in zip(*repeats, strict=True)))
        storage.remove(self._snapshots)
        by_try = {key: rates[levels] for key, levels in plan.tries.items()}
        return Rollouts(self._space, by_try, plan.panel.sizes)

    def _rates(self, number: int, repeat: int, advance: Callable[[int], None]) -> ResampledRates:
        plan = self._plan
        name = f"rollout-{number * plan.repeats + repeat}"
        record = self._folder / f"{name}.json"
        if record.exists():
            advance(plan.steps)
        else:
            margins = self._space.margins(plan.rollouts[number])
            self._train(margins, repeat, self._snapshots / name, advance)
            measured = plan.panel.measure(self._trainer.embed(plan.panel.index))
            listed = {kind: rates.tolist() for kind, rates in measured._asdict().items()}
            storage.write_json(record, formats.ROLLOUTS, {"margins": margins, **listed})
            storage.remove(self._snapshots / name)
        advance(plan.measure_steps)
        stored = storage.read_json(record, formats.ROLLOUTS)
        return ResampledRates(*(np.array(stored[kind]) for kind in ResampledRates._fields))

    def _train(
        self, margins: Mapping[str, float], repeat: int, folder: Path, advance: Callable[[int], None]
    ) -> None:
        source = self._snapshots / "start"
        if not self._trainer.has_snapshot(source):
            self._trainer.train(None, range(0), lambda: None, source)
        stretches = self._plan.stretches
        targets: list[Path | None] = [*(folder / str(steps.stop) for steps in stretches[:-1]), None]
        saved = [n for n, target in enumerate(targets) if target and self._trainer.has_snapshot(target)]
        for number, (steps, target) in enumerate(zip(stretches, targets, strict=True)):
            if number > max(saved, default=-1):
                self._trainer.train(source, steps, lambda: self._set_margins(margins), target, repeat)
                if number and target:
                    storage.remove(source)
            source = target or source
            advance(len(steps))
