"""The one face in a photograph, or all of them, whichever way up the photograph lies."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.images.alignment import rescaled
from tffair.images.detection import MOST_OVERLAP, Detections, Detector, distinct_boxes
from tffair.images.ghost_portraits import are_ghosts
from tffair.images.orientation import best_turn, turned

# All of these are choices.
_SIDES = (320, 640)  # The longer side of the copies that are searched. The second is for small faces.
_SIDES_FOR_A_CROWD = (*_SIDES, 1280)
_CLEAR_EXTENT = 15  # In a copy's pixels. A smaller face's landmarks are rough.
# Another face could be the one that is meant if it has either of these shares of the main face's.
_AS_LARGE = 0.8
_AS_PROMINENT = 0.5
_CENTRAL = 10  # Within about a tenth of the image's side, all faces count as equally central.


class Located(NamedTuple):
    """The main face's landmarks [5, 2], in the photograph after so many quarter `turns`.

    `has_rival` says that another face could as well be meant. `bystanders` counts the faces that could not.
    """

    points: np.ndarray
    has_rival: bool
    bystanders: int
    turns: int = 0


def locate(image: Image.Image, detector: Detector) -> Located | None:
    """A ghost portrait is no rival. Telling one takes long, so among mere bystanders none is looked for."""
    located = None
    for side in _SIDES:
        copy = _shrunk(image, side)
        is_whole = copy.size == image.size
        turns, found = best_turn(copy, detector)
        upright, copy = turned(image, turns), turned(copy, turns)
        if turns and not is_whole:  # Shrinking rounds in its own way for each turn.
            copy = _shrunk(upright, side)
            found = detector(copy).upright()
        if len(found.points):
            faces = rescaled(found.points, np.divide(upright.size, copy.size))
            located = main_face(faces, upright.size)
            if located.has_rival:
                located = main_face(_without_ghosts(upright, faces), upright.size)
            located = located._replace(turns=turns)
        if is_whole or _extents(found.points).max(initial=0) >= _CLEAR_EXTENT:
            break
    return located


def every_face(image: Image.Image, detector: Detector) -> tuple[int, Detections]:
    """The quarter turns that set the `image` upright, and the faces that it then shows, the largest first.

    As in `locate`, a face is taken from the smallest copy that shows it clearly.
    """
    main = locate(image, detector)
    turns = 0 if main is None else main.turns
    upright = turned(image, turns)
    by_copy = []
    ranks = []
    for place, side in enumerate(_SIDES_FOR_A_CROWD):
        copy = _shrunk(upright, side)
        found = detector(copy).upright()
        scale = np.divide(upright.size, copy.size)
        by_copy.append((found.scores, found.boxes * np.tile(scale, 2), rescaled(found.points, scale)))
        # Clear faces outrank the others. Among them a smaller copy wins, and among the others a larger one.
        is_clear = _extents(found.points) >= _CLEAR_EXTENT
        ranks.append(np.where(is_clear, 2 * len(_SIDES_FOR_A_CROWD) - place, place))
        if copy.size == upright.size:
            break
    everyone = Detections(*map(np.concatenate, zip(*by_copy, strict=True)))
    distinct = everyone.take(distinct_boxes(everyone.boxes, np.concatenate(ranks), MOST_OVERLAP))
    return turns, distinct.take(np.argsort(-_extents(distinct.points), kind="stable"))


def _without_ghosts(image: Image.Image, faces: np.ndarray) -> np.ndarray:
    """Only the largest face's ghosts matter, since a face that is larger than the main one is its rival."""
    largest = _extents(faces).argmax()
    others = np.delete(faces, largest, axis=0)
    return np.vstack([faces[[largest]], others[~are_ghosts(image, faces[largest], others)]])


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    shrinking = max(max(image.size) / side, 1)
    size = [max(round(each / shrinking), 1) for each in image.size]
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)


def main_face(faces: np.ndarray, size: tuple[int, int]) -> Located:
    """Of `faces` [N, 5, 2], the nearest to the middle in its own widths."""
    extents = _extents(faces)
    offsets = np.linalg.norm(faces.mean(axis=1) - np.divide(size, 2), axis=1)
    prominence = extents / (offsets + max(size) / _CENTRAL)
    main = prominence.argmax()
    contenders = (extents >= _AS_LARGE * extents[main]) | (prominence >= _AS_PROMINENT * prominence[main])
    return Located(faces[main], bool(contenders.sum() > 1), int(np.sum(~contenders)))


def _extents(faces: np.ndarray) -> np.ndarray:
    """The landmarks' mean distance from their middle."""
    return np.linalg.norm(faces - faces.mean(axis=1, keepdims=True), axis=2).mean(axis=1)
