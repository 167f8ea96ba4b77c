import json

import numpy as np
import pandas as pd
import pytest

import tffair
from tests.deploy.monitor.logs import HOSTILE, gauge
from tffair.deploy.monitor import wording
from tffair.errors import InputError


def as_cells(vectors, refused, empty):
    return [
        empty if is_refused else json.dumps(row.tolist())
        for row, is_refused in zip(vectors, refused, strict=True)
    ]


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("zeros", "no_face"),
        ("zeros", None),
        ("nan", "['no_face']"),
        ("paths", "no_face"),
        ("paths", None),
        ("empty cell", "no_face"),
        ("empty cell", None),
        ("null cell", None),
    ],
)
def test_the_servers_reply_to_a_refused_face_is_a_refusal(run, stream, tmp_path, form, reason):
    table, vectors = stream
    refused = np.isin(table.index, [0, 500, 1439])
    clean = tffair.monitor(model=run, embeddings=vectors[~refused], data=table[~refused])
    if reason:
        table = table.assign(reason=np.where(refused, reason, reason.replace("no_face", "")))
    given = np.where(refused[:, None], np.nan if form == "nan" else 0, vectors)
    if form == "paths":
        np.savez(tmp_path / "log", embedding=given[::-1], path=table["path"].to_numpy(str)[::-1])
        given = tmp_path / "log.npz"
    elif form.endswith("cell"):
        cells = as_cells(vectors, refused, "" if form == "empty cell" else "NULL")
        given = tmp_path / "log.csv"
        table.drop(columns="path").assign(embedding=cells).to_csv(given, index=False)
        table = given
    report = tffair.monitor(model=run, embeddings=given, data=table)
    assert (report["attempts"], report["notes"]) == (1440, [])
    assert report["refusals"] == {"no_face" if reason else "no_embedding": 3}
    assert [each["fmr"] for each in report["rates"]] == [each["fmr"] for each in clean["rates"]]


def test_embeddings_may_leave_out_the_attempts_that_have_a_reason(run, stream):
    table, vectors = stream
    table = table.assign(reason=np.where(table.index < 5, "too_dark", "None"))
    assert tffair.monitor(model=run, embeddings=vectors[5:], data=table)["refusals"] == {"too_dark": 5}


def test_a_refused_attempt_needs_no_path(run, stream):
    table, vectors = stream
    refused = table.index < 5
    saved = {"embedding": vectors[5:], "path": table["path"].to_numpy(str)[5:]}
    table = table.assign(reason=np.where(refused, "too_dark", ""), path=table["path"].mask(refused, ""))
    assert tffair.monitor(model=run, embeddings=saved, data=table)["refusals"] == {"too_dark": 5}


def test_a_log_of_refusals_alone_is_refused(run, stream):
    table, vectors = stream
    with pytest.raises(InputError, match="is empty or all zeros"):
        tffair.monitor(model=run, embeddings=0 * vectors, data=table)


def test_one_groups_refusals_are_shown_everywhere(run, planted, tmp_path, capsys):
    table, vectors = planted(people=600, images=2, seed=5)
    refused = (table["group"] == "b").to_numpy() & (np.arange(1200) % 4 == 3) & (np.arange(1200) < 112)
    groups = table["group"].replace("b", HOSTILE).mask(refused, "")
    table = table[["identity"]].assign(group=groups, time="2026-03-01")
    report = tffair.monitor(model=run, embeddings=vectors * ~refused[:, None], data=table, out=tmp_path)

    (own,) = (each for each in report["rates"] if each["group"] == HOSTILE)
    assert own["refusal_rate"] == 28 / 600
    assert (own["refusal_rate_low"], own["refusal_rate_high"]) == pytest.approx((0.0325, 0.0667), abs=0.001)
    assert {(each["group"], each["measure"]) for each in report["disparities"]} == {(HOSTILE, "refusal_rate")}
    rates = (
        f"4.67% ({own['refusal_rate_low']:.2%} to {own['refusal_rate_high']:.2%}), a 0.00% (0.00% to 1.27%)."
    )
    assert f"{HOSTILE} {rates} Significantly above the others: {HOSTILE}." in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert rates in page
    assert "<b>" not in page
    assert gauge(report, "refusal_rate_low")[HOSTILE, ""] == own["refusal_rate_low"]
    assert gauge(report, "refusal_disparity") == {("", ""): 0, ("a", ""): 0, (HOSTILE, ""): 1}
    assert json.loads((tmp_path / "report.json").read_text())["disparities"] == report["disparities"]
    assert pd.read_csv(tmp_path / "rates.csv")["refusal_rate_high"].max() == pytest.approx(
        own["refusal_rate_high"]
    )


def test_one_persons_many_refusals_are_no_disparity(run, stream):
    table, vectors = stream
    report = tffair.monitor(
        model=run, embeddings=vectors * (table[["identity"]] != "p1").to_numpy(), data=table
    )
    assert (sum(report["refusals"].values()), report["disparities"]) == (12, [])


def test_one_cameras_retries_are_named(run, stream):
    table, vectors = stream
    again = (table["camera"] == "north").to_numpy()
    table = table.drop(columns="path")
    retries = table[again].assign(time=table["time"][again].str.replace(":00Z", ":20Z"))
    report = tffair.monitor(
        model=run, embeddings=np.vstack([vectors, vectors[again]]), data=pd.concat([table, retries])
    )
    (sentence,) = (
        each for each in wording.summary(report) if each.startswith("Retries by camera in 2026-06")
    )
    assert "north 50.00%" in sentence
    assert sentence.endswith("Significantly above the others: north.")


def test_a_period_of_refusals_shows_them_and_keeps_the_last_fmr(run, stream):
    table, vectors = stream
    is_earlier = (table["time"] < "2026-06").to_numpy()
    earlier = tffair.monitor(model=run, embeddings=vectors[is_earlier], data=table[is_earlier])
    report = tffair.monitor(model=run, embeddings=vectors * is_earlier[:, None], data=table)
    assert gauge(report, "refusal_rate")["", ""] == 1
    assert gauge(report, "fmr") == gauge(earlier, "fmr") != {}
