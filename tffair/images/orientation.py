"""Which way up a photograph lies. It stays as it is unless another quarter turn clearly wins.

Detectors also find a face that lies on its side or its head, and put upright landmarks on it. Their score for
it can be as high as for a masked face that is upright. But it seldom stays high in other views of that face.
"""

import numpy as np
from PIL import Image, ImageOps

from tffair.images import alignment
from tffair.images.detection import Detections, Detector

# The other views are mirrored, and show the face at these heights of a crop, in pixels. On BFW's train and
# val people, six views did hardly better than these three.
_VIEW_HEIGHTS = (50, 78, 118)
_VIEW_SIDE = 160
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
    if as_it_is.best_score() >= limits.sure_score:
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


def _support(image: Image.Image, found: Detections, detector: Detector) -> float:
    """For the best face that was `found`: the mean over its views of log((1 - lowest score) / (1 - score)).

    A view in which the face is not found counts as zero.
    """
    if not len(found.scores):
        return 0.0
    points = found.points[found.scores.argmax()]
    views = [
        ImageOps.mirror(alignment.centred(image, points, height, _VIEW_SIDE)) for height in _VIEW_HEIGHTS
    ]
    scores = [found.best_score(), *(_score_in_middle(view, detector) for view in views)]
    doubts = 1 - np.clip(scores, detector.LOWEST_SCORE, 1 - _LEAST_DOUBT)
    return float(np.log((1 - detector.LOWEST_SCORE) / doubts).mean())


def _score_in_middle(view: Image.Image, detector: Detector) -> float:
    found = detector(view).upright()
    middle = _VIEW_SIDE / 2
    covers_middle = ((found.boxes[:, :2] < middle) & (middle < found.boxes[:, 2:])).all(axis=1)
    return found.take(covers_middle).best_score()
