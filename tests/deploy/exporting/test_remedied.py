"""Debias runs on encoders, and their exports."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import tffair
from tests.deploy.exporting.batches import assert_rows_are_independent, onnx_caller
from tffair import InputError
from tffair.debiasing import fitting
from tffair.inference.metadata import CARD, METADATA

pytestmark = pytest.mark.usefixtures("without_pages")
SHAPE = (4, 2, 3)
WEIGHTS = np.random.default_rng(0).normal(size=(24, 16)).astype(np.float32)
EVERY_PART = ("local", "whiten", "cohort", "inferred_shift")


@pytest.fixture(scope="module")
def faces(planted, tmp_path_factory):
    """Images of the planted embeddings: their manifest, and the test people's files, pixels and groups."""
    folder, (table, vectors) = tmp_path_factory.mktemp("faces"), planted(people=100, images=3)
    pixels = (128 + 20 * vectors).clip(0, 255).astype(np.uint8).reshape(-1, *SHAPE)
    for path, each in zip(table["path"], pixels, strict=True):
        (folder / path).parent.mkdir(exist_ok=True)
        Image.fromarray(each).save(folder / path)
    table.to_csv(folder / "labels.csv", index=False)
    test = table["split"] == "test"
    return (
        folder / "labels.csv",
        [folder / path for path in table["path"][test]],
        pixels[test],
        table["group"][test].tolist(),
    )


@pytest.fixture
def debias(faces, tmp_path, monkeypatch):
    """Takes the given `parts`, whatever their figures."""

    def run(model, parts=EVERY_PART, **flags):
        monkeypatch.setattr(
            fitting,
            "choose",
            lambda trial, *_: trial.candidate([name for name in parts if name != "condition"]),
        )
        flags = {
            "data": faces[0],
            "fmr": 0.05,
            "remedies": parts,
            "group_use": "known",
            "post_hoc": False,
            "max_ratio": 99,
            **flags,
        }
        return tffair.debias(model=model, out=tmp_path / "run", **flags), tmp_path / "run"

    return run


def write_onnx(path, shape=("N", 3, 4, 2), kind=TensorProto.FLOAT, opset=13, **saving):
    """Its names are those that an export has too."""
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["image"], ["score"], to=TensorProto.FLOAT),
            helper.make_node("Flatten", ["score"], ["flat"]),
            helper.make_node("MatMul", ["flat", "w"], ["probe"]),
        ],
        "encoder",
        [helper.make_tensor_value_info("image", kind, shape)],
        [helper.make_tensor_value_info("probe", TensorProto.FLOAT, [shape[0], 16])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7), path, **saving
    )
    return path


def assert_repeats_the_report(report, outputs):
    """The rows are the test people's, three for each."""
    point, person = report["operating_points"][0], np.arange(len(outputs["probe"])) // 3
    accepted = np.triu(outputs["probe"] @ outputs["gallery"].T >= point["threshold"], 1)
    same = person[:, None] == person
    assert np.sum(accepted & ~same) == point["false_matches"] > 0
    assert point["genuine_pairs"] - np.sum(accepted & same) == point["false_non_matches"]


@pytest.mark.parametrize(
    ("graph", "flags"),
    [
        ({}, {}),
        ({"opset": 8}, {"parts": ("nuisance", "cohort"), "metric": "euclidean", "mirror": "sum"}),
        ({"shape": (1, 3, 4, 2), "opset": 9}, {"mirror": "concat", "input_standardise": True}),
        ({"shape": (3, 4, 2, 3), "kind": TensorProto.UINT8, "opset": 18}, {"input_order": "bgr"}),
        (
            {
                "shape": ("N", 3, "h", "w"),
                "save_as_external_data": True,
                "size_threshold": 0,
                "location": "w",
            },
            {
                "parts": ("known_shift",),
                "input_mean": "90,100,110",
                "input_std": "2,3,4",
                "input_size": "4,2",
            },
        ),
    ],
)
@pytest.mark.slow
def test_one_onnx_file_holds_the_encoder_and_repeats_the_report(debias, faces, tmp_path, graph, flags):
    (tmp_path / "theirs").mkdir()
    report, run = debias(write_onnx(tmp_path / "theirs/a.onnx", **graph), **flags)
    shutil.rmtree(tmp_path / "theirs")
    file = tffair.export(run=run, out=tmp_path / "models")
    assert file == tmp_path / "models/onnx-1/model.onnx"
    onnx.checker.check_model(file, full_check=True)
    inputs = {"image": (faces[2].transpose(0, 3, 1, 2).astype("f") - 127.5) / 127.5}
    if report["debias"]["group_use"] == "known":
        inputs["group"] = (np.array(faces[3]) == "b").astype(np.int64)
    probe, gallery = onnxruntime.InferenceSession(file.read_bytes()).run(None, inputs)
    assert_repeats_the_report(report, {"probe": probe, "gallery": gallery})
    onnx.checker.check_model(of_pairs := file.with_name("model.verify.onnx"), full_check=True)
    pairs = {f"{name}_a": rows[:-1] for name, rows in inputs.items()}
    pairs.update({f"{name}_b": rows[1:] for name, rows in inputs.items()})
    score, decision = onnxruntime.InferenceSession(of_pairs.read_bytes()).run(None, pairs)
    np.testing.assert_allclose(score, np.sum(probe[:-1] * gallery[1:], axis=1), atol=1e-3)
    assert (decision == (score >= report["operating_points"][0]["threshold"])).all()
    assert 0 < decision.mean() < 1
    for model in (file, of_pairs):
        assert_rows_are_independent(onnx_caller(model), inputs if model is file else pairs)
    for model in (run, file.parent):
        found = tffair.evaluate(model=model, data=faces[0], blur=1)
        assert found["operating_points"][0]["groups"] == report["operating_points"][0]["groups"]


