"""The JPEG files that tffair writes."""

import io

from PIL import Image


def as_jpeg(image: Image.Image) -> bytes:
    """Given a file, Pillow would not notice that a write was cut short, as under a limit on file size."""
    with io.BytesIO() as encoded:
        image.save(encoded, "JPEG", quality=95, subsampling=0, icc_profile=None)
        return encoded.getvalue()
