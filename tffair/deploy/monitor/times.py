"""Reads a log's times, and divides them into periods.

An attempt whose time cannot be right must not become the baseline or the newest period, so it is left out. A
clock that is wrong by less than the gaps below leaves a sparse period, which is passed over too.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.readers.tabular.cells import to_numbers
from tffair.data.readers.tabular.times import are_times_of_day, read_times, read_times_of_day
from tffair.errors import InputError

UNITS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D", "hour": "h"}
_USUAL_UNITS = ("month", "week", "day", "hour")
TIME_COLUMNS = ("time", "timestamp", "datetime", "date")
_MOST_MIDNIGHTS = 2  # In UTC, a zone's midnight is at one time in summer and another in winter.
_HIGHEST_PERIOD = 10_000  # A spreadsheet's serial of that size is a day in 1927.
_EARLIEST = pd.Timestamp("2001-01-01")  # Clocks that lose power start again in 1970, 1980 or 2000.
_LONG_GAP = pd.Timedelta(days=45)  # Longer than any between the rows of a monthly log.
_VERY_LONG_GAP = pd.Timedelta(days=730)  # The same for a yearly one.
# The numbers below are choices.
_SMALL_SHARE = 0.1  # A report that left out more of a log would not describe that log.
MOST_PERIODS = 1000  # Each takes several counts of all pairs.
FEWEST_PEOPLE = 10  # The monitor makes no test on fewer, since their variance is too uncertain.
_ENOUGH_PERIODS = 4  # For a baseline, and something to compare with it.
_SPARSE_SHARE = 0.25  # A quarter of the accounts make a sixteenth of the pairs.
_NEVER_SPARSE = 100  # So many accounts make 4,950 pairs, which can show an FMR of 0.1%.


class Periods(NamedTuple):
    """Each attempt's place among the `names`, and its time in `seconds`, if the log has times of day."""

    unit: str
    names: list[str]
    codes: np.ndarray
    seconds: np.ndarray | None

    def full(self, people: np.ndarray) -> np.ndarray:
        """The numbers of those that are not sparse. `people` has each attempt's, or -1 to leave it out."""
        counts = people >= 0
        came = pd.Series(people[counts]).groupby(self.codes[counts]).nunique()
        return came.index[_are_full(came)].to_numpy()


def _are_full(sizes: pd.Series) -> pd.Series:
    """The usual size is that of the median member's period, so many sparse periods do not lower it."""
    usual = np.median(np.repeat(sizes.to_numpy(), sizes.to_numpy()))
    has_a_pair = sizes >= min(2, usual)
    return has_a_pair & (sizes >= min(_SPARSE_SHARE * usual, _NEVER_SPARSE))


def periods_of(times: pd.Series, unit: str | None) -> Periods:
    """By default, the longest `unit` of which the log has a few full ones."""
    seconds = None
    if times.dtype.kind == "i":
        if unit is not None:
            raise InputError("--period does not apply, since the log's times are numbers of periods.")
        unit = "period"
        periods = times
    else:
        has_clock = bool((times != times.dt.normalize()).any())
        if has_clock:
            seconds = (times - times.min()).dt.total_seconds().to_numpy()
        unit = unit or _usual_unit(times, _USUAL_UNITS if has_clock else _USUAL_UNITS[:-1])
        periods = times.dt.to_period(UNITS[unit])
    codes, found = pd.factorize(periods, sort=True)
    if len(found) > MOST_PERIODS:
        raise InputError(
            f"The log has {len(found):,} periods, and the limit is {MOST_PERIODS:,}. Choose a longer "
            "--period, or a later --since."
        )
    names = [f"period {each}" if unit == "period" else str(each).partition("/")[0] for each in found]
    return Periods(unit, names, codes, seconds)


def _usual_unit(times: pd.Series, units: tuple[str, ...]) -> str:
    counts = {unit: _are_full(times.dt.to_period(UNITS[unit]).value_counts()).sum() for unit in units}
    enough = min(_ENOUGH_PERIODS, max(counts.values()))
    return next(unit for unit in units if counts[unit] >= enough)


def since_flag(period: str, unit: str) -> str:
    """What `--since` takes for the start of a period with this name."""
    if unit == "period":
        return period.removeprefix("period ")
    return pd.Period(period).start_time.isoformat(timespec="minutes").removesuffix("T00:00")


def read_log_times(
    source: str, table: pd.DataFrame, since: str | None = None, date_order: str | None = None
) -> tuple[pd.Series, np.ndarray, pd.Series]:
    """The times of the rows that are kept, a mask of those rows, and the cells that come from a wrong clock.

    Small whole numbers stay as they are, and number the periods.
    """
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="attempt"))
    cells, times = _of_columns(source, table, date_order)
    kept = np.full(len(table), True) if since is None else _is_since(times, since, date_order)
    if not kept.any():
        raise InputError(f"{source} has no attempt since {since}.")
    is_wrong = np.full(len(table), False)
    if times.dtype.kind == "M":
        is_wrong[kept] = _from_wrong_clocks(source, cells[kept], times[kept])
    kept = kept & ~is_wrong
    return times[kept], kept, cells[is_wrong]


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


def _is_since(times: pd.Series, since: str, date_order: str | None) -> np.ndarray:
    cell = pd.Series([since], pd.Index([1], name="value"), name="time")
    start = _period_numbers(cell)
    if start is None:
        start = read_times("--since", cell, date_order)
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
