"""The one way from images, whether photographs or crops, to the aligned faces that an encoder is given."""

import contextlib
import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair import cores
from tffair.data.crop_format import HEIGHT, TEMPLATE
from tffair.data.image_paths import PREPARED
from tffair.errors import InputError
from tffair.images import alignment, guards
from tffair.images.decoding import (
    ImageSource,
    Preview,
    UnreadableError,
    picture,
    preview,
    small_enough_to_copy,
)
from tffair.images.default_detector import VARIABLE, open_detector
from tffair.images.detection import Detector
from tffair.images.locating import Located, every_face, locate
from tffair.images.orientation import turned, turned_back
from tffair.notes import Note
from tffair.runtime import ProviderSettings
from tffair.settings import Settings, setting


class DegradedFace(NamedTuple):
    """The face in the file at `path`, with a `fault` made on its aligned crop. The guards judge that."""

    path: str
    fault: Callable[[Image.Image], Image.Image]


class InABatch(NamedTuple):
    """If this `photograph` cannot be read, that is a reason like any other, and no error."""

    photograph: ImageSource


Photograph = ImageSource | DegradedFace | InABatch
Change = Callable[[np.ndarray], np.ndarray]  # Of a face's grey levels.
Size = tuple[int, int]  # Height and width.

CROP_SIZES = ((HEIGHT, HEIGHT), (HEIGHT, 96))  # ArcFace's and SphereFace's.
LARGEST_ODD_CROP = 160  # FaceNet's. Any image up to this size may be a crop.
_LARGEST_CROP = 1024  # FFHQ's.
_BATCH = 64  # A choice, which bounds the crops that are held at once.
_AMPLE = 1.5 * HEIGHT  # A choice. A face of this height has all the detail that its crop can hold.
# A crop's landmarks lie so near the template's, as a root mean square in its pixels. It is a choice, of
# about a quarter of the distance between the eyes.
_MOST_MISPLACED = 10


@dataclasses.dataclass(frozen=True)
class GuardSettings(Settings):
    guards: bool = setting(
        True,
        "Refuse faces that are too small, blurred, dark or blank. Turn it off only to repeat a benchmark.",
    )


@dataclasses.dataclass(frozen=True)
class DetectorSettings(ProviderSettings, GuardSettings):
    detector: str | None = setting(
        None,
        f"YuNet or SCRFD as an ONNX file, to find faces with. Default: the variable {VARIABLE}, or MTCNN if "
        "its extra is installed, or else YuNet, which is downloaded once.",
    )


@dataclasses.dataclass(frozen=True)
class AlignedSettings(Settings):
    aligned: bool = setting(False, "Take the images as aligned crops, even if they look like photographs.")


