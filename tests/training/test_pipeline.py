import dataclasses
import io
import threading

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage, optimize

from tffair import InputError
from tffair.images.unreadable import require_readable
from tffair.models import preprocessing
from tffair.models.preprocessing import map_files
from tffair.training.pipeline import batches as pipeline
from tffair.training.pipeline.augment import AugmentSettings, augment
from tffair.training.pipeline.batches import training_batches

NONE = AugmentSettings(flip=False, shift=0, zoom=0, rotation=0, colour=0, grey=0)
SEED = tf.constant([1, 2], tf.int64)


@pytest.mark.parametrize(
    ("codec", "mode"),
    [
        ("JPEG", "RGB"),
        ("JPEG", "L"),
        ("PNG", "RGBA"),
        ("PNG", "L"),
        ("PNG", "P"),
        ("BMP", "RGB"),
        ("GIF", "P"),
    ],
)
def test_decoding_agrees_with_pillow(codec, mode, rng):
    file = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(24, 20, 3), dtype=np.uint8)).convert(mode).save(file, codec)
    expected = (np.asarray(Image.open(file).convert("RGB")) - 127.5) / 128
    np.testing.assert_allclose(
        preprocessing.decode_batch(tf.constant([file.getvalue()]), (24, 20))[0], expected, atol=0.01
    )


def test_a_square_crop_becomes_the_standard_narrow_one(rng):
    pixels = rng.integers(256, size=(1, 112, 112, 3), dtype=np.uint8)
    np.testing.assert_allclose(
        preprocessing.fit_and_scale(pixels, (112, 96)), (pixels[:, :, 8:104] - 127.5) / 128
    )


def test_shrinking_agrees_with_pillow(rng):
    pixels = rng.integers(256, size=(48, 48, 3), dtype=np.uint8)
    expected = (np.asarray(Image.fromarray(pixels).resize((20, 20), Image.BILINEAR)) - 127.5) / 128
    np.testing.assert_allclose(preprocessing.fit_and_scale(pixels[None], (20, 20))[0], expected, atol=0.01)


@pytest.fixture
def batch(rng):
    return tf.constant(rng.uniform(-1, 1, size=(64, 21, 21, 3)), tf.float32)


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(AugmentSettings)])
def test_each_augmentation_acts_and_follows_the_seed(batch, name):
    settings = dataclasses.replace(
        NONE, **{name: getattr(AugmentSettings(rotation=5, blur=0.5, cover=0.5), name)}
    )
    np.testing.assert_array_equal(augment(batch, SEED, NONE), batch)
    np.testing.assert_array_equal(augment(batch, SEED, settings), augment(batch, SEED, settings))
    assert np.abs(augment(batch, SEED, settings) - augment(batch, SEED + 1, settings)).max() > 0.1


def test_flips_mirror_some_images_and_turns_keep_the_centre(batch):
    flipped = augment(batch, SEED, dataclasses.replace(NONE, flip=True)).numpy()
    mirrored, kept = ((flipped == other.numpy()).all(axis=(1, 2, 3)) for other in (batch[:, :, ::-1], batch))
    assert (mirrored ^ kept).all()
    assert 20 < mirrored.sum() < 44
    turned = augment(batch, SEED, dataclasses.replace(NONE, rotation=40, zoom=0.3))
    np.testing.assert_allclose(turned[:, 10, 10], batch[:, 10, 10], atol=1e-4)


def test_a_shift_and_zoom_in_a_graph_equal_the_general_warp(batch):
    oblong = batch[:, :, :17]
    settings = dataclasses.replace(NONE, flip=True, shift=0.2, zoom=0.3)
    found = tf.function(lambda images: augment(images, SEED, settings))(oblong)
    warped = augment(oblong, SEED, dataclasses.replace(settings, rotation=1e-9))
    np.testing.assert_allclose(found, warped, atol=1e-4)


def test_colours_follow_their_formula(batch):
    found = augment(batch, SEED, dataclasses.replace(NONE, colour=0.5, grey=0.5))
    draws = tf.random.stateless_uniform([64, 12], SEED, -1, 1).numpy()[:, None, None]
    brightness, contrast, saturation, tint = np.split(0.5 * draws[..., 5:11], [1, 2, 3], axis=-1)
    images = batch.numpy()
    images = images + saturation * (images - images.mean(axis=-1, keepdims=True))
    images = np.clip(images * (1 + contrast) + brightness + tint / 4, -1, 1)
    expected = np.where(draws[..., 11:] < 0, images.mean(axis=-1, keepdims=True), images)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_blur_is_scipys_gaussian_of_a_width_within_the_limits(rng):
    images = rng.uniform(-1, 1, size=(8, 100, 100, 3)).astype("f")
    found = augment(tf.constant(images), SEED, dataclasses.replace(NONE, blur=0.999)).numpy()
    inner = np.s_[15:-15, 15:-15]
    for before, after in zip(images, found, strict=True):

        def error(sigma, before=before, after=after):
            return np.abs(ndimage.gaussian_filter(before, (sigma, sigma, 0)) - after)[inner].max()

        assert optimize.minimize_scalar(error, bounds=(0.7, 2.5), method="bounded").fun < 1e-3


