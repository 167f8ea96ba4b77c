"""What commit 4f72460 stored opens whole, and gives the stored values. write_examples_2.py made the files."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tffair
from tests.released.test_stored_files import assert_keeps, read

with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as _archive:
    COMMANDS = json.load(_archive.extractfile("./commands.json"))
MODELS = list(dict.fromkeys(each["flags"]["model"] for each in COMMANDS["verify"]))
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2")
    with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "copy"))


def assert_decides_as_stored(model, stored_model):
    for each in (each for each in COMMANDS["verify"] if each["flags"]["model"] == stored_model):
        # This export does not record that its encoder takes crops so tiny.
        tiny = {"align": False, "guards": False} if model == "fair-versions/1" else {}
        found, stored = tffair.verify(**{**each["flags"], "model": model, **tiny}), each["result"]
        assert (found["threshold"], found["decision"]) == (stored["threshold"], stored["decision"])
        assert found["score"] == pytest.approx(stored["score"], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_every_run_and_export_keeps_its_threshold_and_its_scores(model):
    assert_decides_as_stored(model, model)


@pytest.mark.parametrize("run", ["tuned", "fair-onnx", "fair-adapter"])
def test_a_new_export_of_a_stored_run_decides_as_the_run_did(run):
    assert_decides_as_stored(tffair.export(run=run, out="new"), run)


def test_a_finished_run_is_left_alone_and_gets_new_thresholds_without_its_report():
    flags = COMMANDS["train"]["adapter"]
    assert tffair.train(out="adapter", **flags) == read("adapter/report.json")
    page = Path("adapter/report.html").read_text()
    Path("adapter/report.json").unlink()
    point = tffair.train(out="adapter", **flags)["operating_points"][0]
    assert (point["threshold"], point["confidence"]) == (tffair.load("adapter").threshold, 0.8)
    assert Path("adapter/report.kept-1.html").read_text() == page


@pytest.mark.long
def test_an_interrupted_run_resumes_to_the_same_weights(optimised, saved_state):
    report = tffair.train(out="interrupted", **COMMANDS["train"]["tuned"])
    found, wanted = saved_state(Path("interrupted")), saved_state(Path("tuned"))
    assert found.keys() == wanted.keys()
    for name, value in wanted.items():
        np.testing.assert_allclose(
            found[name], value, atol=2e-4, rtol=1e-3, err_msg=name
        )  # Adam magnifies rounding.
    stored = read("tuned/report.json")
    assert report["tuning"]["kept_epoch"] == stored["tuning"]["kept_epoch"]
    assert_keeps(report["all_pairs_points"], stored["operating_points"], 1e-2)


@pytest.mark.parametrize("file", COMMANDS["embed"])
def test_stored_embeddings_are_still_what_their_model_gives(file):
    found = tffair.embed(data="faces/labels.csv", **COMMANDS["embed"][file])
    with np.load(file) as stored:
        for name in set(stored) - {"format", "synthetic"}:
            if stored[name].dtype.kind == "f":
                np.testing.assert_allclose(found[name], stored[name], atol=1e-3, rtol=1e-3)
            else:
                assert (found[name] == stored[name]).all()


@pytest.mark.parametrize("name", COMMANDS["evaluate"])
def test_stored_files_give_their_stored_reports(name):
    stored = read(f"{name}/report.json")
    for report in (stored, *(other["report"] for other in stored.get("comparisons", ()))):
        del report["about"]["date"], report["about"]["tffair"]
    assert_keeps(tffair.evaluate(**COMMANDS["evaluate"][name], post_hoc=True), stored, 1e-3)


def test_stored_vectors_give_the_stored_candidates():
    found = tffair.search(gallery="fair.npz", probes="fair.npz", threshold=1.0)["candidates"]
    pd.testing.assert_frame_equal(found, pd.read_csv("candidates.csv"), check_dtype=False, atol=1e-3)


@pytest.mark.long
def test_a_prepared_folder_and_a_sweep_resume():
    labels = Path("prepared/labels.csv").read_text()
    assert tffair.prepare(**COMMANDS["prepare"])["images"] == 4
    assert Path("prepared/labels.csv").read_text() == labels
    summary = pd.read_csv("sweep/summary.csv")
    assert [run["state"] for run in tffair.sweep(spec="spec.toml", out="sweep")["runs"]] == ["finished"]
    pd.testing.assert_frame_equal(pd.read_csv("sweep/summary.csv"), summary)
    Path("sweep/summary.csv").write_text("reviewed")
    with pytest.raises(tffair.InputError, match="has changed since"):
        tffair.sweep(spec="spec.toml", out="sweep")


def test_a_stored_debias_run_is_held_to_its_own_files_and_verdict():
    shutil.copyfile("trained.onnx", "fair-onnx/encoder.onnx")
    with pytest.raises(tffair.InputError, match="digest differs"):
        tffair.load("fair-onnx")

    record = read("fair-known/debias.json")
    record["system"]["threshold"] += 1
    Path("fair-known/debias.json").write_text(json.dumps(record))
    with pytest.raises(tffair.InputError, match="threshold differs"):
        tffair.load("fair-known")

    report = read("fair-adapter/report.json")
    point = report["operating_points"][0]
    group = next(iter(point["groups"]))
    report["debias"]["gap"] |= {"verdict": "opened", "group": group}
    point["groups"][group]["fmr"] = 2 * point["target_fmr"] * report["debias"]["max_ratio"]
    Path("fair-adapter/report.json").write_text(json.dumps(report))
    with pytest.raises(tffair.InputError, match="Do not deploy it"):
        tffair.export(run="fair-adapter", out="new")
