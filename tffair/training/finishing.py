"""Ends a training run: exports its encoder, and audits the export beside the encoder it started from."""

import dataclasses
from pathlib import Path
from typing import Any, cast

import pandas as pd

from tffair import storage
from tffair.audit.audit_model import Audited, audit_model
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.sources import Photographs, Remedied, Source
from tffair.audit.measures.warnings import (
    NOT_TRIED_ELSEWHERE,
    of_absent_groups,
    of_conditions_above,
    of_uncovered_conditions,
)
from tffair.audit.publishing import publish
from tffair.audit.report.assembling import ScoredSet, compare, thresholds_to_serve
from tffair.audit.settings import AuditSettings
from tffair.console import say
from tffair.data.index import Index
from tffair.data.report_schema import Report, Threshold, Tuning
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.trained_encoders import learn_discount, measure_conditions, raised_for_clusters
from tffair.errors import InputError
from tffair.images.faces import FaceReader, FaceSettings
from tffair.inference.face_model import FaceModel
from tffair.inference.objections import add_objections
from tffair.inference.opening import of_saved_export
from tffair.inference.saved_models import SavedModelExport
from tffair.matching.discounted import Discounted
from tffair.methods.base import TrainedRun
from tffair.training.exporting.trained import export_for_audit
from tffair.training.job import Job
from tffair.training.run_folder import RunFolder


def export_and_audit(job: Job, run: RunFolder) -> None:
    say("Exporting the encoder and scoring the export.")
    recipe = job.recipe
    if run.encoder.exists():
        model = of_saved_export(SavedModelExport(run.encoder))
    else:
        model = export_for_audit(run.load_encoder(), run.mirror, run.origin, run.encoder)
    source = _photographs(job, model) if job.saved is None else Remedied(model, job.saved)
    files = job.protocol.files() if job.saved is None else []
    faces = AuditSet.of(job.protocol, [source], job.index, job.notes, files)
    if isinstance(source, Photographs) and recipe.promise.discount and not job.index.synthetic:
        _add_discount(job, run, source)
    audited = _audit(job, source, faces, recipe.audit, is_trained=run.kept_epoch > 0)
    report = audited.report
    report["training"] = job.config["data"]["train"]
    if job.protocol.validation is not None:
        groups = job.protocol.rated.names("group")
        report["notes"] += of_absent_groups(groups, job.protocol.validation.names("group"))
    if not job.index.synthetic:
        _report_conditions(job, run, source, report)
    if job.starts_trained:
        _compare_with_start(job, run, faces, audited)
    history = pd.read_csv(run.history) if recipe.length[0] else None
    if history is not None:
        _add_sections(job, run, history, report)
    add_objections(report)
    pictures = [run.path / name for method in job.methods for name in method.PICTURES]
    publish(
        report,
        [recipe.run.init, recipe.freezing.embeddings, recipe.source.pairs, recipe.reading.labels],
        run.path,
        recipe.audit.charts,
        history=history,
        pictures=[file for file in pictures if file.exists()],
        remarks=job.remarks(report),
    )


def _discount_settings(job: Job) -> DebiasSettings:
    fmr = job.recipe.audit.first_target
    return DebiasSettings(fmr=(fmr,), confidence=job.recipe.promise.confidence, seed=job.recipe.run.seed)


def _known_people(job: Job) -> Index:
    """Those that may be fitted on. A tuning run must not touch the test people, even for a diagnostic."""
    return job.index.take(~job.index.table["split"].isin(["test", job.recipe.run.split]).to_numpy())


def _add_discount(job: Job, run: RunFolder, photographs: Photographs) -> None:
    """It is learnt from the people whom the report does not score, and changes the model's metric."""
    metric = learn_discount(photographs, _known_people(job), _discount_settings(job))
    if metric is not None:
        with storage.staged(run.discount) as partial:
            partial.write_bytes(metric.as_bytes())
        photographs.model.metric = metric


