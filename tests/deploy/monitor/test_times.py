import numpy as np
import pandas as pd
import pytest

from tffair.data.readers.tabular.times import are_times_of_day, read_times, read_times_of_day
from tffair.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
TIMES = pd.Series(pd.date_range("2026-01-01 00:00:07", periods=120, freq="1811min")).astype("datetime64[ns]")
SECONDS = (TIMES - pd.Timestamp(0)).dt.total_seconds()


def read(*cells, order=None):
    return read_times("log", pd.Series(cells, name="time"), order).tolist()


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %H:%M:%S+00",
        "%Y-%m-%d %H:%M:%S.0000000 +00:00",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d_%H-%M-%S",
        "%Y-%m-%d-%H.%M.%S.000000",
        "%Y/%m/%d %H:%M:%S",
        "%Y:%m:%d %H:%M:%S",
        "%Y年%m月%d日 %H:%M:%S",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M%S000",
        "%Y%m%d%H%M%S.0",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d_%H%M%S",
        "%Y%m%d-%H%M%S",
        "%Y%m%d %H:%M:%S",
        "%y%m%d%H%M%S",
        "%d%m%Y%H%M%S",
        "%d/%m/%Y %H:%M:%S",
        "%d/%m/%y %H:%M:%S",
        "%d.%m.%Y, %H.%M.%S",
        "%y-%m-%d %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y, %I:%M:%S\N{NARROW NO-BREAK SPACE}%p",
        "%H:%M:%S %d/%m/%Y",
        "%d %b %Y %H:%M:%S",
        "%d-%b-%y %I.%M.%S.000000 %p",
        "%d%b%Y:%H:%M:%S",
        "%A, %B %d, %Y at %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S UTC %Y",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
        "[%d/%b/%Y:%H:%M:%S +0000]",
    ],
)
def test_a_spelling_gives_the_same_times(form):
    assert read(*(time.strftime(form) for time in TIMES)) == TIMES.tolist()


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("%Y%m%d%H%M", "min"),
        ("%y%m%d%H%M", "min"),
        ("%Y%m%d %H%M", "min"),
        ("%Y%m%d%H", "h"),
        ("%b %d %Y %I%p", "h"),
        ("%Y%m%d", "D"),
        ("%y%m%d", "D"),
        ("%d%m%Y", "D"),
        ("%B %dth, %Y", "D"),
        ("%d.%m.%Y", "D"),
        ("%Y-%m", "M"),
        ("%Y%m", "M"),
        ("%B %Y", "M"),
    ],
)
def test_a_shorter_spelling_gives_the_start_of_its_unit(form, unit):
    assert read(*TIMES.dt.strftime(form)) == TIMES.dt.to_period(unit).dt.start_time.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        *([f"{int(each) * 10**power}" for each in SECONDS] for power in (0, 3, 6, 9)),
        [f"{each:.3f}" for each in SECONDS],
        [f"{each:,.0f}" for each in SECONDS],
        [f"{each:.18e}" for each in SECONDS],
        [f"{int(each) * 1000 ** (n % 2)}" for n, each in enumerate(SECONDS)],
        [f"{each / 86400 + 25569:.5f}" for each in SECONDS],
        [f"{each / 86400 + 25569:.6f}".replace(".", ",") for each in SECONDS],
    ],
)
def test_unix_times_and_spreadsheet_serials(cells):
    assert read(*cells) == TIMES.tolist()


def test_zones_are_brought_to_utc_row_by_row():
    cells = ["13:30+05:30", "08:00", "03:00 EST", "9:00 CET", "01:00 -0700", "10:00+02:00[Europe/Athens]"]
    assert set(read(*(f"2026-03-01 {cell}" for cell in cells))) == {pd.Timestamp("2026-03-01 08:00")}


@pytest.mark.parametrize(
    ("usual", "unset"),
    [("2026-03-01", "0000-00-00 00:00:00"), ("2026-03-01", "9999-12-31"), ("1772323200", "0")],
)
def test_a_time_that_was_never_set_has_no_value(usual, unset):
    assert read(*[usual] * 20, unset) == [*[pd.Timestamp("2026-03-01")] * 20, pd.NaT]


@pytest.mark.parametrize(
    ("order", "day"), [("dmy", "2012-02-11"), ("mdy", "2012-11-02"), ("ymd", "2011-02-12")]
)
def test_the_user_settles_an_order_that_the_column_does_not(order, day):
    assert read("11/02/12", order=order) == [pd.Timestamp(day)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2026", "01/03/2026"], "1 February 2026 or 2 January 2026.*--date_order=dmy"),
        (["15/01/26", "15/02/26"], "--date_order=ymd"),
        (["13/01/2026", "14/01/2026", "01/15/2026"], "'01/15/2026' has its day and month in another order"),
        (["2026-02-01 00:00:00", "13/01/2026"], "swaps day and month"),
        (["2.02601E+11", "2.02602E+11"], "lost its last digits"),
        (["1.76723E+09"], "lost its last digits"),
        (["639028224000000000"], "is a number, but no Unix time"),
        (["2026-03-01 08:00 IST"], "write its offset"),
        (["2026-03-01", ""], "is empty"),
        *(
            ([cell], "no date or time")
            for cell in [
                "Jan 15 07:00:07",
                "15/01 10:30",
                "07:00:07",
                "now",
                "2026-02-30",
                "2026-03-01 25:00",
            ]
        ),
    ],
)
def test_what_cannot_be_known_is_refused_with_its_cause(cells, message):
    with pytest.raises(InputError, match=message):
        read(*cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["00:05:00", "07:00:00", "19:30:00"],
        ["12:05 AM", "7:00 a.m.", "7:30 PM"],
        ["0.05", "7.00", "19.30"],
        ["5", "700", "1930"],
        ["500", "70000", "193000"],
        [str(minutes / 1440) for minutes in (5, 420, 1170)],
        ["0 days 00:05:00", "0 days 07:00:00", "0 days 19:30:00"],
        ["1899-12-30 00:05:00", "1899-12-30 07:00:00", "1899-12-30 19:30:00"],
    ],
)
def test_times_of_day(cells):
    cells = pd.Series(cells, name="time")
    assert are_times_of_day(cells)
    assert np.array_equal(read_times_of_day("log", cells).dt.total_seconds() / 60, [5, 420, 1170])
