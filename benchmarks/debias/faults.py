"""Faults of a photograph at one fixed strength, written apart from those that `debias` fits on."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

from benchmarks.staged_photographs import as_jpeg, masked

Fault = Callable[[Image.Image, np.random.Generator], Image.Image]
_ROWS, _COLUMNS = np.mgrid[:112, :112]


def _image(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def _dark_glasses(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    face = face.copy()
    pen = ImageDraw.Draw(face)
    for left in (22, 58):
        pen.ellipse([left, 41, left + 32, 65], (15, 15, 15))
    pen.line([(14, 49), (98, 49)], (15, 15, 15), 3)
    return face


def _specks(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    draws = rng.random((112, 112, 1))
    return _image(np.where(draws < 0.015, 0, np.where(draws > 0.985, 255, face)))


def _warped(face: Image.Image, rows: np.ndarray, columns: np.ndarray) -> Image.Image:
    planes = np.moveaxis(np.asarray(face), 2, 0)
    return _image(np.dstack([ndimage.map_coordinates(each, [rows, columns], order=1) for each in planes]))


def _fisheye(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    pull = 0.75 + 0.3 * np.hypot(_ROWS - 64, _COLUMNS - 56) / 56
    return _warped(face, 64 + (_ROWS - 64) * pull, 56 + (_COLUMNS - 56) * pull)


def _lettered(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    face = face.copy()
    for top in (25, 65):
        ImageDraw.Draw(face, "RGBA").text((8, top), "SAMPLE", (255, 255, 255, 150), font_size=24)
    return face


def _fenced(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    start = rng.integers(24)
    wire = ((_ROWS + _COLUMNS + start) % 24 < 2) | ((_ROWS - _COLUMNS + start) % 24 < 2)
    return _image(np.where(wire[..., None], 90, face))


def _spot(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    light = np.exp(-((_ROWS - 45) ** 2 + (_COLUMNS - 60) ** 2) / (2 * 24**2))
    return _image(face + 190 * light[..., None])


# Other versions of the kinds that are fitted.
FITTED_KINDS: dict[str, Fault] = {
    "synthetic mask": masked,
    "synthetic sunglasses": _dark_glasses,
    "blur 1.5": lambda face, rng: face.filter(ImageFilter.GaussianBlur(1.5)),
    "28 pixels": lambda face, rng: face.resize((28, 28)).resize((112, 112)),
    "motion 11": lambda face, rng: _image(ndimage.uniform_filter1d(np.asarray(face, float), 11, axis=1)),
    "JPEG 8": lambda face, rng: as_jpeg(face, 8),
    "noise 25": lambda face, rng: _image(face + rng.normal(0, 25, (112, 112, 3))),
    "dim": lambda face, rng: _image(np.asarray(face) * 0.4 + rng.normal(0, 4, (112, 112, 3))),
    "bright spot": _spot,
    "stretched": lambda face, rng: face.resize((146, 112)).crop((17, 0, 129, 112)),
    "specks": _specks,
    "fisheye": _fisheye,
    "fence": _fenced,
    "watermark": _lettered,
}
# Kinds that are not fitted.
LEFT_OUT: dict[str, Fault] = {
    "posterised": lambda face, rng: ImageOps.posterize(face, 2),
    "banding": lambda face, rng: _image(face + 30 * np.sin(_ROWS / 1.5 + rng.uniform(0, 7))[..., None]),
    "oversharpened": lambda face, rng: face.filter(ImageFilter.UnsharpMask(3, 500, 0)),
    "smoothed skin": lambda face, rng: face.filter(ImageFilter.MedianFilter(7)),
    "interlaced": lambda face, rng: _warped(face, _ROWS, _COLUMNS + 6 * (_ROWS % 2) - 3),
    "swapped colours": lambda face, rng: _image(np.asarray(face)[..., ::-1]),
}
