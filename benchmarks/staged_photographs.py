"""Photographs that are made from aligned crops: masked faces, loose portraits and identity cards."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

GHOST_STYLES = ("plain", "grey", "faded", "tinted", "overprinted", "mirrored")
_MASK_COLOURS = ((150, 195, 225), (235, 235, 235), (25, 25, 30), (40, 60, 120), (170, 60, 60))
_MASK_OUTLINE = ((20, 66), (56, 59), (92, 66), (88, 96), (70, 112), (42, 112), (24, 96))  # In a crop.
_CARD_SIZE = (856, 540)
_PAPER = (228, 232, 222)


def masked(crop: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With a pleated mask from the bridge of the nose to the chin."""
    crop = crop.copy()
    colour = np.array(_MASK_COLOURS[rng.integers(len(_MASK_COLOURS))])
    outline = _MASK_OUTLINE + rng.normal(0, 2, (len(_MASK_OUTLINE), 2))
    pen = ImageDraw.Draw(crop)
    pen.polygon(outline.ravel().tolist(), tuple(colour.tolist()))
    for row in (76, 86, 96):
        pen.line([(28, row), (56, row + 3), (84, row)], tuple((colour * 0.85).astype(int).tolist()))
    return as_jpeg(crop, 90)


def loose(crop: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Resized, tilted by up to 20 degrees, and with a margin of up to half its side."""
    side = int(rng.integers(70, 220))
    margin = int(side * rng.uniform(0, 0.5))
    wall = tuple(rng.integers(40, 230, 3).tolist())
    framed = ImageOps.expand(crop.resize((side, side)), margin, wall)
    return as_jpeg(framed.rotate(rng.uniform(-20, 20), Image.Resampling.BILINEAR, fillcolor=wall), 85)


def as_ghost(portrait: Image.Image, style: str, rng: np.random.Generator) -> Image.Image:
    """In one of the `GHOST_STYLES`. All but the plain and the grey one are faded."""
    if style == "plain":
        return portrait
    grey = portrait.convert("L")
    if style == "grey":
        return grey.convert("RGB")
    if style == "tinted":
        portrait = ImageOps.colorize(grey, tuple(rng.integers(0, 130, 3).tolist()), "white")
    if style == "mirrored":
        portrait = ImageOps.mirror(portrait)
    ghost = Image.blend(Image.new("RGB", portrait.size, _PAPER), portrait, rng.uniform(0.35, 0.7))
    if style == "overprinted":
        _overprint(ghost, rng)
    return ghost


def _overprint(ghost: Image.Image, rng: np.random.Generator) -> None:
    """Wavy security lines all over it, and a line of dark text across it."""
    pen = ImageDraw.Draw(ghost, "RGBA")
    across = np.arange(ghost.width)
    wave = 4 * np.sin(across / rng.uniform(5, 12))
    for row in range(0, ghost.height, int(rng.integers(7, 14))):
        pen.line(np.column_stack([across, row + wave]).ravel().tolist(), (70, 110, 150, 90))
    text = "".join(map(str, rng.integers(10, size=16)))
    pen.text((0, ghost.height * rng.uniform(0.2, 0.8)), text, (30, 30, 30, 255), font_size=16)


def card(
    portrait: Image.Image, second: Image.Image, share: float, style: str, rng: np.random.Generator
) -> Image.Image:
    """A photograph of a card. The `second` face is a ghost in that `style`, at a `share` of the size."""
    width, height = _CARD_SIZE
    side = int(rng.integers(220, 300))
    small = round(side * share)
    sheet = Image.new("RGB", _CARD_SIZE, _PAPER)
    ImageDraw.Draw(sheet).text((330, 20), "IDENTITY CARD\nNo. 0123 4567", (30, 30, 30), font_size=28)
    sheet.paste(portrait.resize((side, side)), (30, (height - side) // 2))
    left = int(rng.integers(side + 50, width - small - 20))
    top = int(rng.integers(110, height - small - 20))
    sheet.paste(as_ghost(second.resize((small, small)), style, rng), (left, top))

    skewed = sheet.rotate(rng.uniform(-5, 5), Image.Resampling.BICUBIC, fillcolor=_PAPER)
    blurred = skewed.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))
    noisy = np.asarray(blurred) + 3 * rng.standard_normal((height, width, 1), np.float32)
    return as_jpeg(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), 80)


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file).convert("RGB")
