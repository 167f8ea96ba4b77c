"""One `debias` run: divides the people, fits a remedy, tests it, and writes the folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair import __version__, outputs
from tffair.audit.publishing import publish
from tffair.audit.report.assembling import check
from tffair.audit.settings import AuditSettings
from tffair.console import say
from tffair.cores import both, one_blas_thread
from tffair.data.report_schema import Report
from tffair.debiasing.baseline import Baseline
from tffair.debiasing.division import divide, with_usable_faces
from tffair.debiasing.fitting import fit_remedy
from tffair.debiasing.int8 import require_quantisable, try_int8
from tffair.debiasing.likely_people import is_likely_person
from tffair.debiasing.original import Original
from tffair.debiasing.sample import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.system import RemediedSystem, copies_of, sample_of
from tffair.debiasing.targets import require_groups_within_reach, require_within_reach
from tffair.debiasing.testing import Testing
from tffair.debiasing.thresholds import gallery_groups
from tffair.debiasing.tuning import Tune, try_tuning
from tffair.inference.debias_runs import RECORD, DebiasRun
from tffair.inference.metadata import ExportMetadata, FittedTo, RemedyMetadata
from tffair.inference.objections import add_objections, conditions_above
from tffair.inference.server_exports import write_reading
from tffair.matching.metrics import has_unit_length
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.matching.remedies.profile import Profile
from tffair.matching.score_curves import ConditionShortfall


def run_debias(
    original: Original,
    settings: DebiasSettings,
    folder: Path,
    inputs: Sequence[Any],
    scratch: Path,
    tune: Tune | None = None,
) -> Report:
    """The `folder` becomes a run only when everything is in it. `inputs` are as `publish` takes them.

    An encoder that is only tried lies in `scratch`.
    """
    if settings.int8:
        require_quantisable(original)
    division = divide(original, settings)
    shared = {flag: value for flag, value in settings.as_flags().items() if flag not in ("fmr", "post_hoc")}
    auditing = AuditSettings.from_flags({**shared, "weight": "people"})
    check(division.tested, auditing, original.model.metric)
    entries = gallery_groups(division.tested.rated, settings)
    require_groups_within_reach(division, entries, settings)
    division = with_usable_faces(division, original)
    sample = sample_of(original.source, division, settings)
    require_within_reach(sample, entries, settings)

    tuned, tuning = (None, None) if tune is None else try_tuning(original, division, tune, entries, settings)
    copies = copies_of(original.photographs, sample, settings) if tuned is None else None
    conditions = copies or _earlier_discount(original, sample, settings)
    with one_blas_thread():
        fitted, baseline = both(
            lambda: fit_remedy(sample, entries, settings, conditions) if tuned is None else tuned.fitted,
            lambda: Baseline.of(sample, entries, settings),
        )
    system = tuned or RemediedSystem(original.source, original.origin, division, sample, copies, fitted)
    int8 = None
    if settings.int8:
        system, int8 = try_int8(system, original, entries, settings, scratch)

    model = system.source.model
    with outputs.filled(folder, RECORD) as partial:
        encoder = model.encoder.store(partial) if model.takes_images else None
        if encoder is not None and original.model.reading and original.model.reading.detector:
            write_reading(partial, Path(original.model.reading.detector))
        run = DebiasRun.write(
            partial,
            system.fitted.remedy,
            _metadata(system, takes_images=encoder is not None, is_tuned=tuned is not None),
            encoder=encoder,
            settings=settings.as_flags(),
            people=[name for name in division.fitting.names("identity") if not is_likely_person(name)],
        )
        others = "" if division.test is None else " other"
        say(f"Testing on {len(division.tested.rated.names('identity')):,}{others} people.")
        report = Testing(original, run, system, baseline, settings, auditing).report()
        if tuning is not None:
            report["debias"]["tuning"] = tuning
        if int8 is not None:
            report["debias"]["int8"] = int8
        report["model"] = {"name": folder.name, **report["model"]}
        add_objections(report)
        missed = conditions_above(report["debias"]["conditions"], settings.fmr[0])
        run.record_findings(report.get("do_not_deploy", []), missed)
        publish(report, inputs, partial, settings.charts)
    return report


def _earlier_discount(
    original: Original, sample: FittingSet, settings: DebiasSettings
) -> ConditionDiscount | None:
    """A run that is fitted again without photographs keeps what it had learnt of their conditions."""
    if original.discount is None or ConditionDiscount.NAME not in settings.allowed_parts:
        return None
    return original.discount.moved_by(-sample.plain.subtracted)


def _metadata(system: RemediedSystem, takes_images: bool, is_tuned: bool) -> ExportMetadata:
    model = system.source.model
    sample = system.sample
    fitted = system.fitted.promises
    remedy = system.fitted.remedy
    fitted_to = FittedTo(profile=Profile.fit(sample.embeddings, sample.labels.people, model.metric).as_json())
    if system.origin is not None:
        fitted_to["model_digest"] = system.origin.model_digest
    if is_tuned:
        fitted_to["is_fine_tuned"] = True
    asked = [each["target_fmr"] for each in fitted.thresholds if "target_fmr" in each]
    metadata = ExportMetadata(
        tffair=__version__,
        trained_on=system.division.trained_on,
        dimensions=remedy.dimensions,
        thresholds=[each for each in fitted.thresholds if "target_fmr" in each],
        search_thresholds=[each for each in fitted.thresholds if "target_fpir" in each],
        curves=[curve.as_json(count, asked if count == 1 else ()) for count, curve in fitted.curves.items()],
        remedy=RemedyMetadata(
            parts=[part.NAME for part in remedy.parts],
            group_use=remedy.group_use,
            groups=list(remedy.groups) if remedy.group_use != "none" else [],
            takes="images" if takes_images else "embeddings",
            encoder=model.facts,
            metric=model.metric.name,
            dimensions=sample.embeddings.shape[1],
            unit_length=has_unit_length(model.metric.prepare(sample.embeddings)),
        ),
        fitted_to=fitted_to,
    )
    for part in remedy.parts:
        if isinstance(part, ConditionDiscount) and part.shortfall:
            metadata["shortfall"] = ConditionShortfall(
                rise=part.shortfall, columns=part.output.shape[2], allowance=part.allowance
            )
    estimated = list(model.metadata.get("groups", ()))
    if remedy.group_use == "inferred":
        estimated += remedy.groups
    if estimated:
        metadata["groups"] = list(dict.fromkeys(estimated))
    return metadata
