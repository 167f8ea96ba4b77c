"""One `debias` run: divides the people, fits a remedy, tests it, and writes the folder."""

from pathlib import Path

import numpy as np

from tffair import __version__, outputs
from tffair.audit.objections import add_objections
from tffair.audit.paths import remove_paths
from tffair.audit.report import ScoredSet, audit, check, compare
from tffair.audit.sections import Debiasing, ModelFacts, Report
from tffair.audit.settings import AuditSettings
from tffair.audit.warnings import listing, of_absent_groups
from tffair.console import say
from tffair.debiasing.division import Division, divide
from tffair.debiasing.fitting import Fitted, fit_remedy
from tffair.debiasing.folds import FOLDS
from tffair.debiasing.original import Original
from tffair.debiasing.sample import labels_of
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.verdict import judge
from tffair.evaluation import provenance
from tffair.evaluation.measure import assemble
from tffair.evaluation.splits import data_notes
from tffair.matching.metrics import has_unit_length
from tffair.matching.remedies.profile import Profile
from tffair.serving.metadata import ExportMetadata, FittedTo, RemedyMetadata
from tffair.serving.remedied.run import RECORD, DebiasRun


def run_debias(original: Original, settings: DebiasSettings, folder: Path) -> Report:
    """The `folder` becomes a run only when everything is in it."""
    from tffair.reporting.page import write_report  # Matplotlib is slow to import.

    division = divide(original, settings)
    shared = {flag: value for flag, value in settings.as_flags().items() if flag not in ("fmr", "post_hoc")}
    auditing = AuditSettings.from_flags({**shared, "weight": "people"})
    check(division.test, auditing, original.metric)
    needs_nuisance = settings.nuisance or ("age" if "nuisance" in settings.remedies else None)
    labels = labels_of(division.fitting, needs_nuisance)
    unscaled = original.unscaled(division.fitting)
    embeddings = original.metric.prepare(unscaled)
    fitted_to = FittedTo(profile=Profile.fit(unscaled, labels.people, original.metric).as_json())
    if original.origin is not None:
        fitted_to["model_digest"] = original.origin.model_digest
    fitted = fit_remedy(embeddings, division, labels, original.metric, settings)
    with outputs.filled(folder, RECORD) as partial:
        encoder = None if original.model is None else original.model.store(partial)
        metadata = _metadata(original, division, fitted, embeddings, takes_images=encoder is not None)
        run = DebiasRun.write(
            partial,
            fitted.remedy,
            {**metadata, "fitted_to": fitted_to},
            encoder=encoder,
            settings=settings.as_flags(),
            people=division.fitting.names("identity"),
        )
        say(f"Testing on {len(division.test.rated.names('identity')):,} other people.")
        report = _test(original, run, division, fitted, settings, auditing)
        report["model"] = {"name": folder.name, **report["model"]}
        data = provenance.of_data(division.test, division.test.files() if original.model else ())
        provenance.stamp(report, run.sha256, data, settings.intended_use)
        provenance.add_enrolment(report, original.index)
        add_objections(report)
        run.record_objections(report.get("do_not_deploy", []))
        remove_paths(report, [original.system.source])
        write_report(partial, report, chart_format=settings.charts)
    return report


def _metadata(
    original: Original, division: Division, fitted: Fitted, embeddings: np.ndarray, takes_images: bool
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
            encoder=original.facts,
            metric=original.metric.name,
            dimensions=embeddings.shape[1],
            unit_length=has_unit_length(embeddings),
        ),
    )
    estimated = [
        *(original.model.estimates if original.model else ()),
        *list(remedy.groups) * (remedy.group_use == "inferred"),
    ]
    return {**metadata, "groups": list(dict.fromkeys(estimated))} if estimated else metadata


def _test(
    original: Original,
    run: DebiasRun,
    division: Division,
    fitted: Fitted,
    settings: DebiasSettings,
    auditing: AuditSettings,
) -> Report:
    """The remedy is the one that was read back from the `run`."""
    test, people = division.test, division.test.rated
    embeddings = original.metric.prepare(original.unscaled(people))
    groups = people.table["group"].where(people.table["group"].isin(run.told), "").tolist()
    was = ScoredSet.of(test, lambda _: embeddings, original.metric, by_people=True)
    now = ScoredSet.of(test, lambda _: run.of_embeddings(embeddings, groups), run.metric, by_people=True)
    notes = [*data_notes(original.index, original.flags), *division.notes, *original.notes(test)]
    facts: ModelFacts = {"name": original.system.name, **original.facts, "dimensions": embeddings.shape[1]}
    before = assemble(facts, test.describe(), audit(was, auditing, served=fitted.before), notes)
    if settings.post_hoc and len(was.scored.groups.names) > 1:
        from tffair.audit.post_hoc import baselines  # scikit-learn is slow to import.

        plain = before["operating_points"][0]
        before["post_hoc"] = baselines(was.scored, fitted.original_pairs, plain, None, before["notes"])

    notes += of_absent_groups(people.names("group"), fitted.original_pairs.groups.names)
    if thin := fitted.unjudged:
        notes.append(
            f"The fitting people are too few to measure an FMR of {settings.fmr[0]:g} in: {listing(thin)}. "
            "The choice did not hold them to the limit. Add people, or try a higher --fmr."
        )
    if original.model and not run.takes_images:
        notes.append(
            "A model in memory cannot be stored, so the run takes its embeddings in place of images."
        )
    after = assemble(run.facts, test.describe(), audit(now, auditing, served=run.thresholds), notes)
    comparison = compare(was, before, now, after)
    changes = comparison["operating_points"]
    after["debias"] = Debiasing(
        parts=run.metadata["remedy"]["parts"],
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
