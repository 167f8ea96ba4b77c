"""The periods that a log's times fall in, and which of them are too sparse to stand for it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.errors import InputError

UNITS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D", "hour": "h"}
_USUAL_UNITS = ("month", "week", "day", "hour")
# The numbers below are choices.
MOST_PERIODS = 1000  # Each takes several counts of all pairs.
FEWEST_PEOPLE = 10  # The monitor estimates no variance, and nothing usual, from fewer.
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
