"""Encoders by name, from the Hub and from insightface's packs, and the comparison of several."""

import json
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

import tffair
from tests.debiasing.blots import WEIGHTS, photographs
from tests.images.test_detectors import yunet_with_one_face
from tffair import storage
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.named_models import PUBLISHED

pytestmark = pytest.mark.library

CROPS = {"aligned": True, "guards": False}
FACES = synthetic_faces(2, 2)


def save_pooling(file, side=112, scales=False):
    """An encoder whose vector is the image at 8 by 8. One that `scales` takes grey levels, as MXNet's do."""
    nodes = [helper.make_node("Identity", ["data"], ["scaled"])]
    if scales:
        nodes = [
            helper.make_node("Sub", ["data", "middle"], ["centred"], name="_minusscalar0"),
            helper.make_node("Mul", ["centred", "factor"], ["scaled"], name="_mulscalar0"),
        ]
    window = [side // 8] * 2
    nodes.append(helper.make_node("AveragePool", ["scaled"], ["pooled"], kernel_shape=window, strides=window))
    nodes.append(helper.make_node("Flatten", ["pooled"], ["fc1"]))
    constants = {"middle": 127.5, "factor": 1 / 127.5}
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, [1, 3, side, side])],
        [helper.make_tensor_value_info("fc1", TensorProto.FLOAT, [1, 192])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), file)
    return file


