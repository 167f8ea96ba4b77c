"""The paper's search: one sampling network warms up, and each rollout goes on from a snapshot of it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tffair import formats, storage
from tffair.agents.space import BINS, Gaps, Route, Similarity, Space
from tffair.methods.base import RolloutTrainer
from tffair.methods.rlrbn.gaps import FmrPanel, Panel
from tffair.methods.rlrbn.settings import RlRbnSettings

_PILOT_STRETCHES = 4
FORWARD_COST = 1 / 3  # Of a forward and backward pass.
_SHORTEST_PROBE = 4
_SETTLES_AT = 0.9
_ENDLESS = 2**30
_FMR_RATIOS = (1 / 1.4, 1 / 1.1, 1.1, 1.4)


@dataclasses.dataclass(frozen=True)
class SnapshotPlan:
    """The search's lengths in training steps. A measurement counts as `measure_steps` of them."""

    run_steps: int
    stretch_steps: int
    rollout_steps: int
    measure_steps: int
    most_rollouts: int | None

    @classmethod
    def fit(
        cls, settings: RlRbnSettings, space: Space, length: tuple[int, int], panel_batches: float
    ) -> "SnapshotPlan":
        """By default a rollout is as long as lets the budget try every group, margin and action once."""
        epochs, steps = length
        assert settings.warm_up
        stretch = math.ceil(settings.warm_up * epochs * steps / _PILOT_STRETCHES)
        measure = math.ceil(panel_batches * FORWARD_COST)
        if not settings.budget:
            return cls(epochs * steps, stretch, settings.probe_steps or steps, measure, None)
        left = max(int(settings.budget * epochs * steps) - _PILOT_STRETCHES * (stretch + measure), 0)
        # The grid's ends have two actions, and all groups share the first rollout that keeps their margin.
        needed = (1 if settings.together else len(space.groups)) * (3 * len(space.grid) - 3) + 1
        rollout = settings.probe_steps or min(
            max(left // (needed * settings.repeats) - measure, _SHORTEST_PROBE), steps
        )
        return cls(
            epochs * steps, stretch, rollout, measure, left // ((rollout + measure) * settings.repeats)
        )

    @property
    def warm_steps(self) -> int:
        return _PILOT_STRETCHES * self.stretch_steps

    def schedule(self, settles: bool) -> dict[str, Any]:
        """The learning rate stays at its highest, or falls tenfold as the warm-up ends."""
        if settles:
            return {"steps_per_epoch": self.warm_steps, "rate_drops": (_SETTLES_AT,)}
        return {"steps_per_epoch": _ENDLESS, "rate_drops": (_SETTLES_AT,), "warmup": 0}

    def steps(self, stretches: int) -> int:
        """The steps trained after that many stretches, of which the first are the warm-up's."""
        rollouts = max(stretches - _PILOT_STRETCHES, 0)
        return (stretches - rollouts) * self.stretch_steps + rollouts * self.rollout_steps

    def cost(self, stretches: int) -> int:
        return self.steps(stretches) + stretches * self.measure_steps


class SamplingNetwork:
    """Implements `environment.Network`. Each stretch of training is done once, even across processes.

    Its snapshot is saved before its measurement, so whatever the record holds can be built on.
    """

    def __init__(
        self,
        rollout_trainer: RolloutTrainer,
        set_margins: Callable[[Mapping[str, float]], None],
        panel: Panel | FmrPanel,
        space: Space,
        plan: SnapshotPlan,
        folder: Path,
        on_stretch: Callable[[int], None] = lambda stretches: None,
    ) -> None:
        self._rollout_trainer = rollout_trainer
        self._set_margins = set_margins
        self._panel = panel
        self._space = space
        self._plan = plan
        self._on_stretch = on_stretch
        self._record = folder / "probes.json"
        self.snapshots = folder / "snapshots"
        self._warm_up = (space.start,) * _PILOT_STRETCHES
        self._measured: dict[tuple[Route, int], Gaps] = {}
        for rollout in (
            storage.read_json(self._record, formats.ROLLOUTS)["probes"] if self._record.exists() else ()
        ):
            gaps = {group: Similarity(**gap) for group, gap in rollout["gaps"].items()}
            self._measured[tuple(map(tuple, rollout["levels"])), rollout.get("repeat", 0)] = gaps

    @property
    def stretches(self) -> int:
        return len(self._measured)

    @property
    def rollouts(self) -> int:
        return self.stretches - _PILOT_STRETCHES

    def pilot_edges(self) -> tuple[float, ...]:
        """The quartiles of the gaps that the warm-up, with its fixed margins, went through.

        A ratio of FMRs has a meaning of its own, so its edges are fixed.
        """
        pilot = [self._reach(self._warm_up[: n + 1]) for n in range(_PILOT_STRETCHES)]
        if self._space.watches_fmr:
            return tuple(np.log(_FMR_RATIOS).tolist())
        sizes = [abs(gaps[group].inter) for gaps in pilot for group in self._space.groups]
        return tuple(np.quantile(sizes, np.arange(1, BINS) / BINS).tolist())

    def gap(self, route: Route, group: int) -> float:
        return self._reach(self._warm_up + route)[self._space.groups[group]].inter

    def bias(self, route: Route, group: int, repeat: int = 0) -> float:
        return self._space.bias(self._reach(self._warm_up + route, repeat)[self._space.groups[group]])

    def release(self, route: Route) -> None:
        storage.remove(self._snapshot(self._warm_up + route))

    def _snapshot(self, whole: Route) -> Path:
        return self.snapshots / str([*self._measured, (whole, 0)].index((whole, 0)))

    def _reach(self, whole: Route, repeat: int = 0) -> Gaps:
        """Later rollouts go on from the first of the repeats."""
        if (whole, repeat) in self._measured:
            return self._measured[whole, repeat]
        source = None
        if before := whole[:-1]:
            self._reach(before)
            source = self._snapshot(before)
        steps = range(self._plan.steps(len(before)), self._plan.steps(len(whole)))
        margins = self._space.margins(whole[-1])
        target = None if repeat else self._snapshot(whole)
        self._rollout_trainer.train(source, steps, lambda: self._set_margins(margins), target, repeat)
        self._measured[whole, repeat] = self._panel.gaps(self._rollout_trainer.embed(self._panel.index))
        rollouts = [
            {
                "levels": levels,
                "repeat": number,
                "gaps": {group: gap._asdict() for group, gap in gaps.items()},
            }
            for (levels, number), gaps in self._measured.items()
        ]
        storage.write_json(self._record, formats.ROLLOUTS, {"groups": self._space.groups, "probes": rollouts})
        if source is not None and len(whole) <= _PILOT_STRETCHES:
            storage.remove(source)
        self._on_stretch(self.stretches)
        return self._measured[whole, repeat]
