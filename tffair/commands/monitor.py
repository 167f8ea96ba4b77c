"""Check a log of production embeddings against the target FMR. Status 3 means an alarm."""

import os
from typing import Any

from tffair import outputs, storage
from tffair.audit.inputs.opening import read_saved
from tffair.audit.settings import ConfidenceSettings
from tffair.calls import public
from tffair.commands._models import open_model
from tffair.console import show
from tffair.data.readers.sources import ReadSettings
from tffair.deploy.monitor import page, wording
from tffair.deploy.monitor.log import read_log
from tffair.deploy.monitor.report import FmrTarget, judge_log
from tffair.deploy.monitor.report_schema import Monitoring
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.inference.settings import ArraySettings, ModelSettings
from tffair.matching.metrics import Metric
from tffair.notes import say_notes
from tffair.settings import clean_flags, refuse_flags

SETTINGS = (MonitorSettings, ReadSettings, ArraySettings, ModelSettings)


@public
def monitor(
    *,
    model: Any,
    embeddings: Any,
    data: Any,
    out: str | os.PathLike | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Monitoring:
    """Returns the report, whose `alarms` are empty unless the target is missed, and writes it to `out`.

    Each keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    refuse_flags(flags, ["layout", "skip_unreadable"], "to a log")
    settings = MonitorSettings.from_flags(flags)
    folder = None if out is None else storage.output_folder(out)
    if folder is not None:
        outputs.require_replaceable(*(folder / name for name in page.FILES))
    opening = ModelSettings.from_flags(flags)
    opened = open_model(model, opening)
    target = target_of(opened, settings, opening.named_metric)
    saved = read_saved(embeddings, flags.get("array"), keeps_failures=True)
    reading = ReadSettings.from_flags(flags)
    log = read_log(opened, saved, data, reading, settings)

    report = judge_log(log, opened, target, settings, knows_placeholders=reading.missing is not None)
    say_notes(report["notes"])
    show(*wording.summary(report))
    if folder is not None:
        page.write_monitoring(folder, report)
        show(f"Report: {folder / 'report.html'}")
    return report


def target_of(model: FaceModel, settings: MonitorSettings, named: Metric | None) -> FmrTarget:
    first = model.thresholds[0] if model.thresholds else {}
    fmr = settings.fmr or first.get("target_fmr")
    if settings.threshold is None:
        threshold = model.served_score(settings.fmr) if model.thresholds else None
    else:
        threshold = model.users_score(settings.threshold, named)
    if fmr is None or threshold is None:
        raise InputError(
            f"{model.name} has no threshold or target FMR of its own. "
            "Give the --threshold in service, and the --fmr that it should hold."
        )
    return FmrTarget(fmr, threshold, first.get("confidence") or ConfidenceSettings().confidence)
