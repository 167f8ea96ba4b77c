"""Reads a production log, for the monitor or for `debias`: who tried when and where, with which face."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit.inputs.opening import SavedFile, read_saved, saved_rows_of
from tffair.audit.inputs.sources import Remedied
from tffair.audit.statistics.classes import people_of
from tffair.console import counted
from tffair.data.index import Index
from tffair.data.readers.labels.columns import clean_paths
from tffair.data.readers.labels.grouping import regroup
from tffair.data.readers.sources import ReadSettings, load_index
from tffair.data.readers.tabular.cells import is_blank_number, to_numbers
from tffair.data.readers.vectors.row_matching import numbered
from tffair.data.readers.vectors.vector_tables import VECTOR_NAMES
from tffair.data.spelling import spelled_alike
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.data.vectors import Vectors
from tffair.deploy.monitor.settings import LogSettings, MonitorSettings
from tffair.deploy.monitor.times import FEWEST_PEOPLE, TIME_COLUMNS, Periods, periods_of, read_log_times
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.notes import Note

_FEW_VALUES = 30  # A choice. A column with no more is monitored without further checks.
_MOST_VALUES = 200  # A choice. Each value adds tests, which take time and make the others less sensitive.
_NO_EMBEDDING = "no_embedding"  # The reason of a refusal for which the log gives none.
_OWN_COLUMNS = {"path", "identity", "group", "reason", "split", "age", Index.ROW, Index.AGE_TEXT}
_OWN_COLUMNS |= {*TIME_COLUMNS, *VECTOR_NAMES}
# The target FMR was not set within these, unless they made the groups.
_OF_PEOPLE = {"gender", "sex", "race", "ethnicity", "skin", "nationality"}


@dataclasses.dataclass(frozen=True)
class Log:
    """A row for each attempt.

    Attributes:
        table: Has `identity`, which may be empty, `group`, the `reason` of a refusal, and the monitored
            `columns`.
        encoded, scored: For attempts without a reason: the encoder's vectors, and the model's prepared rows.
        wrong_times: The number of further attempts, which are left out for their wrong clocks.
    """

    table: pd.DataFrame
    periods: Periods
    columns: Sequence[str]
    encoded: Callable[[np.ndarray], np.ndarray]
    scored: Callable[[np.ndarray], np.ndarray]
    notes: Sequence[str] = ()
    wrong_times: int = 0

    @property
    def usable(self) -> np.ndarray:
        return (self.table["reason"] == "").to_numpy()

    def with_identities(self, identities: pd.Series) -> "Log":
        return dataclasses.replace(self, table=self.table.assign(identity=identities))

    def people(self) -> np.ndarray:
        return people_of(self.table["identity"].to_numpy())

    def are_retries(self, within_seconds: float) -> np.ndarray | None:
        if self.periods.seconds is None:
            return None
        seconds = pd.Series(self.periods.seconds).sort_values(kind="stable")
        return (seconds.groupby(pd.Series(self.people())).diff() <= within_seconds).sort_index().to_numpy()


def read_log(
    model: FaceModel, saved: SavedFile, data: Any, reading: ReadSettings, settings: MonitorSettings
) -> Log:
    index = load_index(data, SyntheticSettings(), labels_only=True, reading=reading, keeps_unknown=True)
    index = regroup(index, ())
    times, kept, wrong_times = read_log_times(index.source, index.table, settings.since, settings.date_order)
    periods = periods_of(times, settings.period)

    reasons, stored = _refusals(index, saved.vectors)
    is_listed = reasons == ""
    listed = numbered(index.take(is_listed))
    source = saved_rows_of(model, saved._replace(vectors=stored), listed, None)
    reasons[is_listed] = source.reasons(listed)
    places = (np.cumsum(is_listed) - 1)[kept]
    encoders = source.encoders if isinstance(source, Remedied) else source

    table = index.table.assign(reason=reasons)[kept].reset_index(drop=True)
    table["group"] = _with_groups_of_refusals(table)
    columns, notes = _monitored_columns(table, settings.by, index.source)
    for column in columns:
        table[column] = spelled_alike(index.source, table[column])
    if len(wrong_times):
        text = (
            f"Left out {counted(len(wrong_times), 'attempt')} whose time lies far from the others', such as "
            f"{wrong_times.iloc[0]!r}. A clock was probably wrong."
        )
        notes.append(Note("wrong_clock", text))
    return Log(
        table,
        periods,
        columns,
        encoded=lambda rows: encoders.rows(listed.take(places[rows])),
        scored=lambda rows: source.prepared(listed.take(places[rows])),
        notes=[*index.notes, *source.notes(), *notes],
        wrong_times=len(wrong_times),
    )


def _refusals(index: Index, stored: Vectors) -> tuple[np.ndarray, Vectors]:
    """Why each attempt has no embedding, or "", and the vectors without those that stand for a refusal.

    A stated `reason` counts only where the attempt has no embedding. With one, it may say something else.
    """
    stated = _stated_reasons(index.table)
    failed = stored.failures()
    if failed.all():
        raise InputError(
            f"Every embedding of {stored.name} is empty or all zeros, so no faces can be compared."
        )
    if stored.paths is not None and index.names("path"):
        paths = clean_paths(pd.Series(stored.paths))
        has_failed = index.table["path"].isin(paths[failed]).to_numpy()
        has_no_row = ~index.table["path"].isin(paths).to_numpy() & (stated != "")
    else:
        has_no_row = (stated != "") & (len(stored.rows) != len(index))
        if np.sum(~has_no_row) != len(stored.rows):
            raise InputError(
                f"The embeddings of {stored.name} do not match {index.source}: there are "
                f"{len(stored.rows):,} of them, for {len(index):,} attempts, of which {has_no_row.sum():,} "
                "have a reason. Without paths, they must have a row for each attempt, or for each without a "
                "reason, in the same order."
            )
        has_failed = np.full(len(index), False)
        has_failed[~has_no_row] = failed
    reasons = np.where(has_failed | has_no_row, stated, "")
    reasons[has_failed & (stated == "")] = _NO_EMBEDDING
    if failed.any():
        names = None if stored.paths is None else stored.paths[~failed]
        stored = dataclasses.replace(
            stored, rows=stored.rows[~failed], paths=names, splits=None, labels=None, ids=None
        )
    return reasons, stored


def _stated_reasons(table: pd.DataFrame) -> np.ndarray:
    if "reason" not in table:
        return np.full(len(table), "", object)
    # A client may log the server's reply as it came, as ['no_face'] or b'no_face'.
    stated = table["reason"].astype(object).str.replace(r"^\[?b?['\"](.*)['\"]\]?$", r"\1", regex=True)
    return np.array(stated.mask(is_blank_number(stated), "").str.lower(), object)


def _with_groups_of_refusals(table: pd.DataFrame) -> pd.Series:
    """A refused attempt may be logged without its group. It then takes its account's."""
    groups = table["group"].astype(object)
    known = table[(groups != "") & (table["identity"] != "")]
    of_accounts = table["identity"].map(known.groupby("identity")["group"].first())
    return groups.mask((groups == "") & (table["reason"] != "") & of_accounts.notna(), of_accounts)