def call(folder, signature, **inputs):
    model = tf.saved_model.load(str(folder))
    found = model.signatures[signature](**{name: tf.constant(each) for name, each in inputs.items()})
    return {name: each.numpy() for name, each in found.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "flags"),
    [
        (tf.TensorSpec([None, *SHAPE]), {"mirror": "sum"}),
        (tf.TensorSpec([2, *SHAPE], tf.uint8), {"parts": ("whiten", "known_shift"), "metric": "euclidean"}),
    ],
)
def test_one_saved_model_holds_a_foreign_one_and_repeats_the_report(debias, faces, tmp_path, spec, flags):
    root = tf.Module()
    root.weights = tf.Variable(WEIGHTS)
    serve = tf.function(lambda x: tf.reshape(tf.cast(x, tf.float32), [-1, 24]) @ root.weights, [spec])
    tf.saved_model.save(root, str(tmp_path / "theirs"), serve)
    report, run = debias(tmp_path / "theirs", **flags)
    folder, files = tffair.export(run=run, out=tmp_path / "models"), [file.read_bytes() for file in faces[1]]
    told = {"group": faces[3]} if report["debias"]["group_use"] == "known" else {}
    outputs = call(folder, "serving_default", image_bytes=files, **told)
    assert outputs.keys() == {"probe", "gallery"}
    assert_repeats_the_report(report, outputs)
    both = {"image_a": files[:-1], "image_b": files[1:]}
    if told:
        both.update(group_a=faces[3][:-1], group_b=faces[3][1:])
    expected = tffair.load(run, align=False).verify(faces[2][:-1], faces[1][1:], faces[3][:-1], faces[3][1:])
    assert (call(folder, "verify", **both)["decision"] == expected).all() and 0 < expected.mean() < 1
    assert (
        tffair.evaluate(model=folder, data=faces[0])["operating_points"][0]["groups"]
        == report["operating_points"][0]["groups"]
    )
    assert ("must be told" if told else "estimates each face&#39;s group internally") in (
        folder / CARD
    ).read_text()


@pytest.mark.slow
def test_without_an_encoder_the_exports_take_embeddings(debias, faces, tmp_path):
    def model(batch):
        return batch.reshape(len(batch), -1) @ WEIGHTS

    report, run = debias(model, ("centre", "cohort"), input_size="4,2")
    assert "takes its embeddings" in " ".join(report["notes"])
    vectors = model((faces[2].astype("f") - 127.5) / 127.5)
    folder = tffair.export(run=run, out=tmp_path / "models")
    assert_repeats_the_report(report, call(folder, "serving_default", embedding=vectors))
    assert call(folder, "verify", embedding_a=vectors[:1], embedding_b=vectors[:1])["decision"].tolist() == [
        True
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="one entry for each pair"):
        call(folder, "verify", embedding_a=vectors[:1], embedding_b=vectors[:3])
    assert_repeats_the_report(
        report, tffair.load(tffair.export(run=run, out=tmp_path / "a.onnx")).embed(vectors)
    )
    assert "estimates none" in (tmp_path / "a.card.html").read_text()
    metadata = json.loads((folder / METADATA).read_text())
    (stored,) = metadata["thresholds"]
    assert stored.items() <= report["operating_points"][0].items()
    assert (stored["threshold"], stored["target_fmr"]) == (metadata["threshold"], 0.05)
    assert "groups" not in metadata and "p0" not in json.dumps(metadata)
    with pytest.raises(InputError, match="exists"):
        tffair.export(run=run, out=tmp_path / "a.onnx")


