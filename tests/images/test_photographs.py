"""Photographs as they come, on real faces."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pillow_heif
import pytest
from PIL import ExifTags, Image

import tffair
from tffair import InputError
from tffair.images import decoding, faces
from tffair.images.faces import FaceReader, FaceSettings

DLIB = {"metric": "euclidean", "threshold": 0.6, "threads": 1}


@pytest.fixture(scope="module", params=["yunet", "mtcnn"])
def flags(request, real_data):
    detector = real_data / "encoders/yunet.onnx" if request.param == "yunet" else None
    return {"model": real_data / "encoders/dlib112.onnx", "detector": detector, **DLIB}


@pytest.fixture(scope="module")
def model(flags):
    return tffair.load(**flags)


@pytest.fixture(scope="module")
def photos(real_data):
    """Two each of three people."""
    folders = [sorted(folder.iterdir()) for folder in sorted((real_data / "raw/lfw").iterdir())[:3]]
    return [file for files in folders for file in files[:2]]


def pixels(file, side=250):
    return np.asarray(Image.open(file).resize((side, side)))


def all_pairs(model, faces):
    rows = model.embed(faces)["embedding"]
    return np.linalg.norm(rows[:, None] - rows, axis=2)


def test_a_photograph_on_its_side_or_its_head_gives_the_upright_ones_scores(model, photos):
    upright = all_pairs(model, photos)
    person = np.arange(6) // 2
    assert ((upright <= 0.6) == (person[:, None] == person)).all()
    turned = [np.rot90(pixels(file), 1 + n % 3) for n, file in enumerate(photos)]
    np.testing.assert_allclose(all_pairs(model, turned), upright, atol=1e-5)
    large = pixels(photos[0], 701)[:, 40:]
    assert model.score(np.rot90(large), large)[0] < 1e-5


@pytest.mark.parametrize(("side", "decodings"), [(2000, 0), (600, 1)])
def test_a_large_jpeg_is_decoded_whole_only_for_a_small_face(model, photos, tmp_path, side, decodings):
    frame = Image.new("RGB", (2601, 2050), "grey")
    frame.paste(Image.fromarray(pixels(photos[0], side)), (500, 30))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    frame.rotate(90, expand=True).save(file := tmp_path / "phone.jpg", quality=95, exif=exif)
    with mock.patch.object(faces, "picture", wraps=faces.picture) as whole:
        assert model.score(file, np.asarray(frame))[0] < 0.15
    assert whole.call_count == decodings


def test_photographs_that_are_read_side_by_side_keep_their_order(flags, photos):
    given = [str(photo) for photo in photos] + [np.zeros((90, 90, 3), np.uint8)]
    reader = FaceReader(FaceSettings(detector=flags["detector"] and str(flags["detector"]), threads=3))
    singly = [reader.face(each) for each in given]
    with mock.patch.object(faces, "_BATCH", 4):
        batches = list(reader.batches(given * 2))
    assert [reason for batch in batches for reason in batch.reasons] == [each.reason for each in singly] * 2
    crops = [face for batch in batches for face in batch.pixels]
    assert np.array_equal(crops, [np.asarray(each.crop) for each in singly[:-1]] * 2)


@pytest.mark.parametrize("side", [112, 150])
def test_a_small_photograph_is_aligned_and_not_taken_for_a_crop(model, photos, side):
    assert model.score([pixels(file, side) for file in photos[:3]], photos[:3]).max() < 0.3


def test_a_crop_is_used_as_it_is_unless_it_is_turned(model, flags, photos, real_data):
    crop = real_data / "lfw/images" / photos[0].parent.name / photos[0].name
    trusting = tffair.load(flags["model"], align=False, **DLIB)
    assert (model.embed(crop)["embedding"] == trusting.embed(crop)["embedding"]).all()
    assert model.score(crop, np.rot90(pixels(crop, 112), 2))[0] < 0.3


def test_two_faces_are_refused_and_a_bystander_is_mentioned(flags, photos):
    model, one, other = tffair.load(**flags), pixels(photos[0]), pixels(photos[2])
    assert model.compare(np.hstack([one, other]), one)["reason"] == ["several_faces"]
    crowd = np.pad(one, [(60, 60), (60, 60), (0, 0)])
    crowd[:110, :110] = pixels(photos[2], 110)
    assert model.verify(crowd, photos[1])[0]
    assert [note.code for note in model.notes] == ["bystanders"]


def spoilt(photo, crop):
    """For a photograph and for a crop: what is wrong, and the reasons that may be given."""
    rng = np.random.default_rng(0)
    for image in (photo, crop):
        side = len(image)
        yield np.full_like(image, 128), {"flat"}
        yield np.zeros_like(image), {"too_dark"}
        yield np.broadcast_to(np.linspace(0, 255, side)[:, None, None], image.shape), {"flat"}
        yield rng.integers(256, size=image.shape), {"flat"}
        yield rng.normal(12, 8, image.shape), {"too_dark"}
        yield 0.08 * image + rng.normal(5, 4, image.shape), {"too_dark"}
    tiny = Image.fromarray(crop).resize((12, 12), Image.Resampling.LANCZOS)
    yield np.asarray(tiny), {"too_small"}
    yield np.asarray(tiny.resize((112, 112), Image.Resampling.BILINEAR)), {"too_small"}
    small = np.asarray(Image.fromarray(photo).resize((30, 30)))
    yield np.pad(small, [(100, 100), (100, 100), (0, 0)], "edge"), {"too_small", "no_face", "flat"}
    yield (
        np.asarray(Image.fromarray(photo[:70, :70]).resize((112, 112))),
        {"no_face", "too_small", "flat", "too_dark"},
    )


def test_no_blank_dark_or_tiny_image_matches_even_itself(model, photos, real_data):
    crop = real_data / "lfw/images" / photos[0].parent.name / photos[0].name
    for image, reasons in spoilt(pixels(photos[0]), pixels(crop, 112)):
        image = image.clip(0, 255).astype(np.uint8)
        found = model.compare(image, image)
        assert found["reason"][0] in reasons
        assert not found["decision"][0]
        assert np.isnan(found["score"][0])
        with pytest.raises(InputError, match=found["reason"][0]):
            model.embed(image)


@pytest.mark.parametrize("name", ["lfw", "bfw"])
def test_the_guards_refuse_few_of_any_groups_crops(real_data, name):
    table = pd.read_csv(real_data / name / "labels.csv").sample(2000, random_state=0)
    reader = FaceReader(FaceSettings(align=False))
    table["refused"] = [reader.face(str(real_data / name / path)).crop is None for path in table["path"]]
    assert table.groupby("group")["refused"].mean().max() <= 0.005


def test_a_phones_folder_is_read_whole_and_names_nobody(real_data, photos, tmp_path):
    pillow_heif.from_pillow(Image.open(photos[0])).save(tmp_path / "IMG_1046.HEIC", quality=90)
    Image.open(photos[1]).save(tmp_path / "IMG_1047.JPG")
    (tmp_path / "IMG_1048.HEIC").write_bytes((tmp_path / "IMG_1046.HEIC").read_bytes()[:600])
    detector = real_data / "encoders/yunet.onnx"
    counts = tffair.prepare(data=tmp_path, out=tmp_path.with_name("phone"), detector=detector)
    assert (counts["images"], counts["reasons"]) == (3, {"unreadable": 1})
    assert list(pd.read_csv(tmp_path.with_name("phone") / "labels.csv")) == ["path"]
    images = [tmp_path / "IMG_1046.HEIC", photos[0]]
    assert (
        tffair.verify(model=real_data / "encoders/dlib112.onnx", images=images, detector=detector, **DLIB)[
            "score"
        ]
        < 0.15
    )


@pytest.mark.slow
def test_a_photograph_of_108_megapixels_is_taken(real_data, photos, tmp_path):
    wide = Image.open(photos[0]).crop((0, 31, 250, 219)).resize((1200, 900))
    wide.resize((12_000, 9_000), Image.Resampling.NEAREST).save(tmp_path / "large.jpg")
    flags = {"detector": real_data / "encoders/yunet.onnx", **DLIB}
    found = tffair.verify(
        model=real_data / "encoders/dlib112.onnx", images=[tmp_path / "large.jpg", photos[0]], **flags
    )
    assert found["score"] < 0.3


def test_every_command_aligns_photographs_alike(real_data, photos, tmp_path):
    flags = {
        "model": real_data / "encoders/dlib112.onnx",
        "detector": real_data / "encoders/yunet.onnx",
        **DLIB,
    }
    Image.new("RGB", (300, 200), "white").save(tmp_path / "wall.png")
    table = pd.DataFrame({"path": [*photos, tmp_path / "wall.png"], "identity": list("aabbccc")})
    expected = all_pairs(tffair.load(**flags), photos)

    embedded = tffair.embed(data=table, **{flag: each for flag, each in flags.items() if flag != "threshold"})
    rows = embedded["embedding"]
    np.testing.assert_allclose(np.linalg.norm(rows[:, None] - rows, axis=2), expected, atol=1e-5)
    assert list(embedded["reason"]) == ["flat"]
    found = tffair.search(gallery=photos[::2], probes=[tmp_path / "wall.png", *photos[1::2]], **flags)[
        "candidates"
    ]
    assert found["reason"].fillna("").tolist() == ["flat", "", "", ""]
    assert found["score"][1:].tolist() == pytest.approx(expected[[0, 2, 4], [1, 3, 5]], abs=1e-5)
    (point,) = tffair.evaluate(data=table, **flags)["operating_points"]
    assert (point["fmr"], point["fnmr"], point["fnmr_with_refusals"]) == (0, 0, pytest.approx(2 / 5))
    for one, other in itertools.islice(itertools.combinations(range(6), 2), 2):
        for precision, most in {"auto": 1e-5, None: 5e-3}.items():
            found = tffair.verify(images=[photos[one], photos[other]], precision=precision, **flags)
            assert found["score"] == pytest.approx(expected[one, other], abs=most)


def test_a_set_of_thumbnails_is_aligned_and_a_set_of_odd_crops_is_not(real_data, photos, tmp_path):
    model = {"model": real_data / "encoders/dlib112.onnx", "metric": "euclidean"}
    for number, photo in enumerate(photos):
        Image.open(photo).resize((150, 150)).save(tmp_path / f"{number}.png")
    aligned = tffair.embed(data=tmp_path, align=True, **model)["embedding"]
    assert (tffair.embed(data=tmp_path, **model)["embedding"] == aligned).all()
    crops = sorted((real_data / "orl").glob("*/*.pgm"))[::80]
    as_they_are = tffair.embed(data=crops, aligned=True, **model)["embedding"]
    assert (tffair.embed(data=crops, **model)["embedding"] == as_they_are).all()


def test_a_stray_photograph_in_a_set_of_crops_is_aligned(real_data, photos, monkeypatch):
    monkeypatch.setattr(
        "tffair.images.crops_or_photographs.holds_crops", lambda *_: True
    )  # The sample has missed it.
    crop = real_data / "lfw/images" / photos[0].parent.name / photos[0].name
    rows = tffair.embed(
        model=real_data / "encoders/dlib112.onnx", metric="euclidean", data=[crop, photos[0]]
    )["embedding"]
    assert np.linalg.norm(rows[0] - rows[1]) < 0.2


def test_a_photograph_too_large_to_copy_gives_the_same_face_from_a_smaller_copy(model, photos, monkeypatch):
    large = pixels(photos[0], side=1500)
    whole = model.embed(large)
    monkeypatch.setattr(decoding, "MOST_COPIED", 2_000_000)
    monkeypatch.setattr(decoding, "_SHRUNK_PIXELS", 300_000)
    assert decoding.small_enough_to_copy(Image.fromarray(large)).size == (500, 500)
    assert (model.score(whole, [large, np.rot90(large)]) < 0.2).all()  # Two people are 0.6 apart.
