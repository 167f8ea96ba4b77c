"""A monitor's log as the data that `debias` fits a run to again."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tffair.audit.inputs.opening import read_saved
from tffair.data.index import Index
from tffair.data.readers.sources import ReadSettings, load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.data.vectors import Vectors
from tffair.deploy.monitor.log import read_log
from tffair.deploy.monitor.periods import TIME_COLUMNS
from tffair.deploy.monitor.settings import LogSettings, MonitorSettings
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.notes import Note


def attempts_to_fit(
    run: FaceModel | None,
    embeddings: Any,
    array: str | None,
    data: Any,
    reading: ReadSettings,
    settings: LogSettings,
) -> tuple[Index, Vectors] | None:
    """The usable attempts and their embeddings. None unless a run is given with a table of times."""
    has_inputs = embeddings is not None and data is not None
    if run is None or run.fitted is None or not has_inputs or not _has_times(data, reading):
        if settings.changed():
            raise InputError(
                f"--{next(iter(settings.changed()))} is for a log. Give the debias run as --model, with the "
                "--embeddings and the --data that the monitor takes."
            )
        return None
    saved = read_saved(embeddings, array, keeps_failures=True)
    log = read_log(run, saved, data, reading, MonitorSettings(**dataclasses.asdict(settings)))
    rows = np.flatnonzero(log.usable)
    text = (
        "The data is a log, so its identities are only claimed. They are enough for an FMR and a threshold. "
        "They give no FNMR, since a rejected attempt may be a real impostor's."
    )
    name = str(data) if isinstance(data, str | Path) else "the log"
    table = log.table.iloc[rows].drop(columns="reason").assign(split="")
    index = Index(table, Path(), name, "log", notes=(*log.notes, Note("fitted_on_a_log", text)))
    return index, Vectors(saved.vectors.name, log.encoded(rows))


def _has_times(data: Any, reading: ReadSettings) -> bool:
    index = load_index(data, SyntheticSettings(), True, reading, anonymous=True, keeps_unknown=True)
    return any(column in index.table for column in TIME_COLUMNS)
