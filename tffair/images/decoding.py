"""An image's bytes and its pixels, wherever it lies."""

import contextlib
import functools
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tffair.data.image_paths import MOST_BYTES, holder
from tffair.errors import InputError

ImageSource = str | bytes | np.ndarray  # A path, a file's content, or uint8 RGB pixels.

MOST_PIXELS = 210_000_000  # The largest phone cameras have 200 million.
# Pixels, just above a phone's usual 50 million. A larger photograph is shrunk first.
MOST_COPIED = 52_000_000
_SHRUNK_PIXELS = 16_000_000  # A face of 10 pixels in the detector's copy of 640 then still has over 40.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_LARGE_SIDE = 2560  # A quarter of it is the largest copy in which one face is looked for.
_IN_MEMORY = "an image"

# Pillow would warn from 89 million pixels, and refuse twice as many.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


class Preview(NamedTuple):
    """If the `image` is a smaller copy, `whole` is its file."""

    image: Image.Image
    whole: str | bytes | None = None


class UnreadableError(InputError):
    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"Cannot read {file}: {reason}")
        self.reason = reason


def _container(path: str) -> Any:
    from tffair.data.readers.image_sets import containers  # It needs pandas, which is slow to import.

    return containers.container(path)


def stored(file: str, open_container: Callable[[str], Any] = _container) -> bytes:
    path = holder(file)
    try:
        if path != file:
            return open_container(path).image(int(file[len(path) + 1 :]))
        with open(file, "rb", buffering=0) as opened:
            if os.fstat(opened.fileno()).st_size > MOST_BYTES:
                raise InputError(f"it is larger than {MOST_BYTES >> 20} MB, the limit.")
            return opened.readall()
    except OSError as error:
        raise UnreadableError(file, f"{error.strerror}.") from None
    except InputError as error:
        raise UnreadableError(file, str(error)) from None


def _open(content: bytes) -> Image.Image:
    """Reads the header alone."""
    formats: Sequence[str] = _FORMATS
    if content[4:8] == b"ftyp":
        import pillow_heif  # Few files need it.

        pillow_heif.register_heif_opener()
        formats = ("HEIF", "AVIF")
    image = Image.open(io.BytesIO(content), formats=formats)
    _limit_pixels(image)
    return image


def _limit_pixels(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError


def _upright_rgb(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


@contextlib.contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableError(file, f"it has more than {MOST_PIXELS:,} pixels, the limit.") from None
    except Exception:  # Each of Pillow's decoders has errors of its own.
        reason = "it is damaged, or not JPEG, PNG, HEIC, AVIF, BMP, GIF, PGM, TIFF or WebP."
        raise UnreadableError(file, reason) from None


def picture(source: ImageSource) -> Image.Image:
    """Upright and in 8-bit RGB. Transparency is dropped, as are an animation's later frames."""
    return preview(source, may_shrink=False).image


def preview(source: ImageSource, may_shrink: bool = True) -> Preview:
    """The `picture`, but a large JPEG is decoded at a quarter of its sides, in under half the time."""
    if isinstance(source, np.ndarray):
        return Preview(Image.fromarray(source))
    name, content = (source, stored(source)) if isinstance(source, str) else (_IN_MEMORY, source)
    with _reading(name):
        image = _open(content)
        size = image.size
        if may_shrink and max(size) >= _LARGE_SIDE:
            image.draft(None, [max(side // 4, 1) for side in size])  # Other formats ignore this.
        is_shrunk = image.size != size
        return Preview(_upright_rgb(image), source if is_shrunk else None)


def small_enough_to_copy(image: Image.Image) -> Image.Image:
    """Turning and aligning copy a photograph, which at 100 million pixels would take 400 MB more."""
    pixels = image.width * image.height
    return image if pixels <= MOST_COPIED else image.reduce(math.ceil(math.sqrt(pixels / _SHRUNK_PIXELS)))


def upright_rgb(image: Image.Image) -> Image.Image:
    """The `picture` of a user's Pillow image, which is left as it is."""
    if image.mode == "F":
        raise InputError("A Pillow image of floats has no known range. Convert it to 8 bits.")
    with _reading(_IN_MEMORY):
        _limit_pixels(image)
        return _upright_rgb(ImageOps.exif_transpose(image))


class Extent(NamedTuple):
    """`memory` is the most bytes that are held while the image is decoded and its face is found."""

    pixels: int
    memory: int


def extent_of(name: str, content: bytes) -> Extent:
    """From the header alone."""
    with _reading(name):
        image = _open(content)
        pixels = image.width * image.height
        return Extent(pixels, pixels * _bytes_a_pixel(image, content))


def _bytes_a_pixel(image: Image.Image, content: bytes) -> int:
    """Pillow keeps RGB in four bytes. These are peaks that were measured on 9 million pixels, rounded up."""
    if image.format in ("WEBP", "TIFF") or image.mode.startswith(("I", "F")):
        return 17
    if image.format == "AVIF" or image.info.get("progressive"):
        return 12
    if image.width * image.height <= MOST_COPIED:
        return 9
    if image.format == "PNG":  # Its EXIF may come after its pixels.
        may_be_turned = b"eXIf" in content or bool(image.info.keys() & {"xmp", "Raw profile type exif"})
    else:
        may_be_turned = _is_turned(image)
    is_copied = may_be_turned or image.mode not in ("RGB", "L", "P", "1") or image.format == "HEIF"
    return 9 if is_copied else 5


def as_png(image: Image.Image) -> bytes:
    with io.BytesIO() as encoded:
        image.save(encoded, "PNG", compress_level=0, icc_profile=None)
        return encoded.getvalue()


def for_tensorflow(files: Sequence[str]) -> list[bytes]:
    """For each file that was checked before: an upright JPEG's own bytes, or else the `picture` as a PNG."""
    open_once = functools.cache(_container)
    return [_for_tensorflow(file, stored(file, open_once)) for file in files]


def _for_tensorflow(file: str, content: bytes) -> bytes:
    # Only an APP1 segment can turn a JPEG, and it lies before the start of the scan.
    if content[:2] == b"\xff\xd8" and b"\xff\xe1" not in content[: content.find(b"\xff\xda")]:
        return content
    with _reading(file):
        image = _open(content)
        if image.format == "JPEG" and not _is_turned(image):
            return content
        return as_png(_upright_rgb(image))


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation, 1) != 1
