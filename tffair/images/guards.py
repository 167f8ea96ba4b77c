"""Why a face cannot be used. Encoders give all such faces much the same vector, so they would match."""

import collections
from collections.abc import Iterable

import numpy as np
from PIL import Image

from tffair.images.sharpness import lacks_detail

NO_FACE = "no_face"
SEVERAL_FACES = "several_faces"
TOO_SMALL = "too_small"
TOO_DARK = "too_dark"
FLAT = "flat"
POOR_QUALITY = "poor_quality"  # Only where retakes are asked for.
UNREADABLE = "unreadable"
REASONS = {
    UNREADABLE: "the image is missing or cannot be read",
    NO_FACE: "no face was found",
    SEVERAL_FACES: "there are several faces",
    TOO_SMALL: "the face is too small or too blurred",
    TOO_DARK: "the face is too dark",
    FLAT: "the image is blank, or mostly noise",
    POOR_QUALITY: "the photograph is poor, and should be taken again",
}

SMALLEST_CROP = 32  # Its height in the photograph's own pixels, which puts the eyes 10 apart.
_PATCHES = (8, 10)
_MIDDLE = (6 / 28, 6 / 28, 22 / 28, 26 / 28)  # From the brows to the chin, as shares of a crop's sides.
_DARKEST = 60  # The brightest patch, in grey levels.
_FLATTEST = 3.5  # The patches' contrast with their neighbours, in grey levels.
_NOISIEST = 0.45  # The patches' deviation over the single pixels'.


def describe_reasons(reasons: Iterable[str]) -> str:
    """Counts the faces that could not be used."""
    counts = collections.Counter(filter(None, reasons))
    return "; ".join(f"in {count:,}, {REASONS.get(reason, reason)}" for reason, count in counts.most_common())


def fault_of(crop: Image.Image) -> str | None:
    """Judges the middle of an aligned crop, in patches of about 8 pixels of 112."""
    box = [round(share * side) for share, side in zip(_MIDDLE, crop.size * 2, strict=True)]
    middle = crop.crop(box).convert("L")
    patches = np.asarray(middle.resize(_PATCHES, Image.Resampling.BOX), np.float32)
    if patches.max() < _DARKEST:
        return TOO_DARK
    if _contrast(patches) < _FLATTEST or _deviation(patches) < _NOISIEST * _deviation(np.asarray(middle)):
        return FLAT
    if lacks_detail(middle):
        return TOO_SMALL
    return None


def is_blank(image: Image.Image) -> bool:
    return bool(np.asarray(image).std(axis=(0, 1)).max() < _FLATTEST)


def _contrast(grid: np.ndarray) -> float:
    """How far cells differ from the mean of their four neighbours. An even slope of light adds nothing."""
    neighbours = grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]
    return _deviation(grid[1:-1, 1:-1] - neighbours / 4)


def _deviation(values: np.ndarray) -> float:
    """On so few values, NumPy's own spends most of its time on checking its arguments."""
    centred = values.ravel() - np.float32(values.sum() / values.size)
    return float(centred @ centred / values.size) ** 0.5
