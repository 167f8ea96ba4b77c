"""The JPEG files that tffair writes."""

import io

from PIL import Image


def as_jpeg(image: Image.Image) -> bytes:
    """Encodes in memory, since Pillow would not notice that its write to a file was cut short."""
    with io.BytesIO() as encoded:
        image.save(encoded, "JPEG", quality=95, subsampling=0, icc_profile=None)
        return encoded.getvalue()
