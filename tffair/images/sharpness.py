"""Whether a face has lost its detail. Two such faces score as one person, whoever they show.

Each measure is a ratio between two scales, so light and contrast do not change it. The finer scale is
smoothed too, so that a camera's noise does not pass for detail.
"""

import functools

import numpy as np
from PIL import Image

_SIZE = (64, 80)  # The middle of a crop of 112 pixels. Deviations are in those pixels.
_FINE = 1.5
_MEDIUM = 2.0
_COARSE = 4.0
_BEFORE = slice(0, -2, 2)
_AT = slice(1, -1, 2)
_AFTER = slice(2, None, 2)
# Together these limits refuse about 0.2% of BFW's train and val images.
_LEAST_FOCUS = 1.245
_LEAST_STEADINESS = 2.2
_LEAST_EVENNESS = 0.4


def lacks_detail(middle: Image.Image) -> bool:
    """`middle` is grey, and runs from the brows to the chin. It must not be flat."""
    pixels = np.asarray(middle.resize(_SIZE, Image.Resampling.BICUBIC), np.float32)
    fine = _curvatures(pixels, _FINE)
    return (
        _focus(fine, _curvatures(pixels, _MEDIUM)) < _LEAST_FOCUS
        or _steadiness(fine, _curvatures(pixels, _COARSE)) < _LEAST_STEADINESS
        or _is_mosaic(pixels)
    )


def _focus(fine: np.ndarray, medium: np.ndarray) -> float:
    """It falls with a blur in all directions. The fourth power leaves it to the strongest edges."""
    fine_energy = np.square(fine[0] + fine[1])
    medium_energy = np.square(medium[0] + medium[1])
    return float((fine_energy @ fine_energy) / (medium_energy @ medium_energy)) ** 0.25


def _steadiness(fine: np.ndarray, coarse: np.ndarray) -> float:
    """It is that of the worst direction, and so falls when the face or the camera moves."""
    fine_energies = np.square(fine).sum(axis=1)
    coarse_energies = np.square(coarse).sum(axis=1)
    return float(np.min(fine_energies / np.maximum(coarse_energies, np.finfo(np.float32).eps))) ** 0.5


def _is_mosaic(pixels: np.ndarray) -> bool:
    """A small image that was enlarged into blocks changes at only a few of its columns."""
    steps = np.abs(np.diff(pixels, axis=1)).sum(axis=0)
    typical = np.sort(steps)[len(steps) // 2]
    return bool(typical < _LEAST_EVENNESS * steps.mean())


def _curvatures(pixels: np.ndarray, deviation: float) -> np.ndarray:
    """Second differences [4, cells] at every other smoothed pixel: across, down, and along both diagonals."""
    height, width = pixels.shape
    smooth = _smoothing(height, deviation) @ pixels @ _smoothing(width, deviation).T
    neighbours = np.stack(
        [
            smooth[_AT, _BEFORE] + smooth[_AT, _AFTER],
            smooth[_BEFORE, _AT] + smooth[_AFTER, _AT],
            smooth[_BEFORE, _BEFORE] + smooth[_AFTER, _AFTER],
            smooth[_BEFORE, _AFTER] + smooth[_AFTER, _BEFORE],
        ]
    )
    return (neighbours - 2 * smooth[_AT, _AT]).reshape(4, -1)


@functools.cache
def _smoothing(side: int, deviation: float) -> np.ndarray:
    """A Gaussian filter as a matrix, mirrored at both ends. SciPy's would slow the start of `verify`."""
    places = np.arange(side)
    images = np.stack([places, -1 - places, 2 * side - 1 - places])
    distances = np.abs(places[:, None, None] - images) / deviation
    weights = np.where(distances <= 4, np.exp(-(distances**2) / 2), 0).sum(axis=1)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
