"""The paper's search: one sampling network warms up, and each rollout goes on from a snapshot of it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tffair import formats, storage
from tffair.agents.space import ACTIONS, BINS, Gaps, Route, Space
from tffair.methods.base import ExtraCost, RolloutTrainer
from tffair.methods.rlrbn.margins import SetMargins
from tffair.methods.rlrbn.panels import GapPanel
from tffair.methods.rlrbn.settings import RlRbnSettings

# Each of these is a choice.
_WARM_UP_STRETCHES = 4  # The gaps are measured after each, and those values give the bins.
_SHORTEST_ROLLOUT = 4  # In steps, for a budget that is too small to try every margin.
_SETTLES_AT = 0.9  # The share of the warm-up after which the learning rate falls.
_FMR_RATIOS = (1 / 1.4, 1 / 1.1, 1.1, 1.4)  # The bins' edges: about equal, a little apart, and far apart.
_ENDLESS = 2**30


class SnapshotPlan:
    """The search's lengths in training steps. A measurement counts as `measure_steps` of them.

    By default a rollout is as long as lets the budget try every group, margin and action once.
    """

    def __init__(
        self, settings: RlRbnSettings, space: Space, length: tuple[int, int], measure_steps: int
    ) -> None:
        epochs, steps = length
        assert settings.warm_up
        self.run_steps = epochs * steps
        self._measure_steps = measure_steps
        self._stretch_steps = math.ceil(settings.warm_up * epochs * steps / _WARM_UP_STRETCHES)
        self.warm_steps = _WARM_UP_STRETCHES * self._stretch_steps
        self.rollout_steps = settings.probe_steps or steps
        self.most_rollouts: int | None = None
        if settings.budget:
            left = max(int(settings.budget * epochs * steps) - self.cost(_WARM_UP_STRETCHES), 0)
            # The grid's ends have two actions, and all groups share the first rollout that moves no margin.
            needed = (1 if settings.together else len(space.groups)) * (3 * len(space.grid) - 3) + 1
            fitted = max(left // (needed * settings.repeats) - measure_steps, _SHORTEST_ROLLOUT)
            self.rollout_steps = settings.probe_steps or min(fitted, steps)
            self.most_rollouts = left // ((self.rollout_steps + measure_steps) * settings.repeats)

        # The paper's search may try every action in every state, and keep a snapshot of each state.
        states = len(space.states()) * BINS
        rollouts = self.most_rollouts or states * len(ACTIONS)
        self.highest_cost = ExtraCost(
            self.cost(_WARM_UP_STRETCHES + rollouts * settings.repeats), min(rollouts, states)
        )

    def schedule(self, settles: bool) -> dict[str, Any]:
        """The learning rate stays at its highest, or falls tenfold as the warm-up ends."""
        if settles:
            return {"steps_per_epoch": self.warm_steps, "rate_drops": (_SETTLES_AT,)}
        return {"steps_per_epoch": _ENDLESS, "rate_drops": (_SETTLES_AT,), "warmup": 0}

    def steps(self, stretches: int) -> int:
        """The steps trained after that many stretches, of which the first are the warm-up's."""
        rollouts = max(stretches - _WARM_UP_STRETCHES, 0)
        return (stretches - rollouts) * self._stretch_steps + rollouts * self.rollout_steps

    def cost(self, stretches: int) -> int:
        return self.steps(stretches) + stretches * self._measure_steps


class SamplingNetwork:
    """Implements `environment.Network`. Each stretch of training is done once, even across processes.

    Its snapshot is saved before its measurement, so whatever the record holds can be built on.
    """

    def __init__(
        self,
        trainer: RolloutTrainer,
        set_margins: SetMargins,
        panel: GapPanel,
        space: Space,
        plan: SnapshotPlan,
        folder: Path,
        on_stretch: Callable[[int], None],
    ) -> None:
        self._trainer = trainer
        self._set_margins = set_margins
        self._panel = panel
        self._space = space
        self._plan = plan
        self._on_stretch = on_stretch
        self._record = folder / "probes.json"
        self.snapshots = folder / "snapshots"
        self._warm_up = (space.start,) * _WARM_UP_STRETCHES
        self._measured: dict[tuple[Route, int], Gaps] = {}
        stored = storage.read_json(self._record, formats.ROLLOUTS)["probes"] if self._record.exists() else []
        for rollout in stored:
            route = tuple(map(tuple, rollout["levels"]))
            gaps = {group: space.restored(gap) for group, gap in rollout["gaps"].items()}
            self._measured[route, rollout.get("repeat", 0)] = gaps

    @property
    def stretches(self) -> int:
        return len(self._measured)

    @property
    def rollouts(self) -> int:
        return self.stretches - _WARM_UP_STRETCHES

    def bin_edges(self) -> tuple[float, ...]:
        """The quartiles of the gaps that the warm-up, with its fixed margins, went through.

        A ratio of FMRs has a meaning of its own, so its edges are fixed.
        """
        warm_up = [self._reach(self._warm_up[: n + 1]) for n in range(_WARM_UP_STRETCHES)]
        if self._space.watches_fmr:
            return tuple(np.log(_FMR_RATIOS).tolist())
        sizes = [abs(gaps[group].inter) for gaps in warm_up for group in self._space.groups]
        return tuple(np.quantile(sizes, np.arange(1, BINS) / BINS).tolist())

    def gap(self, route: Route, group: int) -> float:
        return self._reach(self._warm_up + route)[self._space.groups[group]].inter

    def bias(self, route: Route, group: int, repeat: int = 0) -> float:
        return self._space.bias(self._reach(self._warm_up + route, repeat)[self._space.groups[group]])

    def release(self, route: Route) -> None:
        storage.remove(self._snapshot(self._warm_up + route))

    def _snapshot(self, whole: Route) -> Path:
        """It is named for its place in the record, or for the next place if it is new."""
        return self.snapshots / str([*self._measured, (whole, 0)].index((whole, 0)))

    def _reach(self, whole: Route, repeat: int = 0) -> Gaps:
        """The gaps after the `whole` route, warm-up included. Later rollouts go on from its first repeat."""
        if (whole, repeat) in self._measured:
            return self._measured[whole, repeat]
        source = None
        if before := whole[:-1]:
            self._reach(before)
            source = self._snapshot(before)
        self._trainer.restore(source)
        self._set_margins(self._space.margins(whole[-1]))
        self._trainer.train(range(self._plan.steps(len(before)), self._plan.steps(len(whole))), repeat)
        if not repeat:
            self._trainer.save(self._snapshot(whole))
        self._measured[whole, repeat] = self._panel.gaps(self._trainer.embed(self._panel.index))
        rollouts = []
        for (levels, number), gaps in self._measured.items():
            stored = {group: self._space.stored(gap) for group, gap in gaps.items()}
            rollouts.append({"levels": levels, "repeat": number, "gaps": stored})
        storage.write_json(self._record, formats.ROLLOUTS, {"groups": self._space.groups, "probes": rollouts})
        if source is not None and len(whole) <= _WARM_UP_STRETCHES:
            storage.remove(source)
        self._on_stretch(self.stretches)
        return self._measured[whole, repeat]
