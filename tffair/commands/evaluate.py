"""Audit an encoder, its saved embeddings or its scores, or compare several on the same data."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tffair import outputs, storage
from tffair.audit.audit_model import Audited, with_comparisons
from tffair.audit.face_audits import FaceAudit, Subject
from tffair.audit.inputs.opening import SavedFile
from tffair.audit.inputs.splits import DataSettings
from tffair.audit.inputs.systems import System, SystemSettings, name_systems, score_files, with_flags
from tffair.audit.pages.summary import summarise
from tffair.audit.publishing import publish, require_room
from tffair.audit.robustness import RobustnessSettings
from tffair.audit.score_files import ScoreFile, ScoreSettings, audit_score_files, metric_of_scores
from tffair.audit.scoring.worst_pairs import worst_pairs
from tffair.audit.settings import AuditSettings, GateSettings, SearchSettings, WorstPairSettings
from tffair.calls import public
from tffair.commands._models import open_among_others, open_model
from tffair.console import show
from tffair.data.readers.tabular.tables import write_table
from tffair.data.readers.vectors.embeddings import read_embeddings
from tffair.data.report_schema import Report
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.images.faces import IMAGE_FLAGS, FaceSettings
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.opening import require_obeyed
from tffair.inference.settings import (
    ArraySettings,
    DistanceSettings,
    ForeignSettings,
    FusionSettings,
    ModelSettings,
)
from tffair.runtime import RuntimeSettings
from tffair.settings import Settings, clean_flags, options_of, refuse_flags

_OF_MODELS = (FusionSettings, ForeignSettings, RuntimeSettings, PluginSettings)
_OF_EVERY_AUDIT = (AuditSettings, GateSettings, WorstPairSettings, SystemSettings, DistanceSettings)
SETTINGS = (
    DataSettings,
    SyntheticSettings,
    *_OF_EVERY_AUDIT,
    *_OF_MODELS,
    FaceSettings,
    RobustnessSettings,
    ArraySettings,
    ScoreSettings,
)

_FOR_IMAGES = {*options_of([RobustnessSettings]), "pair_images", "skip_unreadable", *IMAGE_FLAGS}
_FOR_SCORES = {*options_of([*_OF_EVERY_AUDIT, ScoreSettings]), "group_by", "columns", "missing", "val_share"}
_FOR_SEARCHES = {*options_of([SearchSettings]), "max_fpir", "max_fnir"}
# What --model_flags may set for each kind of system, beside the threshold and --distances.
_OF_EACH: dict[str, list[type[Settings]]] = {
    "model": [FusionSettings, ForeignSettings],
    "embeddings": [ArraySettings],
    "scores": [ScoreSettings],
}


@public
def evaluate(
    *,
    model: Any = None,
    embeddings: Any = None,
    scores: Any = None,
    data: Any = None,
    distractors: Any = None,
    genuine: Any = None,
    impostor: Any = None,
    out: str | os.PathLike | None = None,
    fmr: float | Sequence[float] | None = None,
    threshold: float | Sequence[float] | None = None,
    metric: str | Sequence[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
    group_by: str | Sequence[str] | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Report:
    """Audits `model`, `embeddings` or `scores`. Returns the report, also written to the folder `out`.

    Each keyword is the command's flag of that name. Besides a path, `model` takes a Keras model or a
    function, `embeddings`, `distractors`, `genuine` and `impostor` an array, and `scores` and `data` a
    DataFrame or a mapping of columns. In a list, each is compared with the first. Beside `embeddings`,
    `model` is the encoder that made them, or a run that they pass through.
    """
    flags.update(fmr=fmr, threshold=threshold, metric=metric, labels=labels, group_by=group_by)
    flags = clean_flags(flags, SETTINGS)
    kind, systems = _name_systems(model, embeddings, scores, score_files(genuine, impostor))
    inputs = {"data": data, "distractors": distractors}
    given = flags | {flag: each for flag, each in inputs.items() if each is not None}
    refuse_flags(given, _idle_flags(given, kind, has_model=model is not None), f"to --{kind}")
    own_options = options_of([*_OF_EACH[kind], DistanceSettings])
    own_options["threshold"] = options_of([AuditSettings])["threshold"]
    systems = with_flags(systems, flags, own_options)
    reading = DataSettings.of(flags)
    limits = GateSettings.from_flags(flags)
    listed = WorstPairSettings.from_flags(flags).worst_pairs
    charts = AuditSettings.from_flags(flags).charts
    folder = _output_folder(out, listed)

    audits: Iterator[Audited]
    if kind == "scores":
        audits = audit_score_files(list(map(_score_file, systems)), reading, limits)
    else:
        subjects = _of_models(systems, flags) if kind == "model" else _of_embeddings(systems, model)
        faces = FaceSettings.from_flags(flags)
        robustness = RobustnessSettings.from_flags(flags)
        shared = FaceAudit(data, distractors, reading, faces, robustness, limits, "weight" in flags)
        audits = shared.audit_each(subjects)
    scored, report = with_comparisons([system.name for system in systems], audits, limits)

    sources = [system.source for system in systems]
    paths = [*sources, model, data, distractors, genuine, impostor, flags.get("pairs"), flags.get("labels")]
    if folder is not None:
        require_room(folder, report, charts)
    publish(report, paths, folder, charts)
    show(*summarise(report))
    if folder is not None:
        if listed:
            lowest = scored.scored.metric.shown(report["operating_points"][0]["threshold"])
            write_table(worst_pairs(scored.scored, lowest, listed), folder / "worst_pairs.csv")
            show(f"Worst pairs: {folder / 'worst_pairs.csv'}")
        show(f"Report: {folder / 'report.html'}")
    return report


def _name_systems(
    model: Any, embeddings: Any, scores: Any, two_files: list[System]
) -> tuple[str, list[System]]:
    """The flag that gives them, and the systems."""
    kinds = [model is not None or embeddings is not None, scores is not None, bool(two_files)]
    if sum(kinds) != 1:
        raise InputError(
            "Give one of --model, --embeddings and --scores, or else --genuine with --impostor. "
            "Only --model and --embeddings go together."
        )
    if embeddings is not None:
        return "embeddings", name_systems(embeddings, "embeddings")
    if model is not None:
        return "model", name_systems(model, "model")
    return "scores", two_files or name_systems(scores, "scores")


def _idle_flags(given: Mapping[str, Any], kind: str, has_model: bool) -> set[str]:
    if kind == "scores":
        return given.keys() - (_FOR_SCORES - _FOR_SEARCHES)
    if kind == "model":
        return {"array", "failed"}
    return {"failed", *_FOR_IMAGES, *([] if has_model else options_of(_OF_MODELS))}


def _output_folder(out: str | os.PathLike | None, worst_pairs: int | None) -> Path | None:
    if out is None:
        if worst_pairs:
            raise InputError("--worst_pairs needs --out, the folder for its file.")
        return None
    folder = storage.output_folder(out)
    if DebiasRun.is_at(folder) or ((folder / "config.json").exists() and (folder / "checkpoints").exists()):
        raise InputError(f"--out={folder} is a run folder, whose own report would be lost. Choose another.")
    outputs.require_replaceable(folder / "report.html", folder / "report.json")
    if worst_pairs:
        outputs.require_replaceable(folder / "worst_pairs.csv")
    return folder


def _score_file(system: System) -> ScoreFile:
    metric = metric_of_scores(ModelSettings.from_flags(system.flags))
    marks = ScoreSettings.from_flags(system.flags).failed
    return ScoreFile(system.name, system.source, metric, marks, AuditSettings.from_flags(system.flags))


def _of_models(systems: Sequence[System], shared: Mapping[str, Any]) -> list[Subject]:
    """A flag that all share must have an effect on one of them, and a system's own flag on that one."""
    subjects = []
    models = []
    for system in systems:
        settings = ModelSettings.from_flags(system.flags)
        model = open_among_others(system.source, settings)
        require_obeyed([model], {flag: value for flag, value in system.flags.items() if flag not in shared})
        models.append(model)
        subjects.append(Subject(model, None, settings.named_metric, AuditSettings.from_flags(system.flags)))
    require_obeyed(models, shared)
    return subjects


def _of_embeddings(systems: Sequence[System], model: Any) -> list[Subject]:
    opened = None if model is None else open_model(model, ModelSettings.from_flags(systems[0].flags))
    subjects = []
    for system in systems:
        stored = read_embeddings(system.source, system.name, ArraySettings.from_flags(system.flags).array)
        named = ModelSettings.from_flags(system.flags).named_metric
        saved = SavedFile(stored, system.source)
        subjects.append(Subject(opened, saved, named, AuditSettings.from_flags(system.flags)))
    return subjects
