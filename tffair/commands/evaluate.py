"""Audit an encoder, its saved embeddings or its scores, or compare several on the same data."""

import os
from pathlib import Path
from typing import Any

from tffair import outputs, storage
from tffair.audit.paths import remove_paths
from tffair.audit.sections import Report
from tffair.audit.settings import AuditSettings, GateSettings, WorstPairSettings
from tffair.audit.worst_pairs import worst_pairs
from tffair.errors import InputError
from tffair.evaluation.models import open_for_embeddings
from tffair.evaluation.of_images import PEOPLE, EmbeddingsEvaluator, ModelEvaluator
from tffair.evaluation.of_scores import ScoresEvaluator
from tffair.evaluation.systems import SystemSettings, name_systems, score_files
from tffair.io.tables import write_table
from tffair.reporting.summary import summarise
from tffair.serving.remedied.run import DebiasRun
from tffair.settings import clean_flags

SETTINGS = (
    *PEOPLE,
    AuditSettings,
    GateSettings,
    WorstPairSettings,
    *ModelEvaluator.SETTINGS,
    *EmbeddingsEvaluator.SETTINGS,
    *ScoresEvaluator.SETTINGS,
    SystemSettings,
)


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
    **flags: Any,
) -> Report:
    """Audits `model`, `embeddings` or `scores`. Returns the report, also written to the folder `out`.

    Each keyword is the command's flag of that name. Besides a path, `model` takes a Keras model or a
    function, `embeddings`, `distractors`, `genuine` and `impostor` an array, and `scores` and `data` a
    DataFrame or a mapping of columns. In a list, each is compared with the first. With a debias run,
    or a run on embeddings, as `model`, the `embeddings` pass through it.
    """
    flags = clean_flags(flags, SETTINGS)
    if scores is None and genuine is None and flags.pop("distances", False):
        _settle_distances(flags)
    files, remedy = score_files(genuine, impostor), None
    if embeddings is not None and isinstance(model, str | os.PathLike):
        remedy = open_for_embeddings(
            Path(model).expanduser(), {"metric": next(iter(flags.get("metric", ())), None)}
        )
        model = None if remedy else model
    inputs = {ModelEvaluator: model, EmbeddingsEvaluator: embeddings, ScoresEvaluator: files or scores}
    if len(kinds := [kind for kind, given in inputs.items() if given is not None]) != 1 or (
        files and scores is not None
    ):
        raise InputError(
            "Give one of --model, --embeddings and --scores, or else --genuine with --impostor. Only a "
            "debias run, or a run that was trained on embeddings, takes --embeddings beside --model."
        )
    evaluator = kinds[0](files or name_systems(inputs[kinds[0]], kinds[0].KIND), data, distractors, flags)
    if isinstance(evaluator, EmbeddingsEvaluator):
        evaluator.model = remedy
    folder = None if out is None else storage.output_folder(out)
    if folder is not None and (
        DebiasRun.is_at(folder) or ((folder / "config.json").exists() and (folder / "checkpoints").exists())
    ):
        raise InputError(f"--out={folder} is a run folder, whose own report would be lost. Choose another.")
    if (worst := flags.get("worst_pairs")) and folder is None:
        raise InputError("--worst_pairs needs --out, the folder for its file.")
    if folder is not None:
        outputs.require_replaceable(folder / "report.html", folder / "report.json")
    if folder is not None and worst:
        outputs.require_replaceable(folder / "worst_pairs.csv")

    scores_of_first, report = evaluator.report()
    sources = [system.source for system in evaluator.systems]
    remove_paths(
        report,
        [*sources, model, data, distractors, genuine, impostor, flags.get("pairs"), flags.get("labels")],
    )
    print("\n".join(summarise(report)))
    if folder is not None:
        from tffair.reporting import page  # Matplotlib is slow to import.

        chart_format = flags.get("charts", "svg")
        outputs.require_replaceable(*page.files_of_report(folder, report, chart_format))
        page.write_report(folder, report, chart_format=chart_format)
        if worst:
            pairs = scores_of_first.scored
            threshold = pairs.metric.shown(report["operating_points"][0]["threshold"])
            write_table(worst_pairs(pairs, threshold, worst), folder / "worst_pairs.csv")
            print(f"Worst pairs: {folder / 'worst_pairs.csv'}")
        print(f"Report: {folder / 'report.html'}")
    return report


def _settle_distances(flags: dict[str, Any]) -> None:
    """For embeddings, `--distances` is `--metric=euclidean`."""
    if "cosine" in flags.setdefault("metric", ("euclidean",)):
        raise InputError(
            "--distances contradicts --metric=cosine. For a cosine distance d, leave it out and give the "
            "threshold 1 - d."
        )
