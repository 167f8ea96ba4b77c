"""A photograph stays as it lies unless another turn clearly wins."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tffair.data.crop_format import TEMPLATE
from tffair.images.default_detector import open_detector
from tffair.images.detection import Detections, Detector, Scrfd, YuNet
from tffair.images.locating import locate
from tffair.images.orientation import turned
from tffair.runtime import RuntimeSettings

SIDE = 200
DETECTORS = ["yunet_2023mar.onnx", "scrfd_500m.onnx", None]  # The last is MTCNN.
# ROF's crops that are stored upside down, or that show no masked face.
BADLY_CROPPED = (
    "arnault_wearing_mask/000003.jpg",
    "kvitova_wearing_mask/000001.jpg",
    "kvitova_wearing_mask/000006.jpg",
    "macron_wearing_mask/000007.jpg",
    "manchin_wearing_mask/000006.jpg",
)


def compass():
    """After k quarter turns, the grey level above its middle is k."""
    y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    levels = np.where(np.abs(y) > np.abs(x), np.where(y < 0, 0, 2), np.where(x > 0, 1, 3))
    return Image.fromarray(levels.astype(np.uint8)).convert("RGB")


class Scripted(Detector):
    """It finds one face in the `compass`, with a score for each turn, and another in that turn's views."""

    def __init__(self, kind, scores, in_views=None):
        self.LOWEST_SCORE = kind.LOWEST_SCORE
        self.TURN_LIMITS = kind.TURN_LIMITS
        self.scores = scores
        self.in_views = in_views or scores
        self.calls = 0

    def __call__(self, image):
        self.calls += 1
        middle = image.width // 2
        turns = image.getpixel((middle, middle - 15))[0]
        score = (self.scores if image.width == SIDE else self.in_views)[turns]
        points = TEMPLATE - TEMPLATE.mean(axis=0) + middle
        found = Detections(np.array([score]), np.array([[-40, -40, 40, 40]]) + middle, points[None])
        return found.take(found.scores >= self.LOWEST_SCORE)


@pytest.mark.parametrize(
    ("kind", "scores", "in_views", "expected"),
    [
        pytest.param(YuNet, [0.86, 0, 0.88, 0], None, 0, id="a narrow win"),
        pytest.param(Scrfd, [0.7, 0, 0.73, 0], None, 0, id="a narrow win with SCRFD"),
        pytest.param(YuNet, [0.75, 0, 0.9, 0], [0.8, 0, 0, 0], 0, id="a win in one view alone"),
        pytest.param(YuNet, [0.62, 0.74, 0, 0], None, 0, id="a win between weak faces"),
        pytest.param(YuNet, [0.9, 0, 0.92, 0], [0.8, 0, 0.92, 0], 2, id="a narrow win that the views widen"),
        pytest.param(YuNet, [0.89, 0, 0.915, 0], None, 2, id="a smaller lead of a strong face"),
        pytest.param(YuNet, [0.7, 0.93, 0.7, 0.85], None, 1, id="on one side"),
        pytest.param(Scrfd, [0, 0, 0, 0.75], None, 3, id="on the other side"),
    ],
)
def test_only_a_clear_win_turns_a_photograph(kind, scores, in_views, expected):
    assert locate(compass(), Scripted(kind, scores, in_views)).turns == expected


def test_a_doubtful_face_in_another_turn_is_no_face():
    assert locate(compass(), Scripted(YuNet, [0, 0, 0.8, 0], [0, 0, 0, 0])) is None


def test_the_detector_runs_no_more_often_than_the_doubt_needs():
    sure, likely = Scripted(YuNet, [0.93, 0, 0.9, 0]), Scripted(YuNet, [0.9, 0, 0.85, 0])
    assert [locate(compass(), detector).turns for detector in (sure, likely)] == [0, 0]
    assert (sure.calls, likely.calls) == (1, 5)


def real_detector(real_data, name):
    return open_detector(name and str(real_data / "encoders" / name), RuntimeSettings(threads=1))


@pytest.mark.long
@pytest.mark.parametrize("name", DETECTORS)
def test_real_masked_faces_stay_upright(real_data, name):
    detector = real_detector(real_data, name)
    masked = pd.read_csv(real_data / "rof/labels.csv").query("condition == 'masked'")["path"]
    paths = [path for path in masked if not path.endswith(BADLY_CROPPED)]
    found = {path: locate(Image.open(real_data / "rof" / path).convert("RGB"), detector) for path in paths}
    turns = {path: each.turns for path, each in found.items() if each is not None}
    assert len(turns) > len(paths) / 2
    # A known error, which the results page reports. The face is small, and looks down.
    known = {"images/masked/dick_durbin_wearing_mask/000007.jpg"} if name == DETECTORS[0] else set()
    assert {path for path, own in turns.items() if own} <= known


@pytest.mark.parametrize("name", DETECTORS)
def test_real_photographs_are_set_upright_from_every_side(real_data, name):
    detector = real_detector(real_data, name)
    for file in sorted((real_data / "raw/lfw").glob("*/*"))[::12]:
        photograph = Image.open(file).convert("RGB")
        assert [locate(turned(photograph, turns), detector).turns for turns in range(4)] == [0, 3, 2, 1]


@pytest.mark.parametrize("name", DETECTORS)
def test_thumbnails_spare_upright_photographs_the_turns(real_data, name):
    detector = real_detector(real_data, name)
    detector.TURN_LIMITS = detector.TURN_LIMITS._replace(sure_score=2)
    counted = mock.Mock(wraps=detector, TURN_LIMITS=detector.TURN_LIMITS, LOWEST_SCORE=detector.LOWEST_SCORE)
    counted.side_effect = detector
    files = sorted((real_data / "raw/lfw").glob("*/*"))[::12]
    assert [locate(Image.open(file).convert("RGB"), counted).turns for file in files] == [0] * len(files)
    assert counted.call_count == 2 * len(files)