def test_an_export_that_differs_from_its_run_is_not_kept(debias, tmp_path, monkeypatch):
    _, run = debias(write_onnx(tmp_path / "a.onnx"), ("whiten",))
    monkeypatch.setattr(
        "tffair.deploy.exporting.onnx_format.remedy_graph._fed", lambda images, feed: images + 0.1
    )
    with pytest.raises(tffair.TffairError, match="not kept"):
        tffair.export(run=run, out=tmp_path / "out/fair.onnx")
    assert list((tmp_path / "out").iterdir()) == []


def test_one_of_our_runs_keeps_its_test_people_and_gives_one_saved_model(dal_run, debias, tmp_path):
    report, run = debias(dal_run, ("whiten", "cohort"), data="synthetic")
    trained = json.loads((dal_run / "report.json").read_text())
    assert report["data"]["people"] == trained["data"]["people"]
    assert "people whom the encoder was trained on" in " ".join(report["notes"])
    assert report["operating_points"][0]["too_few_people"]["people"] == dict.fromkeys(
        "ABCD", 3
    )  # The val people.
    folder = tffair.export(run=run, out=tmp_path / "models")
    assert tf.saved_model.load(str(folder)).signatures.keys() == {
        "serving_default",
        "pixels",
        "embeddings",
        "verify",
    }
    point = tffair.evaluate(model=folder, data="synthetic")["operating_points"][0]
    assert point["threshold"] == report["operating_points"][0]["threshold"]
    direct, served = (tffair.embed(model=model, data="synthetic") for model in (run, folder))
    np.testing.assert_allclose(served["probe"], direct["probe"], atol=1e-3)


def test_a_trained_runs_export_verifies_at_the_reports_threshold(dal_run, faces, tmp_path):
    points = json.loads((dal_run / "report.json").read_text())["operating_points"]
    folder = tffair.export(run=dal_run, out=tmp_path / "models")
    stored = json.loads((folder / METADATA).read_text())
    for threshold, point in zip(stored["thresholds"], points, strict=True):
        assert {"threshold", "target_fmr", "confidence"} <= threshold.keys()
        assert threshold.items() <= point.items()
    assert stored["format"] == 1
    files = [file.read_bytes() for file in faces[1]]
    found = call(folder, "verify", image_a=files[:-1], image_b=files[1:])
    vectors = tffair.embed(model=dal_run, data=faces[1])["embedding"]
    np.testing.assert_allclose(found["score"], np.sum(vectors[:-1] * vectors[1:], axis=1), atol=1e-5)
    assert (found["decision"] == (found["score"] >= points[0]["threshold"])).all()
    for model in (dal_run, folder):
        result = tffair.verify(model=model, images=faces[1][:2], align=False, fmr=points[1]["target_fmr"])
        assert (result["score"], result["threshold"]) == (
            pytest.approx(found["score"][0], abs=1e-5),
            points[1]["threshold"],
        )


def test_verify_takes_a_foreign_model_with_a_threshold(faces, tmp_path):
    flags = {
        "model": write_onnx(tmp_path / "a.onnx"),
        "images": faces[1][:2],
        "align": False,
        "metric": "euclidean",
    }
    with pytest.raises(InputError, match="no threshold of its own"):
        tffair.verify(**flags)
    distance = np.linalg.norm(
        np.diff(faces[2][:2].transpose(0, 3, 1, 2).reshape(2, -1) / 127.5 @ WEIGHTS, axis=0)
    )
    results = [tffair.verify(**flags, threshold=distance * factor) for factor in (0.99, 1.01)]
    assert [each["decision"] for each in results] == [False, True]
    assert results[0]["score"] == pytest.approx(distance, rel=1e-4)


@pytest.mark.slow
def test_verify_aligns_real_photographs(real_data):
    flags = {"model": real_data / "encoders/dlib112.onnx", "metric": "euclidean", "threshold": 0.6}
    photo = sorted((real_data / "raw/lfw").rglob("*.jpg"))[0]
    crop, stranger = next((real_data / "lfw/images").rglob(photo.name)), real_data / "raw/fgnet/001A18.JPG"
    assert tffair.verify(images=[photo, crop], **flags)["score"] < 0.2
    assert not tffair.verify(images=[photo, stranger], **flags)["decision"]
