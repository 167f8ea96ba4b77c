"""An ONNX encoder runs in the fastest way that gives its own vectors."""

import concurrent.futures
import ctypes.util
import multiprocessing
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.spatial.distance import pdist

import tffair
from tests.leaks.tracing import trace
from tests.models.onnx_graphs import Graph, iresnet
from tffair.inference import openvino_networks, runtimes
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.feeding import Feed
from tffair.inference.onnx_models import OnnxGraph
from tffair.inference.opening import open_model
from tffair.inference.settings import ModelSettings

PRECISIONS = openvino_networks.precisions()
pytestmark = pytest.mark.skipif(not PRECISIONS, reason="OpenVINO is for x86 processors.")
FACES = synthetic_faces(6, 2)


@pytest.fixture(autouse=True)
def _small_networks_are_compiled(monkeypatch):
    monkeypatch.setattr(runtimes, "SMALLEST_COMPILED", 0)


def encoder_of(file, **flags):
    return open_model(file, ModelSettings.from_flags({"input_check": False, **flags})).encoder


def by_onnx_runtime(file):
    session = onnxruntime.InferenceSession(file)
    return np.vstack([session.run(None, {"image": Feed.as_insightface((20, 20))([f])})[0] for f in FACES])


@pytest.mark.parametrize("batch", ["N", 1])
def test_each_precision_stays_within_its_limit(tmp_path, batch):
    file = iresnet(Graph(batch=batch)).save(tmp_path / "m.onnx")
    expected = by_onnx_runtime(file)
    for flags, runtime, limit in [
        ({}, f"OpenVINO, {PRECISIONS[0]}", 0.05),
        ({"precision": "float32"}, "OpenVINO, float32", 1e-4),
        ({"provider": "cpu"}, "ONNX Runtime", 1e-5),
    ]:
        encoder = encoder_of(file, **flags)
        assert encoder.runtime == runtime
        assert np.linalg.norm(encoder.embed(FACES) - expected, axis=1).mean() < limit * pdist(expected).mean()


def test_a_network_that_bfloat16_would_spoil_runs_in_float32(tmp_path):
    """Its vectors move by under 1% of their length, since they share a large mean."""
    g = Graph()
    x = g.conv(g("Relu", g("Add", g.conv("image", 3, 8), np.full((8, 1, 1), 300.0))), 8, 8, 1, stride=4)
    g.dense(x, 200)
    file = g.save(tmp_path / "m.onnx")
    encoder = encoder_of(file)
    assert encoder.runtime == "OpenVINO, float32"
    expected = by_onnx_runtime(file)
    assert np.linalg.norm(encoder.embed(FACES) - expected, axis=1).max() < 1e-2 * pdist(expected).mean()


@pytest.mark.parametrize("fault", ["wrong vectors", "an error", "no OpenVINO"])
def test_onnx_runtime_takes_over(tmp_path, monkeypatch, fault):
    def call(self, batch):
        return np.ones((len(batch), 16), np.float32) if fault == "wrong vectors" else 1 / 0

    monkeypatch.setattr(openvino_networks.OpenVinoNetwork, "__call__", call)
    if fault == "no OpenVINO":
        monkeypatch.setattr(openvino_networks, "_core", lambda: __import__("no_such_module"))
    file = iresnet(Graph()).save(tmp_path / "m.onnx")
    encoder = encoder_of(file)
    assert encoder.runtime == "ONNX Runtime"
    assert encoder.embed(FACES) == pytest.approx(by_onnx_runtime(file), abs=1e-5)


def test_the_input_check_and_the_choice_of_runtime_share_one_reference_run(tmp_path):
    file = iresnet(Graph()).save(tmp_path / "m.onnx")
    with mock.patch.object(OnnxGraph, "run", autospec=True, side_effect=OnnxGraph.run) as run:
        assert encoder_of(file).runtime.startswith("OpenVINO")
    assert run.call_count == 1


def test_a_row_of_nan_is_not_run_twice_in_onnx_runtime(tmp_path):
    encoder = encoder_of(iresnet(Graph()).save(tmp_path / "m.onnx"), provider="cpu")
    with mock.patch.object(OnnxGraph, "run", return_value=np.full((1, 16), np.nan)) as run:
        assert np.isnan(encoder.embed(FACES[:1])).all()
    assert run.call_count == 1


def test_the_change_is_measured_against_the_distance_between_faces(rng):
    expected = 50 + rng.normal(size=(9, 5))
    found = expected + 0.1 * rng.normal(size=(9, 5))
    squared_changes = np.sum((found - expected) ** 2, axis=1)
    by_pairs = np.sqrt(squared_changes.mean() / pdist(expected, "sqeuclidean").mean())
    assert runtimes.relative_change(found, expected) == pytest.approx(by_pairs)


def test_a_vector_depends_neither_on_its_batch_nor_on_other_threads(tmp_path):
    encoder = encoder_of(iresnet(Graph()).save(tmp_path / "m.onnx"))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        singly = np.vstack(list(pool.map(lambda face: encoder.embed([face]), FACES * 5)))
    assert singly == pytest.approx(np.tile(encoder.embed(FACES), (5, 1)), abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_use_its_parents_model(tmp_path):
    encoder = encoder_of(iresnet(Graph()).save(tmp_path / "m.onnx"))
    expected = encoder.embed(FACES)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(encoder.embed(FACES), expected)), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_verify_compiles_nothing_unless_it_is_asked_to_and_a_report_names_the_runtime(tmp_path, capsys):
    model = {"model": iresnet(Graph()).save(tmp_path / "m.onnx"), "metric": "cosine", "input_check": False}
    synthetic = {"synthetic_people": 8, "synthetic_held_out": 4, "synthetic_images": 3, "synthetic_size": 24}
    report = tffair.evaluate(**model, data="synthetic", **synthetic, precision="float32")
    assert report["about"]["runtime"] == "OpenVINO, float32"
    images = [tmp_path / "a.png", tmp_path / "b.png"]
    for face, image in zip(FACES, images, strict=False):
        Image.fromarray(face).save(image)
    for flags in ({}, {"precision": "auto"}):
        capsys.readouterr()
        tffair.verify(**model, images=images, threshold=0.5, aligned=True, guards=False, **flags)
        assert ("OpenVINO" in capsys.readouterr().err) == bool(flags)


@pytest.mark.skipif(not ctypes.util.find_library("tcmalloc_minimal"), reason="It needs tcmalloc.")
def test_openvino_starts_beside_another_allocator():
    program = "from tffair.inference.openvino_networks import precisions; print(*precisions())"
    variables = {**os.environ, "LD_PRELOAD": ctypes.util.find_library("tcmalloc_minimal")}
    variables.pop("TBB_ENABLE_SANITIZERS")
    printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert printed.split() == PRECISIONS


def test_openvino_sends_no_telemetry_and_leaves_no_file(tmp_path):
    file = iresnet(Graph()).save(tmp_path / "m.onnx")
    program = f"""
import sys, tffair
from tffair.inference import feed_check, runtimes
runtimes.SMALLEST_COMPILED = 0
model = tffair.load({str(file)!r}, input_check=False, aligned=True, guards=False, verbose=True)
model.embed(feed_check.few_faces())
print(model.model.encoder.runtime, "openvino_telemetry" in sys.modules)
"""
    found = trace([sys.executable, "-c", program], tmp_path)
    assert f"OpenVINO, {PRECISIONS[0]} False" in found.printed
    assert (found.connections, found.stray_files) == ([], [])
