"""RL-RBN (Wang and Deng, CVPR 2020): a learned policy chooses each group's margin."""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from tffair import formats, stack, storage
from tffair.agents.callback import MarginCallback
from tffair.agents.space import Gaps, Rule, Space
from tffair.errors import InputError
from tffair.methods.base import AuxiliaryTraining, ExtraCost, Extract, Presets, Sections, Setup, TrainedRun
from tffair.methods.heads import GRID_SIZE
from tffair.methods.rlrbn import plots
from tffair.methods.rlrbn.margins import MEAN_COLUMN, GroupMargins, column
from tffair.methods.rlrbn.panels import FmrPanel, FnmrPanel, GapPanel, SimilarityPanel
from tffair.methods.rlrbn.policy import SavedPolicy, ThresholdRule
from tffair.methods.rlrbn.section import RlRbnSection, describe, unmoved_notes
from tffair.methods.rlrbn.settings import RlRbnSettings
from tffair.methods.rlrbn.short_runs import ShortRuns
from tffair.methods.rlrbn.warm_up import SnapshotPlan
from tffair.notes import Note, say_notes
from tffair.stack import keras

_POLICY = "policy"
_FEW_PEOPLE = 20  # In the trials on BFW, 20 val people of a race could seldom show that a margin is safe.
_ON_THE_FMR = {
    "rlrbn_gap": "fmr",
    "rlrbn_threshold": 0.1,
    "rlrbn_level": True,
    "rlrbn_settle": False,
    "rlrbn_people_share": 1,
    "rlrbn_budget": 0,
}


