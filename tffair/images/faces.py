"""The one way from images, whether photographs or crops, to the aligned faces that an encoder is given."""

import concurrent.futures
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.data.face_template import HEIGHT, TEMPLATE
from tffair.data.image_paths import PREPARED
from tffair.errors import InputError
from tffair.images import alignment, guards
from tffair.images.decoding import picture
from tffair.images.default_detector import VARIABLE, open_detector
from tffair.images.locating import Located, locate
from tffair.images.orientation import turned
from tffair.notes import Note
from tffair.runtime import RuntimeSettings
from tffair.settings import Settings, setting


class Degraded(NamedTuple):
    """The face in the file at `path`, with a `fault` made on its aligned crop. The guards judge that."""

    path: str
    fault: Callable[[Image.Image], Image.Image]


Photograph = str | bytes | np.ndarray | Degraded  # A path, a file's content, or uint8 RGB pixels.
Change = Callable[[np.ndarray], np.ndarray]  # Of a face's grey levels.
Size = tuple[int, int]  # Height and width.

CROP_SIZES = ((HEIGHT, HEIGHT), (HEIGHT, 96))
LARGEST_ODD_CROP = 160
_LARGEST_CROP = 1024
_BATCH = 64
_MOST_MISPLACED = 10  # A crop's landmarks lie so near the template's, as a root mean square in its pixels.


@dataclasses.dataclass(frozen=True)
class GuardSettings(Settings):
    guards: bool = setting(
        True,
        "Refuse faces that are too small, too dark or flat. Turn it off only to repeat a published "
        "benchmark.",
    )


@dataclasses.dataclass(frozen=True)
class DetectorSettings(RuntimeSettings, GuardSettings):
    detector: str | None = setting(
        None,
        f"YuNet or SCRFD as an ONNX file, to find faces with. Default: the variable {VARIABLE}, or MTCNN if "
        "its extra is installed, or else YuNet, which is downloaded once.",
    )


@dataclasses.dataclass(frozen=True)
class AlignedSettings(Settings):
    aligned: bool = setting(False, "The images are aligned crops, even if they look like photographs.")


