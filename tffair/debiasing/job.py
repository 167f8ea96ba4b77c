"""One `debias` run: divides the people, fits a remedy, tests it, and writes the folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import __version__, outputs
from tffair.audit.objections import add_objections
from tffair.audit.report import check, compare
from tffair.audit.sections import Debiasing, Report
from tffair.audit.settings import AuditSettings
from tffair.audit.warnings import listing, of_absent_groups
from tffair.console import say
from tffair.data.index import Index
from tffair.debiasing.division import Division, divide
from tffair.debiasing.fitting import Fitted, fit_remedy
from tffair.debiasing.folds import FOLDS
from tffair.debiasing.original import Original
from tffair.debiasing.sample import labels_of
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.verdict import judge
from tffair.evaluation.audit_model import at, audit_model
from tffair.evaluation.publishing import publish
from tffair.evaluation.sources import Remedied
from tffair.evaluation.splits import data_notes, seen_before
from tffair.evaluation.trial import Trial
from tffair.inference.debias_runs import RECORD, DebiasRun
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import ExportMetadata, FittedTo, RemedyMetadata
from tffair.matching.metrics import has_unit_length
from tffair.matching.remedies.profile import Profile
from tffair.notes import Note


def run_debias(original: Original, settings: DebiasSettings, folder: Path, inputs: Sequence[Any]) -> Report:
    """The `folder` becomes a run only when everything is in it. `inputs` are as `publish` takes them."""
    model = original.model
    division = divide(original, settings)
    shared = {flag: value for flag, value in settings.as_flags().items() if flag not in ("fmr", "post_hoc")}
    auditing = AuditSettings.from_flags({**shared, "weight": "people"})
    check(division.test, auditing, model.metric)

    nuisance = settings.nuisance or ("age" if "nuisance" in settings.remedies else None)
    labels = labels_of(division.fitting, nuisance)
    rows = original.source.rows(division.fitting)
    embeddings = model.metric.prepare(rows)
    fitted_to = FittedTo(profile=Profile.fit(rows, labels.people, model.metric).as_json())
    if original.origin is not None:
        fitted_to["model_digest"] = original.origin.model_digest
    fitted = fit_remedy(embeddings, division, labels, model.metric, settings)

    with outputs.filled(folder, RECORD) as partial:
        encoder = model.encoder.store(partial) if model.takes_images else None
        metadata = _metadata(model, division, fitted, embeddings, takes_images=encoder is not None)
        run = DebiasRun.write(
            partial,
            fitted.remedy,
            {**metadata, "fitted_to": fitted_to},
            encoder=encoder,
            settings=settings.as_flags(),
            people=division.fitting.names("identity"),
        )
        say(f"Testing on {len(division.test.rated.names('identity')):,} other people.")
        report = _test(original, run.model, division, fitted, settings, auditing)
        report["model"] = {"name": folder.name, **report["model"]}
        add_objections(report)
        run.record_objections(report.get("do_not_deploy", []))
        publish(report, inputs, partial, settings.charts)
    return report


def _metadata(
    model: FaceModel, division: Division, fitted: Fitted, embeddings: np.ndarray, takes_images: bool
) -> ExportMetadata:
    remedy = fitted.remedy
    metadata = ExportMetadata(
        tffair=__version__,
        trained_on=division.trained_on,
        dimensions=remedy.dimensions,
        thresholds=fitted.after,
        remedy=RemedyMetadata(
            parts=[part.NAME for part in remedy.parts],
            group_use=remedy.group_use,
            groups=list(remedy.groups) if remedy.group_use != "none" else [],
            takes="images" if takes_images else "embeddings",
            encoder=model.facts,
            metric=model.metric.name,
            dimensions=embeddings.shape[1],
            unit_length=has_unit_length(embeddings),
        ),
    )
    estimated = list(model.metadata.get("groups", ()))
    if remedy.group_use == "inferred":
        estimated += remedy.groups
    if estimated:
        metadata["groups"] = list(dict.fromkeys(estimated))
    return metadata


def _groups_if_known(model: FaceModel, part: Index) -> list[str]:
    """A test person's group may have had nobody among the fitting people."""
    return [group if group in model.needed_groups else "" for group in part.column("group")]


def _test(
    original: Original,
    remedied: FaceModel,
    division: Division,
    fitted: Fitted,
    settings: DebiasSettings,
    auditing: AuditSettings,
) -> Report:
    """The `remedied` model is the one that was read back from the run."""
    test = division.test
    known_data = None if original.splits is None else original.index
    notes = [
        *data_notes(original.index, original.reading, settings.attributes),
        *division.notes,
        *seen_before(original.model, known_data, test, original.splits),
    ]
    trial = Trial.of(
        test, [original.source], original.index, notes, test.files() if original.reads_images else ()
    )
    was, before = audit_model(original.source, trial, auditing, at(fitted.before))
    before["model"] = {"name": original.model.name, **before["model"]}
    if settings.post_hoc and len(was.scored.groups.names) > 1:
        from tffair.audit.post_hoc import baselines  # scikit-learn is slow to import.

        plain = before["operating_points"][0]
        before["post_hoc"] = baselines(was.scored, fitted.original_pairs, plain, None, before["notes"])

    source = Remedied(remedied, original.source, _groups_if_known)
    own_notes = _notes_on_remedy(original, remedied, division, fitted, settings.fmr[0])
    now, after = audit_model(source, trial, auditing, at(remedied.thresholds), own_notes)
    comparison = compare(was, before, now, after)
    changes = comparison["operating_points"]
    after["debias"] = Debiasing(
        parts=remedied.metadata["remedy"]["parts"],
        group_use=fitted.remedy.group_use,
        max_ratio=settings.max_ratio,
        fitted_on=division.fitting.counts(),
        folds=FOLDS,
        repeats=fitted.repeats,
        candidates=fitted.candidates,
        gap=judge(
            before["operating_points"][0], after["operating_points"][0], changes[0], settings.max_ratio
        ),
        operating_points=changes,
        open_set=comparison["open_set"],
    )
    return {**after, "before": before}


def _notes_on_remedy(
    original: Original, remedied: FaceModel, division: Division, fitted: Fitted, fmr: float
) -> list[str]:
    notes = of_absent_groups(division.test.rated.names("group"), fitted.original_pairs.groups.names)
    if fitted.unjudged:
        text = (
            f"The fitting people are too few to measure an FMR of {fmr:g} in: {listing(fitted.unjudged)}. "
            "The choice did not hold them to the limit. Add people, or try a higher --fmr."
        )
        notes.append(Note("groups_unjudged", text))
    if original.model.takes_images and not remedied.takes_images:
        text = "A model in memory cannot be stored, so the run takes its embeddings in place of images."
        notes.append(Note("model_not_stored", text))
    return notes
