"""Runs that start from an ONNX file, from a frozen encoder, or from saved embeddings."""

import json
import signal

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import tffair
from tests import harness
from tests.models.onnx_graphs import Graph, iresnet
from tests.training.test_resume import VICTIM
from tffair.models.weights import named_weights
from tffair.training import checkpoints, loop
from tffair.training.run_folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def inputs(shared_folder, planted):
    with FileLock(shared_folder / "inputs.lock"):
        if not (folder := shared_folder / "inputs").exists():
            folder.mkdir()
            table, vectors = planted(people=400)
            table.loc[table.index % 32 < 8, "split"] = "val"
            table.to_csv(folder / "labels.csv", index=False)
            np.savez(folder / "e.npz", path=table["path"].to_numpy(str), embedding=vectors)
            iresnet(Graph()).save(folder / "m.onnx")
    return folder


@pytest.fixture(scope="session")
def on_embeddings(inputs):
    files = {"embeddings": str(inputs / "e.npz"), "data": str(inputs / "labels.csv")}
    return {**files, "metric": "euclidean", "fmr": 0.01, "batch_size": 64, "epochs": 4, "post_hoc": False}


@pytest.fixture(scope="session")
def on_onnx(inputs, tiny):
    own = {flag: value for flag, value in tiny.items() if flag not in ("image_size", "embedding_size")}
    return {**own, "init": str(inputs / "m.onnx"), "metric": "euclidean", "keep": "last", "post_hoc": False}


@pytest.fixture(scope="session")
def kinds(on_embeddings, on_onnx):
    return {
        "embeddings": {**on_embeddings, "method": "dal,distil", "distil_weight": 0.1},
        "onnx": {**on_onnx, "method": "gac", "freeze_stages": 1},
    }


@pytest.fixture
def run_of(shared_run, kinds):
    return lambda kind: shared_run(f"from-{kind}", **kinds[kind])


def report_of(run):
    return json.loads((run / "report.json").read_text())


def rates(report, points="operating_points"):
    point = report[points][0]
    return [point["threshold"], point["fmr"], point["fnmr"]]


def test_an_adapter_beats_its_start_which_is_scored_as_evaluate_scores_it(run_of, on_embeddings):
    report = report_of(run_of("embeddings"))
    flags = {flag: on_embeddings[flag] for flag in ("embeddings", "data", "metric", "fmr", "post_hoc")}
    assert rates(report["before"], "all_pairs_points") == pytest.approx(
        rates(tffair.evaluate(**flags, split="test"))
    )
    assert report["tuning"]["operating_points"][0]["fnmr_at_equal_fmr"]["interval"][1] < 0
    assert "Against the initial encoder, e.npz" in (run_of("embeddings") / "report.html").read_text()


@pytest.mark.parametrize("kind", ["embeddings", pytest.param("onnx", marks=pytest.mark.long)])
def test_a_killed_run_ends_as_an_unbroken_one(kind, kinds, run_of, tmp_path, saved_state, train_weights):
    flags, log = {**kinds[kind], "out": str(tmp_path)}, tmp_path.with_suffix(".log")
    steps = {"embeddings": 60, "onnx": 10}[kind]  # GAC's classifier takes six of them.
    victim = harness.start(VICTIM, json.dumps(["step", "on_train_batch_end", steps, flags]), log=log)
    assert harness.status(victim) == -signal.SIGKILL, log.read_text()
    assert 0 < checkpoints.last_epoch(tmp_path / "checkpoints") < flags["epochs"]
    train_weights(**flags)
    np.testing.assert_equal(saved_state(tmp_path), saved_state(run_of(kind)))
    ours, theirs = (named_weights([RunFolder(run).load_encoder()]) for run in (tmp_path, run_of(kind)))
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    assert not (tmp_path / "features.npy").exists()