@dataclasses.dataclass(frozen=True)
class FaceSettings(DetectorSettings, AlignedSettings):
    align: bool | None = setting(
        None,
        "Whether to find and align the faces. --noalign is --aligned. Default: unless the images are crops.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aligned:
            if self.align:
                raise InputError("--align contradicts --aligned. Leave one out.")
            object.__setattr__(self, "align", False)
        if self.align is False and self.detector is not None:
            raise InputError("--detector does not apply to aligned crops. Leave it out.")


# The flags that have no effect where no image is read.
IMAGE_FLAGS = ("align", "aligned", "detector", "guards")


class Face(NamedTuple):
    """An aligned crop, or else the `reason` why there is none."""

    crop: Image.Image | None
    reason: str = ""


class Faces(NamedTuple):
    """A batch. `reasons` has an entry for each photograph, and `pixels` for each whose reason is empty."""

    pixels: list[np.ndarray]
    reasons: list[str]


class FaceReader:
    """Reads faces for one encoder.

    Attributes:
        encoder_size: That of the encoder's input, if it is known.
        are_drawn: Whether crops may show drawn faces, on which detectors and guards do not work.
        expects_crops: Whether the images are from a set of crops, so that their size is proof enough.
    """

    def __init__(
        self, settings: FaceSettings, encoder_size: Size | None = None, are_drawn: bool = False
    ) -> None:
        self.settings = settings
        self.encoder_size = encoder_size
        self.are_drawn = are_drawn
        self.expects_crops = False
        self._with_bystanders = 0
        self._lock = threading.Lock()
        self._detector = None if settings.detector is None else open_detector(settings.detector, settings)

    @property
    def notes(self) -> list[str]:
        if not self._with_bystanders:
            return []
        text = (
            f"{self._with_bystanders:,} of the photographs also show smaller faces, away from the middle. "
            "The main face was used."
        )
        return [Note("bystanders", text)]

    def batches(self, photographs: Sequence[Photograph]) -> Iterator[Faces]:
        """The next batch is read while the caller works on this one."""
        if len(photographs) <= _BATCH:
            yield self._batch(photographs)
            return
        with concurrent.futures.ThreadPoolExecutor(1) as reading:
            coming = reading.submit(self._batch, photographs[:_BATCH])
            for start in range(_BATCH, len(photographs), _BATCH):
                ready = coming.result()
                coming = reading.submit(self._batch, photographs[start : start + _BATCH])
                yield ready
            yield coming.result()

    def _batch(self, photographs: Sequence[Photograph]) -> Faces:
        faces = [self.face(photograph) for photograph in photographs]
        pixels = [np.asarray(face.crop) for face in faces if face.crop is not None]
        return Faces(pixels, [face.reason for face in faces])

    def face(self, photograph: Photograph) -> Face:
        if isinstance(photograph, Degraded):
            clear = self.face(photograph.path)
            return clear if clear.crop is None else self._as_crop(photograph.fault(clear.crop))
        image = _of_pixels(photograph) if isinstance(photograph, np.ndarray) else picture(photograph)
        if self.settings.align is False:
            return self._as_crop(image)
        if self.settings.align is None:
            has_usual_size = image.size[::-1] in (*CROP_SIZES, self.encoder_size)
            if self.expects_crops and (has_usual_size or could_be_crop(image)):
                return self._as_crop(image)
            if self._is_tiny_by_design(image) or (self.are_drawn and max(image.size) <= LARGEST_ODD_CROP):
                return self._as_crop(image)
            if has_usual_size:
                return self._as_crop(image) if _is_prepared(photograph) else self._of_possible_crop(image)
        return self.of_photograph(image)

    def locate(self, image: Image.Image) -> Located | None:
        with self._lock:
            if self._detector is None:
                self._detector = open_detector(None, self.settings)
        return locate(image, self._detector)

    def of_photograph(self, image: Image.Image, width: int = HEIGHT) -> Face:
        if self.settings.guards and min(image.size) < guards.SMALLEST_CROP:
            return Face(None, guards.TOO_SMALL)
        return self._of_located(image, self.locate(image), width)

    def _of_located(self, image: Image.Image, found: Located | None, width: int) -> Face:
        if found is None:
            fault = guards.fault_of(image)
            return Face(None, fault if fault in (guards.TOO_DARK, guards.FLAT) else guards.NO_FACE)
        if found.has_rival:
            return Face(None, guards.SEVERAL_FACES)
        with self._lock:
            self._with_bystanders += found.bystanders > 0
        return self.at_landmarks(turned(image, found.turns), found.points, width)

    def _of_possible_crop(self, image: Image.Image) -> Face:
        """It has a crop's size. It is one if its face lies where a crop has it."""
        as_crop = self._as_crop(image)
        if as_crop.crop is None:
            return as_crop
        scale = HEIGHT / image.height
        found = self.locate(image.resize((round(image.width * scale), HEIGHT)))
        if found is None:
            return Face(None, guards.NO_FACE)
        upright = turned(image, found.turns)
        expected = TEMPLATE - [(HEIGHT - upright.width * scale) / 2, 0]
        misplacement = np.sqrt(np.mean(np.sum((found.points - expected) ** 2, axis=1)))
        if upright.size == image.size and misplacement <= _MOST_MISPLACED:
            return self._as_crop(upright) if found.turns else as_crop
        return self._of_located(image, found._replace(points=found.points / scale), HEIGHT)

    def _as_crop(self, image: Image.Image) -> Face:
        if self.are_drawn or self._is_tiny_by_design(image):  # The guards need real faces in some detail.
            return Face(None, guards.FLAT) if self.settings.guards and guards.is_blank(image) else Face(image)
        return self._guarded(image, image.height)

    def _is_tiny_by_design(self, image: Image.Image) -> bool:
        """Whether it is too small for a photograph, and yet no smaller than what the encoder takes."""
        return self.encoder_size is not None and self.encoder_size[0] <= image.height < guards.SMALLEST_CROP

    def at_landmarks(self, image: Image.Image, points: np.ndarray, width: int) -> Face:
        """The face whose landmarks [5, 2] are known."""
        crop = alignment.align(image, points, width)
        return (
            Face(None, guards.NO_FACE)
            if crop is None
            else self._guarded(crop, alignment.height_in_image(points))
        )

    def _guarded(self, crop: Image.Image, height: float) -> Face:
        """`height` is the crop's, in the photograph's own pixels."""
        if not self.settings.guards:
            return Face(crop)
        fault = guards.TOO_SMALL if height < guards.SMALLEST_CROP else guards.fault_of(crop)
        return Face(crop) if fault is None else Face(None, fault)


def could_be_crop(image: Image.Image) -> bool:
    """By its size alone, under any encoder's convention."""
    is_upright = 0.75 * image.height <= image.width <= image.height
    is_multiple = image.height % 112 == 0 or image.height % 128 == 0
    return max(image.size) <= LARGEST_ODD_CROP or (
        is_upright and is_multiple and image.height <= _LARGEST_CROP
    )


def _is_prepared(photograph: Photograph) -> bool:
    """Whether `prepare` made it."""
    if not isinstance(photograph, str):
        return False
    folders = Path(photograph).absolute().parents
    return any(folder.name == "images" and (folder.parent / PREPARED).is_file() for folder in folders)


def _of_pixels(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(f"An image must be uint8 [H, W, 3], not {pixels.dtype} {list(pixels.shape)}.")
    return Image.fromarray(pixels)
