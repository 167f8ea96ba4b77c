"""Dates and times as people, time clocks, databases and spreadsheets write them.

A cell is cut into its date, its time of day and its zone, and each is parsed in a stated format. A parser
that guesses cell by cell would read 01/02 and 13/02 in different orders, and would fill in a missing year.
"""

import pandas as pd

from tffair.data.readers.tabular.cells import refuse_empty, refuse_rows, to_numbers
from tffair.errors import InputError

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_PART = rf"(?:\d{{4}}|\d\d?|{_MONTH})"
_DATE = rf"{_PART}[ ./:,_-]+{_PART}[ ./:,_-]+{_PART}|\d{{4}}[/-]\d\d?$|{_MONTH}[ .,-]+\d{{4}}$"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:(?::|[.h-](?=\d\d))(?P<minute>\d\d?)(?:[:.-](?P<second>\d\d?)(?:[.,:](?P<fraction>\d+))?)?)?"
    r"(?!\d) ?(?:(?P<half>[ap])\.? ?m\b\.?)?"
)
# An offset decides, whatever name follows it.
_ZONE = (
    r"(?:(?:utc|gmt)? ?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?:[ \[(]\D*)?|(?P<name>[a-z/_]+))"
)
_TIME = rf"^(?P<date>{_DATE})\.?(?:(?:[ ,_t-]+|(?<=\d{{4}}):){_CLOCK})? ?{_ZONE}?$"
_REWRITES = {
    r"^\[(.*)\]$": r"\1",  # A web server's log.
    r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]*|\b(?:at|of)\b": " ",
    r"(?<=\d)(?:st|nd|rd|th)\b|[年月日]": " ",
    r"\s+": " ",
    r"^ | $": "",
    rf"^({_MONTH} \d\d?) (\d\d?:.*) (\d{{4}})$": r"\1 \3 \2",  # C's ctime, and `date`.
    rf"^(\d\d?:[\d:.]+(?: ?[ap]m)?),? ({_DATE})$": r"\2 \1",
    rf"^(\d\d?)({_MONTH})(\d\d)": r"\1 \2 \3",
    r"^(\d{4})(\d\d)(\d\d)(?!\d)": r"\1-\2-\3",
    r"(?<=\d\d[ t_])(\d\d)(\d\d)(\d\d)(?!\d)|(?<=-\d\d-)(\d\d)(\d\d)(\d\d)$": r"\1\4:\2\5:\3\6",
    r"^(\d{4}-\d\d-\d\d[ t_])(\d\d)(\d\d)(?!\d)": r"\1\2:\3",
}
_ISO = r"\d{4}-\d\d-\d\d(?:[ t]\d\d:[\d:.+z-]+)?"  # It needs no rewriting, which saves most logs the time.
# Hours east of UTC. Names such as CST, IST and BST stand for several zones, so they are not here.
_ZONES = {
    **dict.fromkeys(["z", "ut", "utc", "gmt", "etc/utc", "wet"], 0),
    **{"west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9},
    **{"edt": -4, "est": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8},
}

_MM = r"(0[1-9]|1[0-2])"
_DD = r"([0-2]\d|3[01])"
_HH = r"([01]\d|2[0-4])"
_SIXTY = r"([0-5]\d)"
# Digits without separators, and how to put those in.
_YEAR_FIRST = {
    rf"(19\d\d|20\d\d){_MM}": r"\1-\2",
    rf"(19\d\d|20\d\d){_MM}{_DD}": r"\1-\2-\3",
    rf"(19\d\d|20\d\d){_MM}{_DD}{_HH}": r"\1-\2-\3 \4:00",
    rf"(19\d\d|20\d\d){_MM}{_DD}{_HH}{_SIXTY}": r"\1-\2-\3 \4:\5",
    rf"(19\d\d|20\d\d){_MM}{_DD}{_HH}{_SIXTY}{_SIXTY}\.?(\d*)": r"\1-\2-\3 \4:\5:\6.\g<7>0",
}
_YEAR_LAST = {
    r"([0-3]?\d)([0-3]\d)(20\d\d)": r"\1/\2/\3",
    rf"([0-3]?\d)([0-3]\d)(20\d\d){_HH}{_SIXTY}{_SIXTY}": r"\1/\2/\3 \4:\5:\6",
}
_SHORT_YEAR = {
    r"(\d\d)([0-3]\d)(\d\d)": r"\1/\2/\3",
    rf"(\d\d)([0-3]\d)(\d\d){_HH}{_SIXTY}": r"\1/\2/\3 \4:\5",
    rf"(\d\d)([0-3]\d)(\d\d){_HH}{_SIXTY}{_SIXTY}": r"\1/\2/\3 \4:\5:\6",
}
# From 2001 to 2038. A wider range would take 202601010700 for milliseconds, or 2601010700 for seconds.
_UNIX_SECONDS = (1e9, 2**31)
_UNIX_UNITS = (1, 1e3, 1e6, 1e9)  # So many to a second.
_SERIAL_DAYS = (36526, 73051)  # A spreadsheet's numbers for the years 2000 to 2099.
_SERIAL_OF_1970 = 25569
_DAY = 86_400
# A reading of the numbers must fit this share, which is a choice. The rest are from unset clocks, such as 0.
_NEARLY_ALL = 0.9
_ROUNDED = r"\d(?:[.,]\d{1,7})?e\+?\d+"  # Unix seconds need ten digits, and a spreadsheet saves six.

_NO_DATE = r"^(?:0 days |1899-12-3[01][ t]|1900-01-01[ t]|1970-01-01[ t])(?=\d)"
_TIME_OF_DAY = rf"{_CLOCK} ?{_ZONE}?"
_HIGHEST_HHMMSS = 240_000

# Formats are for a date's parts with one space between them, and a month's name cut to three letters.
_PLAIN_FORMATS = ("%Y %m %d", "%Y %m", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%b %Y", "%b %d %y")
ORDERS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
_NO_TIME = "is no date or time that tffair reads; write it as 2026-03-31 08:15:00"
_MONTHS = 12
# Databases write years such as 0000, 0001, 1899 and 9999 for a time that was never set.
_UNSET_YEAR = r"\b(?!19|20)\d{4}\b"
# An order is ruled out if it gives so many times as many years as another. A week's days would give seven.
_FAR_MORE_YEARS = 5


def read_times(source: str, cells: pd.Series, order: str | None = None) -> pd.Series:
    """In UTC if they name a zone, and otherwise as they are. A time that was plainly never set is NaT.

    `order` is one of `ORDERS`, for a column that does not settle its own.
    """
    text = _plain(cells)
    if (text == "").mean() > 1 - _NEARLY_ALL:
        refuse_empty(source, text)
    numbers = to_numbers(text)
    is_number = numbers.notna()
    if is_number.any():
        text[is_number] = _numbers_as_text(source, cells[is_number], text[is_number], numbers[is_number])
        is_unset = text == ""
        if is_unset.mean() > 1 - _NEARLY_ALL:
            problem = "is a number, but no Unix time, spreadsheet's date or date such as 202603310815"
            refuse_rows(source, cells, is_unset, f"{problem}; write it as 2026-03-31 08:15:00")
    is_set = text != ""
    return _of_text(source, cells[is_set], text[is_set], order).reindex(cells.index).astype("datetime64[ns]")


def are_times_of_day(cells: pd.Series) -> bool:
    """Whether the column could be one of times without a date."""
    text = _plain(cells).str.replace(_NO_DATE, "", regex=True)
    is_small = to_numbers(text).between(0, _HIGHEST_HHMMSS)
    return bool((is_small | text.str.fullmatch(_TIME_OF_DAY)).mean() > 1 / 2)


def read_times_of_day(source: str, cells: pd.Series) -> pd.Series:
    """The time since midnight, for a column that stands beside one of dates."""
    text = _plain(cells).str.replace(_NO_DATE, "", regex=True)
    refuse_empty(source, text)
    numbers = to_numbers(text)
    if numbers.between(0, 1, "left").all():  # A spreadsheet's fractions of a day.
        return pd.to_timedelta((numbers * _DAY).round(), unit="s")
    if text.str.isdecimal().all():  # HH, HHMM or HHMMSS, perhaps without the first zeros.
        longest = text.str.len().max()
        text = text.str.zfill(longest + longest % 2)
    return _of_text(source, cells, "2000-01-01 " + text, None) - pd.Timestamp("2000-01-01")


def _plain(cells: pd.Series) -> pd.Series:
    """With Python's own strings, since Arrow's regular expressions cannot look around."""
    return cells.astype(object).str.normalize("NFKC").str.lower().str.strip().astype(object)


def _numbers_as_text(source: str, cells: pd.Series, text: pd.Series, numbers: pd.Series) -> pd.Series:
    """In the first way that fits nearly all of them, or else most. The others become empty."""
    is_rounded = text.str.fullmatch(_ROUNDED)
    if is_rounded.mean() > 1 / 2:
        problem = "has lost its last digits, as in a spreadsheet; export the times again, as text"
        refuse_rows(source, cells, is_rounded, problem)
    is_whole = (numbers % 1 == 0) & ~text.str.isdecimal()
    digits = text.mask(is_whole, numbers.map("{:.0f}".format)).astype(object)
    year_first = _with_separators(digits, _YEAR_FIRST)
    if year_first.notna().mean() >= _NEARLY_ALL:
        return year_first.fillna("")
    counted = _of_counts(numbers)
    if counted.notna().mean() >= _NEARLY_ALL:
        return counted.fillna("")
    ways = [year_first, counted, *(_with_separators(digits, forms) for forms in (_YEAR_LAST, _SHORT_YEAR))]
    return max(ways, key=lambda way: way.count()).fillna("")


def _with_separators(digits: pd.Series, forms: dict[str, str]) -> pd.Series:
    found = pd.Series(None, digits.index, object)
    for form, written in forms.items():
        fits = digits.str.fullmatch(form)
        found[fits] = digits[fits].str.replace(f"^{form}$", written, regex=True)
    return found


def _of_counts(numbers: pd.Series) -> pd.Series:
    """Unix times in any unit, and spreadsheets' days. Their ranges do not overlap."""
    seconds = ((numbers - _SERIAL_OF_1970) * _DAY).round().where(numbers.between(*_SERIAL_DAYS, "left"))
    for unit in _UNIX_UNITS:
        seconds = seconds.mask((numbers / unit).between(*_UNIX_SECONDS), numbers / unit)
    times = pd.to_datetime((seconds.dropna() * 1000).round().astype("int64"), unit="ms")
    return times.astype(str).astype(object).reindex(numbers.index)


def _of_text(source: str, cells: pd.Series, text: pd.Series, order: str | None) -> pd.Series:
    unusual = text[~text.str.fullmatch(_ISO)]
    for pattern, replacement in _REWRITES.items():
        unusual = unusual.str.replace(pattern, replacement, regex=True)
    parts = unusual.combine_first(text).astype(object).str.extract(_TIME).astype(object).reindex(text.index)
    refuse_rows(source, cells, parts["date"].isna(), _NO_TIME)
    days = _of_dates(source, cells, parts["date"], order)
    return days + _since_midnight(source, cells, parts) - _ahead_of_utc(source, cells, parts)


def _since_midnight(source: str, cells: pd.Series, parts: pd.DataFrame) -> pd.Series:
    hour, minute, second = (parts[name].astype(float).fillna(0) for name in ("hour", "minute", "second"))
    hour = hour.mask(parts["half"].notna() & (hour == 12), 0)
    hour = hour.mask((parts["half"] == "p") & (hour < 12), hour + 12)
    seconds = 3600 * hour + 60 * minute + second
    refuse_rows(source, cells, (seconds > _DAY) | (minute > 59) | (second > 60), _NO_TIME)
    fraction = ("0." + parts["fraction"].dropna()).astype(float).reindex(parts.index, fill_value=0)
    return pd.to_timedelta(seconds, unit="s") + pd.to_timedelta((fraction * 1e6) // 1, unit="us")


def _ahead_of_utc(source: str, cells: pd.Series, parts: pd.DataFrame) -> pd.Series:
    named = parts["name"].map(_ZONES).astype(float)
    problem = "ends in an unknown or ambiguous time zone; write its offset, such as +05:30, or leave it out"
    refuse_rows(source, cells, parts["name"].notna() & named.isna(), problem)
    minutes = 60 * parts["hours"].astype(float) + parts["minutes"].astype(float).fillna(0)
    minutes = minutes.mask(parts["sign"] == "-", -minutes)
    return pd.to_timedelta(minutes.fillna(60 * named).fillna(0), unit="m")


def _of_dates(source: str, cells: pd.Series, dates: pd.Series, order: str | None) -> pd.Series:
    """Parses the `dates` that were cut from `cells`. One that was never set becomes NaT."""
    dates = dates.str.replace(r"[ ./:,_-]+", " ", regex=True)
    dates = dates.str.replace(r"([a-z]{3})[a-z]+", r"\1", regex=True)
    plain = _by_formats(dates, _PLAIN_FORMATS)
    is_unset = dates.str.contains(_UNSET_YEAR)
    is_open = plain.isna() & ~is_unset
    if not is_open.any():
        return plain.mask(is_unset)

    readings = {each: _by_formats(dates[is_open], formats) for each, formats in ORDERS.items()}
    refuse_rows(source, cells[is_open], pd.DataFrame(readings).isna().all(axis=1), _NO_TIME)
    chosen = readings[order or _settled_order(source, cells[is_open], readings)]
    refuse_rows(source, cells[is_open], chosen.isna(), f"does not fit --date_order={order}")
    _refuse_half_converted(source, cells, plain.dropna(), chosen)
    return plain.fillna(chosen).mask(is_unset)


def _by_formats(dates: pd.Series, formats: tuple[str, ...]) -> pd.Series:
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