def test_a_run_on_embeddings_is_embedded_evaluated_exported_and_verified(run_of, on_embeddings, tmp_path):
    run, given = run_of("embeddings"), {flag: on_embeddings[flag] for flag in ("embeddings", "data")}
    report, exported = report_of(run), tffair.export(run=run, out=tmp_path / "served")
    again = tffair.evaluate(model=exported, **given, post_hoc=False)
    assert rates(again) == pytest.approx(rates(report))
    arrays = tffair.embed(model=run, embeddings=given["embeddings"])
    assert arrays["metric"] == "euclidean"
    verdict = tffair.verify(model=exported, embeddings=given["embeddings"], images=list(arrays["path"][:2]))
    distance, threshold = np.linalg.norm(np.subtract(*arrays["embedding"][:2])), rates(report)[0]
    assert (verdict["score"], verdict["threshold"]) == pytest.approx((distance, threshold))
    assert (verdict["decision"], verdict["reason"], verdict["stranger_rate"]) == (
        distance <= threshold,
        None,
        None,
    )
    with pytest.raises(tffair.InputError, match="trained on embeddings"):
        tffair.embed(model=run, data="synthetic")
    with pytest.raises(tffair.InputError, match="cannot be --init"):
        tffair.train(init=run, out=tmp_path / "later")


@pytest.mark.long
def test_frozen_stages_stay_and_the_export_serves_the_rest(run_of, on_onnx, tmp_path):
    run = run_of("onnx")
    weights = named_weights([RunFolder(run).load_encoder()])
    kernels = [each for each in iresnet(Graph()).weights if len(each.dims) == 4]
    first, last = (np.frombuffer(kernels[n].raw_data, np.float32) for n in (0, -1))
    assert np.array_equal(np.sort(weights["encoder/front/conv1/kernel"], None), np.sort(first))
    assert not np.array_equal(np.sort(weights["encoder/backbone/conv7/kernel"], None), np.sort(last))
    exported = tffair.export(run=run, out=tmp_path)
    assert rates(tffair.evaluate(model=exported, data="synthetic", post_hoc=False)) == pytest.approx(
        rates(report_of(run))
    )
    assert "estimates" in (exported / "assets.extra" / "model_card.html").read_text()


@pytest.mark.long
def test_zero_epochs_convert_and_audit_and_a_later_run_can_freeze_that(on_onnx, train_weights, tmp_path):
    report = tffair.train(**{**on_onnx, "epochs": 0}, out=tmp_path / "imported")
    assert rates(report) == pytest.approx(rates(report["before"]), abs=1e-4)
    assert report["tuning"]["operating_points"][0]["fnmr_at_equal_fmr"]["difference"] == 0
    flags = {flag: value for flag, value in on_onnx.items() if flag != "metric"}
    later = tffair.train(**{**flags, "init": tmp_path / "imported"}, freeze=True, out=tmp_path / "later")
    assert rates(later["before"]) == pytest.approx(rates(report), abs=1e-4)
    assert (later["metric"], later["model"]["backbone"]) == ("euclidean", "frozen ONNX")
    assert rates(later)[0] != pytest.approx(rates(report)[0], abs=1e-4)


def test_a_frozen_encoder_trains_as_its_saved_embeddings_do(
    dal_run, tiny, train_weights, saved_state, tmp_path
):
    flags = {flag: value for flag, value in tiny.items() if flag not in ("image_size", "embedding_size")}
    synthetic = {flag: value for flag, value in flags.items() if flag.startswith("synthetic")}
    tffair.embed(model=dal_run, data="synthetic", out=tmp_path / "e.npz", **synthetic)
    frozen = saved_state(train_weights(tmp_path / "a", **flags, init=dal_run, freeze=True))
    saved = saved_state(
        train_weights(tmp_path / "b", **flags, data="synthetic", embeddings=tmp_path / "e.npz")
    )
    (name,) = (name for name in saved if "change" in name and "kernel" in name and "optimiser" not in name)
    assert np.abs(saved[name]).mean() > 1e-3
    assert np.abs(frozen[name] - saved[name]).mean() < 1e-5


@pytest.mark.parametrize("method", ["cosface", "dal"])
def test_a_run_that_only_does_harm_keeps_its_initial_weights(method, on_embeddings, tmp_path):
    report = tffair.train(**{**on_embeddings, "epochs": 1}, method=method, learning_rate=3, out=tmp_path)
    assert report["tuning"]["kept_epoch"] == 0
    assert rates(report) == pytest.approx(rates(report["before"]), abs=1e-4)


