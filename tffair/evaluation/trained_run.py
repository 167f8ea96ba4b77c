"""Ends a run: exports its encoder, audits that export beside its start, and adds the methods' sections."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from tffair.audit.objections import add_objections
from tffair.audit.paths import remove_paths
from tffair.audit.report import ScoredSet, audit, compare, thresholds_to_serve
from tffair.audit.sections import ModelFacts, Report, Tuning
from tffair.audit.settings import AuditSettings
from tffair.audit.warnings import of_absent_groups
from tffair.console import say
from tffair.errors import InputError
from tffair.evaluation import provenance
from tffair.evaluation.measure import ThresholdRule, assemble, measure
from tffair.reporting.page import write_report
from tffair.serving.loading import ServedEncoder
from tffair.training.inputs import Held
from tffair.training.job import Job
from tffair.training.run_folder import RunFolder


def export_and_audit(job: Job, run: RunFolder) -> None:
    say("Exporting the encoder and scoring the export.")
    served = ServedEncoder(run.encoder) if run.encoder.exists() else run.export(run.encoder)
    if served.takes_images:
        scores, report = measure(
            served, job.protocol, job.recipe.audit, job.notes, thresholds=_rule(job, job.recipe.audit)
        )
    else:
        scores, report = _of_embeddings(job, served.of_embeddings, served.facts, job.recipe.audit, job.notes)
    report["training"] = job.config["data"]["train"]
    if job.protocol.validation is not None:
        groups = job.protocol.rated.names("group")
        report["notes"] += of_absent_groups(groups, job.protocol.validation.names("group"))
    data = provenance.of_data(job.protocol, job.protocol.files() if served.takes_images else ())
    provenance.stamp(report, served.sha256, data, job.recipe.audit.intended_use)
    provenance.add_enrolment(report, job.index)
    if job.starts_trained:
        _compare_with_start(job, run, scores, report)
    if job.recipe.length[0]:
        _add_sections(job, run, report)
    add_objections(report)
    recipe = job.recipe
    remove_paths(
        report, [recipe.run.init, recipe.freezing.embeddings, recipe.source.pairs, recipe.reading.labels]
    )
    pictures = [run.path / name for method in job.methods for name in method.PICTURES]
    write_report(
        run.path,
        report,
        history=pd.read_csv(run.history) if job.recipe.length[0] else None,
        pictures=[file for file in pictures if file.exists()],
        remarks=job.remarks(report),
        chart_format=job.recipe.audit.charts,
    )


def _rule(job: Job, settings: AuditSettings) -> ThresholdRule:
    return lambda scores: thresholds_to_serve(scores, settings, job.recipe.promise.confidence)


def _of_embeddings(
    job: Job,
    transform: Callable[[np.ndarray], np.ndarray],
    facts: ModelFacts,
    settings: AuditSettings,
    notes: list[str],
) -> tuple[ScoredSet, Report]:
    saved = cast(Held, job.inputs)
    scores = ScoredSet.of(
        job.protocol, lambda part: transform(saved.of(part)), job.recipe.encoder.metric, settings.by_people
    )
    found = audit(scores, settings, served=_rule(job, settings)(scores))
    return scores, assemble(facts, job.protocol.describe(), found, notes)


def _compare_with_start(job: Job, run: RunFolder, scores: ScoredSet, report: Report) -> None:
    settings, encoder = dataclasses.replace(job.recipe.audit, post_hoc=False), job.recipe.encoder
    if job.init is None:
        facts = ModelFacts(kind="embeddings", dimensions=encoder.embedding_size)
        earlier, before = _of_embeddings(job, encoder.metric.prepare, facts, settings, [])
    else:
        say("Scoring the encoder that the run started from.")
        start = job.init.as_served(run.origin)
        earlier, before = measure(start, job.protocol, settings, [], thresholds=_rule(job, settings))
        report["notes"] += start.notes
    before["model"] = {
        "name": Path(str(job.recipe.run.init or job.recipe.freezing.embeddings)).name,
        **before["model"],
    }
    changes = compare(earlier, before, scores, report)
    report["tuning"] = Tuning(
        epochs=job.recipe.length[0], kept_epoch=run.kept_epoch, operating_points=changes["operating_points"]
    )
    if "open_set" in changes:
        report["tuning"]["open_set"] = changes["open_set"]
    report["before"] = before


def _add_sections(job: Job, run: RunFolder, report: Report) -> None:
    # A tuning run must not touch the test people even to fit a diagnostic.
    unseen = job.index.split(job.recipe.run.split)
    known = job.index.take(~job.index.table["split"].isin(["test", job.recipe.run.split]).to_numpy())
    encoder = run.load_encoder()
    extract = job.inputs.extractor(encoder)
    added = [method.diagnose(extract, known, unseen) for method in job.methods if len(unseen)]
    added += [method.review(run.path, encoder, unseen) for method in job.methods]
    for key, section in (each for sections in added for each in sections.items()):
        if key in report:
            raise InputError(f"A method adds the section {key!r}, which the report already has. Rename it.")
        cast(dict[str, Any], report)[key] = section
