"""Finds the attempts whose time cannot be right, which must not become the baseline or the newest period.

A clock that is wrong by less than these gaps leaves a thin period, which `periods` passes over.
"""

import numpy as np
import pandas as pd

from tffair.errors import InputError

# Clocks that lose power start again in 1970, 1980 or 2000.
_EARLIEST = pd.Timestamp("2001-01-01")
_LONG_GAP = pd.Timedelta(days=45)  # Longer than any between the rows of a monthly log.
_VERY_LONG_GAP = pd.Timedelta(days=730)  # The same for a yearly one.
_FEW_ATTEMPTS = 10  # A rise cannot be measured on fewer people.
_SMALL_SHARE = 0.1  # Of a log. A report that left out more would not be one on that log.


def from_wrong_clocks(source: str, cells: pd.Series, times: pd.Series) -> np.ndarray:
    """Marks them among the `times` that were read from `cells`. So many that they matter are an error."""
    known = times.dropna().sort_values()
    wrong = times.isna()
    wrong[known.index] = _are_far_off(known) | _are_stray(known)
    if wrong.mean() > _SMALL_SHARE and (wrong.sum() >= _FEW_ATTEMPTS or wrong.all()):
        raise InputError(
            f"In {source}, {wrong.sum():,} of {len(times):,} attempts have a time that cannot be right, such "
            f"as {cells[wrong].iloc[0]!r}. Correct those times, or remove their rows."
        )
    return wrong.to_numpy()


def _stretches(times: pd.Series, gap: pd.Timedelta) -> pd.DataFrame:
    """Cuts the sorted `times` at each `gap`, and gives each its stretch's `start`, `end` and `size`."""
    stretches = times.groupby((times.diff() > gap).cumsum())
    ways = {"start": "min", "end": "max", "size": "size"}
    return pd.DataFrame({name: stretches.transform(way) for name, way in ways.items()})


def _are_far_off(times: pd.Series) -> pd.Series:
    """Years from the rest, and either at an impossible date or in a small stretch before it."""
    around = _stretches(times, _VERY_LONG_GAP)
    is_impossible = (around["end"] < _EARLIEST) | _is_to_come(around["start"])
    if is_impossible.all():  # A log may keep a calendar of its own, as a simulation's does.
        return ~is_impossible
    is_small = around["size"] <= _SMALL_SHARE * len(times)
    return is_impossible | (is_small & (times < times[~is_small].min()))


def _are_stray(times: pd.Series) -> pd.Series:
    """Weeks before or after the rest, and either a few or a small stretch that is still to come.

    Any other stretch may be a site's return after a closure.
    """
    around = _stretches(times, _LONG_GAP)
    is_small = around["size"] <= _SMALL_SHARE * len(times)
    is_doubtful = is_small & ((around["size"] < _FEW_ATTEMPTS) | _is_to_come(around["start"]))
    rest = times[~is_doubtful]
    return (times < rest.min()) | (times > rest.max())


def _is_to_come(times: pd.Series) -> pd.Series:
    """A day allows for any zone."""
    return times > pd.Timestamp.now() + pd.Timedelta(days=1)
