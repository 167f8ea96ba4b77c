"""Ends a run: exports its encoder, audits that export, and adds each method's sections to the report."""

from typing import Any, cast

import pandas as pd

from tffair.audit.reporting.page import write_report
from tffair.console import say
from tffair.errors import InputError
from tffair.evaluation.measure import measure
from tffair.serving.loading import ServedEncoder
from tffair.training import loop
from tffair.training.job import Job
from tffair.training.run_folder import RunFolder


def export_and_audit(job: Job, run: RunFolder) -> None:
    say("Exporting the encoder and scoring the export.")
    served = ServedEncoder(run.encoder) if run.encoder.exists() else run.export(run.encoder)
    _, report = measure(served, job.protocol, job.recipe.audit, job.notes)
    report["training"] = job.config["data"]["train"]

    # A tuning run must not touch the test people even to fit a diagnostic.
    unseen = job.index.split(job.recipe.run.split)
    known = job.index.take(~job.index.table["split"].isin(["test", job.recipe.run.split]).to_numpy())
    encoder = run.load_encoder()
    extract = loop.extractor(encoder)
    added = [method.diagnose(extract, known, unseen) for method in job.methods if len(unseen)]
    added += [method.review(run.path, encoder, unseen) for method in job.methods]
    for key, section in (each for sections in added for each in sections.items()):
        if key in report:
            raise InputError(f"A method adds the section {key!r}, which the report already has. Rename it.")
        cast(dict[str, Any], report)[key] = section

    pictures = [run.path / name for method in job.methods for name in method.PICTURES]
    write_report(
        run.path,
        report,
        history=pd.read_csv(run.history),
        pictures=[file for file in pictures if file.exists()],
        remarks=job.remarks(report),
    )