@dataclasses.dataclass(frozen=True)
class FaceSettings(DetectorSettings, AlignedSettings):
    align: bool | None = setting(
        None,
        "Find and align the faces, even if the images look like crops. --noalign means --aligned.",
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


class PlacedFace(NamedTuple):
    """With its `box` [4] and its landmarks [5, 2] in the photograph."""

    box: np.ndarray
    points: np.ndarray
    face: Face


class Faces(NamedTuple):
    """A batch. `reasons` has an entry for each photograph, and `pixels` for each whose reason is empty."""

    pixels: list[np.ndarray]
    reasons: list[str]


class FaceReader:
    """Reads faces for one encoder.

    Attributes:
        encoder_size: That of the encoder's input, if it is known.
        are_synthetic: Whether crops may show synthetic faces, on which detectors and guards do not work.
        expects_crops: Whether the images are from a set of crops, so that their size is proof enough.
        detectors: Opens a detector. A model's readers share one that keeps what it has opened.
        own_detector: The file of the one that the model brings, if any. The user's comes first.
    """

    def __init__(
        self,
        settings: FaceSettings,
        encoder_size: Size | None = None,
        are_synthetic: bool = False,
        detectors: Callable[[str | None, ProviderSettings], Detector] | None = None,
    ) -> None:
        self.settings = settings
        self.encoder_size = encoder_size
        self.are_synthetic = are_synthetic
        self.expects_crops = False
        self.detectors = detectors or open_detector
        self.own_detector: str | None = None
        self._with_bystanders = 0
        self._lock = threading.Lock()
        self._detector: Detector | None = None
        if settings.detector is not None:  # A wrong file shows at once.
            self._opened_detector()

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
        """They are read on all cores, and the next batch while the caller works on this one."""
        faces = self._each_face(photographs)
        while batch := list(itertools.islice(faces, _BATCH)):
            pixels = [np.asarray(face.crop) for face in batch if face.crop is not None]
            yield Faces(pixels, [face.reason for face in batch])

    def _each_face(self, photographs: Sequence[Photograph]) -> Iterator[Face]:
        if len(photographs) < 2:
            yield from self._faces(photographs)
            return
        threads = self.settings.threads or cores.available()
        if self.expects_crops or self.settings.align is False:
            threads = 1  # Reading a crop is mostly Python's own work, and two threads were a tenth slower.
        size = math.ceil(min(len(photographs), _BATCH) / threads)
        tasks = (photographs[start : start + size] for start in range(0, len(photographs), size))
        # BLAS's idle threads would spin on the cores that the networks need.
        with cores.one_blas_thread() if len(photographs) > _BATCH else contextlib.nullcontext():
            for faces in cores.in_order(self._faces, tasks, threads):
                yield from faces

    def _faces(self, photographs: Sequence[Photograph]) -> list[Face]:
        clear_face = functools.cache(self.face)  # One photograph's degraded copies come in a row.

        def read(photograph: Photograph) -> Face:
            if not isinstance(photograph, DegradedFace):
                return self.face(photograph)
            clear = clear_face(photograph.path)
            return clear if clear.crop is None else self._as_crop(photograph.fault(clear.crop))

        return [read(each) for each in photographs]

    def face(self, photograph: ImageSource | InABatch) -> Face:
        if isinstance(photograph, InABatch):
            try:
                return self.face(photograph.photograph)
            except UnreadableError:
                return Face(None, guards.UNREADABLE)
        if self.settings.align is False:
            return self._as_crop(picture(photograph))
        seen = preview(photograph)
        image = seen.image
        if self.settings.align or seen.whole is not None:
            return self.of_photograph(seen)
        has_usual_size = image.size[::-1] in (*CROP_SIZES, self.encoder_size)
        if self._is_surely_crop(image) or (self.expects_crops and (has_usual_size or could_be_crop(image))):
            return self._as_crop(image)
        if has_usual_size:
            return self._as_crop(image) if _is_prepared(photograph) else self._of_possible_crop(image)
        return self.of_photograph(seen)

    def _is_surely_crop(self, image: Image.Image) -> bool:
        if self.settings.align is not None:
            return not self.settings.align
        is_synthetic_crop = self.are_synthetic and max(image.size) <= LARGEST_ODD_CROP
        return is_synthetic_crop or self._is_tiny_by_design(image)

    def every_face(self, photograph: ImageSource) -> list[PlacedFace]:
        """The largest comes first. A crop is one face, whose box is the whole image."""
        image = picture(photograph)
        if self._is_surely_crop(image):
            scale = image.height / HEIGHT
            points = TEMPLATE * scale + [(image.width - image.height) / 2, 0]
            return [PlacedFace(np.array([0, 0, *image.size]), points, self._as_crop(image))]
        turns, found = every_face(image, self._opened_detector())
        upright = turned(image, turns)
        shown = turned_back(found, turns, upright.size)
        return [
            PlacedFace(box, points, self.at_landmarks(upright, upright_points, HEIGHT))
            for box, points, upright_points in zip(shown.boxes, shown.points, found.points, strict=True)
        ]

    def _opened_detector(self) -> Detector:
        with self._lock:
            if self._detector is None:
                runtime = ProviderSettings(provider=self.settings.provider, threads=self.settings.threads)
                self._detector = self.detectors(self.settings.detector or self.own_detector, runtime)
        return self._detector

    def locate(self, image: Image.Image) -> Located | None:
        return locate(image, self._opened_detector())

    def of_photograph(self, seen: Preview, width: int = HEIGHT) -> Face:
        """A face that is too small in the preview is cut from the whole photograph."""
        image = small_enough_to_copy(seen.image)
        if self.settings.guards and seen.whole is None and min(image.size) < guards.SMALLEST_CROP:
            return Face(None, guards.TOO_SMALL)
        found = self.locate(image)
        if seen.whole is not None and found is not None and alignment.height_in_image(found.points) < _AMPLE:
            image = small_enough_to_copy(picture(seen.whole))
            scale = max(image.size) / max(seen.image.size)
            found = found._replace(points=alignment.rescaled(found.points, scale))
        return self._of_located(image, found, width)

    def _of_located(self, image: Image.Image, found: Located | None, width: int) -> Face:
        if found is None:
            reason = guards.reason_to_refuse(image)
            return Face(None, reason if reason in (guards.TOO_DARK, guards.FLAT) else guards.NO_FACE)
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
        # The guards need real faces in some detail.
        if self.are_synthetic or self._is_tiny_by_design(image):
            return Face(None, guards.FLAT) if self.settings.guards and guards.is_blank(image) else Face(image)
        return self._guarded(image, image.height)

    def _is_tiny_by_design(self, image: Image.Image) -> bool:
        """Whether it is too small for a photograph, and yet no smaller than what the encoder takes."""
        return self.encoder_size is not None and self.encoder_size[0] <= image.height < guards.SMALLEST_CROP

    def at_landmarks(self, image: Image.Image, points: np.ndarray, width: int) -> Face:
        """The face whose landmarks [5, 2] are known."""
        crop = alignment.align(image, points, width)
        if crop is None:
            return Face(None, guards.NO_FACE)
        return self._guarded(crop, alignment.height_in_image(points))

    def _guarded(self, crop: Image.Image, height: float) -> Face:
        """`height` is the crop's, in the photograph's own pixels."""
        if not self.settings.guards:
            return Face(crop)
        reason = guards.TOO_SMALL if height < guards.SMALLEST_CROP else guards.reason_to_refuse(crop)
        return Face(None, reason) if reason else Face(crop)


# For crops that have passed the guards already, and for the synthetic faces of a check.
AS_THEY_ARE = FaceReader(FaceSettings(align=False), are_synthetic=True)


def could_be_crop(image: Image.Image) -> bool:
    """By its size alone, under any encoder's convention."""
    is_upright = 0.75 * image.height <= image.width <= image.height  # From 3:4 to square.
    is_multiple = image.height % 112 == 0 or image.height % 128 == 0
    is_small = max(image.size) <= LARGEST_ODD_CROP
    return is_small or (is_upright and is_multiple and image.height <= _LARGEST_CROP)


def _is_prepared(photograph: ImageSource) -> bool:
    """Whether `prepare` made it."""
    if not isinstance(photograph, str):
        return False
    folders = Path(photograph).absolute().parents
    return any(folder.name == "images" and (folder.parent / PREPARED).is_file() for folder in folders)
