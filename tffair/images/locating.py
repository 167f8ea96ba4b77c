"""The one face in a photograph, whichever way up the photograph lies."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.images.detection import Detections, Detector

_SIDES = (320, 640)  # The longer side of the copies that are searched. The second is for small faces.
_CLEAR_EXTENT = 15  # In a copy's pixels. A smaller face's landmarks are rough.
_AS_LARGE = 0.8
_AS_PROMINENT = 0.5


class Located(NamedTuple):
    """The main face's landmarks [5, 2], in the photograph as it lies.

    `has_rival` says that another face could as well be meant. `bystanders` counts the faces that could not.
    """

    points: np.ndarray
    has_rival: bool
    bystanders: int


def locate(image: Image.Image, detector: Detector) -> Located | None:
    faces = np.empty((0, 5, 2))
    for side in _SIDES:
        shrinking = max(max(image.size) / side, 1)
        size = [max(round(each / shrinking), 1) for each in image.size]
        found = _in_best_turn(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3), detector)
        if len(found):
            faces = (found + 0.5) * np.divide(image.size, size) - 0.5
        if shrinking == 1 or _extents(found).max(initial=0) >= _CLEAR_EXTENT:
            break
    return main_face(faces, image.size) if len(faces) else None


def main_face(faces: np.ndarray, size: tuple[int, int]) -> Located:
    """Of `faces` [N, 5, 2], the nearest to the middle in its own widths."""
    extents = _extents(faces)
    offsets = np.linalg.norm(faces.mean(axis=1) - np.divide(size, 2), axis=1)
    prominence = extents / (offsets + max(size) / 10)
    main = prominence.argmax()
    contenders = (extents >= _AS_LARGE * extents[main]) | (prominence >= _AS_PROMINENT * prominence[main])
    return Located(faces[main], bool(contenders.sum() > 1), int(np.sum(~contenders)))


def _extents(faces: np.ndarray) -> np.ndarray:
    """The landmarks' mean distance from their middle."""
    return np.linalg.norm(faces - faces.mean(axis=1, keepdims=True), axis=2).mean(axis=1)


def _in_best_turn(image: Image.Image, detector: Detector) -> np.ndarray:
    """The landmarks from the quarter turn in which the detector is surest.

    Detectors also find a face that lies on its side, but put upright landmarks on it.
    """
    turned = [_upright(detector(image.rotate(90 * turns, expand=True))) for turns in range(4)]
    turns = int(np.argmax([found.scores.max(initial=0) for found in turned]))
    points = turned[turns].points
    width, height = image.size if turns % 2 == 0 else image.size[::-1]
    for _ in range(turns):  # Each turn was anticlockwise.
        points = np.stack([height - 1 - points[..., 1], points[..., 0]], axis=-1)
        width, height = height, width
    return points


def _upright(found: Detections) -> Detections:
    eyes_to_mouth = found.points[:, 3:].mean(axis=1) - found.points[:, :2].mean(axis=1)
    return found.take(eyes_to_mouth[:, 1] > np.abs(eyes_to_mouth[:, 0]))
