"""Whether a face has lost its detail. Two such faces score as one person, whoever they show.

Each measure is a ratio between two scales, so light and contrast do not change it. The finer scale is
smoothed too, so that a camera's noise does not pass for detail.
"""

import functools

import numpy as np
from PIL import Image

_SIZE = (64, 80)  # The middle of a crop of 112 pixels. Deviations are in those pixels.
_DEVIATIONS = (1.5, 2.0, 4.0)  # Fine, medium and coarse.
# Together these limits refuse about 0.2% of BFW's train and val images.
_LEAST_FOCUS = 1.245
_LEAST_STEADINESS = 2.2
_LEAST_EVENNESS = 0.4
_TINY = np.finfo(np.float32).eps


def lacks_detail(middle: Image.Image) -> bool:
    """`middle` is grey, and runs from the brows to the chin. It must not be flat."""
    pixels = np.asarray(middle.resize(_SIZE, Image.Resampling.BICUBIC), np.float32)
    fine, medium, coarse = _curvatures(pixels)
    return (
        _focus(fine, medium) < _LEAST_FOCUS
        or _steadiness(fine, coarse) < _LEAST_STEADINESS
        or _is_mosaic(pixels)
    )


def _focus(fine: np.ndarray, medium: np.ndarray) -> float:
    """It falls with a blur in all directions. The fourth power leaves it to the strongest edges."""
    fine_energy = np.square(fine[0] + fine[1])
    medium_energy = np.square(medium[0] + medium[1])
    return float((fine_energy @ fine_energy) / (medium_energy @ medium_energy)) ** 0.25


def _steadiness(fine: np.ndarray, coarse: np.ndarray) -> float:
    """It is that of the worst direction, and so falls when the face or the camera moves."""
    fine_energies = np.einsum("dc,dc->d", fine, fine)
    coarse_energies = np.einsum("dc,dc->d", coarse, coarse)
    return float((fine_energies / np.maximum(coarse_energies, _TINY)).min()) ** 0.5


def _is_mosaic(pixels: np.ndarray) -> bool:
    """A small image that was enlarged into blocks changes at only a few of its columns."""
    steps = np.abs(pixels[:, 1:] - pixels[:, :-1]).sum(axis=0)
    typical = np.sort(steps)[len(steps) // 2]
    return bool(typical < _LEAST_EVENNESS * steps.sum() / len(steps))


def _curvatures(pixels: np.ndarray) -> np.ndarray:
    """Second differences [deviations, 4, cells] of the smoothed pixels in odd rows and columns.

    They run across, down, and along both diagonals.
    """
    down, across = _filters()
    # Apart, the products of the even and the odd lines are too small for BLAS to wake its threads.
    smooth = (down @ pixels)[:, :, None] @ across[:, None]
    centres = smooth[:, 1, 1, :-1, :-1]
    beside, above_and_below, corners = smooth[:, 1, 0, :-1], smooth[:, 0, 1, :, :-1], smooth[:, 0, 0]
    neighbours = np.stack(
        [
            beside[:, :, :-1] + beside[:, :, 1:],
            above_and_below[:, :-1] + above_and_below[:, 1:],
            corners[:, :-1, :-1] + corners[:, 1:, 1:],
            corners[:, :-1, 1:] + corners[:, 1:, :-1],
        ],
        axis=1,
    )
    neighbours -= 2 * centres[:, None]
    return neighbours.reshape(len(_DEVIATIONS), 4, -1)


@functools.cache
def _filters() -> tuple[np.ndarray, np.ndarray]:
    """For the even and the odd smoothed lines: [deviations, 2, H / 2, H] and [deviations, 2, W, W / 2]."""

    def of_lines(side: int) -> np.ndarray:
        return np.array([[_smoothing(side, each)[start::2] for start in (0, 1)] for each in _DEVIATIONS])

    width, height = _SIZE
    return of_lines(height), np.ascontiguousarray(of_lines(width).swapaxes(2, 3))


def _smoothing(side: int, deviation: float) -> np.ndarray:
    """A Gaussian filter as a matrix, mirrored at both ends. SciPy's would slow the start of `verify`."""
    places = np.arange(side)
    images = np.stack([places, -1 - places, 2 * side - 1 - places])
    distances = np.abs(places[:, None, None] - images) / deviation
    weights = np.where(distances <= 4, np.exp(-(distances**2) / 2), 0).sum(axis=1)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
