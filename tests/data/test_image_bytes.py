import contextlib
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tffair
from tffair import InputError
from tffair.data.readers.image_sets.folders import read_folder
from tffair.data.readers.pairs.pair_lists import read_pairs
from tffair.images.crops_or_photographs import require_crops
from tffair.images.decoding import for_tensorflow, picture
from tffair.images.unreadable import readable_pairs
from tffair.models import preprocessing
from tffair.training.pipeline.augment import AugmentSettings
from tffair.training.pipeline.batches import training_batches

PLAIN = AugmentSettings(False, 0, 0, 0, 0, 0)
GREY = np.add.outer(np.arange(24) * 6, np.arange(16) * 4).astype(np.uint8)
RGB = np.dstack([GREY, 255 - GREY, GREY // 2])


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return {"exif": exif}


@pytest.mark.parametrize(
    ("image", "options", "expected", "tolerance"),
    [
        (Image.fromarray(GREY), {"format": "JPEG"}, GREY, 3),
        (Image.fromarray(GREY), {"format": "PPM"}, GREY, 0),
        (Image.fromarray(GREY.astype(np.uint16) * 257), {"format": "PNG"}, GREY, 0),
        (Image.fromarray(GREY.astype(np.int32) * 257), {"format": "PPM"}, GREY, 0),
        (Image.fromarray(GREY.astype(np.uint16) * 257), {"format": "TIFF"}, GREY, 0),
        (Image.fromarray(RGB).convert("CMYK"), {"format": "JPEG"}, RGB, 4),
        (Image.fromarray(np.dstack([RGB, GREY])), {"format": "PNG"}, RGB, 0),
        (Image.fromarray(RGB).quantize(), {"format": "PNG", "transparency": bytes(9)}, RGB, 0),
        (Image.fromarray(RGB), {"format": "BMP"}, RGB, 0),
        (
            Image.fromarray(RGB),
            {"format": "GIF", "save_all": True, "append_images": [Image.new("RGB", (16, 24))]},
            RGB,
            0,
        ),
        (Image.fromarray(RGB), {"format": "WEBP", "lossless": True}, RGB, 0),
        (Image.fromarray(np.rot90(RGB)), {"format": "JPEG", "subsampling": 0, **turned(6)}, RGB, 5),
        (Image.fromarray(RGB[:, ::-1]), {"format": "PNG", **turned(2)}, RGB, 0),
    ],
)
def test_every_kind_of_image_reaches_the_graph_upright_in_rgb(tmp_path, image, options, expected, tolerance):
    file = tmp_path / "Ёжик 顔 #1.JPG"
    image.save(file, **{"quality": 95, **options} if options["format"] == "JPEG" else options)
    (content,) = for_tensorflow([str(file)])
    assert np.abs(np.asarray(picture(str(file)), int) - np.atleast_3d(expected)).max() <= tolerance
    Image.fromarray(RGB[:20]).save(other := tmp_path / "other.jpg")
    for files in ([str(file)] * 2, [str(file), str(other)]):
        (batch,) = training_batches(files, {}, [lambda: [([0, 1], [[0, 0]] * 2)]], 2, (12, 8), PLAIN)
        assert (
            batch["image"].numpy()
            == preprocessing.decode_batch(tf.constant(for_tensorflow(files)), (12, 8)).numpy()
        ).all()
    assert (
        np.abs(preprocessing.decode(content).numpy().astype(int) - np.atleast_3d(expected)).max() <= tolerance
    )


@pytest.mark.parametrize("side", [14_600, 21_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.raises(InputError, match="more than 210,000,000 pixels"):
        picture(str(tmp_path / "a.png"))


@pytest.fixture
def spoilt(make_images):
    folder = make_images([f"{g}/{g}{p}/{g}{p}_000{n}.jpg" for g in "ab" for p in range(6) for n in (1, 2, 3)])
    (folder / "a/a0/a0_0001.jpg").write_bytes((folder / "a/a0/a0_0001.jpg").read_bytes()[:-200])
    for name in ("a/a1/a1_0001.jpg", "README", "a/.DS_Store", "b/b0/Thumbs.db", "b/b0/._b0_0001.jpg"):
        (folder / name).write_text("no image")
    return folder


def test_unreadable_images_are_named_before_training_or_skipped_and_counted(spoilt, tiny, prepared, tmp_path):
    with pytest.raises(InputError, match=r"(a[01]_0001.jpg: it is damaged.*){2}--skip_unreadable"):
        tffair.train(out=tmp_path / "run", data=spoilt, test_share=0.34, **tiny)
    assert not (tmp_path / "run").exists()
    job, _ = prepared(data=str(spoilt), skip_unreadable=True)
    assert len(job.index) == 34
    assert "Skipped 2 unreadable images, such as a/a0/a0_0001.jpg; 2 of 18 in group a." in job.notes


def test_evaluate_and_embed_skip_them_with_their_pairs(spoilt, dal_run):
    (spoilt / "pairs.txt").write_text("a0 1 2\na0 2 3\na2 1 a1 1\na2 1 a1 2\n" * 5)
    report = tffair.evaluate(model=dal_run, data=spoilt, pairs=spoilt / "pairs.txt", skip_unreadable=True)
    assert (report["data"]["images"], report["pairs"]["count"]) == (4, 10)
    assert report["data"]["searched_people"] == 12
    assert "Skipped 10 of 20 pairs, which have an unreadable image." in report["notes"]
    assert len(tffair.embed(model=dal_run, data=spoilt, skip_unreadable=True)["path"]) == 34
    kept = readable_pairs(read_pairs(spoilt / "pairs.txt", None))[0]
    assert list(kept.images.column("path")[kept.second[:2]]) == ["a/a0/a0_0003.jpg", "a/a1/a1_0002.jpg"]


@pytest.mark.parametrize(
    ("sizes", "are_crops"),
    [
        ([(112, 112)], True),
        ([(112, 92)], True),
        ([(224, 224)], True),
        ([(112, 112), (96, 96)], True),
        ([(250, 250)], False),
        ([(224, 448)], False),
        ([(112, 112), (224, 224)], False),
    ],
)
def test_loose_photographs_are_told_from_crops(make_images, sizes, are_crops):
    for n, size in enumerate(sizes):
        folder = make_images([f"p/{n}.png"], size)
    with contextlib.nullcontext() if are_crops else pytest.raises(InputError, match="tffair prepare"):
        require_crops(read_folder(folder))


def test_orl_trains_as_it_stands(real_data, trained):
    before, after, logs = trained(steps=1, data=str(real_data / "orl"))
    assert np.isfinite(logs["loss"])
    assert (before["encoder/fc/kernel"] != after["encoder/fc/kernel"]).any()
