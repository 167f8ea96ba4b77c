"""Whether a data set holds aligned crops or photographs."""

import dataclasses

from PIL import Image

from tffair.data.index import Index
from tffair.data.splits import sample_rows
from tffair.errors import InputError
from tffair.images import alignment, guards
from tffair.images.decoding import UnreadableError, picture
from tffair.images.faces import CROP_SIZES, LARGEST_ODD_CROP, FaceReader, FaceSettings, could_be_crop

# Choices, which keep the check quick: so many images are opened, and so many are given to the detector.
_SAMPLE = 100
_SEARCHED = 20
_FILLING = 0.7  # A choice. In a crop of any convention, the face is at least this large against ArcFace's.


def _sample(index: Index) -> list[Image.Image]:
    """It stops at the first image that cannot be a crop, and gives that alone."""
    images = []
    for file in sample_rows(index, _SAMPLE).files():
        try:
            images.append(picture(file))
        except UnreadableError:
            continue
        if not could_be_crop(images[-1]):
            return images[-1:]
    return images


def holds_crops(index: Index, reader: FaceReader) -> bool:
    """Crops are small, or all of one upright size that is a multiple of 112 or 128.

    Where their size is unusual, the detector must not find most faces small within their images.
    """
    if index.synthetic:
        return True
    images = _sample(index)
    sizes = {image.size[::-1] for image in images}
    if sizes <= {*CROP_SIZES, reader.encoder_size}:
        return True
    if not all(map(could_be_crop, images)):
        return False
    if len(sizes) > 1 and max(map(max, sizes)) > LARGEST_ODD_CROP:
        return False
    searched = [image for image in images if image.height > guards.SMALLEST_CROP][:_SEARCHED]
    loose = 0
    for image in searched:
        found = reader.locate(image)
        loose += found is not None and alignment.height_in_image(found.points) < _FILLING * image.height
    return loose <= len(searched) / 2


def settle_for_set(reader: FaceReader, index: Index) -> FaceReader:
    """The reader for all of a set's images. In a set of crops, it does not look for each face."""
    settings = reader.settings
    reader.are_synthetic |= index.synthetic
    if settings.align is None and index.synthetic:
        reader.settings = dataclasses.replace(settings, align=False)
    elif settings.align is None and settings.detector is None:
        reader.expects_crops = holds_crops(index, reader)
    return reader


def require_crops(index: Index) -> None:
    """For training, which reads each image many times."""
    if not holds_crops(index, FaceReader(FaceSettings())):
        raise InputError(
            f"The images of {index.source} do not look like aligned crops. Align them with tffair prepare, "
            "or add --aligned if they are."
        )
