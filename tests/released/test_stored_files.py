"""What commit 1943c74 stored opens whole, and gives the stored values. write_examples_1.py made the files.

The tolerances allow for another processor's rounding.
"""

import json
import tarfile
import typing
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.data.report_schema import Report
from tffair.inference.metadata import ExportMetadata
from tffair.methods.dal.diagnostics import DalSection
from tffair.methods.gac.method import GacSection
from tffair.methods.gac.routing import ClassifierSection
from tffair.methods.rlrbn.policy import PolicyFile, SavedPolicy
from tffair.methods.rlrbn.section import RlRbnSection
from tffair.training import loop
from tffair.training.config import RunConfig
from tffair.training.run_folder import RunFolder


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Unpacks the examples in the working folder, and returns the flags that made them."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("commands.json")


def read(file):
    return json.loads(Path(file).read_text())


def leaves(part, key=""):
    if not isinstance(part, dict | list | tuple):
        return {key: part}
    inner = part.items() if isinstance(part, dict) else enumerate(part)
    return {path: leaf for name, value in inner for path, leaf in leaves(value, f"{key}/{name}").items()}


def assert_keeps(found, stored, tolerance):
    """Every stored key keeps its value. Notes are prose, and a score may cross into the next bin.

    Intervals and FairCal only keep their keys: the first release's were wrong for uneven counts of images.
    """
    found = leaves(found)
    for key, value in leaves(stored).items():
        if "interval/" in key or "/faircal/" in key:
            assert key in found
        elif "/notes/" not in key:
            slack = 2 if "/distributions/" in key else tolerance
            is_number = type(value) in (int, float)
            assert found[key] == (pytest.approx(value, abs=slack, rel=tolerance) if is_number else value), key


def assert_same_embeddings(model, stored):
    found = tffair.embed(model=model, data="faces/labels.csv")
    with np.load(stored) as wanted:
        np.testing.assert_allclose(found["embedding"], wanted["embedding"], atol=1e-5)
        assert all((found[key] == wanted[key]).all() for key in ("path", "split"))


def test_a_finished_run_is_left_alone_and_exports_the_same_encoder(released, optimised):
    assert tffair.train(out="finished", **released["train"]) == read("finished/report.json")
    version = tffair.export(run="finished", out="versions")
    assert version == Path("versions/2")
    assert_same_embeddings(version, "embeddings.npz")
    ours, theirs = (read(f"versions/{number}/assets.extra/tffair.json") for number in (2, 1))
    assert_keeps(ours, {**theirs, "tffair": tffair.__version__}, 0)


@pytest.mark.long
def test_an_interrupted_run_resumes_to_the_same_weights_and_report(released, optimised, saved_state):
    report = tffair.train(out="interrupted", **released["train"])
    found, wanted = saved_state(Path("interrupted")), saved_state(Path("finished"))
    assert found.keys() == wanted.keys()
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5, rtol=1e-4, err_msg=name)
    histories = (
        pd.read_csv(f"{run}/history.csv").drop(columns="images_per_second")
        for run in ("interrupted", "finished")
    )
    pd.testing.assert_frame_equal(*histories, atol=1e-4)
    stored = read("finished/report.json")
    for part in (report, report["known_groups"]):
        part["operating_points"] = part["all_pairs_points"]
    at_other_thresholds = ("/notes/", "/post_hoc/")
    kept = {key for key in leaves(stored) if not any(each in key for each in at_other_thresholds)}
    assert kept <= leaves(report).keys()
    assert stored["post_hoc"].keys() == report["post_hoc"].keys()
    assert_keeps(report, {key: stored[key] for key in ("model", "data", "training", "gac", "rlrbn")}, 1e-3)


def test_an_interrupted_search_resumes_to_the_same_policy(released):
    assert not Path("searching/policy").exists()
    with mock.patch.object(loop, "fit", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        tffair.train(out="searching", **released["train"])
    for name in ("probes.json", "transitions.json"):
        assert_keeps(read(f"searching/search/{name}"), read(f"finished/search/{name}"), 1e-4)
    assert SavedPolicy(Path("searching/policy")).table() == SavedPolicy(Path("policy")).table()


@pytest.mark.parametrize("name", ["of-export", "of-embeddings"])
def test_stored_exports_and_embeddings_give_their_stored_reports(released, name):
    report = tffair.evaluate(**released["evaluate"][name], post_hoc=True)
    stored = read(f"{name}/report.json")
    # The gate now compares a group with the others, so it finds every failure that it found, and more.
    failures = [(each["group"], each["measure"]) for each in stored["gate"].pop("failures")]
    assert set(failures) <= {(each["group"], each["measure"]) for each in report["gate"]["failures"]}
    assert_keeps(report, stored, 1e-4)


@pytest.mark.long
def test_a_sweep_keeps_its_runs_and_its_summary(released):
    """One of its runs started from the other and reused the policy, so both fingerprints must still match."""
    stored = pd.read_csv("sweep/summary.csv")
    assert [run["state"] for run in tffair.sweep(spec="spec.toml", out="sweep")["runs"]] == ["finished"] * 2
    now = stored[["setting", "figure"]].merge(pd.read_csv("sweep/summary.csv"))
    pd.testing.assert_frame_equal(now[stored.columns], stored)
    assert_same_embeddings("sweep/plain-seed0", "plain.npz")


@pytest.mark.parametrize("damage", ["saved_model.pb", "variables/variables.index", "policy.json"])
def test_a_damaged_policy_of_format_1_is_named(released, damage):
    Path("policy", damage).write_text(json.dumps({"format": 1}))
    with pytest.raises(tffair.InputError, match="is damaged"):
        SavedPolicy(Path("policy"))


def assert_has_type(value, kind, where):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        fields = typing.get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= fields.keys(), where
        for key, inner in value.items():
            assert_has_type(inner, fields[key], f"{where}/{key}")
    elif isinstance(value, dict | list) and arguments:
        assert isinstance(value, origin), where
        for inner in value.values() if isinstance(value, dict) else value:
            assert_has_type(inner, arguments[-1], where)
    elif origin is typing.Literal:
        assert value in arguments, where
    elif kind is not typing.Any:
        assert isinstance(value, int | float if kind is float else kind), where


def test_the_declared_types_describe_stored_and_new_files(released, all_methods_run):
    sections = {
        "dal": DalSection,
        "gac": GacSection,
        "group_classifier": ClassifierSection,
        "rlrbn": RlRbnSection,
    }
    for run in (Path("finished"), all_methods_run):
        report = read(run / "report.json")
        for key, kind in sections.items():
            assert_has_type(report.pop(key), kind, key)
        assert_has_type(report, Report, "report")
        assert_has_type(read(run / "config.json"), RunConfig, "config")
        assert_has_type(read(run / "policy/policy.json"), PolicyFile, "policy")
        assert_has_type(read(run / "encoder/assets.extra/tffair.json"), ExportMetadata, "export")
    for name in released["evaluate"]:
        assert_has_type(read(f"{name}/report.json"), Report, name)


@pytest.mark.parametrize(
    ("layout", "reading"), [("folder of groups", ("group/person", None)), ("RecordIO", (None, ""))]
)
def test_a_run_reads_its_data_as_its_release_did(released, layout, reading):
    config = read("finished/config.json")
    config["data"].update(layout=layout, train={"images": 5, "without_group": 5})
    Path("finished/config.json").write_text(json.dumps(config))
    found = RunFolder(Path("finished")).recipe().reading
    assert (found.layout, found.labels) == reading
