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
    """The main face's landmarks [5, 2], in the photograph after so many quarter `turns`.

    `has_rival` says that another face could as well be meant. `bystanders` counts the faces that could not.
    """

    points: np.ndarray
    has_rival: bool
    bystanders: int
    turns: int = 0


def turned(image: Image.Image, turns: int) -> Image.Image:
    return image.rotate(90 * turns, expand=True) if turns else image


def locate(image: Image.Image, detector: Detector) -> Located | None:
    """It takes the quarter turn in which the detector is surest.

    Detectors also find a face that lies on its side, but put upright landmarks on it.
    """
    located = None
    for side in _SIDES:
        copy = _shrunk(image, side)
        is_whole = copy.size == image.size
        each_way = [_upright(detector(turned(copy, turns))) for turns in range(4)]
        turns = int(np.argmax([found.scores.max(initial=0) for found in each_way]))
        upright, copy = turned(image, turns), turned(copy, turns)
        found = each_way[turns]
        if turns and not is_whole:  # Shrinking rounds in its own way for each turn.
            copy = _shrunk(upright, side)
            found = _upright(detector(copy))
        if len(found.points):
            faces = (found.points + 0.5) * np.divide(upright.size, copy.size) - 0.5
            located = main_face(faces, upright.size)._replace(turns=turns)
        if is_whole or _extents(found.points).max(initial=0) >= _CLEAR_EXTENT:
            break
    return located


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    shrinking = max(max(image.size) / side, 1)
    size = [max(round(each / shrinking), 1) for each in image.size]
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)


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


def _upright(found: Detections) -> Detections:
    eyes_to_mouth = found.points[:, 3:].mean(axis=1) - found.points[:, :2].mean(axis=1)
    return found.take(eyes_to_mouth[:, 1] > np.abs(eyes_to_mouth[:, 0]))