class RlRbn(GroupMargins):
    """With a grid that holds only `--margin`, training is exactly the head's."""

    NAME = "RL-RBN"
    SETTINGS = RlRbnSettings
    PICTURES = ("margins.png", "policy.png")
    PRESETS: ClassVar[Presets] = {
        "tune": {**_ON_THE_FMR, "rlrbn_val_people": 300},
        "adapt": {**_ON_THE_FMR, "rlrbn_val_people": 1500},
        "paper": {
            "rlrbn_gap": "similarity",
            "rlrbn_val_people": 500,
            "rlrbn_val_images": 100,
            "rlrbn_budget": 0,
            "rlrbn_people_share": 1,
            "rlrbn_together": False,
            "rlrbn_relative": False,
            "rlrbn_unvisited": "keep",
            "rlrbn_discount": 0.99,
            "rlrbn_hidden_units": 10,
            "rlrbn_dqn_rate": 1e-4,
            "rlrbn_dqn_steps": 200_000,
        },
    }

    def prepare(self, setup: Setup) -> list[str]:
        notes = super().prepare(setup)
        settings = self.settings
        stack.require_one_keras("RL-RBN")
        self._setup = setup
        self._given: SavedPolicy | None = None
        self._common: float | None = None
        anchor = max(self.sizes, key=self.sizes.__getitem__)
        if settings.policy is not None:
            self._read_policy(Path(settings.policy).expanduser())
            if self._given is not None and self._given.space.anchor in self.sizes:
                anchor = self._given.space.anchor
        elif settings.control == "none":
            stack.require_agents("Learning RL-RBN's policy")
        anchor = settings.anchor or anchor
        if anchor not in self.sizes:
            raise InputError(f"--rlrbn_anchor must be one of {', '.join(self.sizes)}, not {anchor!r}.")
        others = tuple(group for group in self.sizes if group != anchor)
        gap, grid = self._gap_and_grid()
        self._space = Space(others, anchor, self.base_margin, grid, gap=gap)
        if self._given is not None:
            self._given.require_fit(self._space, setup.head_name)
        self._first_margins = self._space.margins(self._space.start)

        kind = {"fmr": FmrPanel, "fnmr": FnmrPanel}.get(gap, SimilarityPanel)
        parts = [setup.validation]
        if setup.spare and self._space.watches_fmr:
            parts.append(setup.spare)
        self._panel: GapPanel = kind(parts, list(self.sizes), anchor, settings, setup)
        self.also_measures = [self._panel.index]
        people = self._panel.sizes.min()
        self._search: ShortRuns | SnapshotPlan | None = None
        if settings.control == "none" and settings.policy is None:
            if settings.warm_up:
                self._search = SnapshotPlan(settings, self._space, setup.length, self._panel.cost)
            else:
                self._search = ShortRuns(settings, setup, self._space)
                self.also_measures.append(self._search.panel.index)
                people = self._search.panel.sizes.min()
        if people < _FEW_PEOPLE:
            text = f"RL-RBN measures its smallest group on only {people} people, so it may miss a gain."
            notes.append(Note("few_people", text))
        if setup.scores_validation and self._common is None:
            text = "The scored val people also steer RL-RBN's margins, which may flatter the figures."
            notes.append(Note("val_people_reused", text))
        return notes

    def _gap_and_grid(self) -> tuple[str, tuple[float, ...]]:
        """Where no flag gives them, a policy that is reused brings its own."""
        settings = self.settings
        if self._given is None:
            return settings.gap or "accuracy", settings.grid or self._default_grid()
        return settings.gap or self._given.space.gap, settings.grid or self._given.space.grid

    def _default_grid(self) -> tuple[float, ...]:
        """Each margin costs a short run, so those try only a few of a fine grid, the head's among them."""
        grid = self.default_grid
        if self.settings.warm_up or self.settings.control == "threshold":
            return grid
        stride = math.ceil(len(grid) / GRID_SIZE)
        return grid[grid.index(round(self.base_margin, 6)) % stride :: stride]

    def _read_policy(self, path: Path) -> None:
        if self.settings.control == "common":
            report = path / "report.json"
            section = storage.read_json(report, formats.REPORT).get("rlrbn") if report.is_file() else None
            if section is None:
                raise InputError(
                    f"--rlrbn_control=common needs a finished RL-RBN run, and {path} is not one."
                )
            self._common = section["mean_margin"]
            self.inputs = {"policy": self._common}
        else:
            self._given = SavedPolicy(path / _POLICY if (path / _POLICY).is_dir() else path)
            self.inputs = {"policy": [self._given.description, self._given.table()]}

    def before_training(self, folder: Path, auxiliary: AuxiliaryTraining) -> None:
        settings = self.settings
        target = folder / _POLICY
        self._rule: Rule | None = None
        if settings.control == "threshold":
            self._rule = ThresholdRule(self._space, settings.threshold)
        if settings.control != "none":
            return
        if not target.exists() and self._given is not None:
            with storage.staged(target) as partial:
                shutil.copytree(self._given.folder, partial)
        if not target.exists():
            self._learn(auxiliary, folder / "search", target)
        policy = SavedPolicy(target)
        if policy.fixed_levels is None:
            self._rule = policy
            return
        self._first_margins = policy.space.margins(policy.fixed_levels)
        say_notes(unmoved_notes(policy.description["gains"], policy.moved_groups()))

    def _learn(self, auxiliary: AuxiliaryTraining, work: Path, target: Path) -> None:
        from tffair.methods.rlrbn import learning  # Only learning a policy needs TF-Agents.

        collector = learning.TransitionCollector(
            self.settings, self._setup, auxiliary, self.set_margins, work
        )
        assert self._search is not None
        if isinstance(self._search, ShortRuns):
            found = collector.by_short_runs(self._space, self._search)
        else:
            found = collector.from_a_warm_up(self._space, self._search, self._panel)
        learning.fit_policy(self.settings, found, self._setup.seed, self._setup.head_name, target)

    def extra_cost(self) -> ExtraCost:
        if isinstance(self._search, ShortRuns):
            return ExtraCost(self._search.cost, checkpoints=3)  # The start, and both ends of a stretch.
        searching = ExtraCost() if self._search is None else self._search.highest_cost
        measuring = self._setup.length[0] * self._panel.cost
        return ExtraCost(searching.steps + measuring, searching.checkpoints)

    def build(self, embedding_size: int) -> None:
        if self._common is None:
            self.set_margins(self._first_margins)
        else:
            self.set_margins(dict.fromkeys(self.sizes, self._common), self._common)

    def callbacks(self, extract: Extract) -> list[keras.callbacks.Callback]:
        self._extract = extract
        return [*super().callbacks(extract), MarginCallback(self, self._rule)]

    def measure_gaps(self, logs: dict[str, float]) -> Gaps:
        gaps = self._panel.gaps(self._extract(self._panel.index)["embedding"])
        for group, gap in gaps.items():
            logs.update({column(group, name): value for name, value in self._space.stored(gap).items()})
        return gaps

    def review(self, run: TrainedRun) -> Sections:
        space = self._space
        last = run.history.iloc[-1]
        synthetic = self._setup.train.synthetic
        section: RlRbnSection = {
            "control": self.settings.control,
            "gap": space.gap,
            "anchor": space.anchor,
            "grid": list(space.grid),
            "val_people": int(self._panel.sizes.min()),
            "mean_margin": round(run.history[MEAN_COLUMN].mean(), 6),
            "groups": {
                group: {
                    "margin": last[column(group)],
                    "inter_gap": last[column(group, "inter")],
                    "intra_gap": last[column(group, "intra")],
                }
                for group in self.sizes
            },
        }
        if self.settings.control == "none":
            saved = SavedPolicy(run.folder / _POLICY)
            plots.draw_policy(saved, synthetic, run.folder / "policy.png")
            section["search"] = saved.description["search"]
            section["coverage"] = saved.description["coverage"]
            section["checks"] = saved.description["checks"]
            section["reused"] = self._given is not None
            if "gains" in saved.description:
                section["gains"] = saved.description["gains"]
                section["moved"] = saved.moved_groups()
                run.notes.extend(unmoved_notes(section["gains"], section["moved"]))
                plots.draw_gains(saved, synthetic, run.folder / "margins.png")
        if "gains" not in section:
            plots.draw_margins(run.history, space, synthetic, run.folder / "margins.png")
        return {"rlrbn": section}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        return describe(report["rlrbn"])
