"""Which way up a photograph lies. It stays as it is unless another quarter turn clearly wins.

Detectors also find a face that lies on its side or its head, and put upright landmarks on it. Their score for
it can be as high as for a masked face that is upright. But it seldom stays high in other views of that face.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from tffair.images import alignment
from tffair.images.detection import Detections, Detector

# The other views are mirrored, and show the face at these heights of a crop, in pixels. On BFW's train and
# val people, six views did hardly better than these three.
_VIEW_HEIGHTS = (50, 78, 118)
_VIEW_SIDE = 160
# Four thumbnails of this side take a fifth of the time of one look at a whole photograph.
_THUMBNAIL_SIDE = 64
_THUMBNAIL_HEIGHT = 56
_LEAST_DOUBT = 1e-4  # MTCNN's scores reach 1.


def turned(image: Image.Image, turns: int) -> Image.Image:
    return image.rotate(90 * turns, expand=True) if turns else image


def turned_back(found: Detections, turns: int, size: tuple[int, int]) -> Detections:
    """From an image of this `size` that has been turned, to the image as it was."""
    width, height = size
    points = np.hstack([found.boxes.reshape(-1, 2, 2), found.points])
    for _ in range(turns):
        points = np.stack([height - 1 - points[..., 1], points[..., 0]], axis=-1)
        width, height = height, width
    corners = points[:, :2]
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)]).clip(0, [width, height] * 2)
    return Detections(found.scores, boxes, points[:, 2:])


def best_turn(image: Image.Image, detector: Detector) -> tuple[int, Detections]:
    """The quarter turns that set the `image` upright, and the faces that it then shows."""
    limits = detector.TURN_LIMITS
    as_it_is = detector(image).upright()
    if _is_clearly_upright(image, as_it_is, detector):
        return 0, as_it_is

    each_way = [as_it_is, *(detector(turned(image, turns)).upright() for turns in (1, 2, 3))]
    turns = int(np.argmax([found.best_score() for found in each_way]))
    if turns == 0:
        return 0, as_it_is

    support = _support(turned(image, turns), each_way[turns], detector)
    least_lead = limits.least_lead / 2 if support >= limits.strong_support else limits.least_lead
    if support >= limits.least_support and support - _support(image, as_it_is, detector) >= least_lead:
        return turns, each_way[turns]
    return 0, as_it_is


def _is_clearly_upright(image: Image.Image, found: Detections, detector: Detector) -> bool:
    """Whether there is no reason to try the turns. One look at four turned thumbnails settles most doubts."""
    limits = detector.TURN_LIMITS
    if found.best_score() >= limits.sure_score:
        return True
    if found.best_score() < limits.likely_score:
        return False
    points = found.points[found.scores.argmax()]
    thumbnail = ImageOps.mirror(alignment.centred(image, points, _THUMBNAIL_HEIGHT, _THUMBNAIL_SIDE))
    sheet = Image.new("RGB", (2 * _THUMBNAIL_SIDE, 2 * _THUMBNAIL_SIDE))
    for turns in range(4):
        row, column = divmod(turns, 2)
        sheet.paste(turned(thumbnail, turns), (column * _THUMBNAIL_SIDE, row * _THUMBNAIL_SIDE))
    seen = detector(sheet).upright()
    is_unturned = (seen.points.mean(axis=1) < _THUMBNAIL_SIDE).all(axis=1)
    own, other = _supports(
        [seen.take(is_unturned).best_score(), seen.take(~is_unturned).best_score()], detector
    )
    return own - other > limits.thumbnail_lead


def _supports(scores: Sequence[float], detector: Detector) -> np.ndarray:
    """log((1 - lowest score) / (1 - score)), which is zero for a face that is not found."""
    doubts = 1 - np.clip(scores, detector.LOWEST_SCORE, 1 - _LEAST_DOUBT)
    return np.log((1 - detector.LOWEST_SCORE) / doubts)


def _support(image: Image.Image, found: Detections, detector: Detector) -> float:
    """For the best face that was `found`, the mean over its views."""
    if not len(found.scores):
        return 0.0
    points = found.points[found.scores.argmax()]
    views = [
        ImageOps.mirror(alignment.centred(image, points, height, _VIEW_SIDE)) for height in _VIEW_HEIGHTS
    ]
    scores = [found.best_score(), *(_score_in_middle(view, detector) for view in views)]
    return float(_supports(scores, detector).mean())


def _score_in_middle(view: Image.Image, detector: Detector) -> float:
    found = detector(view).upright()
    middle = _VIEW_SIDE / 2
    covers_middle = ((found.boxes[:, :2] < middle) & (middle < found.boxes[:, 2:])).all(axis=1)
    return found.take(covers_middle).best_score()
