"""A face gives the same result in every form that a program may hold it in, or an error with the cause."""

import base64
import io
import json
import types

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests.debiasing.blots import covered, photographs

pytestmark = [pytest.mark.library, pytest.mark.slow]

FACES = photographs(4, seed=2)
PIXELS = FACES[0]


def png(pixels=PIXELS):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def lying_on_its_side():
    image = Image.fromarray(PIXELS).rotate(90)
    exif = image.getexif()
    exif[0x0112] = 6
    file = io.BytesIO()
    image.save(file, "PNG", exif=exif)
    return Image.open(file)


FORMS = {
    "bytearray": lambda: bytearray(png()),
    "memoryview": lambda: memoryview(png()),
    "stream": lambda: io.BytesIO(png()),
    "upload": lambda: types.SimpleNamespace(file=io.BytesIO(png())),
    "data URL": lambda: "data:image/png;base64," + base64.b64encode(png()).decode(),
    "Pillow": lambda: Image.fromarray(PIXELS),
    "Pillow RGBA": lambda: Image.fromarray(PIXELS).convert("RGBA"),
    "Pillow with EXIF": lying_on_its_side,
    "RGBA": lambda: np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_gives_its_embedding(model, form):
    expected = model.embed(PIXELS)["embedding"]
    face = FORMS[form]()
    np.testing.assert_allclose(model.embed(face)["embedding"], expected, atol=1e-4)
    np.testing.assert_allclose(model.embed([FACES[3], face])["embedding"][1:], expected, atol=1e-4)


def test_grey_pixels_are_taken_alone_and_in_a_stack(model):
    greys = FACES[..., 0]
    expected = model.embed(greys[..., None].repeat(3, axis=3))["embedding"]
    for given in (greys, list(greys), greys[..., None]):
        np.testing.assert_allclose(model.embed(given)["embedding"], expected, atol=1e-4)
    np.testing.assert_allclose(model.embed(greys[0])["embedding"], expected[:1], atol=1e-4)


def test_the_order_of_channels_holds_for_arrays_alone(site, model):
    opencv = tffair.load(site / "run", aligned=True, guards=False, channels="bgr")
    expected = model.score(PIXELS, FACES)
    with_alpha = FORMS["RGBA"]()[..., [2, 1, 0, 3]]
    for face in (PIXELS[..., ::-1], with_alpha, png(), Image.fromarray(PIXELS)):
        np.testing.assert_allclose(opencv.score(face, FACES[..., ::-1]), expected, atol=1e-4)
    pooled = opencv.compare_enrolled(PIXELS[..., ::-1], FACES[1:3, ..., ::-1])
    assert pooled == pytest.approx(model.compare_enrolled(PIXELS, FACES[1:3]))
    assert not np.allclose(opencv.score(PIXELS, FACES), expected, atol=1e-3)


def read_to_its_end():
    stream = io.BytesIO(png())
    stream.read()
    return stream


@pytest.mark.parametrize(
    ("face", "cause"),
    [
        (None, "None.*imread"),
        (PIXELS / 255, "uint8.*float64"),
        (PIXELS.transpose(2, 0, 1), r"channels, not \[3, 32, 32\]"),
        ("https://example.invalid/a.jpg", "downloads no images"),
        (base64.b64encode(png()).decode(), "base64"),
        ("data:image/png;base64,abcde", "damaged"),
        (io.StringIO("text"), '"rb"'),
        (read_to_its_end(), r"seek\(0\)"),
        (Image.new("F", (32, 32)), "floats"),
        (3, "type int"),
        ({"path": "a.jpg"}, "key embedding"),
        ("gone.png", "gone.png"),
    ],
    ids=range(12),
)
def test_what_is_no_face_is_refused_with_the_cause(model, face, cause):
    with pytest.raises(tffair.InputError, match=cause):
        model.compare(face, PIXELS)


def test_one_bad_image_does_not_lose_a_batch(model):
    batch = [FACES[0], b"no image", None, "gone.png", FACES[1]]
    found = model.embed(batch)
    assert found["reason"] == [None, "unreadable", "unreadable", "unreadable", None]
    for name, rows in model.embed(FACES[:2]).items():
        np.testing.assert_allclose(found[name][[0, 4]], rows, atol=1e-4)
        assert np.isnan(found[name][1:4]).all()
    for again in (batch, found, found["embedding"], json.loads(tffair.to_json(found))["embedding"]):
        assert model.verify(FACES[0], again).tolist() == [True, False, False, False, True]
    assert model.verify(found["probe"][0], found["gallery"]).tolist() == [True, False, False, False, True]


def test_nor_does_a_batch_of_nothing_but_bad_images_raise_where_it_has_an_answer(model):
    assert model.compare([b"x", None], PIXELS)["reason"] == ["unreadable"] * 2
    assert model.verify([b"x"], PIXELS).tolist() == [False]
    with pytest.raises(tffair.InputError, match=r"gone\.png"):
        model.embed(["gone.png", "lost.png"])


def test_whatever_embed_gives_can_be_stored_and_compared_later(model):
    faces = [*FACES, *covered(FACES)]
    expected = model.compare(faces[-1], faces)
    one, all_ = (json.loads(tffair.to_json(model.embed(each))) for each in (faces[-1], faces))
    mixed = [
        face if n % 2 else vector
        for n, (face, vector) in enumerate(zip(faces, all_["embedding"], strict=True))
    ]
    for first, second in [
        (one, all_),
        (one["embedding"][0], mixed),
        (one["probe"], all_["gallery"]),
        (one["gallery"], all_["probe"]),
        (faces[-1], all_["probe"]),
        (one["gallery"], faces),
    ]:
        found = model.compare(first, second)
        np.testing.assert_allclose(found["score"], expected["score"], atol=1e-3)
        np.testing.assert_allclose(found["stranger_rate"], expected["stranger_rate"], rtol=1e-2)
    for first, second in [
        (one, all_),
        (one["embedding"], all_["embedding"]),
        (one["probe"], all_["gallery"]),
    ]:
        np.testing.assert_allclose(model.rescore(first, second), expected["score"], atol=1e-3)
    assert model.compare_enrolled(faces[0], all_["gallery"][1:3])["decision"]
    with pytest.raises(tffair.InputError, match="of one kind"):
        model.compare(one["probe"], all_["probe"])


def test_a_column_of_paths_is_a_batch(site, model):
    paths = pd.Series([str(site / f"photos/{n:03}.png") for n in range(4)], index=[7, 5, 3, 1])
    assert model.verify(paths[7], paths).tolist() == [True, True, True, False]


def test_a_crop_is_one_face_whose_record_is_a_face_too(model):
    (face,) = model.faces(png())
    assert (face["box"], face["reason"]) == ([0, 0, 32, 32], None)
    np.testing.assert_allclose(model.score(face, FACES), model.score(PIXELS, FACES), atol=1e-4)
    assert json.loads(json.dumps(face)) == face


@pytest.fixture(scope="module")
def crowd(real_data):
    """Three people's photographs on one canvas, the last of them small. With each one's middle."""
    labels = pd.read_csv(real_data / "raw/fgnet/labels.csv").drop_duplicates("identity", keep="last")
    canvas = Image.new("RGB", (1800, 700), "grey")
    photographs = []
    middles = []
    for path, left, height in zip(labels["path"], (0, 700, 1500), (640, 480, 130), strict=False):
        image = Image.open(real_data / "raw/fgnet" / path).convert("RGB")
        image = image.resize((image.width * height // image.height, height))
        canvas.paste(image, (left, 20))
        photographs.append(image)
        middles.append([left + image.width / 2, 20 + height / 2])
    return canvas, photographs, np.array(middles)


@pytest.mark.parametrize("turns", range(4))
def test_every_face_in_a_picture_has_its_box_and_its_persons_embedding(real_data, crowd, turns):
    canvas, photographs, middles = crowd
    encoders = real_data / "encoders"
    model = tffair.load(
        encoders / "mobilefacenet.onnx",
        metric="cosine",
        threshold=0.7,
        detector=encoders / "yunet_2023mar.onnx",
    )
    found = model.faces(canvas.rotate(90 * turns, expand=True))
    half_face = found.pop(2)  # Of someone behind the second person.
    assert len(found) == 3
    assert not model.verify(half_face, photographs).any()
    assert model.verify(found, photographs).all()
    for face, middle in zip(found, middles, strict=True):
        marked = Image.new("L", canvas.size)
        marked.putpixel(tuple(map(int, middle)), 255)
        assert marked.rotate(90 * turns, expand=True).crop(face["box"]).getextrema() == (0, 255)
        box, landmarks = np.reshape(face["box"], (2, 2)), np.array(face["landmarks"])
        assert np.all((box[0] < landmarks) & (landmarks < box[1]))
    assert model.faces(Image.new("RGB", (400, 300), "grey")) == []


def test_too_few_groups_are_refused_although_as_many_faces_can_be_used(planted, tmp_path):
    table, vectors = planted(people=320)
    flags = {"group_use": "known", "remedies": "known_shift", "metric": "cosine", "fmr": 0.01}
    tffair.debias(embeddings=vectors, data=table, out=tmp_path / "run", **flags)
    model = tffair.load(tmp_path / "run")
    faces = [None, vectors[0], vectors[1]]
    assert model.embed(faces, ["a", "b", "b"])["reason"] == ["unreadable", None, None]
    with pytest.raises(tffair.InputError, match="2 groups for 3 faces"):
        model.embed(faces, ["a", "b"])
