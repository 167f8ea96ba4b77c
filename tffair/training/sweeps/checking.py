"""Finds what would make a sweep fail, or end without a figure, before anything trains."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tffair.audit.face_audits import FaceAudit
from tffair.audit.inputs.splits import DataSettings
from tffair.audit.robustness import RobustnessSettings
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.data.readers.sources import SYNTHETIC
from tffair.errors import InputError, TffairError
from tffair.images.faces import FaceSettings
from tffair.settings import Settings, clean_flags
from tffair.training.request import TrainRequest
from tffair.training.sweeps.obstacles import PlannedAudit

_INPUTS = ("data", "embeddings", "distractors")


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
    job = request.check_data()
    label_maps = job.config["label_maps"]
    is_plain = job.recipe.variant(label_maps) is None and not job.starts_trained
    planned = PlannedAudit(
        job.protocol, job.recipe.audit, tellable=[] if is_plain else label_maps.get("group")
    )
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
    """A figure is within reach if any run may have it."""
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
