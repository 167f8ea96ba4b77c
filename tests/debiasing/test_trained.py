"""A trained run's threshold holds clusters and conditions, through every way to a decision."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests.debiasing.blots import covered, photographs, save_encoder
from tffair.matching.nearest import nearest, nearest_discounted
from tffair.runtime import open_session

pytestmark = pytest.mark.slow

FMR = 0.01
AS_THEY_ARE = {"align": False, "guards": False}
CLEAR = photographs(80, seed=2)
COVERED = covered(CLEAR, top=18)
SAME = np.arange(240)[:, None] // 3 == np.arange(240) // 3


def saved(folder, pixels):
    folder.mkdir()
    files = [str(folder / f"{number:03}.png") for number in range(len(pixels))]
    for file, each in zip(files, pixels, strict=True):
        Image.fromarray(each).save(file)
    pd.DataFrame({"path": files, "identity": [f"p{n // 3}" for n in range(len(files))]}).to_csv(
        folder / "labels.csv", index=False
    )
    return files


@pytest.fixture(scope="module", params=["cosine", "euclidean"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    saved(folder / "photos", photographs(300, seed=1))
    save_encoder(folder / "a.onnx")
    flags = {"metric": request.param, "fmr": FMR, "epochs": 0, "aligned": True, "guards": False}
    report = tffair.train(
        init=str(folder / "a.onnx"), data=str(folder / "photos"), out=folder / "run", **flags
    )
    return folder / "run", report, tffair.load(folder / "run", **AS_THEY_ARE)


def accepted(model, probes, entries, is_plain=False):
    """The plain scores are computed as a user of the stored embeddings would."""
    one, other = (model.embed(list(each))["embedding"] for each in (probes, entries))
    if not is_plain:
        first, second = np.indices(SAME.shape).reshape(2, -1)
        return model.verify(one[first], other[second]).reshape(SAME.shape)
    if model.model.metric.is_distance:
        return np.linalg.norm(one[:, None] - other, axis=2) <= model.threshold
    return one @ other.T >= model.threshold


def test_a_shared_cover_is_discounted_and_clear_pairs_keep_their_scores(trained):
    run, report, model = trained
    assert "conditions_not_covered" not in report["note_codes"]
    plain, served = (accepted(model, COVERED, COVERED, is_plain) for is_plain in (True, False))
    assert served[~SAME].mean() < FMR < plain[~SAME].mean() / 2
    plain, served = (accepted(model, CLEAR, CLEAR, is_plain) for is_plain in (True, False))
    assert plain[~SAME].mean() < FMR
    assert served[SAME].mean() > plain[SAME].mean() - 0.03
    assert not np.any(served & ~plain)

    rates = pd.json_normalize(list(report["conditions"].values()))
    assert rates["before.fmr"].max() > 3 * rates["after.fmr"].max()
    assert "sunglasses" in (run / "report.html").read_text()
    assert "sunglasses" in (run / "tables/conditions.csv").read_text()


def test_every_way_to_score_agrees(trained):
    *_, model = trained
    metric = model.model.metric
    rows = metric.prepare(model.embed([*COVERED, *CLEAR])["embedding"])
    matrix = metric.matrix(rows, rows)
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, 500))
    for scores in (metric.of_pairs(rows, first, second), metric.rowwise(rows[first], rows[second])):
        np.testing.assert_allclose(scores, matrix[first, second], atol=1e-3)
    low, high = metric.score_range(rows)
    assert low <= matrix.min() and matrix.max() <= high + 1e-4
    for probe in range(0, len(rows), 12):
        quick, whole = (search(metric, rows[[probe]], rows, 3) for search in (nearest_discounted, nearest))
        assert quick.rows.tolist() == whole.rows.tolist()


def as_png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def test_every_export_has_the_discount(trained, tmp_path):
    import tensorflow as tf

    run, _, model = trained
    one, other = list(COVERED[:12]), list(COVERED[1:13])
    expected = model.score(one, other)
    exports = {
        name: tffair.export(run=run, out=tmp_path / name, format=name, aligned=name == "server")
        for name in ("savedmodel", "onnx", "server")
    }
    for export in exports.values():
        np.testing.assert_allclose(tffair.load(export, **AS_THEY_ARE).score(one, other), expected, atol=2e-3)

    images = {"image_a": list(map(as_png, one)), "image_b": list(map(as_png, other))}
    loaded = tf.saved_model.load(str(exports["savedmodel"]))
    answer = loaded.signatures["verify"](**{name: tf.constant(each) for name, each in images.items()})
    vectors = {"embedding_a": model.embed(one)["embedding"], "embedding_b": model.embed(other)["embedding"]}
    of_pairs = exports["onnx"].with_suffix(".verify.onnx")
    for scores, decisions in (
        (answer["score"], answer["decision"]),
        open_session(of_pairs).run(None, vectors),
    ):
        np.testing.assert_allclose(scores, expected, atol=2e-3)
        np.testing.assert_array_equal(decisions, model.decide(expected))
    with pytest.raises(tffair.InputError, match="only decides on pairs"):
        tffair.load(of_pairs)


def test_searches_and_audits_have_the_discount(trained, tmp_path, without_pages):
    run, _, model = trained
    files = saved(tmp_path / "covered", COVERED)
    flags = {"model": run, **AS_THEY_ARE}
    tffair.embed(data=tmp_path / "covered", out=tmp_path / "covered.npz", **flags)
    tffair.enrol(data=tmp_path / "covered", gallery=tmp_path / "covered.faiss", **flags)
    expected = np.sort(model.score(files[0], files))
    expected = expected[:5] if model.model.metric.is_distance else expected[::-1][:5]
    for gallery, more in {"covered": {}, "covered.npz": {}, "covered.faiss": {"fetch": 240}}.items():
        found = tffair.search(
            gallery=tmp_path / gallery, probes=files[:1], threshold=expected[-1], **flags, **more
        )
        np.testing.assert_allclose(found["candidates"]["score"][:4], expected[:4], atol=2e-3)

    report = tffair.evaluate(data=tmp_path / "covered", split="all", **flags)
    counted = accepted(model, COVERED, COVERED)[~SAME].mean()
    assert report["operating_points"][0]["fmr"] == pytest.approx(counted, abs=2e-4)


def test_debias_keeps_the_discount_without_photographs(trained, tmp_path, without_pages):
    run, *_ = trained
    vectors = tffair.embed(model=run, data=run.parent / "photos", out=tmp_path / "own.npz", **AS_THEY_ARE)
    labels = pd.DataFrame({"path": vectors["path"], "identity": np.arange(900) // 3})
    labels["path"] = "gone/" + labels["path"]
    np.savez(tmp_path / "moved.npz", **{**vectors, "path": labels["path"].to_numpy(str)})
    report = tffair.debias(
        model=run, embeddings=tmp_path / "moved.npz", data=labels, fmr=FMR, out=tmp_path / "fair"
    )
    assert "conditions_carried_over" in report["note_codes"]
    fair = tffair.load(tmp_path / "fair", force=True, **AS_THEY_ARE)
    sides = fair.embed(list(COVERED))
    assert np.mean((sides["probe"] @ sides["gallery"].T)[~SAME] >= fair.threshold) < 3 * FMR


def test_a_run_without_its_discount_does_not_open(trained, tmp_path):
    copy = shutil.copytree(trained[0], tmp_path / "run")
    (copy / "discount.npz").unlink()
    with pytest.raises(tffair.InputError, match=r"discount\.npz is missing"):
        tffair.load(copy)


def test_the_discount_can_be_left_out(tmp_path, without_pages):
    saved(tmp_path / "photos", photographs(60, seed=1))
    save_encoder(tmp_path / "a.onnx")
    flags = {"metric": "cosine", "epochs": 0, "aligned": True, "guards": False, "discount": False}
    report = tffair.train(
        init=str(tmp_path / "a.onnx"), data=str(tmp_path / "photos"), out=tmp_path / "run", **flags
    )
    assert "conditions_not_covered" in report["note_codes"]
    model = tffair.load(tmp_path / "run", **AS_THEY_ARE)
    vectors = model.embed(list(COVERED[:9]))["embedding"]
    np.testing.assert_allclose(model.score(vectors[0], vectors), vectors @ vectors[0], atol=1e-5)


def with_a_minority(people, seed):
    """A fifth of them lie close together. Each person has four vectors."""
    rng = np.random.default_rng(seed)
    is_minority = np.arange(people) % 5 == 0
    centres = rng.normal(size=(people, 48)) + 6 * np.outer(is_minority, np.eye(48)[0])
    vectors = centres.repeat(4, axis=0) + 0.5 * rng.normal(size=(4 * people, 48))
    return vectors.astype("f"), np.arange(people).repeat(4), is_minority.repeat(4)


def test_a_minority_is_held_although_few_of_it_are_val_people(tmp_path, without_pages):
    vectors, people, _ = with_a_minority(200, seed=0)
    np.save(tmp_path / "vectors.npy", vectors)
    split = np.select([people < 20, people < 60], ["val", "test"], "train")
    pd.DataFrame({"identity": people, "split": split}).to_csv(tmp_path / "labels.csv", index=False)
    flags = {"embeddings": str(tmp_path / "vectors.npy"), "data": str(tmp_path / "labels.csv")}
    tffair.train(out=tmp_path / "run", metric="cosine", fmr=FMR, **flags)

    model = tffair.load(tmp_path / "run", force=True)
    vectors, people, is_minority = with_a_minority(600, seed=1)
    rows = model.embed(vectors[is_minority])["embedding"]
    are_impostors = people[is_minority, None] != people[is_minority]
    assert FMR / 20 < np.mean((rows @ rows.T)[are_impostors] >= model.threshold) < 2 * FMR
