import numpy as np
import pandas as pd
import pytest

import tffair
from tests.deploy.monitor.logs import HOSTILE, drifted, gauge
from tffair.deploy.monitor import wording
from tffair.errors import InputError

HOUR = pd.Timedelta(hours=1)


@pytest.fixture
def log(stream):
    """A fault since May, with times on every day of the month, and some retries."""
    table, vectors = stream
    vectors = drifted(table, vectors, 0.8)[0]
    months = pd.to_datetime(table["time"].str[:7])
    times = months + pd.to_timedelta(table.index // 12 * 331 + table.index // 6 % 2, unit="m")
    return table.drop(columns="path").assign(time=times), vectors


def in_two_columns(table, date=None, clock=None):
    times = table["time"].dt
    return table.assign(
        date=times.strftime(date) if date else times.date, time=times.strftime(clock) if clock else times.time
    )


def spelled(form):
    return lambda table: table.assign(time=table["time"].dt.strftime(form))


def serials(table):
    return (table["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("csv", spelled("%Y%m%d%H%M")),
        ("csv", spelled("%m/%d/%y %I:%M %p")),
        ("csv", lambda table: table.rename(columns={"time": "Timestamp"})),
        ("csv", lambda table: in_two_columns(table, "%d.%m.%Y", "%H%M")),
        ("csv", lambda table: table.assign(date=serials(table) // 1, time=serials(table) % 1)),
        ("csv", lambda table: table.assign(date=table["time"].dt.date)),
        ("xlsx", lambda table: table),
        ("xlsx", in_two_columns),
        (
            "parquet",
            lambda table: table.assign(time=table["time"].dt.tz_localize("UTC").dt.tz_convert("CET")),
        ),
        ("parquet", lambda table: table.assign(time=table["time"].astype("datetime64[ns]").astype("int64"))),
        ("parquet", in_two_columns),
        ("csv", lambda table: table.assign(date=table["time"], time="0.25")),
        (
            "csv",
            lambda table: in_two_columns(table.assign(time=table["time"] + HOUR), "%Y-%m-%dT00:00+01:00"),
        ),
    ],
)
def test_a_log_as_others_save_it_gives_the_clean_logs_report(run, log, tmp_path, suffix, change):
    table, vectors = log
    clean = tffair.monitor(model=run, embeddings=vectors, data=table)
    assert (clean["alarms"][0]["first_seen"], clean["rates"][0]["retry_rate"]) == ("2026-05", 0.5)
    file = tmp_path / f"log.{suffix}"
    getattr(change(table), "to_excel" if suffix == "xlsx" else f"to_{suffix}")(file, index=False)
    assert tffair.monitor(model=run, embeddings=vectors, data=file) == clean


def test_the_order_of_dates_can_be_given(run, stream):
    table, vectors = stream
    table = table.assign(time=pd.to_datetime(table["time"]).dt.strftime("01/%m/%Y"))
    flags = {"model": run, "embeddings": vectors, "data": table, "date_order": "dmy", "since": "01/02/2026"}
    assert tffair.monitor(**flags)["periods"] == [f"2026-0{month}" for month in range(2, 7)]


def with_more(log, times, rows=None):
    """Further attempts by different accounts."""
    table, vectors = log
    rows = 12 * np.arange(len(times)) if rows is None else rows
    more = table.iloc[rows].assign(time=times)
    return {
        "data": pd.concat([table.astype({"time": str}), more]),
        "embeddings": np.vstack([vectors, vectors[rows]]),
    }


@pytest.mark.parametrize(
    "times",
    [
        ["2099-01-01"],
        [""],
        ["2026-09-20"],
        ["2025-06-03"] * 3,
        ["1970-01-01 00:00:09", "2080-05-01", "0001-01-01", "0"],
        ["2016-01-01"] * 60,
        ["2090-01-01"] * 60,
    ],
)
def test_rows_from_a_wrong_clock_change_nothing(run, log, times):
    clean = tffair.monitor(model=run, embeddings=log[1], data=log[0])
    report = tffair.monitor(model=run, **with_more(log, times))
    assert report == {
        **clean,
        "wrong_times": len(times),
        "notes": report["notes"],
        "note_codes": ["wrong_clock"],
    }
    assert repr(times[0]) in report["notes"][0]


def test_too_many_wrong_times_are_refused(run, log):
    with pytest.raises(InputError, match="400 of 1,840 attempts have a time that cannot be right"):
        tffair.monitor(model=run, **with_more(log, ["1970-01-01"] * 400, np.arange(400)))


def test_a_site_that_opens_again_is_no_wrong_clock(run, log):
    table, vectors = log
    earlier = table.assign(time=table["time"] - pd.DateOffset(years=3)), vectors
    report = tffair.monitor(model=run, **with_more(earlier, ["2026-01-05"] * 60))
    assert (report["newest_period"], report["wrong_times"]) == ("2026-01", 0)


@pytest.mark.parametrize("attempts", [1, 3, 20])
def test_a_sparse_last_period_leaves_the_metrics_and_the_alarm_as_they_were(run, log, attempts):
    clean = tffair.monitor(model=run, embeddings=log[1], data=log[0])
    report = tffair.monitor(model=run, **with_more(log, ["2026-07-01"] * attempts))
    assert (report["periods"][-1], report["newest_period"]) == ("2026-07", "2026-06")
    assert wording.headline(report) == "Alarm. The FMR is above the target of 1.00%."
    assert "the newest FMRs are those of 2026-06" in " ".join(wording.summary(report))
    assert gauge(report, "fmr") == gauge(clean, "fmr")
    assert gauge(report, "alarm")["b", HOSTILE] == 1


def test_a_sparse_last_period_can_still_raise_the_alarm(run, stream):
    table, vectors = stream
    flags = with_more(stream, ["2026-07-01"] * 20)
    flags["embeddings"][len(table) :] += 1.5 * np.resize([1, -1], vectors.shape[1])
    report = tffair.monitor(model=run, **{**flags, "data": flags["data"].drop(columns="path")})
    assert (report["newest_period"], report["alarms"][0]["period"]) == ("2026-06", "2026-07")
    assert gauge(report, "alarm")["", ""] == 1


def test_a_sparse_first_period_is_no_baseline(run, stream):
    """Its faces are so alike that any later rise would be lost against them."""
    table, vectors = stream
    log = table.drop(columns="path"), drifted(table, vectors, 0.8)[0]
    flags = with_more(log, ["2025-12-20"] * 28, 24 * np.arange(28) + 18)
    flags["embeddings"][len(table) :] += np.resize([1, -1], vectors.shape[1])
    clean = tffair.monitor(model=run, embeddings=log[1], data=log[0], threshold=99)
    assert tffair.monitor(model=run, **flags, threshold=99)["rises"] == clean["rises"] != []


def test_a_stray_row_does_not_choose_the_periods_length(run, log):
    table, vectors = log
    is_early = (table["time"] < "2026-04").to_numpy()
    report = tffair.monitor(model=run, **with_more((table[is_early], vectors[is_early]), ["2026-04-20"]))
    assert report["unit"] == "week"
