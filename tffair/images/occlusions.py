"""Synthetic occlusions of an aligned face, which vary in shape, colour and texture as real ones do.

Positions are in the pixels of a 112 by 112 crop, where the eyes lie at y = 52 and the mouth at y = 92. The
shapes and colours are choices, and none was fitted to real photographs.
"""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tffair.data.crop_format import HEIGHT

_USUAL_CLOTHS = ((150, 195, 225), (235, 235, 235), (20, 20, 25), (120, 170, 200), (40, 50, 90))
_SKINS = ((230, 185, 160), (190, 135, 105), (110, 75, 55))


def mask(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A mask, a scarf or a veil over the nose and the mouth."""
    middle = 56 + rng.normal(0, 5)
    top = rng.uniform(56, 72)
    cheeks = top + rng.uniform(0, 14)
    half = rng.uniform(34, 58)
    jaw = half * rng.uniform(0.75, 1)
    outline = [
        (middle - half, cheeks),
        (middle - 10, top + 1),
        (middle + 10, top + 1),
        (middle + half, cheeks),
        (middle + jaw, 100),
        (middle + jaw / 2, 120),
        (middle - jaw / 2, 120),
        (middle - jaw, 100),
    ]
    shape, pen = _stencil()
    pen.polygon((outline + rng.normal(0, 1.5, (len(outline), 2))).ravel().tolist(), 255)
    return _covered(face, _cloth(rng), shape)


def sunglasses(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Their lenses may be tinted, dark or mirrored."""
    middle, level = rng.normal((56, 53), (2.5, 1.5))
    width, height = rng.uniform((28, 18), (38, 33))
    radius = rng.uniform(0.25, 0.5) * height
    thickness = int(rng.integers(1, 5))
    bridge = level - height / 4
    lenses, lens_pen = _stencil()
    frame, frame_pen = _stencil()
    for left in (middle - 3 - width, middle + 3):
        box = [round(each) for each in (left, level - 0.45 * height, left + width, level + 0.55 * height)]
        lens_pen.rounded_rectangle(box, int(radius), 255)
        frame_pen.rounded_rectangle(box, int(radius), outline=255, width=thickness)
    for start, end in ((-4, 4), (-width - 12, -width - 2), (width + 2, width + 12)):
        frame_pen.line([(middle + start, bridge), (middle + end, bridge)], 255, thickness)
    opacity = min(rng.uniform(0.7, 1.2), 1)
    brightness = rng.choice([25, 60, 150], p=[0.55, 0.3, 0.15])
    glass = _mottled(brightness * rng.uniform(0.5, 1, 3), brightness * 0.4, rng)
    tinted = _covered(face, glass, lenses.point(lambda level: round(level * opacity)))
    rim = rng.uniform(0, 40, 3) if rng.random() < 0.7 else rng.uniform(60, 230, 3)
    return _covered(tinted, _mottled(rim, 10, rng), frame)


def obstruction(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A hat, a hood, a hand or some other thing in front of the face."""
    shape, pen = _stencil()
    kind = rng.integers(3)
    if kind == 0:
        pen.ellipse([-40, -60, 152, rng.uniform(36, 50)], 255)
    elif kind == 1:
        across, down = rng.uniform((26, 30), (38, 50))
        pen.rectangle([0, 0, HEIGHT, HEIGHT], 255)
        pen.ellipse([56 - across, 68 - down, 56 + across, 68 + down], 0)
    else:
        centre = rng.uniform((20, 40), (92, 105))
        angles = np.sort(rng.uniform(0, 2 * np.pi, 9))
        corners = centre + rng.uniform(22, 42, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
        pen.polygon(corners.ravel().tolist(), 255)
    is_hand = kind == 2 and rng.random() < 0.5
    return _covered(face, _mottled(rng.choice(_SKINS), 20, rng) if is_hand else _cloth(rng), shape)


def pattern(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Strokes, letters, stripes or a mesh across the face, as from hair, a stamp, a screen or a grille."""
    shape, pen = _stencil()
    thickness = int(rng.integers(1, 5))
    kind = rng.choice(["strokes", "letters", "stripes"], p=[0.25, 0.3, 0.45])
    if kind == "strokes":
        for start in rng.uniform(5, 107, (rng.integers(6, 30), 2)):
            pen.line((start + rng.normal(0, 9, (3, 2)).cumsum(axis=0)).ravel().tolist(), 255, thickness)
    elif kind == "letters":
        height = rng.uniform(12, 34)
        word = "".join(rng.choice(list(string.ascii_uppercase + string.digits), rng.integers(4, 12)))
        for top in np.arange(rng.uniform(0, 45), HEIGHT, height * rng.uniform(1.1, 3)):
            pen.text((rng.uniform(-5, 20), top), word, 255, font_size=height)
        shape = shape.rotate(rng.choice([0, rng.normal(0, 30)]), Image.Resampling.BILINEAR)
    else:
        angle = rng.choice([0, np.pi / 4, rng.uniform(0, np.pi)])
        spacing = thickness * rng.uniform(2, 10) + 2
        for turn in angle + np.pi / 2 * np.arange(rng.integers(1, 3)):
            along = HEIGHT * np.array([np.cos(turn), np.sin(turn)])
            across = np.array([-np.sin(turn), np.cos(turn)])
            for offset in np.arange(-HEIGHT, HEIGHT, spacing) + rng.uniform(0, spacing):
                middle = 56 + offset * across
                pen.line([*(middle - along), *(middle + along)], 255, thickness)
    opacity = rng.uniform(0.25, 0.9)
    paint = Image.new("RGB", shape.size, (int(rng.choice([0, 255, rng.integers(256)])),) * 3)
    return _covered(face, paint, shape.point(lambda level: round(level * opacity)))


def _stencil() -> tuple[Image.Image, ImageDraw.ImageDraw]:
    shape = Image.new("L", (HEIGHT, HEIGHT))
    return shape, ImageDraw.Draw(shape)


def _cloth(rng: np.random.Generator) -> Image.Image:
    colour = rng.choice(_USUAL_CLOTHS) if rng.random() < 0.7 else rng.uniform(0, 255, 3)
    return _mottled(colour * rng.uniform(0.7, 1.05), rng.uniform(4, 24), rng)


def _mottled(colour: np.ndarray, contrast: float, rng: np.random.Generator) -> Image.Image:
    """With folds and shading, and sometimes a pattern."""
    cells = rng.integers(3, 30, 2)
    shading = contrast * rng.standard_normal((*cells, 1))
    motif = rng.choice([0, 30], p=[0.85, 0.15]) * rng.standard_normal((*cells, 3))
    coarse = Image.fromarray((colour + shading + motif).clip(0, 255).astype(np.uint8))
    return coarse.resize((HEIGHT, HEIGHT), Image.Resampling.BILINEAR)


def _covered(face: Image.Image, cover: Image.Image, shape: Image.Image) -> Image.Image:
    """A narrower crop is the middle of a square one."""
    margin = HEIGHT * (1 - min(face.width / face.height, 1)) / 2
    box = (margin, 0, HEIGHT - margin, HEIGHT)
    soft = shape.filter(ImageFilter.BoxBlur(0.7))
    return Image.composite(cover.resize(face.size, box=box), face, soft.resize(face.size, box=box))
