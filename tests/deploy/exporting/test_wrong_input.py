"""Every exported graph gives NaN, and so no match, for input that is not a rightly fed face."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import tffair
from tests.deploy.exporting.batches import onnx_caller, signature_caller
from tests.deploy.test_service import debiased
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.input_checks import is_refused

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_pages")]


def scaled(pixels):
    return (pixels - 127.5) / 127.5


def with_one(value):
    def spoil(pixels):
        images = scaled(pixels)
        images[:, 1, 0, 0] = value
        return images

    return spoil


# Each takes grey levels [N, 3, H, W].
WRONG_FLOATS = {
    "0 to 255": lambda pixels: pixels,
    "0 to 1": lambda pixels: pixels / 255,
    "0 to 2": lambda pixels: pixels / 127.5,
    "only centred": lambda pixels: pixels - 127.5,
    "ImageNet's": lambda pixels: (pixels - 116) / 57,
    "scaled twice": lambda pixels: scaled(scaled(pixels)),
    "0 to 1, and scaled": lambda pixels: scaled(pixels / 255),
    "scaled, and over 255": lambda pixels: scaled(pixels) / 255,
    "scaled, and normalised": lambda pixels: (scaled(pixels) - 0.5) / 0.5,
    "zeros": np.zeros_like,
    "black": lambda pixels: scaled(0 * pixels),
    "one colour": lambda pixels: scaled(0 * pixels + np.c_[[200, 90, 30]][..., None]),
    "one NaN": with_one(np.nan),
    "one infinity": with_one(np.inf),
}
WRONG_BYTES = {
    "black": np.zeros_like,
    "white": lambda pixels: np.full_like(pixels, 255),
    "0 to 1": lambda pixels: (pixels / 255).round().astype(np.uint8),
}


def faces_for(model):
    metadata = tffair.load(model, force=True).model.metadata
    size = metadata["width"], metadata["height"]
    return np.array([np.asarray(Image.fromarray(face).resize(size)) for face in synthetic_faces(2, 2)])


def as_planes(pixels):
    return pixels.transpose(0, 3, 1, 2).astype(np.float32)


def as_files(pixels):
    return np.array([tf.io.encode_png(each).numpy() for each in pixels], object)


def taking(name, call):
    return lambda rows: call({name: rows})


def assert_only_wrong_rows_are_nan(call, right, wrong, why):
    expected = call(right)
    for name, rows in call(np.concatenate([wrong, right]).astype(right.dtype)).items():
        assert np.isnan(rows[: len(wrong)]).all() and np.isfinite(expected[name]).all(), why
        np.testing.assert_allclose(rows[len(wrong) :], expected[name], atol=1e-3, err_msg=why)


def assert_wrong_sides_match_nothing(call, stem, right, wrong, why):
    """A face is compared with itself, which would match."""
    wrong = wrong.astype(right.dtype)
    one = np.concatenate([right, wrong, right, wrong])
    other = np.concatenate([right, right, wrong, wrong])
    found = call({f"{stem}_a": one, f"{stem}_b": other})
    assert np.isfinite(found["score"][: len(right)]).all() and np.isnan(found["score"][len(right) :]).all(), (
        why
    )
    assert not found["decision"][len(right) :].any(), why


@pytest.fixture(scope="module")
def plain_cosine_run(tmp_path_factory, tiny):
    return debiased(tmp_path_factory.mktemp("wrong"), tiny, "centre")


@pytest.mark.parametrize(("run", "graphs"), [("plain_cosine_run", 3), ("all_methods_run", 1)])
def test_onnx_files_refuse_wrong_images(run, graphs, request, tmp_path):
    file = tffair.export(run=request.getfixturevalue(run), out=tmp_path / "a.onnx", force=True)
    pixels = as_planes(faces_for(file))
    files = list(tmp_path.glob("*.onnx"))
    assert len(files) == graphs
    for each in files:
        call = onnx_caller(each)
        for why, spoil in WRONG_FLOATS.items():
            if "verify" in each.name:
                assert_wrong_sides_match_nothing(call, "image", scaled(pixels), spoil(pixels), why)
            else:
                assert_only_wrong_rows_are_nan(taking("image", call), scaled(pixels), spoil(pixels), why)


@pytest.fixture(scope="module")
def remedied_run(dal_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("remedied") / "run"
    tffair.debias(model=dal_run, data="synthetic", fmr=0.1, remedies="cohort", post_hoc=False, out=folder)
    return folder


@pytest.mark.parametrize("run", ["remedied_run", "all_methods_run"])
def test_saved_models_refuse_blank_images(run, request, tmp_path):
    folder = tffair.export(run=request.getfixturevalue(run), out=tmp_path, force=True)
    pixels = faces_for(folder)
    signatures = tf.saved_model.load(str(folder)).signatures
    calls = {name: signature_caller(signature) for name, signature in signatures.items()}
    for why, spoil in WRONG_BYTES.items():
        right, wrong = as_files(pixels), as_files(spoil(pixels))
        assert_only_wrong_rows_are_nan(taking("image", calls["pixels"]), pixels, spoil(pixels), why)
        assert_only_wrong_rows_are_nan(taking("image_bytes", calls["serving_default"]), right, wrong, why)
        assert_wrong_sides_match_nothing(calls["verify"], "image", right, wrong, why)
        if "known_groups" in calls:
            found = calls["known_groups"]({"image_bytes": wrong, "group": ["A"] * len(wrong)})
            assert np.isnan(found["embedding"]).all(), why


@pytest.mark.parametrize("format", ["onnx", "savedmodel"])
@pytest.mark.parametrize("command", ["debias", "train"])
def test_exports_refuse_wrong_embeddings(command, format, planted, tmp_path):
    table, vectors = planted(people=120)
    np.savez(tmp_path / "e.npz", path=table["path"].to_numpy(str), embedding=vectors)
    table.drop(columns="split").to_csv(tmp_path / "labels.csv", index=False)
    flags = {"embeddings": str(tmp_path / "e.npz"), "data": str(tmp_path / "labels.csv"), "fmr": 0.05}
    flags |= {"remedies": "cohort"} if command == "debias" else {"epochs": 1}
    getattr(tffair, command)(out=tmp_path / "run", metric="euclidean", post_hoc=False, **flags)
    export = tffair.export(run=tmp_path / "run", format=format, out=tmp_path / "models", force=True)
    if format == "onnx":
        embed = taking("embedding" if command == "debias" else "features", onnx_caller(export))
        verify = onnx_caller(export.with_name("model.verify.onnx")) if command == "debias" else None
    else:
        signatures = tf.saved_model.load(str(export)).signatures
        embed = taking("embedding", signature_caller(signatures["serving_default"]))
        verify = signature_caller(signatures["verify"])

    right = vectors[:4]
    is_first = np.arange(right.shape[1]) == 0
    spoiled = {"zeros": 0 * right, **{value: np.where(is_first, value, right) for value in (np.nan, np.inf)}}
    for why, wrong in spoiled.items():
        assert_only_wrong_rows_are_nan(embed, right, wrong, str(why))
    for why, wrong in {**spoiled, "far too long": 255 * right}.items() if verify else ():
        assert_wrong_sides_match_nothing(verify, "embedding", right, wrong, str(why))


def test_with_the_guards_off_a_blank_face_gets_a_reason(dal_run):
    face = faces_for(dal_run)[0]
    found = tffair.load(dal_run, force=True, align=False, guards=False).compare([face, 0 * face], face)
    assert found["reason"] == [None, "flat"] and np.isfinite(found["score"][0])


def test_faces_that_a_blur_leaves_blank_count_as_rejected(dal_run):
    report = tffair.evaluate(model=dal_run, data="synthetic", blur=12, post_hoc=False)
    clean, blurred = report["robustness"]["blur"]
    assert blurred["genuine_pairs"] < clean["genuine_pairs"]
    assert blurred["fnmr_with_refusals"] >= blurred["fnmr"]


def test_an_onnx_export_can_still_be_fine_tuned_and_debiased(dal_run, tiny, tmp_path):
    file = tffair.export(run=dal_run, out=tmp_path / "a.onnx", mirror="none", force=True)
    drawn = {flag: value for flag, value in tiny.items() if "synthetic" in flag}
    tffair.train(init=str(file), metric="cosine", epochs=0, post_hoc=False, out=tmp_path / "tuned", **drawn)
    pixels = faces_for(file)
    theirs, ours = (
        tffair.load(model, force=True, align=False).embed(pixels)["embedding"]
        for model in (file, tmp_path / "tuned")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)

    tffair.debias(model=file, data="synthetic", fmr=0.1, remedies="centre", out=tmp_path / "run")
    tffair.export(run=tmp_path / "run", out=tmp_path / "fair.onnx", force=True)
    planes = as_planes(pixels)
    verify = onnx_caller(tmp_path / "fair.verify.onnx")
    assert_wrong_sides_match_nothing(verify, "image", scaled(planes), planes, "0 to 255")


def test_at_full_size_noise_and_slopes_of_light_are_blank_and_dim_faces_are_not(rng):
    face = synthetic_faces(1, 1)[0]
    slope = np.broadcast_to(np.linspace(0, 255, 112)[:, None, None], face.shape)
    noise = [rng.uniform(0, 255, face.shape), rng.normal(60, 15, face.shape).clip(0)]
    assert all(is_refused(each.astype(np.uint8), None) for each in (slope, *noise))
    assert not any(is_refused(face // dimming, None) for dimming in (1, 4))


def test_the_darkest_and_the_brightest_real_faces_of_every_group_pass(real_data):
    table = pd.read_csv(real_data / "bfw/labels.csv").query("split == 'test'")
    for _, own in table.groupby("group"):
        paths = own["path"].sample(500, random_state=0)
        faces = sorted((np.asarray(Image.open(real_data / "bfw" / path)) for path in paths), key=np.mean)
        halved = [face // 2 for face in faces[:50]]
        assert not any(is_refused(face, None) for face in [*halved, *faces[:50], *faces[-50:]])
