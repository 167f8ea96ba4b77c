"""One `debias` run: splits the people, fits a remedy, tests it, and writes the folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair import __version__, outputs
from tffair.audit.publishing import publish
from tffair.audit.report.assembling import check
from tffair.console import say
from tffair.cores import both, one_blas_thread
from tffair.data.report_schema import Report
from tffair.debiasing.degraded_copies import degraded_copies
from tffair.debiasing.fitting import RemediedSystem, fit_system
from tffair.debiasing.inputs import Original
from tffair.debiasing.int8 import require_quantisable, try_int8
from tffair.debiasing.likely_people import is_likely_person
from tffair.debiasing.reporting import DebiasReport
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.splitting import split_people
from tffair.debiasing.thresholds import calibrate_original, require_supported_targets
from tffair.debiasing.tuning import Tune, try_tuning
from tffair.inference.debias_runs import RECORD, DebiasRun, write_reading
from tffair.inference.metadata import ExportMetadata, FittedTo, RemedyMetadata
from tffair.inference.objections import add_objections, conditions_above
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
    split = split_people(original, settings)
    check(split.tested, settings.for_audit, original.model.metric)
    require_supported_targets(split, settings)  # Before any photograph is embedded.
    split = split.with_usable_faces(original.source)
    sample = split.fitting_set(original.source, settings)
    require_supported_targets(split, settings, sample)

    tuned, tuning = (None, None) if tune is None else try_tuning(original, split, tune, settings)
    degraded = degraded_copies(original.photographs, sample, settings) if tuned is None else None
    with one_blas_thread():
        system, baseline = both(
            lambda: tuned or fit_system(original.source, sample, settings, degraded, original.discount),
            lambda: calibrate_original(sample, settings),
        )
    system, int8 = try_int8(system, settings, scratch) if settings.int8 else (system, None)

    model = system.source.model
    with outputs.filled(folder, RECORD) as partial:
        encoder = model.encoder.store(partial) if model.takes_images else None
        if encoder is not None and original.model.reading and original.model.reading.detector:
            write_reading(partial, Path(original.model.reading.detector))
        metadata = _metadata(system, original, takes_images=encoder is not None, is_tuned=tuned is not None)
        metadata["trained_on"] = split.trained_on
        people = [name for name in system.sample.index.names("identity") if not is_likely_person(name)]
        run = DebiasRun.write(
            partial, system.remedy, metadata, encoder=encoder, settings=settings.as_flags(), people=people
        )
        tested = split.tested.rated if split.has_test_people else system.calibration.sample.index
        others = " other" if split.has_test_people else ""
        say(f"Testing on {len(tested.names('identity')):,}{others} people.")
        report = DebiasReport(original, baseline, system, run, split, settings).build()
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


def _metadata(
    system: RemediedSystem, original: Original, takes_images: bool, is_tuned: bool
) -> ExportMetadata:
    model, remedy, sample = system.source.model, system.remedy, system.sample
    fitted_to = FittedTo(profile=Profile.fit(sample.embeddings, sample.labels.people, model.metric).as_json())
    origin = original.origin if system.source is original.source else model.origin
    if origin is not None:
        fitted_to["model_digest"] = origin.model_digest
    if is_tuned:
        fitted_to["is_fine_tuned"] = True
    thresholds, curves = system.calibration.thresholds, system.calibration.curves
    asked = [each["target_fmr"] for each in thresholds if "target_fmr" in each]
    metadata = ExportMetadata(
        tffair=__version__,
        dimensions=remedy.dimensions,
        thresholds=[each for each in thresholds if "target_fmr" in each],
        search_thresholds=[each for each in thresholds if "target_fpir" in each],
        curves=[curve.as_json(count, asked if count == 1 else ()) for count, curve in curves.items()],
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
