"""Five-point alignment to the ArcFace template. A pixel's centre has whole coordinates, as in OpenCV."""

import numpy as np
from PIL import Image

from tffair.data.crop_format import HEIGHT, TEMPLATE

# The landmarks' root mean square distance from the template, in its pixels. Chosen to be lenient: five
# points in one place would have 23.
_MOST_MISFIT = 20


def similarity(points: np.ndarray, width: int) -> tuple[complex, complex] | None:
    """The least-squares a and b that take x + iy to a (x + iy) + b, if the points fit a face at all."""
    source = points @ [1, 1j]
    target = TEMPLATE @ [1, 1j] - (HEIGHT - width) / 2
    centred = source - source.mean()
    if not (spread := np.vdot(centred, centred).real):
        return None
    a = np.vdot(centred, target) / spread
    b = target.mean() - a * source.mean()
    squared_misfit = np.mean(np.abs(a * source + b - target) ** 2)
    return (a, b) if squared_misfit < _MOST_MISFIT**2 else None


def height_in_image(points: np.ndarray) -> float:
    """How many of the image's pixels the crop's height stands for."""
    spread, usual = (np.linalg.norm(each - each.mean(axis=0)) for each in (points, TEMPLATE))
    return float(HEIGHT * spread / usual)


def rescaled(points: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Where the `points` lie once their image is resized by this `scale`."""
    return (points + 0.5) * scale - 0.5


def align(image: Image.Image, points: np.ndarray, width: int = HEIGHT) -> Image.Image | None:
    """Warps bilinearly and fills with black. `points` [5, 2] that are no face in the image give None."""
    middle = points.mean(axis=0)
    fit = similarity(points, width)
    if fit is None or (middle < 0).any() or (middle > image.size).any():
        return None
    a, b = fit
    # Sampling a very large face at single points would alias, so it is averaged down first.
    factor = max(int(0.5 / abs(a)), 1)
    # Pillow maps from the crop to the image, and puts a pixel's centre at one half.
    half = 0.5 + 0.5j
    return _warped(image, 1 / a, half - (half + b) / a, (width, HEIGHT), factor)


def centred(image: Image.Image, points: np.ndarray, height: float, side: int) -> Image.Image:
    """A square around the landmarks' middle, with the face level, where a crop would have that `height`."""
    source = points @ [1, 1j]
    template = (TEMPLATE - TEMPLATE.mean(axis=0)) @ [1, 1j] * height / HEIGHT
    a = np.vdot(template, source) / np.vdot(template, template)
    middle = source.mean() + (0.5 + 0.5j)
    corner = middle - a * side * (0.5 + 0.5j)
    return _warped(image, a, corner, (side, side), max(round(abs(a)), 1))


def _warped(image: Image.Image, a: complex, b: complex, size: tuple[int, int], factor: int) -> Image.Image:
    """The result's place z shows a z + b of the `image`, which is averaged in squares of that `factor`."""
    if factor > 1:  # Only the part that shows is averaged, with a margin for the interpolation.
        corners = a * np.array([0, size[0], 1j * size[1], complex(*size)]) + b
        squares = np.array([corners.real, corners.imag]) // factor
        start = factor * np.clip(squares.min(axis=1) - 2, 0, np.subtract(image.size, 1) // factor)
        end = np.clip(factor * (squares.max(axis=1) + 3), start + 1, image.size)
        image = image.reduce(factor, tuple(np.r_[start, end].astype(int).tolist()))
        a, b = a / factor, (b - complex(*start)) / factor
    coefficients = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return image.transform(size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