@pytest.mark.long
def test_rlrbn_raises_the_margin_of_the_group_that_looks_alike(on_embeddings, train_weights, tmp_path):
    flags = {"method": "rlrbn", "rlrbn_anchor": "a", "rlrbn_grid": "0.15,0.2,0.25", "rlrbn_dqn_steps": 500}
    train_weights(tmp_path, **{**on_embeddings, **flags, "metric": "cosine", "steps_per_epoch": 10})
    history = pd.read_csv(tmp_path / "history.csv")
    assert history["margin/b"].min() > 0.15
    baseline = json.loads((tmp_path / "search/rollout-0.json").read_text())["log_fmr"]
    assert abs(history["margin_gap_inter/b"].iloc[-1]) < baseline[1][0] - baseline[0][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"freeze": True}, "--freeze needs a trained encoder"),
        ({"epochs": 0}, "--epochs=0 needs a trained encoder"),
        ({"init": "m.onnx", "freeze_stages": 9}, "--freeze_stages must be at most 3"),
        ({"init": "m.onnx", "freeze": True, "freeze_stages": 1}, "Give only one"),
        ({"init": "m.onnx", "embeddings": "e.npz", "data": "labels.csv"}, "not both"),
        ({"embeddings": "e.npz", "data": "labels.csv", "mirror": "sum"}, "no mirror images"),
        ({"embeddings": "e.npz", "data": "labels.csv", "freeze_stages": 1}, "no stages"),
        ({"method": "distil"}, "distil needs a trained encoder"),
        ({"method": "dal", "dal_start": "linear"}, "linear needs a trained encoder"),
        ({"init": "gone.onnx"}, "does not exist"),
    ],
)
def test_a_start_that_cannot_work_is_refused_before_anything_is_written(
    flags, message, inputs, tiny, tmp_path, monkeypatch
):
    monkeypatch.chdir(inputs)
    with pytest.raises(tffair.InputError, match=message):
        tffair.train(**{**tiny, **flags}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_distilling_starts_without_drift_and_holds_the_encoder_near_its_start(prepared, inputs):
    def drifts(weight):
        flags = {
            "method": "distil",
            "distil_weight": weight,
            "steps_per_epoch": 25,
            "preset": "adapt",
            "metric": "euclidean",
        }
        job, trainer = prepared(
            embeddings=str(inputs / "e.npz"), data=str(inputs / "labels.csv"), mirror="none", **flags
        )
        loop.start(trainer, job)
        step, batches = trainer.make_train_function(), iter(loop.batches_from(job, trainer))
        return [float(step(batches)["drift"]) for _ in range(25)]

    free, held = drifts(0), drifts(1000)
    assert free[0] == held[0] == pytest.approx(0, abs=1e-9)
    assert held[-1] < free[-1] / 3


def test_adams_first_step_is_scaled_by_a_tensors_size_or_by_gacs_rate(prepared, inputs):
    flags = {"method": "gac", "gac_rate": 30, "preset": "tune", "warmup": 0, "learning_rate": 0.001}
    job, trainer = prepared(init=str(inputs / "m.onnx"), mirror="none", **flags)
    loop.start(trainer, job)
    before = {name: weight.numpy() for name, weight in trainer.named_weights().items()}
    trainer.fit(loop.batches_from(job, trainer), steps_per_epoch=1, verbose=0)
    steps = {name: np.abs(weight - before[name]).max() for name, weight in trainer.named_weights().items()}
    kernel = "encoder/backbone/conv2/kernel"
    assert steps[kernel] == pytest.approx(0.001 * np.sqrt(np.mean(before[kernel] ** 2)), rel=0.01)
    assert steps["encoder/backbone/conv2/table"] == pytest.approx(0.03, rel=0.01)


@pytest.mark.parametrize("kind", ["embeddings", pytest.param("onnx", marks=pytest.mark.long)])
def test_the_onnx_export_embeds_as_the_run(kind, kinds, run_of, tmp_path):
    given = {flag: kinds[kind][flag] for flag in ("embeddings", "data") if flag in kinds[kind]}
    models = run_of(kind), tffair.export(run=run_of(kind), out=tmp_path / "model.onnx")
    expected, found = (tffair.embed(model=model, **{"data": "synthetic", **given}) for model in models)
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(found["embedding"], expected["embedding"], rtol=1e-3, atol=1e-4)