def pooled_cosines():
    vectors = (np.array(FACES) / 127.5 - 1).reshape(4, 8, 14, 8, 14, 3).mean(axis=(2, 4)).reshape(4, -1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors[0]


@pytest.mark.parametrize(("name", "scales"), [("sface", True), ("auraface", False)])
def test_a_named_model_is_fetched_once_with_its_licence_and_fed_rightly(
    name, scales, hub, tmp_path, monkeypatch, capsys
):
    pinned = PUBLISHED[name].file
    hub.address = f"/{pinned.repository}/resolve/{pinned.revision}/{pinned.name}"
    with pytest.raises(tffair.InputError, match=r"could not be downloaded.*403.*put it at"):
        tffair.load(name)
    hub.content = save_pooling(tmp_path / "a.onnx", scales=scales).read_bytes()
    with pytest.raises(tffair.InputError, match="not have the expected digest"):
        tffair.load(name)
    capsys.readouterr()

    known = PUBLISHED[name]._replace(file=pinned._replace(sha256=storage.digest([hub.content])))
    monkeypatch.setitem(PUBLISHED, name, known)
    for is_first in (True, False):
        model = tffair.load(name, threshold=0.5, input_check=False, **CROPS)
        np.testing.assert_allclose(model.score(FACES[0], FACES), pooled_cosines(), atol=1e-4)
        printed = capsys.readouterr().err
        assert "Apache 2.0" in printed if is_first else printed == ""
        hub.content = None
    assert all("Authorization" not in headers for _, headers in hub.requests)
    with pytest.raises(tffair.InputError, match="`input_std` does not apply"):
        tffair.load(name, input_std=255, input_check=False)


def test_any_file_on_the_hub_is_a_model(hub, tmp_path):
    hub.content = save_pooling(tmp_path / "a.onnx").read_bytes()
    for address, path in {"o/r/onnx/a.onnx": "main/onnx/a.onnx", "o/r@v2/a.onnx": "v2/a.onnx"}.items():
        hub.address = f"/o/r/resolve/{path}"
        model = tffair.load(f"hf://{address}", input_check=False, **CROPS)
        np.testing.assert_allclose(model.score(FACES[0], FACES), pooled_cosines(), atol=1e-4)
        assert model.model.name == f"hf://{address}"
    with pytest.raises(tffair.InputError, match="OWNER/REPO/FILE"):
        tffair.load("hf://o/r")


def test_a_file_of_the_same_name_comes_before_a_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sface").mkdir()
    with pytest.raises(tffair.InputError, match="neither a run folder"):
        tffair.load("sface")


def pack(folder, scales=False):
    """With the other networks that buffalo_l has."""
    folder.mkdir(parents=True)
    save_pooling(folder / "w600k.onnx", scales=scales)
    save_pooling(folder / "2d106det.onnx", side=192)
    save_pooling(folder / "genderage.onnx", side=96)
    yunet_with_one_face(folder / "det.onnx")
    return folder


@pytest.mark.parametrize(("place", "scales"), [("buffalo", False), ("buffalo/buffalo", True)])
def test_a_pack_brings_its_encoder_its_metric_and_its_detector(place, scales, tmp_path, monkeypatch):
    pack(tmp_path / place, scales)
    monkeypatch.setenv("TFFAIR_DETECTOR", "missing.onnx")
    model = tffair.load(tmp_path / "buffalo", threshold=0.5, input_check=False, **CROPS)
    np.testing.assert_allclose(model.score(FACES[0], FACES), pooled_cosines(), atol=1e-4)
    model = tffair.load(tmp_path / "buffalo", input_check=False)
    assert model.faces(np.zeros((64, 64, 3), np.uint8)) == []


def test_a_packs_manifest_decides_and_without_one_two_encoders_are_asked_about(tmp_path):
    folder = pack(tmp_path / "raccoon")
    save_pooling(folder / "other.onnx", scales=True)
    with pytest.raises(tffair.InputError, match=r"several encoders.*other\.onnx, w600k\.onnx"):
        tffair.load(folder)
    tasks = {
        "recognition": {"file": "other.onnx", "preprocessing": "embedded"},
        "detection": {"file": "det.onnx"},
    }
    (folder / "manifest.json").write_text(json.dumps({"manifest_version": 2, "tasks": tasks}))
    model = tffair.load(folder, input_check=False, **CROPS)
    np.testing.assert_allclose(model.score(FACES[0], FACES), pooled_cosines(), atol=1e-4)


@pytest.mark.slow
def test_a_packs_run_and_its_server_keep_the_detector(site, tmp_path, monkeypatch, without_pages):
    monkeypatch.setenv("TFFAIR_DETECTOR", "missing.onnx")
    folder = pack(tmp_path / "buffalo")
    detector = (folder / "det.onnx").read_bytes()
    flags = {"fmr": 0.01, "remedies": "centre", "input_check": False}
    tffair.debias(model=folder, data=site / "photos", out=tmp_path / "run", **flags, **CROPS)
    shutil.rmtree(folder)
    served = tffair.export(run=tmp_path / "run", format="server", out=tmp_path / "served", force=True)
    assert (served / "detector.onnx").read_bytes() == detector
    assert tffair.load(tmp_path / "run", force=True).faces(np.zeros((64, 64, 3), np.uint8)) == []


@pytest.mark.slow
def test_encoders_and_runs_are_ranked_by_the_worst_groups_fnmr(site, tmp_path, capsys, without_pages):
    weak = onnx.load(site / "a.onnx")
    weak.graph.initializer[0].CopyFrom(numpy_helper.from_array(WEIGHTS[:, :10].copy(), "w"))
    weak.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 10
    onnx.save(weak, tmp_path / "weak.onnx")
    models = [tmp_path / "weak.onnx", site / "run"]
    flags = {"fmr": 0.01, "names": "weak,ours", "verbose": True, **CROPS}
    table = tffair.compare(model=models, data=site / "photos", out=tmp_path / "out", **flags)

    assert table["model"].tolist() == ["ours", "weak"]
    assert table["worst_fnmr_high"][0] < table["worst_fnmr_low"][1]
    for row in table.itertuples():
        report = json.loads((tmp_path / "out" / row.run / "report.json").read_text())
        assert row.worst_fnmr == max(
            each["fnmr"] for each in report["operating_points"][0]["groups"].values()
        )
        assert row.milliseconds > 0
    assert pd.read_csv(tmp_path / "out/comparison.csv")["model"].tolist() == ["ours", "weak"]
    printed = capsys.readouterr().out
    assert "Note on weak: " in printed and "--metric=euclidean" in table["notes"][1]
    assert "ours rejects the fewest. Its run is" in printed and "FMR before" not in printed
    assert tffair.load(table["run"][0], **CROPS).verify(*photographs(1, seed=5)[:2]).all()


def test_a_comparison_without_identities_is_refused_before_any_work(site, tmp_path):
    files = sorted((site / "photos").glob("*.png"))
    with pytest.raises(tffair.InputError, match="8 named people"):
        tffair.compare(model="sface,auraface", data=files, out=tmp_path / "out")
