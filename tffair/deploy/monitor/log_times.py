"""When a log's attempts were made, and which of them the monitor uses.

An attempt whose time cannot be right must not become the baseline or the newest period. A clock that is wrong
by less than the gaps below leaves a sparse period, which `periods` passes over.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.readers.cells import to_numbers
from tffair.data.readers.times import are_times_of_day, read_times, read_times_of_day
from tffair.deploy.monitor.periods import FEWEST_PEOPLE
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.errors import InputError

TIME_COLUMNS = ("time", "timestamp", "datetime", "date")
_MOST_MIDNIGHTS = 2  # In UTC, a zone's midnight is at one time in summer and another in winter.
_HIGHEST_PERIOD = 10_000  # A spreadsheet's serial of that size is a day in 1927.
_EARLIEST = pd.Timestamp("2001-01-01")  # Clocks that lose power start again in 1970, 1980 or 2000.
_LONG_GAP = pd.Timedelta(days=45)  # Longer than any between the rows of a monthly log.
_VERY_LONG_GAP = pd.Timedelta(days=730)  # The same for a yearly one.
_SMALL_SHARE = 0.1  # A choice. A report that left out more of a log would not describe that log.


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
        is_wrong[kept] = _from_wrong_clocks(source, cells[kept], times[kept])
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
    cell = pd.Series([settings.since], pd.Index([1], name="value"), name="time")
    start = _period_numbers(cell)
    if start is None:
        start = read_times("--since", cell, settings.date_order)
    if start.dtype.kind != times.dtype.kind:
        raise InputError(
            "--since must be written as the log's times are: as a date, or as a period's number."
        )
    return (times >= start.iloc[0]).to_numpy()


def _from_wrong_clocks(source: str, cells: pd.Series, times: pd.Series) -> np.ndarray:
    """Marks the `times` that cannot be right. If there are many, it raises an error that quotes a cell."""
    known = times.dropna().sort_values()
    wrong = times.isna()
    wrong[known.index] = _are_far_off(known) | _are_stray(known)
    if wrong.mean() > _SMALL_SHARE and (wrong.sum() >= FEWEST_PEOPLE or wrong.all()):
        raise InputError(
            f"In {source}, {wrong.sum():,} of {len(times):,} attempts have a time that cannot be right, such "
            f"as {cells[wrong].iloc[0]!r}. Correct those times, or remove their rows."
        )
    return wrong.to_numpy()


def _runs(times: pd.Series, gap: pd.Timedelta) -> pd.DataFrame:
    """Cuts the sorted `times` at each `gap`, and gives each the `min`, `max` and `size` of its run."""
    runs = times.groupby((times.diff() > gap).cumsum())
    return pd.DataFrame({name: runs.transform(name) for name in ("min", "max", "size")})


def _are_far_off(times: pd.Series) -> pd.Series:
    """Years from the rest, and either at an impossible date or in a small run before it."""
    around = _runs(times, _VERY_LONG_GAP)
    is_impossible = (around["max"] < _EARLIEST) | _is_to_come(around["min"])
    if is_impossible.all():  # A log may keep a calendar of its own, as a simulation's does.
        return ~is_impossible
    is_small = around["size"] <= _SMALL_SHARE * len(times)
    return is_impossible | (is_small & (times < times[~is_small].min()))


def _are_stray(times: pd.Series) -> pd.Series:
    """Weeks before or after the rest, and either a few or a small run that is still to come.

    Any other run may be a site's return after a closure.
    """
    around = _runs(times, _LONG_GAP)
    is_small = around["size"] <= _SMALL_SHARE * len(times)
    is_doubtful = is_small & ((around["size"] < FEWEST_PEOPLE) | _is_to_come(around["min"]))
    rest = times[~is_doubtful]
    return (times < rest.min()) | (times > rest.max())


def _is_to_come(times: pd.Series) -> pd.Series:
    """A day allows for any zone."""
    return times > pd.Timestamp.now() + pd.Timedelta(days=1)
