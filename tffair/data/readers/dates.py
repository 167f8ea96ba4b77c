"""Calendar dates, whose order of day, month and year a column must settle or the user must give."""

import pandas as pd

from tffair.data.readers.cells import refuse_rows
from tffair.errors import InputError

# Formats are for a date's parts with one space between them, and a month's name cut to three letters.
_PLAIN_FORMATS = ("%Y %m %d", "%Y %m", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%b %Y", "%b %d %y")
ORDERS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
NO_TIME = "is no date or time that tffair reads; write it as 2026-03-31 08:15:00"
_MONTHS = 12
# Databases write years such as 0000, 0001, 1899 and 9999 for a time that was never set.
_UNSET_YEAR = r"\b(?!19|20)\d{4}\b"
# An order is ruled out if it gives so many times as many years as another. A week's days would give seven.
_FAR_MORE_YEARS = 5


def read_dates(source: str, cells: pd.Series, dates: pd.Series, order: str | None) -> pd.Series:
    """Parses the `dates` that were cut from `cells`. One that was never set becomes NaT."""
    dates = dates.str.replace(r"[ ./:,_-]+", " ", regex=True)
    dates = dates.str.replace(r"([a-z]{3})[a-z]+", r"\1", regex=True)
    plain = _parsed(dates, _PLAIN_FORMATS)
    is_unset = dates.str.contains(_UNSET_YEAR)
    is_open = plain.isna() & ~is_unset
    if not is_open.any():
        return plain.mask(is_unset)

    readings = {each: _parsed(dates[is_open], formats) for each, formats in ORDERS.items()}
    refuse_rows(source, cells[is_open], pd.DataFrame(readings).isna().all(axis=1), NO_TIME)
    chosen = readings[order or _settled_order(source, cells[is_open], readings)]
    refuse_rows(source, cells[is_open], chosen.isna(), f"does not fit --date_order={order}")
    _refuse_half_converted(source, cells, plain.dropna(), chosen)
    return plain.fillna(chosen).mask(is_unset)


def _parsed(dates: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    """By the first of the `formats` that fits each."""
    found = pd.Series(pd.NaT, dates.index, "datetime64[ns]")
    for each in formats:
        left = dates[found.isna() & ~dates.str.contains(_UNSET_YEAR)]
        found = found.fillna(pd.to_datetime(left, format=each, errors="coerce").astype("datetime64[ns]"))
    return found


def _settled_order(source: str, cells: pd.Series, readings: dict[str, pd.Series]) -> str:
    years = {order: dates.dt.year.nunique() for order, dates in readings.items() if dates.notna().all()}
    if not years:
        usual = max(readings.values(), key=lambda dates: dates.count())
        problem = f"has its day and month in another order than {cells[usual.notna()].iloc[-1]!r}"
        refuse_rows(source, cells, usual.isna(), f"{problem}; write all dates in one way")
    first, *others = (order for order in years if years[order] < _FAR_MORE_YEARS * min(years.values()))
    for other in others:
        differs = readings[first] != readings[other]
        if differs.any():
            one, another = (readings[order][differs].iloc[0] for order in (first, other))
            raise InputError(
                f"In {source}, {cells[differs].iloc[0]!r} could be {one.day} {one:%B %Y} or {another.day} "
                f"{another:%B %Y}, and no other date settles it. Add --date_order={first} for the first, or "
                f"--date_order={other} for the second."
            )
    return first


def _refuse_half_converted(source: str, cells: pd.Series, plain: pd.Series, others: pd.Series) -> None:
    """A spreadsheet of another country swaps day and month where it can, and leaves the rest as text."""
    could_be_swapped = (plain.dt.day <= _MONTHS).all() and (plain.dt.day != plain.dt.month).any()
    if could_be_swapped and (others.dt.day > _MONTHS).all():
        raise InputError(
            f"{source} has dates such as {cells[plain.index[-1]]!r} up to the 12th of a month, and such as "
            f"{cells[others.index[0]]!r} after it. A spreadsheet does that when it swaps day and month. "
            "Export the times again, with the year first."
        )
