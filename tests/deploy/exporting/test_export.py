import io
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2

import tffair
from tffair.matching.metrics import unit_rows
from tffair.training.exporting.folding import fold
from tffair.training.run_folder import RunFolder


@pytest.fixture
def faces(make_images):
    make_images(["a/wide.png"], size=(30, 50))
    return make_images(["a/1.png", "b/ü 2.png"], size=(20, 20))


def test_the_signatures_give_one_unit_embedding_and_agree(dal_run, rng):
    model = tf.saved_model.load(str(dal_run / "encoder"))
    assert set(model.signatures) == {"serving_default", "pixels"}
    pixels, contents = rng.integers(256, size=(3, 28, 26, 3), dtype=np.uint8), []
    for image in pixels:
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        contents.append(file.getvalue())
    served = model.signatures["serving_default"](image_bytes=tf.constant(contents))
    assert list(served) == ["embedding"]
    assert (served["embedding"].shape, served["embedding"].dtype) == ((3, 16), tf.float32)
    np.testing.assert_allclose(np.linalg.norm(served["embedding"], axis=1), 1, atol=1e-6)
    (alone,) = model.signatures["pixels"](image=tf.constant(pixels[1:2])).values()
    np.testing.assert_allclose(alone[0], served["embedding"][1], atol=1e-5)


def test_only_the_encoder_and_core_ops_are_exported(dal_run):
    stored = tf.train.list_variables(str(dal_run / "encoder/variables/variables"))
    encoder = RunFolder(dal_run).load_encoder()
    fold(encoder)
    assert sum(np.prod(shape) for _, shape in stored if shape) == encoder.count_params()
    graph = saved_model_pb2.SavedModel.FromString((dal_run / "encoder/saved_model.pb").read_bytes())
    ops = {op.name for op in graph.meta_graphs[0].meta_info_def.stripped_op_list.op}
    assert "Conv2D" in ops
    assert not [
        op for op in ops if any(word in op for word in ("PyFunc", "Addons", "Random", "Xla", "Softmax"))
    ]


@pytest.mark.parametrize("mirror", ["sum", "concat", "none"])
def test_the_export_serves_the_fused_identity_part(dal_run, faces, tmp_path, mirror):
    encoder = RunFolder(dal_run).load_encoder()
    image = (np.asarray(Image.open(faces / "a/1.png"), np.float32) - 127.5) / 128
    whole = encoder.features(
        encoder.fc(tf.reshape(encoder.backbone(np.stack([image, image[:, ::-1]])), [2, -1]))
    )
    w1, b1, w2, b2 = encoder.refiners[0].get_weights()
    identity = whole.numpy() - np.maximum(np.maximum(whole.numpy() @ w1 + b1, 0) @ w2 + b2, 0)
    expected = {"sum": identity.sum(axis=0), "concat": identity.ravel(), "none": identity[0]}[mirror]
    tffair.embed(model=dal_run, data=faces, out=tmp_path / "new/e.npz", mirror=mirror)
    with np.load(tmp_path / "new/e.npz", allow_pickle=False) as stored:
        assert stored["path"].tolist() == ["a/1.png", "a/wide.png", "b/ü 2.png"]
        assert (stored["embedding"].dtype, stored["format"]) == (np.float32, 1)
        np.testing.assert_allclose(stored["embedding"][0], unit_rows(expected), atol=1e-5)


def test_export_takes_the_next_version_and_reproduces_the_report(dal_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = tffair.export(run=dal_run, mirror="concat")
    assert str(first) == "saved_models/dal/1"
    first.rename(first.with_name("9"))
    assert tffair.export(run=dal_run).name == "10"
    report, stored = (
        tffair.evaluate(model=first.parent, data="synthetic"),
        (dal_run / "report.json").read_text(),
    )
    assert report["model"].pop("name") == "saved_models/dal"
    assert report == {key: json.loads(stored)[key] for key in report}
    cards = [(first.with_name(name) / "assets.extra/model_card.html").read_text() for name in ("9", "10")]
    threshold = f"threshold {report['operating_points'][0]['printed_threshold']},"
    assert [(threshold in card, "no threshold" in card) for card in cards] == [(False, True), (True, False)]
    assert "versions do not mix" in cards[1]
    with pytest.raises(tffair.InputError, match="exported with --mirror=concat"):
        tffair.evaluate(model=first.with_name("9"), data="synthetic", mirror="sum")


def test_unfinished_runs_and_damaged_exports_are_refused(dal_run, faces, tmp_path):
    run = shutil.copytree(dal_run, tmp_path / "run", ignore=shutil.ignore_patterns("epoch-2", "*.data-*"))
    with pytest.raises(tffair.InputError, match="1 of its 2 epochs"):
        tffair.export(run=run, out=tmp_path / "models")
    with pytest.raises(tffair.InputError, match="is damaged"):
        tffair.embed(model=run / "encoder", data=faces)
