"""A smaller copy of the same face is no second person."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

import tffair
from benchmarks import staged_photographs as staged
from tffair.data.crop_format import HEIGHT, TEMPLATE
from tffair.images.detection import Detections, Detector, YuNet
from tffair.images.locating import locate

SIZE = (600, 300)
PORTRAIT = (10, 30, 224)  # Its left, its top and its side.


def pattern(seed):
    """It stands for a face. All share their coarse shading, as faces do, and differ in their detail."""
    shading, detail = (np.random.default_rng(each).standard_normal((HEIGHT, HEIGHT)) for each in (0, seed))
    levels = 128 + 600 * ndimage.gaussian_filter(shading, 8) + 200 * ndimage.gaussian_filter(detail, 2)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8)).convert("RGB")


class Knowing(Detector):
    """It knows where the faces on a card are, and misplaces their landmarks a little, as detectors do."""

    LOWEST_SCORE = YuNet.LOWEST_SCORE
    TURN_LIMITS = YuNet.TURN_LIMITS

    def __init__(self, *places):
        errors = np.random.default_rng(0).normal(0, 2, (len(places), 5, 2))
        self.points = np.array(
            [
                (TEMPLATE + error) * side / HEIGHT + (left, top)
                for (left, top, side), error in zip(places, errors, strict=True)
            ]
        )

    def __call__(self, image):
        points = self.points * image.width / SIZE[0]
        boxes = np.hstack([points.min(axis=1), points.max(axis=1)])
        return Detections(np.full(len(points), 0.95), boxes, points)


def card(*prints):
    """Of pairs of an image and its place. Returns the card, and a detector for it."""
    sheet = Image.new("RGB", SIZE, "white")
    for image, (left, top, side) in prints:
        sheet.paste(image.resize((side, side)), (left, top))
    return sheet, Knowing(*(place for _, place in prints))


def ghost(seed, style, side):
    """In the middle of the card, where it is more prominent than the portrait."""
    image = staged.as_ghost(pattern(seed).resize((side, side)), style, np.random.default_rng(0))
    return image, (245, 60, side)


@pytest.mark.parametrize("side", [75, 112, 185])
@pytest.mark.parametrize("style", staged.GHOST_STYLES)
def test_a_ghost_is_passed_over_and_another_face_in_its_place_is_a_rival(style, side):
    sheet, detector = card(ghost(1, style, side), (pattern(1), PORTRAIT))
    found = locate(sheet, detector)
    assert not found.has_rival
    assert found.points == pytest.approx(detector.points[1], abs=1)
    assert locate(*card(ghost(2, style, side), (pattern(1), PORTRAIT))).has_rival


def test_a_ghost_does_not_excuse_a_third_face():
    third = (pattern(2), (380, 30, 210))
    assert locate(*card((pattern(1), PORTRAIT), ghost(1, "faded", 112), third)).has_rival


def test_two_prints_of_one_size_are_several_faces():
    assert locate(*card((pattern(1), PORTRAIT), ghost(1, "plain", PORTRAIT[2]))).has_rival


@pytest.mark.parametrize("place", [(245, 60, 112), (700, 400, 112)])
def test_a_blank_patch_is_no_ghost_even_beyond_the_edge(place):
    found = locate(*card((pattern(1), PORTRAIT), (Image.new("RGB", (9, 9), "white"), place)))
    assert found.has_rival + found.bystanders == 1


def test_prepare_takes_a_cards_portrait_without_an_encoder(tmp_path, monkeypatch):
    (tmp_path / "cards").mkdir()
    for name, seed in {"ghost": 1, "two": 2}.items():
        sheet, detector = card((pattern(1), PORTRAIT), ghost(seed, "faded", 112))
        sheet.save(tmp_path / f"cards/{name}.png")
    monkeypatch.setattr("tffair.images.faces.open_detector", lambda *_: detector)
    counts = tffair.prepare(data=tmp_path / "cards", out=tmp_path / "crops")
    assert counts["reasons"] == {"several_faces": 1}
    assert pd.read_csv(tmp_path / "crops/labels.csv")["path"].tolist() == ["images/ghost.jpg"]


@pytest.mark.parametrize("name", ["yunet_2023mar.onnx", "scrfd_500m.onnx", None])
def test_every_command_takes_a_real_card_and_refuses_two_people(real_data, tmp_path, name):
    folders = sorted((real_data / "raw/lfw").iterdir())
    owner, again = sorted(folders[0].iterdir())[:2]
    other = min(folders[1].iterdir())
    cards = [tmp_path / "ghost.jpg", tmp_path / "two.jpg", tmp_path / "on its side.jpg"]
    for file, second in zip(cards, (owner, other, owner), strict=True):
        faded = staged.as_ghost(Image.open(second).resize((125, 125)), "faded", np.random.default_rng(0))
        sheet, _ = card((Image.open(owner), (0, 25, 250)), (faded, (270, 90, 125)))
        sheet.rotate(90 * (file == cards[2]), expand=True).save(file)
    detecting = {"detector": name and real_data / "encoders" / name, "threads": 1}
    flags = {"model": real_data / "encoders/dlib112.onnx", "metric": "euclidean", **detecting}

    assert tffair.prepare(data=cards, out=tmp_path / "crops", **detecting)["reasons"] == {"several_faces": 1}
    assert list(tffair.embed(data=cards, **flags)["reason"]) == ["several_faces"]
    assert tffair.verify(images=[cards[0], owner], threshold=0.6, **flags)["score"] < 0.2
    compared = tffair.load(threshold=0.6, **flags).compare(cards, [again] * 3)
    assert compared["reason"] == [None, "several_faces", None]
    assert list(compared["decision"]) == [True, False, True]
    found = tffair.search(gallery=[again, other], probes=cards, threshold=0.6, **flags)["candidates"]
    assert found["reason"].fillna("").tolist() == ["", "several_faces", ""]
