"""Every command, `tffair.load` and every export give the same scores and decisions for the same faces."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import tffair
from tests.inference.test_models_as_they_come import BIAS, WEIGHTS, write_onnx
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person
from tffair.stack import keras

pytestmark = pytest.mark.usefixtures("without_pages")
PERSON = np.arange(8) // 2
FOREIGN = {"metric": "cosine"}


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    """Two crops each of four people, and a blank image under the last one's name."""
    folder, rng = tmp_path_factory.mktemp("one-path"), np.random.default_rng(0)
    crops = np.concatenate([draw_photos(draw_person(n, 0.5, 2, rng), 48, rng) for n in range(4)])
    files = [folder / f"{number}.png" for number in range(9)]
    for file, pixels in zip(files, [*crops, np.full_like(crops[0], 128)], strict=True):
        Image.fromarray(pixels).save(file)
    return files


def linear(batch):
    return tf.reshape(tf.transpose(batch, [0, 3, 1, 2]), [-1, len(WEIGHTS)]) @ WEIGHTS + BIAS


def saved_model(folder):
    tf.saved_model.save(tf.Module(), str(folder), tf.function(linear, [tf.TensorSpec([None, 8, 8, 3])]))
    return folder


def keras_model():
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(32)]
    )
    model.set_weights([WEIGHTS, BIAS])
    return model


def scores_by_every_route(model, flags, faces, threshold):
    """Holds the commands to `tffair.load`, and returns its scores of all pairs."""
    flags = {**flags, "align": False}
    usable, blank = faces[:8], faces[8]
    loaded = tffair.load(model, threshold=threshold, **flags)
    first, second = np.divmod(np.arange(64), 8)
    scores = loaded.score([usable[n] for n in first], [usable[n] for n in second]).reshape(8, 8)
    decisions = loaded.decide(scores)
    assert 8 < decisions.sum() < 64

    table = pd.DataFrame({"path": faces, "identity": [*PERSON, 3]})
    arrays = tffair.embed(model=model, data=table, **flags)
    probe, gallery = (arrays.get(side, arrays.get("embedding")) for side in ("probe", "gallery"))
    np.testing.assert_allclose(probe @ gallery.T, scores, atol=1e-4)
    assert (list(arrays["refused"]), list(arrays["reason"])) == ([str(blank)], ["flat"])

    flags["threshold"] = threshold
    pair = tffair.verify(model=model, images=usable[1:3], **flags)
    assert (pair["score"], pair["decision"]) == (pytest.approx(scores[1, 2], abs=1e-4), decisions[1, 2])
    assert loaded.compare(blank, blank)["reason"] == ["flat"]

    found = tffair.search(model=model, gallery=faces, probes=faces, candidates=8, **flags)["candidates"]
    assert found["reason"].dropna().tolist() == ["flat"]
    matches = found.dropna(subset="candidate")
    rows, columns = (matches[name].str[-5].astype(int) for name in ("probe", "candidate"))
    assert sorted(zip(rows, columns, strict=True)) == list(zip(*np.nonzero(decisions), strict=True))
    np.testing.assert_allclose(matches["score"], scores[rows, columns], atol=1e-4)

    flags.pop("force", None)
    report = tffair.evaluate(model=model, data=table, post_hoc=False, **flags)
    point, same = report["operating_points"][0], PERSON[:, None] == PERSON
    assert point["false_matches"] == np.triu(decisions & ~same).sum()
    assert point["false_non_matches"] == np.triu(~decisions & same, 1).sum()
    assert report["refusals"]["reasons"] == {"flat": 1}
    return scores


def assert_alike(models, faces):
    """The threshold lies in a wide gap among the first model's scores, so rounding changes no decision."""
    model, flags = models[0]
    own = np.sort(tffair.load(model, align=False, **flags).score(faces[0], faces[1:8]))
    widest = np.diff(own).argmax()
    threshold = float(own[widest : widest + 2].mean())
    expected, *others = (scores_by_every_route(model, flags, faces, threshold) for model, flags in models)
    for scores in others:
        np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_on_a_foreign_model_in_each_runtime(faces, tmp_path):
    files = [write_onnx(tmp_path / "a.onnx"), saved_model(tmp_path / "saved"), keras_model()]
    assert_alike([*((each, FOREIGN) for each in files), (linear, {**FOREIGN, "input_size": 8})], faces)


@pytest.mark.parametrize("runtime", ["onnx", pytest.param("savedmodel", marks=pytest.mark.slow)])
def test_on_a_debias_run_and_its_export(faces, tmp_path, runtime, tiny):
    encoder = write_onnx(tmp_path / "a.onnx") if runtime == "onnx" else saved_model(tmp_path / "saved")
    drawn = {flag: value for flag, value in tiny.items() if "synthetic" in flag}
    run = tmp_path / "run"
    tffair.debias(
        model=encoder, data="synthetic", out=run, fmr=0.1, remedies="centre,cohort", post_hoc=False, **drawn
    )
    exported = tffair.export(run=run, out=tmp_path / "models", force=True)
    assert_alike([(run, {"force": True}), (exported, {"force": True})], faces)


def test_on_a_trained_run_and_both_its_exports(faces, dal_run, tmp_path):
    exports = [tffair.export(run=dal_run, out=tmp_path / name) for name in ("models", "a.onnx")]
    assert_alike([(each, {}) for each in (dal_run, *exports)], faces)