def _report_conditions(job: Job, run: RunFolder, source: Source, report: Report) -> None:
    metric = source.model.metric
    if not isinstance(source, Photographs) or not isinstance(metric, Discounted):
        advice = "Before you deploy this run, give it to debias as --model, with the photographs."
        if job.saved is not None:
            advice = "To cover them, give debias the encoder and the photographs."
        report["notes"].append(of_uncovered_conditions(advice))
        return
    report["about"]["discount_sha256"] = storage.digest([run.discount])
    settings = _discount_settings(job)
    threshold = metric.shown(report["operating_points"][0]["threshold"])
    report["conditions"] = measure_conditions(source, job.unseen, metric, threshold, settings)
    report["notes"] += of_conditions_above(report["conditions"], settings.fmr[0])


def _photographs(job: Job, model: FaceModel) -> Source:
    """Training takes only crops."""
    settings = FaceSettings(align=False, guards=job.recipe.guarding.guards)
    return Photographs(model, FaceReader(settings, job.recipe.encoder.input_size, job.index.synthetic))


def _audit(job: Job, source: Source, faces: AuditSet, settings: AuditSettings, is_trained: bool) -> Audited:
    """The thresholds are set without any discount, so that they hold for whoever compares the embeddings."""

    def thresholds(scores: ScoredSet) -> list[Threshold]:
        metric = source.model.metric
        if isinstance(metric, Discounted):
            scores = ScoredSet.of(faces.protocol, source.prepared, metric.plain, settings.by_people)
        served = thresholds_to_serve(scores, settings, job.recipe.promise.confidence)
        if job.index.synthetic:
            return served
        is_seen = is_trained or _starts_from_our_own(job)
        return raised_for_clusters(served, scores.validation, source, job.index.split("train"), is_seen)

    return audit_model(source, faces, settings, thresholds)


def _starts_from_our_own(job: Job) -> bool:
    """Such an encoder may have been trained on the same people."""
    if job.saved is not None:
        return job.saved.stored.trained_on is not None
    return job.init is not None and job.init.path.is_dir()


def _start(job: Job, run: RunFolder) -> Source:
    if job.init is None:
        assert job.saved is not None
        return job.saved
    say("Scoring the encoder that the run started from.")
    return _photographs(job, job.init.as_it_was(run))


def _compare_with_start(job: Job, run: RunFolder, faces: AuditSet, tuned: Audited) -> None:
    start = _start(job, run)
    settings = dataclasses.replace(job.recipe.audit, post_hoc=False)
    earlier, before = _audit(job, start, dataclasses.replace(faces, notes=()), settings, is_trained=False)
    report = tuned.report
    report["notes"] += [note for note in start.notes() if note not in report["notes"]]
    name = Path(str(job.recipe.run.init or job.recipe.freezing.embeddings)).name
    before["model"] = {"name": name, **before["model"]}
    changes = compare(earlier, before, tuned.scored, report)
    report["tuning"] = Tuning(
        epochs=job.recipe.length[0], kept_epoch=run.kept_epoch, operating_points=changes["operating_points"]
    )
    if "open_set" in changes:
        report["tuning"]["open_set"] = changes["open_set"]
    if "cross_age_rank1" in changes:
        report["tuning"]["cross_age_rank1"] = changes["cross_age_rank1"]
    if run.kept_epoch:
        report["notes"].append(NOT_TRIED_ELSEWHERE)
    report["before"] = before


def _add_sections(job: Job, run: RunFolder, history: pd.DataFrame, report: Report) -> None:
    encoder = run.load_encoder()
    extract = job.inputs.extractor(encoder)
    trained = TrainedRun(run.path, history, encoder, extract, _known_people(job), job.unseen, report["notes"])
    for key, section in (each for method in job.methods for each in method.review(trained).items()):
        if key in report:
            raise InputError(f"A method adds the section {key!r}, which the report already has. Rename it.")
        cast(dict[str, Any], report)[key] = section
