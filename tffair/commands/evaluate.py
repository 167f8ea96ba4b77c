"""Audit an encoder, its saved embeddings or its scores, or compare several on the same data."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from tffair import storage
from tffair.audit.gate import gate
from tffair.audit.report import compare
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.audit.summary import summarise
from tffair.commands import systems
from tffair.commands.measure import RobustnessSettings
from tffair.commands.scope import ScopeSettings
from tffair.data.protocol import SourceSettings
from tffair.data.sources import ReadSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.serving.settings import ForeignSettings, FusionSettings
from tffair.settings import Settings, clean_flags, setting


@dataclasses.dataclass(frozen=True)
class ScoreSettings(Settings):
    distances: bool = setting(False, "The scores are distances: lower means more alike.")


_ALWAYS = (AuditSettings, GateSettings)
_PEOPLE = (SourceSettings, ReadSettings, ScopeSettings, SyntheticSettings)
_MODELS = (FusionSettings, ForeignSettings, RobustnessSettings)
SETTINGS = (*_PEOPLE, *_ALWAYS, *_MODELS, ScoreSettings)


def _flags(*groups: type[Settings]) -> set[str]:
    return {option.flag for group in groups for option in group.options()}


# For each kind of input: what audits it, and the flags that apply.
_KINDS = {
    "model": (systems.of_models, _flags(*_ALWAYS, *_PEOPLE, *_MODELS) | {"distractors"}),
    "embeddings": (
        systems.of_embeddings,
        _flags(*_ALWAYS, *_PEOPLE) - {"pair_images", "skip_unreadable"} | {"distractors"},
    ),
    "scores": (systems.of_scores, _flags(*_ALWAYS, ScoreSettings) | {"group_by", "columns"}),
}


def evaluate(
    *,
    model: Any = None,
    embeddings: Any = None,
    scores: Any = None,
    data: Any = None,
    distractors: Any = None,
    out: str | os.PathLike | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Audits `model`, `embeddings` or `scores`. Returns the report, also written to the folder `out`.

    Each keyword is the command's flag of that name. Besides a path, `embeddings` and `distractors` take an
    array, and `scores` and `data` a DataFrame or a mapping of columns. In a list, each is compared
    with the first.
    """
    flags = clean_flags(flags, SETTINGS)
    inputs = _given({"model": model, "embeddings": embeddings, "scores": scores})
    if len(inputs) != 1:
        raise InputError("Give one of --model, --embeddings and --scores.")
    ((kind, given),) = inputs.items()
    auditor, applicable = _KINDS[kind]
    if stray := sorted({*flags, *_given({"data": data, "distractors": distractors})} - applicable):
        raise InputError(f"--{stray[0]} does not apply to --{kind}. Leave it out.")
    folder = None if out is None else storage.output_folder(out)
    if folder is not None and (folder / "config.json").exists() and (folder / "checkpoints").exists():
        raise InputError(f"--out={folder} is a run folder, whose own report would be lost. Choose another.")

    sources = systems.named(given, kind)
    audited = zip(sources, auditor(sources, data, distractors, flags), strict=True)
    name, (first, report) = next(audited)
    report["model"] = {"name": name, **report["model"]}
    for name, (trial, theirs) in audited:
        comparison = {"name": name, **compare(first, report, trial, theirs), "report": theirs}
        report.setdefault("comparisons", []).append(comparison)
    if "max_ratio" in flags:
        report["gate"] = gate(report["operating_points"], flags["max_ratio"])

    print("\n".join(summarise(report)))
    if folder is not None:
        from tffair.audit.page import write_report  # Matplotlib is slow to import.

        write_report(folder, report)
        print(f"Report: {folder / 'report.html'}")
    return report


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {flag: value for flag, value in values.items() if value is not None}
