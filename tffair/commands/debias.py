"""Choose a remedy for a frozen encoder, test it on other people, and keep it for serving."""

import os
from typing import Any

from tffair import outputs, storage
from tffair.audit.sections import Report
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing.job import run_debias
from tffair.debiasing.original import OriginalEmbeddings, OriginalModel
from tffair.debiasing.settings import DebiasSettings
from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.io.saved_embeddings import ArraySettings
from tffair.io.sources import ReadSettings
from tffair.reporting.summary import summarise_debiasing
from tffair.serving.remedied.run import RECORD
from tffair.serving.settings import ForeignSettings, FusionSettings, MetricSettings
from tffair.settings import clean_flags

SETTINGS = (
    DebiasSettings,
    ReadSettings,
    MetricSettings,
    FusionSettings,
    ForeignSettings,
    ArraySettings,
    SyntheticSettings,
    PluginSettings,
)


def debias(
    *, out: str | os.PathLike, model: Any = None, embeddings: Any = None, data: Any = None, **flags: Any
) -> Report:
    """Fits a remedy to `model` or to its `embeddings`, and writes the run folder `out`. Returns its report.

    Each keyword is the command's flag of that name, and the inputs are those that `evaluate` takes.
    """
    flags, folder = clean_flags(flags, SETTINGS), storage.output_folder(out)
    settings = DebiasSettings.from_flags(flags)
    if (model is None) == (embeddings is None):
        raise InputError("Give either --model or --embeddings.")
    outputs.require_empty(folder, RECORD)
    original = (
        OriginalEmbeddings(embeddings, data, flags) if model is None else OriginalModel(model, data, flags)
    )
    report = run_debias(original, settings, folder.resolve())
    print("\n".join([*summarise_debiasing(report), f"Report: {folder / 'report.html'}"]))
    return report