def _is_like_a_camera(table: pd.DataFrame, column: str) -> bool:
    """With more than a few values, it must be no measurement, and nothing that is fixed for a person."""
    values = table[column].nunique()
    identified = table[table["identity"] != ""]
    accounts = identified.groupby(column)["identity"].nunique()
    if values > 2 and (accounts == 1).sum() > values / 2:  # Such as a name or a badge.
        return False
    if not _FEW_VALUES < values <= _MOST_VALUES:
        return values <= _FEW_VALUES
    is_measurement = (to_numbers(table[column]) % 1 > 0).any()
    is_shared = table.groupby(column)["identity"].nunique().median() >= FEWEST_PEOPLE
    varies_within_accounts = (identified.groupby("identity")[column].nunique() > 1).any()
    return bool(is_shared and varies_within_accounts and not is_measurement)


def _monitored_columns(
    table: pd.DataFrame, asked: Sequence[str] | None, source: str
) -> tuple[list[str], list[str]]:
    others = [column for column in table if column not in _OWN_COLUMNS]
    if asked is not None:
        columns = [each.lower() for each in asked]
        for column in columns:
            if column not in others:
                raise InputError(f"--by={column} is not among the extra columns of {source}: {others}.")
            if table[column].nunique() > _MOST_VALUES:
                raise InputError(f"--by={column} has more than {_MOST_VALUES} values, the limit.")
        return columns, []
    varying = [column for column in others if table[column].nunique() > 1]
    columns = [column for column in varying if column not in _OF_PEOPLE and _is_like_a_camera(table, column)]
    skipped = [column for column in varying if column not in columns]
    text = (
        f"These columns are not monitored, since they describe people or have many values: "
        f"{', '.join(skipped)}. To monitor one, name it in --by."
    )
    return columns, [Note("unwatched_columns", text)] if skipped else []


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
