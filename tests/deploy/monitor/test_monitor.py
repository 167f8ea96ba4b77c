import itertools
import json
import sys

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tffair
from launch.__main__ import main as run_command
from tests.deploy.monitor.logs import HOSTILE, drifted
from tffair.deploy.monitor import false_matches
from tffair.deploy.monitor.rate_change import IdentityPairRates, rise
from tffair.deploy.monitor.times import periods_of, read_log_times
from tffair.errors import InputError

pytestmark = pytest.mark.usefixtures("without_pages")


def false_match_rate(model, table, vectors):
    """With equal weight for every two accounts, by `tffair.load` alone."""
    first, second = np.triu_indices(len(table), 1)
    names = table["identity"].to_numpy()
    accepted = pd.Series(model.verify(vectors[first], vectors[second]))[names[first] != names[second]]
    return accepted.groupby(pd.Series(names[first] + " " + names[second])).mean().mean()


def test_an_unchanged_stream_raises_no_alarm_and_its_rates_are_those_of_a_plain_count(run, stream):
    table, vectors = stream
    report = tffair.monitor(model=run, embeddings=vectors, data=table)
    assert (report["alarms"], report["rises"], report["proposed_threshold"]) == ([], [], None)
    assert report["periods"] == [f"2026-0{month}" for month in range(1, 7)]
    rates = pd.DataFrame(report["rates"]).set_index(["period", "group", "value"])
    own = (table["time"].str.startswith("2026-03") & (table["group"] == "a")).to_numpy()
    expected = false_match_rate(tffair.load(run), table[own], vectors[own])
    assert rates.loc[("2026-03", "a", ""), "fmr"] == pytest.approx(expected)
    assert expected > 0


def test_a_change_is_placed_and_the_proposed_threshold_undoes_it(run, stream, tmp_path, monkeypatch, capsys):
    table, vectors = stream
    vectors, moved = drifted(table, vectors, 0.8)
    np.save(tmp_path / "log.npy", vectors)
    table.to_csv(tmp_path / "log.csv", index=False)
    flags = {"model": run, "embeddings": tmp_path / "log.npy", "data": tmp_path / "log.csv", "out": tmp_path}
    monkeypatch.setattr(sys, "argv", ["tffair", "monitor", *(f"--{k}={v}" for k, v in flags.items())])
    assert run_command() == 3
    printed = capsys.readouterr().out
    assert printed.startswith("Alarm. The FMR is above the target of 1.00%.")
    assert "are not an FNMR" in printed

    report = json.loads((tmp_path / "report.json").read_text())
    worst = report["alarms"][0]
    assert (worst["group"], worst["value"], worst["first_seen"]) == ("b", HOSTILE, "2026-05")
    assert not any(each["group"] == "a" or each["value"] == "north" for each in report["alarms"])
    restored = tffair.load(run, threshold=report["proposed_threshold"])
    assert 0.001 < false_match_rate(restored, table[moved], vectors[moved]) <= 0.01

    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert page.count("<img") == 2
    families = text_string_to_metric_families((tmp_path / "metrics.prom").read_text())
    metrics = {family.name: family.samples for family in families}
    assert metrics["tffair_promise_broken"][0].value == 1
    alarmed = [each.labels for each in metrics["tffair_alarm"] if each.value]
    assert {"group": "b", "column": "camera", "value": HOSTILE} in alarmed

    monkeypatch.setattr(
        sys, "argv", [*sys.argv, f"--threshold={report['proposed_threshold']}", "--since=2026-05"]
    )
    assert run_command() == 0


def test_a_rise_that_stays_within_the_target_is_no_alarm(run, stream):
    table, vectors = stream
    flags = {"model": run, "embeddings": drifted(table, vectors, 0.8)[0], "data": table}
    report = tffair.monitor(**flags, threshold=99)
    assert report["alarms"] == []
    assert {each["kind"] for each in report["rises"]} == {"rising"}


