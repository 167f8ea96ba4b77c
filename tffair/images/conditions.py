"""Degradations of an aligned face. `CONDITIONS` has the ordinary ones, each made at a random strength.

Two faces that share a degradation score higher, whoever they show. `debias` learns how much from such copies.
The same random draws give the same degradation, as one camera does. Only sensor noise differs between faces.
The ranges of the draws are choices, meant to vary widely. None was fitted to real photographs.
"""

import io
import itertools
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageFilter
from scipy import ndimage

from tffair.data.crop_format import HEIGHT
from tffair.images import occlusions
from tffair.images.faces import Change

Fault = Callable[[Image.Image, np.random.Generator], Image.Image]
_LEVELS = np.arange(256) / 255
_CELLS = 4  # Along each side of the grid that is distorted.
_MOTION_STEPS = 3  # Each doubles the number of positions that are averaged.


def _blur(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < 0.5:
        return face.filter(ImageFilter.GaussianBlur(rng.uniform(0.8, 1.9) * face.height / HEIGHT))
    scale = rng.uniform(24, 44) / face.height
    small = face.resize((max(round(face.width * scale), 1), round(face.height * scale)))
    enlarging = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
    return small.resize(face.size, enlarging[rng.integers(3)])


def _motion(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)], p=[0.3, 0.1, 0.6])
    path = rng.uniform(6, 14) * face.height / HEIGHT * np.array([np.cos(angle), np.sin(angle)])
    for step in range(_MOTION_STEPS):
        offset = np.round(path / 2 ** (step + 1)).astype(int)
        back = offset // 2
        ends = [ImageChops.offset(face, *each.tolist()) for each in (-back, offset - back)]
        face = Image.blend(*ends, 0.5)
    return face


def _compression(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    scale = rng.uniform(0.5, 1) if rng.random() < 0.5 else 1
    small = face.resize((round(face.width * scale), round(face.height * scale)))
    file = io.BytesIO()
    small.save(file, "JPEG", quality=round(rng.uniform(4, 14) / scale))
    return Image.open(file).resize(face.size)


def _noise(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    return _with_noise(face, rng.uniform(12, 36), rng)


def _with_noise(face: Image.Image, deviation: float, rng: np.random.Generator) -> Image.Image:
    levels = np.asarray(face)
    of_this_face = np.random.default_rng(zlib.crc32(levels.data))
    shape = (face.height, face.width, rng.choice([1, 3]))
    if rng.random() < 0.2:
        is_dead = of_this_face.random(shape, np.float32) < deviation / 800
        return _of_levels(np.where(is_dead, 255 * of_this_face.integers(2, size=shape), levels))
    return _of_levels(levels + np.float32(deviation) * of_this_face.standard_normal(shape, np.float32))


def _dim_light(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Dark, or lit from one side."""
    if rng.random() < 0.5:
        curve = _LEVELS ** rng.uniform(1, 2.4) * rng.uniform(90, 190)
        return _with_noise(face.point(curve.round().tolist() * 3), rng.uniform(0, 8), rng)
    light = _spot(face, rng.uniform(-0.2, 1.2, 2), rng.uniform(0.3, 0.6))
    return _of_levels(np.asarray(face) * (0.1 + 1.2 * light))


def _glare(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Overexposed, washed out, or with a bright spot."""
    kind = rng.integers(3)
    if kind == 0:
        curve = _LEVELS * 255 * rng.uniform(1.5, 2.6) + rng.uniform(0, 40)
        return face.point(curve.clip(0, 255).round().tolist() * 3)
    if kind == 1:
        grey = int(rng.integers(150, 256))
        return Image.blend(face, Image.new("RGB", face.size, (grey,) * 3), rng.uniform(0.4, 0.72))
    light = _spot(face, rng.uniform(0.25, 0.75, 2), rng.uniform(0.14, 0.35))
    return _of_levels(np.asarray(face) + np.float32(rng.uniform(130, 260)) * light)


def _colour(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Grey, tinted or garish, with another contrast."""
    saturation = rng.choice([0, rng.uniform(0, 1), rng.uniform(1.5, 3)])
    gains = np.exp(rng.normal(0, rng.choice([0, 0.3], p=[0.25, 0.75]), (3, 1)))
    curves = ((_LEVELS - 0.5) * rng.uniform(0.8, 2) + 0.5) * gains * 255
    return ImageEnhance.Color(face).enhance(saturation).point(curves.clip(0, 255).round().ravel().tolist())


def _misalignment(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Stretched, or turned and moved, or cropped too tightly or too loosely."""
    kind = rng.integers(3)
    scales = np.ones(2)
    angle = 0.0
    offset = np.zeros(2)
    size = np.exp(rng.choice([-1, 1]) * rng.uniform(0.18, 0.38))
    if kind == 0:
        scales[rng.integers(2)] = size
    elif kind == 1:
        scales *= size**0.7
    else:
        angle = rng.normal(0, 0.25)
        offset = rng.normal(0, 0.06, 2) * face.height
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scales
    centre = np.array(face.size) / 2
    affine = np.c_[matrix, centre + offset - matrix @ centre].ravel().tolist()
    return face.transform(face.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)


def _distortion(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """As by a lens, a slanted view or a bent print. Each cell of a coarse grid is stretched by itself."""
    steps = np.linspace(0, 1, _CELLS + 1)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1)
    outwards = grid - 0.5
    bulge = rng.normal(0, 0.45) * outwards * (np.linalg.norm(outwards, axis=-1, keepdims=True) - 0.55)
    sources = (grid + bulge + rng.normal(0, rng.uniform(0.005, 0.035), grid.shape)) * face.size
    targets = (grid * face.size).round().astype(int)
    mesh = []
    for row, column in itertools.product(range(_CELLS), repeat=2):
        box = (*targets[row, column].tolist(), *targets[row + 1, column + 1].tolist())
        corners = sources[[row, row + 1, row + 1, row], [column, column, column + 1, column + 1]]
        mesh.append((box, corners.ravel().tolist()))
    return face.transform(face.size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR)


def _spot(face: Image.Image, centre: np.ndarray, radius: float) -> np.ndarray:
    """A patch of light [H, W, 1] that is 1 at the `centre`. Both are in shares of the sides."""
    across, down = (
        np.exp(-0.5 * ((np.linspace(0, 1, side) - place) / radius) ** 2).astype(np.float32)
        for side, place in zip(face.size, centre, strict=True)
    )
    return np.outer(down, across)[..., None]


def _of_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


CONDITIONS: dict[str, Fault] = {
    "mask": occlusions.mask,
    "sunglasses": occlusions.sunglasses,
    "obstruction": occlusions.obstruction,
    "pattern": occlusions.pattern,
    "blur": _blur,
    "motion": _motion,
    "compression": _compression,
    "noise": _noise,
    "dim light": _dim_light,
    "glare": _glare,
    "colour": _colour,
    "misalignment": _misalignment,
    "distortion": _distortion,
}


def gaussian_blur(deviation: float) -> Change:
    return lambda pixels: ndimage.gaussian_filter(pixels, (deviation, deviation, 0))


def gaussian_noise(deviation: float) -> Change:
    """Its draws depend on the images' order alone, so every model meets the same ones."""
    rng = np.random.default_rng(0)
    return lambda pixels: pixels + deviation * rng.standard_normal(pixels.shape, np.float32)
