"""RL-RBN (Wang and Deng, CVPR 2020): a learned policy moves each group's margin once an epoch."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import pandas as pd

from tffair import formats, stack, storage
from tffair.agents.callback import MarginCallback
from tffair.agents.space import Gaps, Rule, Space
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.methods.base import AuxiliaryTraining, Extract, Sections, Setup
from tffair.methods.rlrbn import plots
from tffair.methods.rlrbn.gaps import FmrPanel, FnmrPanel, Panel
from tffair.methods.rlrbn.margins import MEAN_COLUMN, GroupMargins, column
from tffair.methods.rlrbn.policy import Checks, Coverage, PolicyFile, SavedPolicy, SearchCost, ThresholdRule
from tffair.methods.rlrbn.settings import RlRbnSettings
from tffair.models.encoder import Encoder
from tffair.notes import Note
from tffair.stack import keras

_POLICY = "policy"
_FEW_PEOPLE = 20
_ON_THE_FMR = {
    "rlrbn_gap": "fmr",
    "rlrbn_threshold": 0.1,
    "rlrbn_level": True,
    "rlrbn_settle": False,
    "rlrbn_people_share": 1,
}


class GroupEnd(TypedDict):
    margin: float
    inter_gap: float
    intra_gap: float


class RlRbnSection(TypedDict, total=False):
    """The report's `rlrbn`. The controls have no policy, and so lack the last four."""

    control: str
    gap: str
    anchor: str
    grid: list[float]
    val_people: int
    mean_margin: float
    groups: dict[str, GroupEnd]
    search: SearchCost
    coverage: Coverage
    checks: Checks
    reused: bool


class RlRbn(GroupMargins):
    """With a grid that holds only `--margin`, training is exactly the head's."""

    NAME = "RL-RBN"
    SETTINGS = RlRbnSettings
    PICTURES = ("margins.png", "policy.png")
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tune": {**_ON_THE_FMR, "rlrbn_val_people": 300, "epochs": 8},
        "adapt": {**_ON_THE_FMR, "rlrbn_val_people": 1500, "rlrbn_budget": 0, "rlrbn_repeats": 4},
        "paper": {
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
        self._space = Space(
            others, anchor, self.base_margin, settings.grid or self.default_grid, gap=settings.gap
        )
        if self._given is not None:
            self._given.require_fit(self._space, setup.head_name)

        self._panel: Panel | FmrPanel
        if self._space.watches_fmr:
            unseen = [setup.validation, *filter(None, [setup.spare])]
            kind = FnmrPanel if settings.gap == "fnmr" else FmrPanel
            self._panel = kind(
                unseen, list(self.sizes), anchor, settings.val_people, setup.encoder.metric, setup.fmr
            )
        else:
            self._panel = Panel(
                setup.validation, list(self.sizes), anchor, settings.val_people, settings.val_images
            )
        self.also_measures = [self._panel.index]
        if self._panel.people < _FEW_PEOPLE:
            notes.append(
                Note(
                    "few_people",
                    f"RL-RBN has only {self._panel.people} val people a group, so its gaps are noisy.",
                )
            )
        if setup.scores_validation and self._common is None:
            notes.append(
                Note(
                    "val_people_reused",
                    "The scored val people also steer RL-RBN's margins, which may flatter the figures.",
                )
            )
        return notes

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
            from tffair.methods.rlrbn import learning  # Only learning a policy needs TF-Agents.

            space, transitions, cost = learning.search(
                settings,
                self._setup,
                self._space,
                self._panel,
                auxiliary,
                self.set_margins,
                folder / "search",
            )
            details = PolicyFile(head=self._setup.head_name, search=cost)
            learning.fit_policy(settings, space, transitions, self._setup.seed, details, target)
        self._rule = SavedPolicy(target)

    def build(self, embedding_size: int) -> None:
        if self._common is None:
            self.set_margins(self._space.margins(self._space.start))
        else:
            self.set_margins(dict.fromkeys(self.sizes, self._common), self._common)

    def callbacks(self, extract: Extract) -> list[keras.callbacks.Callback]:
        self._extract = extract
        return [*super().callbacks(extract), MarginCallback(self, self._rule)]

    def measure_gaps(self, logs: dict[str, float]) -> Gaps:
        gaps = self._panel.gaps(self._extract(self._panel.index)["embedding"])
        for group, gap in gaps.items():
            logs.update({column(group, name): value for name, value in gap._asdict().items()})
        return gaps

    def review(self, folder: Path, encoder: Encoder, unseen: Index) -> Sections:
        history = pd.read_csv(folder / "history.csv")
        space = self._space
        last = history.iloc[-1]
        synthetic = self._setup.train.synthetic
        section: RlRbnSection = {
            "control": self.settings.control,
            "gap": space.gap,
            "anchor": space.anchor,
            "grid": list(space.grid),
            "val_people": self._panel.people,
            "mean_margin": round(history[MEAN_COLUMN].mean(), 6),
            "groups": {
                group: {
                    "margin": last[column(group)],
                    "inter_gap": last[column(group, "inter")],
                    "intra_gap": last[column(group, "intra")],
                }
                for group in self.sizes
            },
        }
        plots.draw_margins(history, space, synthetic, folder / "margins.png")
        if self.settings.control == "none":
            saved = SavedPolicy(folder / _POLICY)
            plots.draw_policy(saved, synthetic, folder / "policy.png")
            section["search"] = saved.description["search"]
            section["coverage"] = saved.description["coverage"]
            section["checks"] = saved.description["checks"]
            section["reused"] = self._given is not None
        return {"rlrbn": section}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        section = report["rlrbn"]
        margins = ", ".join(f"{name} {group['margin']:.2f}" for name, group in section["groups"].items())
        lines = [
            f"Last margins: {margins} (anchor {section['anchor']}; run's mean {section['mean_margin']:.3f})"
        ]
        if "search" in section:
            seen = section["coverage"]
            checked = section["checks"]["value_iteration"]
            origin = "Reused policy" if section["reused"] else "Policy"
            lines.append(
                f"{origin}: its search cost {section['search']['cost']:.2f} of a run, and visited "
                f"{seen['visited_states']} of {seen['states']} states, at {seen['visited_margins']} of "
                f"{seen['margins']} margins. The DQN agrees with value iteration in "
                f"{checked['agreement']:.0%} of them."
            )
            if "clear_share" in section["search"]:
                lines.append(
                    f"The rewards exceeded their noise in {section['search']['clear_share']:.0%} of the "
                    "states."
                )
        return lines
