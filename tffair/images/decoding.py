"""An image's bytes, wherever they lie, and in a form that the served graph decodes."""

import functools
import io
import os
from collections.abc import Callable, Sequence

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tffair.data.image_paths import MOST_BYTES, holder
from tffair.errors import InputError
from tffair.io.containers import container
from tffair.io.packs import Pack
from tffair.io.recordio import RecordFile

MOST_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")


class UnreadableError(InputError):
    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"Cannot read {file}: {reason}")
        self.reason = reason


def stored(file: str, opener: Callable[[str], RecordFile | Pack] = container) -> bytes:
    try:
        if (path := holder(file)) != file:
            return opener(path).image(int(file[len(path) + 1 :]))
        with open(file, "rb", buffering=0) as opened:
            if os.fstat(opened.fileno()).st_size > MOST_BYTES:
                raise InputError(f"it is larger than {MOST_BYTES >> 20} MB, the limit.")
            return opened.readall()
    except (OSError, InputError) as error:
        raise UnreadableError(
            file, f"{error.strerror}." if isinstance(error, OSError) else str(error)
        ) from None


def _picture(file: str, content: bytes, unless_plain: bool = False) -> Image.Image | None:
    too_large = f"it has more than {MOST_PIXELS:,} pixels, the limit."
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if unless_plain and image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return None
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)).convert("RGB")
        image.info.pop("transparency", None)
        return image.convert("RGB")
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableError(file, too_large) from None
    except Exception:  # Each of Pillow's decoders has errors of its own.
        raise UnreadableError(file, "it is damaged, or not JPEG, PNG, BMP, GIF, PGM, TIFF or WebP.") from None


def picture(file: str) -> Image.Image:
    """The image, upright and in 8-bit RGB. Transparency is dropped, as are an animation's later frames."""
    image = _picture(file, stored(file))
    assert image is not None
    return image


def servable(file: str) -> bytes:
    """An upright JPEG's own bytes, or else the `picture` as a PNG."""
    return _servable(file, stored(file))


def servable_again(files: Sequence[str]) -> list[bytes]:
    """The same for images that were checked before, and faster."""
    opened = functools.cache(container)
    found = [stored(file, opened) for file in files]
    # Only an APP1 segment can turn a JPEG, and it lies before the start of the scan.
    return [
        each
        if each[:2] == b"\xff\xd8" and b"\xff\xe1" not in each[: each.find(b"\xff\xda")]
        else _servable(file, each)
        for file, each in zip(files, found, strict=True)
    ]


def _servable(file: str, content: bytes) -> bytes:
    if (image := _picture(file, content, unless_plain=True)) is None:
        return content
    with io.BytesIO() as converted:
        image.save(converted, "PNG", compress_level=0, icc_profile=None)
        return converted.getvalue()