def test_a_target_that_was_missed_from_the_start_is_found_without_groups(run, stream):
    table, vectors = stream
    vectors = vectors + 0.8 * (table["group"] == "b").to_numpy()[:, None] * np.resize([1, -1], 24)
    report = tffair.monitor(model=run, embeddings=vectors, data=table[["identity", "time"]])
    assert report["alarms"][0]["group"].startswith("cluster")
    assert (report["alarms"][0]["kind"], report["alarms"][0]["first_seen"]) == ("exceeds", "2026-01")


def test_people_with_two_accounts_are_listed_and_their_pairs_are_not_counted(run, stream):
    table, vectors = stream
    clean = tffair.monitor(model=run, embeddings=vectors, data=table)
    doubled = table["identity"].isin(["p3", "p8"]) & (table["camera"] == "north")
    table = table.assign(identity=table["identity"].mask(doubled, table["identity"] + "x"))
    report = tffair.monitor(model=run, embeddings=vectors, data=table)
    listed, by_chance = (
        {frozenset([pair["account_a"], pair["account_b"]]) for pair in each["duplicates"]}
        for each in (report, clean)
    )
    assert listed - by_chance == {frozenset(["p3", "p3x"]), frozenset(["p8", "p8x"])}
    assert len(by_chance) <= 1
    assert [each["fmr"] for each in report["rates"]] == pytest.approx(
        [each["fmr"] for each in clean["rates"]]
    )


def test_a_camera_that_makes_many_accounts_alike_is_not_taken_for_duplicates(run, stream, rng):
    table, vectors = stream
    broken = table["identity"].isin([f"p{n}" for n in range(0, 60, 2)]).to_numpy()
    vectors = np.where(broken[:, None], vectors[0] + 0.01 * rng.normal(size=vectors.shape), vectors)
    report = tffair.monitor(model=run, embeddings=vectors, data=table)
    assert report["alarms"][0]["group"] == "a"
    theirs = [each for each in report["duplicates"] if each["account_a"] in set(table["identity"][broken])]
    assert [each["set_aside"] for each in theirs] == [False] * 435


def test_refusals_and_retries_are_counted_among_all_attempts(run, stream, tmp_path):
    table, vectors = stream
    first = table.iloc[0]
    more = [
        {**first, "path": "late", "time": "2026-01-01T08:01:30Z", "reason": "too_dark"},
        {**first, "path": "soon", "time": "2026-01-01T09:00:20+01:00"},
    ]
    paths = table["path"].to_numpy(str)
    np.savez(tmp_path / "log", embedding=vectors, path=paths, refused=["soon"], reason=["no_face"])
    log = pd.concat([pd.DataFrame(more), table.assign(reason="accepted")])
    report = tffair.monitor(model=run, embeddings=tmp_path / "log.npz", data=log)
    assert report["refusals"] == {"too_dark": 1, "no_face": 1}
    january = report["rates"][0]
    assert (january["attempts"], january["refusal_rate"], january["retry_rate"]) == (242, 2 / 242, 1 / 242)


def test_forty_cameras_are_monitored_but_not_measurements_or_peoples_traits(run, stream):
    table, vectors = stream
    number = table.index.to_numpy()
    table = table.assign(group="all", time=1, camera=number % 40, blur=number % 40 / 50, born=number // 36)
    report = tffair.monitor(model=run, embeddings=vectors, data=table)
    assert {each["column"] for each in report["rates"]} == {"", "camera"}


def test_a_large_log_is_sampled(run, stream, monkeypatch):
    monkeypatch.setattr(false_matches, "MOST_IMAGES", 100)
    monkeypatch.setattr("tffair.deploy.monitor.accounts.MOST_ACCOUNTS", 100)
    table, vectors = stream
    report = tffair.monitor(model=run, embeddings=drifted(table, vectors, 0.8)[0], data=table)
    assert max(each["pairs"] for each in report["rates"]) <= 100 * 99 // 2
    assert report["note_codes"] == ["sampled_accounts"]
    assert report["alarms"]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda table: table.drop(columns="time"), {}, "no column named time"),
        (lambda table: table.assign(time="03/04/2026"), {}, "--date_order=dmy"),
        (lambda table: table.assign(time="07:30"), {}, "--columns=date:YOURS"),
        (lambda table: table, {"by": "site"}, "--by=site is not among"),
        (lambda table: table, {"since": "2027-01-01"}, "no attempt since"),
        (lambda table: table, {"since": "3"}, "as the log's times are"),
        (lambda table: table.assign(time=table.index % 1200), {}, "the limit is 1,000"),
        (lambda table: table[:5], {}, "do not match"),
    ],
)
def test_a_log_that_cannot_be_judged_is_refused(run, stream, change, flags, message):
    table, vectors = stream
    with pytest.raises(InputError, match=message):
        tffair.monitor(model=run, embeddings=vectors, data=change(table), **flags)


