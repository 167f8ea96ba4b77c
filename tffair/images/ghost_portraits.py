"""Whether a face is a smaller print of another's photograph, like the ghost portrait on an identity card.

The two are registered, and their fine detail is correlated. That needs no encoder. Detail is taken relative
to the contrast around it, so fading, a tint and the skin's tone matter little.
"""

import numpy as np
from PIL import Image

from tffair.images import alignment

_FACE = 64  # Both faces are resampled so that a crop's height has this many pixels.
_SIDE = 96  # The patch around a face, with room for errors in its landmarks.
# Of those tried on BFW's train and val people, this oval and these bands told ghosts from others best.
_OVAL = (25, 32)  # The half axes of what is compared: from the hairline to the chin.
_DEVIATIONS = (3.0, 1.5, 0.8)  # Of the bands of detail, from coarse to fine.
_STEPS = 6  # Of the registration, in each band. Twice as many changed nothing.
_FAINTEST = 0.3  # In grey levels, about the error of rounding. Fainter detail is not amplified.
_LARGEST_SHARE = 0.9  # Of the portrait's size. A choice: two prints of one size are no portrait and ghost.
# Among those people, two of one race and gender correlated by 0.31, with a deviation of 0.09. This is 4.5
# deviations more.
_LEAST_CORRELATION = 0.72


def are_ghosts(image: Image.Image, portrait: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of the faces `others` [N, 5, 2] in the `image` repeat the face `portrait` [5, 2]."""
    portrait_bands = _bands(_patch(image, portrait))
    verdicts = []
    for other in others:
        bands = _bands(_patch(image, other))
        mirrored = [band[:, ::-1] for band in bands]
        correlation, scale = max(_register(portrait_bands, bands), _register(portrait_bands, mirrored))
        share = scale * alignment.height_in_image(other) / alignment.height_in_image(portrait)
        verdicts.append(correlation >= _LEAST_CORRELATION and share <= _LARGEST_SHARE)
    return np.array(verdicts, bool)


def _patch(image: Image.Image, points: np.ndarray) -> np.ndarray:
    return np.asarray(alignment.centred(image, points, _FACE, _SIDE).convert("L"), np.float32)


def _bands(patch: np.ndarray) -> list[np.ndarray]:
    """Differences of Gaussians, each divided by its local contrast."""
    from scipy.ndimage import gaussian_filter  # It is slow to import, and most photographs have one face.

    bands = []
    for deviation in _DEVIATIONS:
        detail = gaussian_filter(patch, deviation) - gaussian_filter(patch, 2 * deviation)
        energy = gaussian_filter(detail**2, 4 * deviation)
        bands.append(detail / np.sqrt(energy + _FAINTEST**2))
    return bands


def _register(fixed: list[np.ndarray], moving: list[np.ndarray]) -> tuple[float, float]:
    """Lucas and Kanade's method. Returns the finest band's correlation, and the scale that `moving` has.

    A place z = x + iy in `fixed`, from its middle, lies at a z + b in `moving`.
    """
    from scipy.ndimage import map_coordinates

    middle = (_SIDE - 1) / 2
    y, x = np.mgrid[:_SIDE, :_SIDE] - middle
    inside = np.hypot(x / _OVAL[0], y / _OVAL[1]) <= 1
    x, y = x[inside], y[inside]

    def warped(band: np.ndarray, a: complex, b: complex) -> np.ndarray:
        places = a * (x + 1j * y) + b
        return map_coordinates(band, [places.imag + middle, places.real + middle], order=1)

    a, b = 1 + 0j, 0j
    for target, band in zip(fixed, moving, strict=True):
        down, across = (slope[inside] for slope in np.gradient(target))
        changes = np.column_stack([across * x + down * y, down * x - across * y, across, down])
        solver = np.linalg.pinv(changes)
        for _ in range(_STEPS):
            growth, turn, right, lower = solver @ (target[inside] - warped(band, a, b))
            b += a * complex(right, lower)
            a *= complex(1 + growth, turn)
    return _correlation(fixed[-1][inside], warped(moving[-1], a, b)), abs(a)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Of values whose means are about zero. It is zero if either is blank."""
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if lengths else 0.0
