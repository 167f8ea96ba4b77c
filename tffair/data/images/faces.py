"""The face in a single image, which may be a photograph or a crop."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tffair.console import say
from tffair.data.images.alignment import align
from tffair.data.images.detection import Detector
from tffair.data.images.image_bytes import picture
from tffair.errors import InputError

LARGEST_ODD_CROP = 160
_FLAT = 2  # A deviation of the grey levels.


def faces_in(files: Sequence[str], aligning: bool | None) -> list[np.ndarray]:
    """Each file's aligned face as pixels. If `aligning` is None, a small upright image counts as a crop."""
    detector = functools.cache(
        lambda: Detector(
            "Finding the face in a photograph", "For images that are aligned already, add --noalign."
        )
    )

    def face(file: str, image: Image.Image) -> Image.Image | None:
        if np.asarray(image).std(axis=(0, 1)).max() < _FLAT:
            return None
        is_crop = 0.75 * image.height <= image.width <= image.height <= LARGEST_ODD_CROP
        if aligning is None and is_crop:
            say(f"{file} is small, so it is taken for an aligned crop. --align looks for a face in it.")
            return image
        if aligning is False:
            return image
        points = detector()(image)
        return None if points is None else align(image, points)

    found = [face(file, picture(file)) for file in files]
    if empty := [file for file, each in zip(files, found, strict=True) if each is None]:
        raise InputError(f"No face was found in {' or in '.join(empty)}, so there is no decision.")
    return list(map(np.asarray, found))
