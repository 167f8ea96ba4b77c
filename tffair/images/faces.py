"""The face in an image, which may be a photograph or a crop."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tffair.console import say
from tffair.data.index import Index
from tffair.data.splits import sample_rows
from tffair.errors import InputError
from tffair.images.alignment import align
from tffair.images.detection import Detector
from tffair.images.image_bytes import UnreadableError, picture
from tffair.io.sources import ReadSettings

_LARGEST_ODD_CROP = 160
_FLAT = 2  # A deviation of the grey levels.
_SAMPLE = 100
_NAMED = 3


def _is_upright(image: Image.Image) -> bool:
    return 0.75 * image.height <= image.width <= image.height


class Aligner:
    """Gives an image's aligned face. If `aligning` is None, a small upright image counts as a crop."""

    def __init__(self, aligning: bool | None) -> None:
        self._aligning = aligning
        self._has_said = False

    @functools.cached_property
    def _detector(self) -> Detector:
        return Detector(
            "Finding the face in a photograph", "For images that are aligned already, add --noalign."
        )

    def __call__(self, image: Image.Image) -> Image.Image | None:
        if np.asarray(image).std(axis=(0, 1)).max() < _FLAT:
            return None
        if self._aligning is False:
            return image
        if self._aligning is None and _is_upright(image) and image.height <= _LARGEST_ODD_CROP:
            if not self._has_said:
                say("A small image is taken for an aligned crop. --align looks for a face in it.")
                self._has_said = True
            return image
        points = self._detector(image)
        return None if points is None else align(image, points)


@contextlib.contextmanager
def as_crops(faces: Sequence[str | np.ndarray], aligner: Aligner) -> Iterator[list[str]]:
    """Yields a file with each face's aligned crop. A face is a path, or pixels."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        empty = []
        for number, face in enumerate(faces):
            image = picture(face) if isinstance(face, str) else _of_pixels(face)
            crop = aligner(image)
            if crop is None:
                empty.append(face if isinstance(face, str) else f"image {number + 1}")
            elif crop is image and isinstance(face, str):
                files.append(face)
            else:
                files.append(os.fspath(Path(folder, f"{number}.png")))
                crop.save(files[-1], compress_level=0)
        if empty:
            more = f" or in {len(empty) - _NAMED} more" if len(empty) > _NAMED else ""
            raise InputError(
                f"No face was found in {' or in '.join(empty[:_NAMED])}{more}, so there is no decision."
            )
        yield files


def _of_pixels(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise InputError(f"An image must be uint8 [H, W, 3], not {pixels.dtype} {list(pixels.shape)}.")
    return Image.fromarray(pixels)


def require_crops(index: Index, reading: ReadSettings) -> None:
    """Refuses a set of photographs, in which strangers would match by their backgrounds.

    Aligned crops are small, or else all of one upright size that is a multiple of 112 or 128.
    """
    if reading.aligned or index.synthetic:
        return
    sizes = set()
    is_usual = True
    for file in sample_rows(index, _SAMPLE).files():
        try:
            image = picture(file)
        except UnreadableError:
            continue
        sizes.add(image.size)
        is_usual &= _is_upright(image) and (image.height % 112 == 0 or image.height % 128 == 0)
    if max(map(max, sizes), default=0) <= _LARGEST_ODD_CROP or (is_usual and len(sizes) == 1):
        return
    seen = "differ in size" if len(sizes) > 1 else "are {}x{} pixels".format(*sizes.pop())
    raise InputError(
        f"The images of {index.source} {seen}, so they do not look like aligned crops. Align them with "
        "tffair prepare, or add --aligned if they are."
    )
