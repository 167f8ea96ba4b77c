"""A production log: who tried when and where, and with which embedding."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.evaluation.inputs import SavedFile, saved_rows_of
from tffair.evaluation.sources import Remedied
from tffair.inference.face_model import FaceModel
from tffair.io.cells import spelled_alike
from tffair.io.grouping import regroup
from tffair.io.manifest import clean_paths
from tffair.io.saved_embeddings import numbered
from tffair.io.sources import ReadSettings, load_index
from tffair.monitoring.periods import Periods, is_from, periods_of, read_times
from tffair.monitoring.settings import MonitorSettings
from tffair.notes import Note

MOST_VALUES = 200
_MOST_VALUES_BY_DEFAULT = 30
_OWN_COLUMNS = {"path", "identity", "time", "group", "reason", "split", "age", Index.ROW, Index.AGE_TEXT}
# Nothing was promised within these, unless they made the groups.
_OF_PEOPLE = {"gender", "sex", "race", "ethnicity", "skin", "nationality"}

Rows = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Log:
    """A row for each attempt.

    Attributes:
        table: Has `identity`, `group`, the `reason` of a refusal, and the watched `columns`.
        encoded, scored: For attempts without a reason: the encoder's vectors, and the model's prepared rows.
    """

    table: pd.DataFrame
    periods: Periods
    columns: Sequence[str]
    encoded: Rows
    scored: Rows
    notes: Sequence[str] = ()

    @property
    def usable(self) -> np.ndarray:
        return (self.table["reason"] == "").to_numpy()

    def are_retries(self, within_seconds: float) -> np.ndarray | None:
        if self.periods.seconds is None:
            return None
        seconds = pd.Series(self.periods.seconds).sort_values(kind="stable")
        return (seconds.groupby(self.table["identity"]).diff() <= within_seconds).sort_index().to_numpy()


def read_log(
    model: FaceModel, saved: SavedFile, data: Any, reading: ReadSettings, settings: MonitorSettings
) -> Log:
    index = load_index(data, SyntheticSettings(), labels_only=True, reading=reading)
    if "time" not in index.table:
        raise InputError(f"{index.source} has no column named time. Name yours with --columns=time:YOURS.")
    index = regroup(index, ())
    times = read_times(index.source, index.table["time"])
    kept = np.full(len(index), True) if settings.since is None else is_from(times, settings.since)
    if not kept.any():
        raise InputError(f"{index.source} has no attempt since {settings.since}.")
    periods = periods_of(times[kept], settings.period)

    reasons = _stated_reasons(index, saved)
    is_listed = reasons == ""
    listed = numbered(index.take(is_listed))
    source = saved_rows_of(model, saved, listed, None)
    reasons[is_listed] = source.reasons(listed)
    places = (np.cumsum(is_listed) - 1)[kept]
    encoders = source.encoders if isinstance(source, Remedied) else source

    table = index.table.assign(reason=reasons)[kept].reset_index(drop=True)
    columns, notes = _watched_columns(table, settings.by, index.source)
    for column in columns:
        table[column] = spelled_alike(index.source, table[column])
    return Log(
        table,
        periods,
        columns,
        encoded=lambda rows: encoders.rows(listed.take(places[rows])),
        scored=lambda rows: source.prepared(listed.take(places[rows])),
        notes=[*index.notes, *source.notes(), *notes],
    )


def _stated_reasons(index: Index, saved: SavedFile) -> np.ndarray:
    """A `reason` counts where the attempt has no embedding. With one, it may say something else."""
    reasons = np.full(len(index), "", object)
    if "reason" not in index.table:
        return reasons
    stated = index.table["reason"].str.lower()
    stored = saved.vectors
    if stored.paths is not None and index.names("path"):
        stated = stated.mask(index.table["path"].isin(clean_paths(pd.Series(stored.paths))), "")
    elif len(stored.rows) == len(index):
        return reasons
    return np.array(stated, object)


def _watched_columns(
    table: pd.DataFrame, asked: Sequence[str] | None, source: str
) -> tuple[list[str], list[str]]:
    others = [column for column in table if column not in _OWN_COLUMNS]
    if asked is not None:
        columns = [each.lower() for each in asked]
        for column in columns:
            if column not in others:
                raise InputError(f"--by={column} is not among the further columns of {source}: {others}.")
            if table[column].nunique() > MOST_VALUES:
                raise InputError(f"--by={column} has more than {MOST_VALUES} values, the limit.")
        return columns, []
    varying = [column for column in others if table[column].nunique() > 1]
    columns = [
        column
        for column in varying
        if column not in _OF_PEOPLE and table[column].nunique() <= _MOST_VALUES_BY_DEFAULT
    ]
    skipped = [column for column in varying if column not in columns]
    text = (
        f"These columns describe people or have many values, so only --by watches them: {', '.join(skipped)}."
    )
    return columns, [Note("unwatched_columns", text)] if skipped else []
