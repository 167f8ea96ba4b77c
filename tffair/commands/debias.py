"""Fit a remedy to a frozen encoder, set a threshold that holds every group's FMR, and test both."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair import outputs, stack, storage
from tffair.audit.inputs.opening import photographs_of, read_saved
from tffair.audit.inputs.sources import Source
from tffair.audit.inputs.splits import DataSettings
from tffair.audit.inputs.systems import name_systems
from tffair.audit.pages.summary import summarise_debiasing
from tffair.calls import public
from tffair.commands._models import open_model, refuse_idle_flags
from tffair.console import show
from tffair.data.index import Index
from tffair.data.readers.sources import ReadSettings
from tffair.data.report_schema import Report
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing.inputs import Original
from tffair.debiasing.run import run_debias
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.tuning import Tune
from tffair.deploy.monitor.log import attempts_to_fit
from tffair.deploy.monitor.settings import LogSettings
from tffair.discovery import load_plugins
from tffair.errors import InputError
from tffair.images.faces import FaceSettings
from tffair.inference.debias_runs import RECORD
from tffair.inference.named_models import find_named
from tffair.inference.onnx_models import OnnxGraph
from tffair.inference.settings import (
    MODEL_SETTINGS,
    ArraySettings,
    ForeignSettings,
    FusionSettings,
    ModelSettings,
)
from tffair.runtime import RuntimeSettings
from tffair.settings import clean_flags, options_of, refuse_flags

SETTINGS = (
    DebiasSettings,
    ReadSettings,
    FaceSettings,
    *MODEL_SETTINGS,
    ArraySettings,
    LogSettings,
    SyntheticSettings,
)
_KEPT = ("fmr", "fpir", "confidence", "group_use")  # By a run that is fitted again, unless they are given.


@public
def debias(
    *,
    out: str | os.PathLike,
    model: Any = None,
    embeddings: Any = None,
    data: Any = None,
    fmr: float | Sequence[float] | None = None,
    metric: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    group_by: str | Sequence[str] | None = None,
    skip_unreadable: bool | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Report:
    """Fits a remedy to `model` or to its `embeddings`, and writes the run folder `out`. Returns its report.

    Given both, it reads the vectors from `embeddings`, and keeps `model` for the run's exports.
    Each keyword is the command's flag of that name, and the inputs are those that `evaluate` takes.
    """
    flags.update(fmr=fmr, metric=metric, labels=labels, group_by=group_by, skip_unreadable=skip_unreadable)
    load_plugins(flags.get("plugins"))
    flags = clean_flags(flags, SETTINGS)
    folder = storage.output_folder(out)
    DebiasSettings.from_flags(flags)  # A mistake shows before any file is opened.
    # Rounding would move the clusters, and with them the threshold, from one processor to the next.
    opening = ModelSettings.from_flags({"precision": "float32", **flags})
    if model is None:
        refuse_flags(flags, options_of([FusionSettings, ForeignSettings, RuntimeSettings]), "to --embeddings")
    refuse_idle_flags(flags, embeddings)
    for flag, given in {"model": model, "embeddings": embeddings}.items():
        if given is not None and (count := len(name_systems(given, flag))) > 1:
            raise InputError(f"debias takes one system, but --{flag} names {count}.")
    outputs.require_empty(folder, RECORD)

    opened = None if model is None else open_model(name_systems(model, "model")[0].source, opening)
    earlier = {} if opened is None else opened.fitted_with
    kept = {flag: earlier[flag] for flag in _KEPT if flag in earlier}
    settings = DebiasSettings.from_flags(kept | flags)
    reading = DataSettings.of(flags)
    attempts = attempts_to_fit(
        opened, embeddings, flags.get("array"), data, reading, LogSettings.from_flags(flags)
    )
    faces = FaceSettings.from_flags(flags)
    if opened is not None and attempts is not None:
        original = Original.of_log(opened, *attempts, reading)
    else:
        saved = None if embeddings is None else read_saved(embeddings, flags.get("array"))
        original = Original.of(opened, saved, data, reading, faces, opening.named_metric)
    with tempfile.TemporaryDirectory(prefix="tffair-") as scratch:
        tune = None
        if settings.effort == "tune":
            tune = _tuner(original, opening, faces, settings.seed, Path(scratch))
        report = run_debias(
            original, settings, folder.resolve(), [model, embeddings, data], Path(scratch), tune
        )
    show(*summarise_debiasing(report), f"Report: {folder / 'report.html'}")
    return report


def _tuner(original: Original, opening: ModelSettings, faces: FaceSettings, seed: int, scratch: Path) -> Tune:
    model = original.model
    if model.facts.get("kind") != OnnxGraph.KIND or model.metadata:
        raise InputError(
            "--effort=tune needs the images, and the encoder as an .onnx file in --model. To fine-tune "
            "one of tffair's own models, give its run to train --init, and the result to debias."
        )
    stack.require_converter("--effort=tune")
    from tffair.training.exporting.tuned import fine_tuned  # It loads TensorFlow.

    file = Path(model.name)
    if (named := find_named(model.name)) is not None:
        file, opening = named.file, named.settings(opening)

    def tune(people: Index) -> Source:
        tuned = fine_tuned(file, opening, faces, people, seed, scratch)
        tuned.reading = model.reading
        return photographs_of(tuned, original.index, faces)

    return tune
