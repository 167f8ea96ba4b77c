"""Finds what would make a sweep fail, or end without a figure, before anything trains."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tffair.audit.face_audits import FaceAudit
from tffair.audit.inputs.splits import DataSettings
from tffair.audit.measures.verification import mistakes
from tffair.audit.robustness import RobustnessSettings
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.data.protocol import Protocol
from tffair.data.readers.sources import SYNTHETIC
from tffair.errors import InputError, TffairError
from tffair.images.faces import FaceSettings
from tffair.settings import Settings, clean_flags
from tffair.training.request import TrainRequest

_INPUTS = ("data", "embeddings", "distractors")
_OF_GROUPS = re.compile(r"pairs\.(average|std|ser)|.*\bgroups\..*")
_OF_AGES = re.compile(r".*(youngest_against_oldest|cross_age|age_gaps).*")


@dataclasses.dataclass(frozen=True)
class PlannedAudit:
    """`input_groups` are the group labels that the model takes as an input. None if that is not known."""

    protocol: Protocol
    settings: AuditSettings
    has_distractors: bool = False
    input_groups: Collection[str] | None = None

    def obstacle(self, key: str) -> str | None:
        """For a key of `report.json`. None if the data and the flags show none."""
        section, _, rest = key.partition(".")
        pairs = self.protocol.pairs
        people = self.protocol.people
        scored = people if section == "identification" else self.protocol.rated
        if scored is None:
            return "it needs --data with people to score, and a pair list alone has none"
        groups = scored.names("group")
        if section == "known_groups":
            if self.input_groups is not None and not set(groups) & set(self.input_groups):
                taken = _listed(self.input_groups)
                return f"the model takes labels for {taken}, and {scored.source} has {_listed(groups)}"
            return self.obstacle(rest)
        if section in ("pairs", "folds") and pairs is None:
            return "it needs --pairs"
        if section == "folds" and pairs is not None and isinstance(pairs.folds, int):
            return f"{pairs.path} does not name its folds"
        if _OF_GROUPS.fullmatch(key):
            groups = self._groups_with_accuracy() if section == "pairs" else groups
            named = re.match(r"(?:pairs|\w+\.\d+)\.groups\.(.+)", key)
            is_absent = named is not None and not any(named[1].startswith(f"{name}.") for name in groups)
            if is_absent or len(groups) < (1 if named else 2):
                return f"{scored.source} has enough data only for {_listed(groups)}"
        if _OF_AGES.fullmatch(key) and scored.table["age"].isna().all():
            return f"{scored.source} has no ages"
        if "among_distractors" in key and not self.has_distractors:
            return "it needs --distractors"
        if numbered := re.match(r"(operating_points|folds)\.(\d+)\.", key):
            count = len(self.settings.targets) + len(self.settings.threshold)
            if int(numbered[2]) >= count:
                return f"the thresholds are numbered from 0, and there are {count}"
        return None

    def obstacle_to_table(self, wanted: Sequence[str]) -> str | None:
        """For a paper's table of these groups."""
        if self.protocol.pairs is None:
            return "it needs --pairs"
        if set(groups := self._groups_with_accuracy()) != set(wanted):
            source = self.protocol.rated.source
            return f"it has {_listed(wanted)}, but {source} has enough pairs for {_listed(groups)}"
        return None

    def _groups_with_accuracy(self) -> list[str]:
        """Which have enough pairs for their folds does not depend on the scores."""
        pairs = self.protocol.pairs
        assert pairs is not None
        scores = ScoredPairs(pairs.first, pairs.second, np.zeros(len(pairs.same), np.float32))
        listed = ListedPairs(pairs.images.table, scores, pairs.same, "the pair list", folds=pairs.folds)
        return [name for name in mistakes(listed).judged if name is not None]


def _listed(groups: Collection[str]) -> str:
    return f"the groups {', '.join(groups)}" if groups else "no group"


class Preflight(NamedTuple):
    """Each of the `runs` has its `label`, `out` and `flags`, and whether it can be checked `with_data`.

    `figures` are keys of the reports, and `groups` are those of the paper's table.
    """

    runs: Sequence[Mapping[str, Any]]
    audits: Mapping[str, Mapping[str, Any]]
    figures: Sequence[str]
    groups: Sequence[str]


def problems(check: Preflight, audit_settings: Iterable[type[Settings]]) -> list[str]:
    """`audit_settings` are those that `evaluate` takes."""
    labels: dict[str, str] = {}  # The first setting to have each problem.
    runs: list[PlannedAudit | None] = []
    for run in check.runs:
        try:
            runs.append(_planned_run(run, check.groups))
        except (TffairError, OSError) as error:
            labels.setdefault(str(error), run["label"])
            runs.append(None)
    found = [f"In {label}: {problem}" for problem, label in labels.items()]

    audits: dict[str, PlannedAudit | None] = dict.fromkeys(check.audits)
    for name, flags in check.audits.items():
        try:
            audits[name] = _planned_audit(flags, audit_settings)
        except (TffairError, OSError) as error:
            found.append(f"In the audit {name}: {error}")
    return [*found, *_unreachable(check.figures, runs, audits)]


def _planned_run(run: Mapping[str, Any], groups: Sequence[str]) -> PlannedAudit | None:
    request = TrainRequest.of(run["out"], run["flags"])
    if not run["with_data"]:
        return None
    job = request.job()
    label_maps = job.config["label_maps"]
    is_plain = job.recipe.variant(label_maps) is None and not job.starts_trained
    input_groups = [] if is_plain else label_maps.get("group")
    planned = PlannedAudit(job.protocol, job.recipe.audit, input_groups=input_groups)
    if groups and (obstacle := planned.obstacle_to_table(groups)):
        raise InputError(f"The paper's table cannot be filled: {obstacle}.")
    return planned


def _planned_audit(flags: Mapping[str, Any], settings: Iterable[type[Settings]]) -> PlannedAudit | None:
    """None where what is scored depends on the run."""
    own = clean_flags({flag: value for flag, value in flags.items() if flag not in _INPUTS}, settings)
    for flag in (*_INPUTS, "pairs"):
        if flag in flags and flags[flag] != SYNTHETIC and not Path(str(flags[flag])).expanduser().exists():
            raise InputError(f"--{flag}={flags[flag]} does not exist.")
    if "embeddings" in flags or flags.get("data") == SYNTHETIC or own.get("split", "all") != "all":
        return None
    audit = AuditSettings.from_flags(own)
    faces = FaceAudit(
        flags.get("data"),
        flags.get("distractors"),
        DataSettings.of(own),
        FaceSettings.from_flags(own),
        RobustnessSettings.from_flags(own),
        GateSettings.from_flags(own),
        is_weight_given="weight" in own,
    )
    return PlannedAudit(faces.check_data(audit), audit, has_distractors="distractors" in flags)


def _unreachable(
    figures: Sequence[str], runs: Sequence[PlannedAudit | None], audits: Mapping[str, PlannedAudit | None]
) -> Iterator[str]:
    """A message for each figure that no run could have."""
    for figure in figures:
        key = figure
        sources = runs
        if figure.startswith("audits."):
            name, _, key = figure.removeprefix("audits.").partition(".")
            if name not in audits:
                yield f"No run would have the figure {figure}: the spec has no [audits.{name}]."
                continue
            sources = [audits[name]]
        obstacles = [None if each is None else each.obstacle(key) for each in sources]
        if all(obstacles):
            yield f"No run would have the figure {figure}: {obstacles[-1]}."