@pytest.mark.parametrize("attempts", [1, 12])
def test_a_log_of_one_person_is_refused(run, stream, attempts):
    table, vectors = stream
    with pytest.raises(InputError, match="two accounts or more"):
        tffair.monitor(model=run, embeddings=vectors[:attempts], data=table[:attempts])


@pytest.mark.parametrize(
    ("cells", "unit", "names"),
    [
        (["2026-01-31 23:30:00-02:00", "2026-02-01", "20260202"], "day", ["2026-02-01", "2026-02-02"]),
        (["1767225600", "1769904000.5"], "month", ["2026-01", "2026-02"]),
        (["1767225600000", "1769904000000"], "month", ["2026-01", "2026-02"]),
        (["10", "2", "1"], "period", ["period 1", "period 2", "period 10"]),
        (
            [f"2026-03-{day:02}" for day in (2, 8, 9, 16, 23)],
            "week",
            [f"2026-03-{n:02}" for n in (2, 9, 16, 23)],
        ),
    ],
)
def test_times_as_logs_write_them(cells, unit, names):
    times, _, _ = read_log_times("log", pd.DataFrame({"time": cells}))
    periods = periods_of(times, "day" if unit == "day" else None)
    assert (periods.unit, periods.names) == (unit, names)


def rates_of(rng, people, size, chances):
    first, second = np.nonzero(people[:, None] < people)
    counted = rng.random(len(first)) < chances[people[first], people[second]]
    return IdentityPairRates.of(people, first[counted], second[counted], size)


def test_the_variance_of_a_rise_is_that_of_its_formula(rng):
    from scipy import stats

    chances = np.full((30, 30), 0.1)
    now = rates_of(rng, rng.integers(5, 30, 70), 30, 2 * chances)
    before = rates_of(rng, rng.integers(0, 25, 90), 30, chances)
    residuals = np.zeros((30, 30))
    rates = []
    for sign, own in ((1, now), (-1, before)):
        pairs = tuple(np.array(list(itertools.combinations(np.flatnonzero(own.present), 2))).T)
        shares = own.shares.toarray()[pairs]
        rates.append(shares.mean())
        residuals[pairs] += sign * (shares - shares.mean()) / len(shares) / shares.mean() ** 0.5
    squares = np.sum(residuals**2)
    variance = max(np.sum((residuals + residuals.T).sum(axis=1) ** 2) - squares, squares)
    degrees = min(now.present.sum(), before.present.sum()) - 1
    expected = stats.t.sf(2 * (rates[0] ** 0.5 - rates[1] ** 0.5) / variance**0.5, degrees)
    assert rise(now, before) == pytest.approx((rates[0] / rates[1], expected))


@pytest.mark.parametrize("newcomers", [0, 60])
def test_noise_seldom_looks_like_a_rise_whether_or_not_the_people_change(rng, newcomers):
    chances = []
    for _ in range(300):
        likeness = rng.gamma(2, 0.07, 120)
        alike = np.outer(likeness, likeness)
        windows = [rng.integers(start, start + 60, 150) for start in (newcomers, 0)]
        chances.append(rise(*(rates_of(rng, people, 120, alike) for people in windows)).p_value)
    assert 0.015 < np.mean(np.array(chances) < 0.05) < 0.085
