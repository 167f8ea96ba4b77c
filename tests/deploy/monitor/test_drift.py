"""Changes in a log's faces, and the one command that fits a run to them."""

import numpy as np
import pytest

import tffair
from tests.deploy.monitor.logs import HOSTILE, drifted, gauge
from tests.deploy.monitor.test_monitor import false_match_rate
from tffair import InputError
from tffair.audit.pages.summary import summarise_debiasing
from tffair.deploy.monitor import wording

pytestmark = pytest.mark.usefixtures("without_pages")


def at_one_camera_in_june(table):
    return ((table["time"] >= "2026-06") & (table["camera"] == HOSTILE)).to_numpy()


def places(report, kind):
    return {(each["value"], each["period"]) for each in report["drifts"] if each["kind"] == kind}


def test_an_unchanged_stream_has_no_drift(run, stream):
    report = tffair.monitor(model=run, embeddings=stream[1], data=stream[0])
    assert (report["drifts"], report["refit_flags"]) == ([], None)
    assert not any(gauge(report, "unfamiliar").values())


def test_a_camera_that_loses_its_genuine_users_is_noticed_without_a_false_match(run, stream, rng):
    table, vectors = stream
    noisy = vectors + at_one_camera_in_june(table)[:, None] * rng.normal(0, 0.7, vectors.shape)
    report = tffair.monitor(model=run, embeddings=noisy, data=table)
    assert report["alarms"] == []
    assert places(report, "own_scores_fell") - {("", "2026-06")} == {(HOSTILE, "2026-06")}
    assert gauge(report, "own_scores_fell")["a", HOSTILE] == 1
    assert "genuine scores have fallen" in " ".join(wording.findings(report))


def test_faces_unlike_the_fitted_ones_are_noticed(run, stream, rng):
    table, vectors = stream
    least_used = tffair.load(run).model.profile.axes[:, 0]
    sizes = at_one_camera_in_june(table) * rng.choice([-3.5, 3.5], len(table))
    moved = vectors + np.outer(sizes, least_used / np.linalg.norm(least_used))
    report = tffair.monitor(model=run, embeddings=moved, data=table)
    assert places(report, "unfamiliar") - {("", "2026-06")} == {(HOSTILE, "2026-06")}
    assert report["refit_flags"][0] == "--since=2026-06-01"


def test_the_command_that_an_alarm_names_restores_the_target_for_new_people(run, stream, planted, tmp_path):
    table, vectors = stream
    log = {"embeddings": drifted(table, vectors, 0.8)[0], "data": table}
    report = tffair.monitor(model=run, **log)
    assert "--since=2026-05-01 --group_by=group,camera" in wording.findings(report)[-1]
    flags = dict(flag.removeprefix("--").split("=") for flag in report["refit_flags"])
    refitted = tffair.debias(model=run, **log, **flags, out=tmp_path / "new")
    assert "fitted_on_a_log" in refitted["note_codes"]
    assert refitted["operating_points"][0].get("fnmr") is None
    assert "do_not_deploy" not in refitted
    assert refitted["operating_points"][0]["target_fmr"] == 0.01

    in_service = refitted["before"]["operating_points"][0]
    assert in_service["threshold"] == tffair.load(run).threshold
    assert max(group["fmr"] for group in in_service["groups"].values()) > 0.02
    assert "own pairs of attempts that are rejected" in " ".join(summarise_debiasing(refitted))

    others, moved = drifted(table, planted(people=120, images=12, seed=6)[1], 0.8)
    before, after = (
        false_match_rate(tffair.load(each), table[moved], others[moved]) for each in (run, tmp_path / "new")
    )
    assert before > 0.02 and 0.0005 < after < 0.0125
    assert tffair.monitor(model=tmp_path / "new", **log, since=flags["since"])["alarms"] == []


def test_a_run_that_would_lock_everyone_out_must_not_be_deployed(run, stream, tmp_path, rng):
    """One camera gives nearly the same vector for every face, and the remedy is not allowed to tell."""
    table, vectors = stream
    is_broken = (table["camera"] == HOSTILE).to_numpy()[:, None]
    vectors = np.where(is_broken, vectors[0] + 0.1 * rng.normal(size=vectors.shape), vectors)
    flags = {"group_by": "camera", "remedies": "centre"}
    report = tffair.debias(model=run, embeddings=vectors, data=table, out=tmp_path / "new", **flags)
    north = report["debias"]["own_account"]["north"]
    assert north["before"] < 0.3 and north["after"] > 0.9
    assert "repair the camera" in " ".join(report["do_not_deploy"])


def test_since_needs_a_log(planted, tmp_path):
    table, vectors = planted()
    with pytest.raises(InputError, match="--since is for a log"):
        tffair.debias(embeddings=vectors, data=table, metric="cosine", since="2026-05", out=tmp_path / "run")
