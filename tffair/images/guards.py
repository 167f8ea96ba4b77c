"""The guards, which refuse faces that would match each other since encoders give them much the same vector.

To add one, write a function of a `FaceRegion` and list it in `GUARDS`. Every command then applies it, and
reports count its refusals by group. Exported graphs have checks of their own, in `inference/input_checks.py`.
"""

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.images.sharpness import lacks_detail

NO_FACE = "no_face"
SEVERAL_FACES = "several_faces"
TOO_SMALL = "too_small"
TOO_DARK = "too_dark"
FLAT = "flat"
POOR_QUALITY = "poor_quality"  # Only with --retake.
UNREADABLE = "unreadable"

_REGION = (6 / 28, 6 / 28, 22 / 28, 26 / 28)  # From the brows to the chin, as shares of a crop's sides.
_PATCHES = (8, 10)  # So each is 8 pixels square in a crop of 112.
# These limits were chosen on LFW and BFW. docs/results.md has the share of each group that they refuse.
SMALLEST_CROP = 32  # Its height in the photograph's own pixels, which puts the eyes 10 apart.
_DARKEST = 60  # The brightest patch, in grey levels.
_FLATTEST = 3.5  # The patches' contrast with their neighbours, in grey levels.
_NOISIEST = 0.45  # The patches' deviation over the single pixels'.


class FaceRegion(NamedTuple):
    """The middle of an aligned crop as a grey `image`, and the mean grey levels of its `patches`."""

    image: Image.Image
    patches: np.ndarray


class Guard(NamedTuple):
    """A face that it `refuses` gets the code `reason`, which the `message` explains to the user."""

    reason: str
    message: str
    refuses: Callable[[FaceRegion], bool]


def _is_dark(region: FaceRegion) -> bool:
    return bool(region.patches.max() < _DARKEST)


def _is_flat(region: FaceRegion) -> bool:
    is_noise = _deviation(region.patches) < _NOISIEST * _deviation(np.asarray(region.image))
    return is_noise or _contrast(region.patches) < _FLATTEST


# The first that refuses a face gives the reason.
GUARDS = (
    Guard(TOO_DARK, "the face is too dark", _is_dark),
    Guard(FLAT, "the image is blank, or mostly noise", _is_flat),
    Guard(TOO_SMALL, "the face is too small or too blurred", lambda region: lacks_detail(region.image)),
)
REASONS = {
    UNREADABLE: "the image is missing or cannot be read",
    NO_FACE: "no face was found",
    SEVERAL_FACES: "there are several faces",
    POOR_QUALITY: "the photograph is poor, and should be taken again",
    **{guard.reason: guard.message for guard in GUARDS},
}


def describe_reasons(reasons: Iterable[str]) -> str:
    """Counts the faces that could not be used."""
    counts = collections.Counter(filter(None, reasons))
    return "; ".join(f"in {count:,}, {REASONS.get(reason, reason)}" for reason, count in counts.most_common())


def reason_to_refuse(crop: Image.Image) -> str | None:
    box = [round(share * side) for share, side in zip(_REGION, crop.size * 2, strict=True)]
    middle = crop.crop(box).convert("L")
    region = FaceRegion(middle, np.asarray(middle.resize(_PATCHES, Image.Resampling.BOX), np.float32))
    return next((guard.reason for guard in GUARDS if guard.refuses(region)), None)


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
