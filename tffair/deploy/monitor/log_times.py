"""When a log's attempts were made, and which of them the monitor looks at."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.readers.cells import to_numbers
from tffair.data.readers.times import are_times_of_day, read_times, read_times_of_day
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.deploy.monitor.wrong_clocks import from_wrong_clocks
from tffair.errors import InputError

TIME_COLUMNS = ("time", "timestamp", "datetime", "date")
_MOST_MIDNIGHTS = 2  # In UTC, a zone's midnight is at one time in summer and another in winter.
_HIGHEST_PERIOD = 10_000  # A spreadsheet's serial of that size is a day in 1927.


class LogTimes(NamedTuple):
    """The `times` of the rows that are `kept`. `wrong` has the cells that come from a wrong clock."""

    times: pd.Series
    kept: np.ndarray
    wrong: pd.Series


def read_log_times(source: str, table: pd.DataFrame, settings: MonitorSettings) -> LogTimes:
    """Small whole numbers stay as they are, and number the periods."""
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="attempt"))
    cells, times = _of_columns(source, table, settings.date_order)
    kept = np.full(len(table), True) if settings.since is None else _is_since(times, settings)
    if not kept.any():
        raise InputError(f"{source} has no attempt since {settings.since}.")
    is_wrong = np.full(len(table), False)
    if times.dtype.kind == "M":
        is_wrong[kept] = from_wrong_clocks(source, cells[kept], times[kept])
    kept = kept & ~is_wrong
    return LogTimes(times[kept], kept, cells[is_wrong])


def _of_columns(source: str, table: pd.DataFrame, order: str | None) -> tuple[pd.Series, pd.Series]:
    """The cells that hold the dates, and the times."""
    column = next((name for name in TIME_COLUMNS if name in table), None)
    if column is None:
        raise InputError(f"{source} has no column named time. Name yours with --columns=time:YOURS.")
    cells = table[column]
    has_dates_apart = column != "date" and "date" in table
    numbers = _period_numbers(cells)
    # Beside dates, small numbers are times of day such as 0700, unless no date has two of them.
    if numbers is not None and (not has_dates_apart or numbers.groupby(table["date"]).nunique().max() == 1):
        return cells, numbers
    if has_dates_apart and are_times_of_day(cells):
        days = read_times(source, table["date"], order)
        if (days - days.dt.normalize()).nunique() > _MOST_MIDNIGHTS:  # The dates have their own times.
            return table["date"], days
        return table["date"], days + read_times_of_day(source, cells)
    if cells.str.contains(":").all() and are_times_of_day(cells):
        raise InputError(
            f"In {source}, the time {cells.iloc[0]!r} has no date. Name the dates' column with "
            "--columns=date:YOURS."
        )
    return cells, read_times(source, cells, order)


def _period_numbers(cells: pd.Series) -> pd.Series | None:
    numbers = to_numbers(cells)
    are_periods = numbers.between(0, _HIGHEST_PERIOD) & (numbers % 1 == 0)
    return numbers.astype(int) if are_periods.all() else None


def _is_since(times: pd.Series, settings: MonitorSettings) -> np.ndarray:
    cell = pd.Series([settings.since], name="time").rename_axis("value")
    start = _period_numbers(cell)
    if start is None:
        start = read_times("--since", cell.set_axis(cell.index + 1), settings.date_order)
    if start.dtype.kind != times.dtype.kind:
        raise InputError("--since must be written as the log's times are.")
    return (times >= start.iloc[0]).to_numpy()
