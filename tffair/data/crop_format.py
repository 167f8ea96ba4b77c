"""The aligned crops that tffair writes: their five-point template, and their JPEG encoding."""

import io

import numpy as np
from PIL import Image

HEIGHT = 112
# Where ArcFace's crops have the eyes, the nose and the corners of the mouth.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def as_jpeg(image: Image.Image) -> bytes:
    """Encodes in memory, since Pillow would not notice that its write to a file was cut short."""
    with io.BytesIO() as encoded:
        image.save(encoded, "JPEG", quality=95, subsampling=0, icc_profile=None)
        return encoded.getvalue()