def test_a_cover_is_one_plain_rectangle_and_a_share_of_a_batch_changes_as_in_the_whole(batch):
    settings = dataclasses.replace(NONE, cover=0.5)
    found = augment(batch, SEED, settings).numpy()
    patches = (found != batch.numpy()).any(axis=3)
    covered = patches.any(axis=(1, 2))
    assert 20 < covered.sum() < 44
    for image, patch in zip(found[covered], patches[covered], strict=True):
        height, width = patch.any(axis=1).sum(), patch.any(axis=0).sum()
        assert patch.sum() == height * width
        assert 3 <= min(height, width) <= max(height, width) <= 10
        assert np.ptp(image[patch]) == 0
    np.testing.assert_array_equal(augment(batch[40:], SEED, settings, first=40), found[40:])


def test_training_batches_keep_images_and_labels_together_in_the_plans_order(make_images, rng):
    files = [str(make_images([f"{n}.png"]) / f"{n}.png") for n in range(5)]
    plan = [(rng.integers(5, size=3), rng.integers(99, size=(2, 2))) for _ in range(6)]
    plans = [lambda: plan[:4], lambda: plan[4:]]
    batches = training_batches(files, {"label": 10 * np.arange(5)}, plans, 3, (24, 24), NONE)
    for batch, (rows, _) in zip(batches, plan, strict=True):
        np.testing.assert_array_equal(batch["label"], 10 * rows)
        np.testing.assert_allclose(
            batch["image"] * 128 + 127.5, [np.asarray(Image.open(files[r])) for r in rows]
        )


def test_a_workers_share_is_its_part_of_the_batch_and_reads_no_other(make_images):
    files = [str(make_images([f"{n}.png"]) / f"{n}.png") for n in range(5)]
    rest = {"label": np.arange(5)}, [lambda: [(range(5), [[1, 2], [3, 4]])]], 5, (24, 24), AugmentSettings()
    (whole,) = training_batches(files, *rest)
    (part,) = training_batches(["lost"] * 2 + files[2:4] + ["lost"], *rest, slice(2, 4))
    for name, column in whole.items():
        np.testing.assert_allclose(part[name], column[2:4], atol=1e-6)


def test_deterministic_training_still_reads_ahead(make_images, monkeypatch):
    tf.config.experimental.enable_op_determinism()
    files = [str(make_images([f"{n}.png"]) / f"{n}.png") for n in range(3)]
    read, last_was_read = pipeline.for_tensorflow, threading.Event()

    def watched(batch):
        if batch == files[-1:]:
            last_was_read.set()
        return read(batch)

    monkeypatch.setattr(pipeline, "for_tensorflow", watched)
    plan = [([row], np.zeros((2, 2))) for row in range(3)]
    stream = iter(training_batches(files, {}, [lambda: plan], 1, (24, 24), NONE))
    next(stream)
    assert last_was_read.wait(60)
    assert len(list(stream)) == 2


def test_mapping_keeps_the_short_last_batch(make_images):
    root = make_images(["a.png", "b.jpg"])
    files = [root / "a.png"] * 66 + [root / "b.jpg"]
    assert map_files(tf.strings.length, list(map(str, files)), "").tolist() == [
        f.stat().st_size for f in files
    ]


@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_broken_image_is_named(make_images, kept):
    root = make_images(["good.jpg", "bad.jpg"], size=(64, 64))
    (root / "bad.jpg").write_bytes((root / "bad.jpg").read_bytes()[:kept])
    files = [str(root / "good.jpg")] * 70 + [str(root / "bad.jpg")]
    with pytest.raises(InputError, match=r"Cannot read \S*bad.jpg: it is damaged"):
        require_readable(files)
    with pytest.raises(InputError, match=r"Cannot read \S*bad.jpg: it is damaged"):
        map_files(lambda contents: preprocessing.decode_batch(contents, (8, 8)), files, "")


@pytest.mark.parametrize("size", [(16, 16), (16, 12), (8, 8)])
def test_training_scales_every_grey_level_exactly_as_serving_does(size):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    encoded = tf.stack([tf.io.encode_png(ramp), tf.io.encode_png(255 - ramp)])
    np.testing.assert_array_equal(
        preprocessing.decode_plain_batch(encoded, size), preprocessing.decode_batch(encoded, size)
    )
