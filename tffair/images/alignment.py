"""Five-point alignment to the ArcFace template. A pixel's centre has whole coordinates, as in OpenCV."""

import numpy as np
from PIL import Image

from tffair.data.face_template import HEIGHT, TEMPLATE

_MOST_MISFIT = 20  # The landmarks' root mean square distance from the template, in its pixels.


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


def align(image: Image.Image, points: np.ndarray, width: int = HEIGHT) -> Image.Image | None:
    """Warps bilinearly and fills with black. `points` [5, 2] that are no face in the image give None."""
    middle = points.mean(axis=0)
    if (fit := similarity(points, width)) is None or (middle < 0).any() or (middle > image.size).any():
        return None
    # Sampling a very large face at single points would alias, so it is averaged down first.
    factor = max(int(0.5 / abs(fit[0])), 1)
    # Pillow maps from the crop to the image, and puts a pixel's centre at one half.
    half = 0.5 + 0.5j
    a = 1 / fit[0] / factor
    b = (half - (half + fit[1]) / fit[0]) / factor
    coefficients = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return image.reduce(factor).transform(
        (width, HEIGHT), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )


def centred(image: Image.Image, points: np.ndarray, height: float, side: int) -> Image.Image:
    """A square around the landmarks' middle, with the face level, where a crop would have that `height`."""
    source = points @ [1, 1j]
    template = (TEMPLATE - TEMPLATE.mean(axis=0)) @ [1, 1j] * height / HEIGHT
    a = np.vdot(template, source) / np.vdot(template, template)
    middle = source.mean() + (0.5 + 0.5j)

    # A large face is averaged down first, so as not to alias. Only the part around it is needed.
    factor = max(round(abs(a)), 1)
    reach = abs(a) * side
    place = np.array([middle.real, middle.imag])
    start = np.clip(place - reach, 0, np.subtract(image.size, 1)).astype(int)
    end = np.clip(place + reach, start + 1, image.size).astype(int)
    part = image.reduce(factor, (*start.tolist(), *end.tolist()))

    b = (middle - complex(*start) - a * side * (0.5 + 0.5j)) / factor
    a /= factor
    coefficients = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return part.transform((side, side), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
