"""A log's times, and the periods that they fall in."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.errors import InputError
from tffair.io.cells import to_numbers

UNITS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D", "hour": "h"}
MOST_PERIODS = 1000
_USUAL_UNITS = ("month", "week", "day", "hour")
_ENOUGH_PERIODS = 4
_HIGHEST_NUMBER = 10_000
_UNIX_TIMES = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_PLAUSIBLE_SECONDS = (1e8, 4e9)  # From 1973 to 2096.


class Periods(NamedTuple):
    """Each attempt's place among the `names`, and its time in `seconds`, if the log has times of day."""

    unit: str
    names: list[str]
    codes: np.ndarray
    seconds: np.ndarray | None


def read_times(source: str, cells: pd.Series) -> pd.Series:
    """In UTC. Small whole numbers stay as they are, and number the periods."""
    numbers = to_numbers(cells)
    if (numbers.between(0, _HIGHEST_NUMBER) & (numbers % 1 == 0)).all():
        return numbers.astype(int)
    for unit, each_second in _UNIX_TIMES.items():
        if (numbers / each_second).between(*_PLAUSIBLE_SECONDS).all():
            return pd.to_datetime(numbers, unit=unit)
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if times.isna().any():
        raise InputError(
            f"In {source}, {cells[times.isna()].iloc[0]!r} is not a time such as 2026-03-31, "
            "2026-03-31T08:15:00Z or Unix seconds. Write dates with the year first."
        )
    return times.dt.tz_localize(None)


def is_from(times: pd.Series, since: str) -> np.ndarray:
    start = read_times("--since", pd.Series([since]))
    if start.dtype.kind != times.dtype.kind:
        raise InputError("--since must be written as the log's times are.")
    return (times >= start.iloc[0]).to_numpy()


def periods_of(times: pd.Series, unit: str | None) -> Periods:
    """By default, the longest `unit` of which the log has a few."""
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
        if unit is None:
            usual = _USUAL_UNITS if has_clock else _USUAL_UNITS[:-1]
            counts = {each: times.dt.to_period(UNITS[each]).nunique() for each in usual}
            enough = min(_ENOUGH_PERIODS, max(counts.values()))
            unit = next(each for each in usual if counts[each] >= enough)
        periods = times.dt.to_period(UNITS[unit])
    codes, found = pd.factorize(periods, sort=True)
    if len(found) > MOST_PERIODS:
        raise InputError(
            f"The log has {len(found):,} periods, and the limit is {MOST_PERIODS:,}. Choose a longer "
            "--period, or a later --since."
        )
    names = [f"period {each}" if unit == "period" else str(each).partition("/")[0] for each in found]
    return Periods(unit, names, codes, seconds)
