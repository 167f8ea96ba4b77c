"""Takes the faces that a program gives through a model, whether they are images, embeddings or both."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tffair.data.vectors import Vectors
from tffair.errors import InputError
from tffair.images import given
from tffair.images.decoding import ImageSource
from tffair.images.faces import FaceReader, FaceSettings, InABatch
from tffair.images.guards import POOR_QUALITY, UNREADABLE
from tffair.inference.encoders import Groups
from tffair.inference.face_model import Embedded, FaceModel
from tffair.matching.sides import as_rows, is_a_side


class ParsedFaces(NamedTuple):
    """The masks have an entry for each face, and one in neither is missing. A list of one `is_batch` too."""

    is_vector: np.ndarray
    is_image: np.ndarray
    vectors: Vectors | None
    images: Sequence[ImageSource] = ()
    is_batch: bool = False

    def reasons(self) -> np.ndarray:
        """As far as they are known before any image is read."""
        reasons = np.full(len(self.is_vector), "", object)
        reasons[~(self.is_vector | self.is_image)] = UNREADABLE
        return reasons


class GivenFaces:
    """With `keeps_batch`, an image of a batch that cannot be read gets a reason, and is no error."""

    def __init__(
        self, model: FaceModel, settings: FaceSettings, channels: given.Channels, retake: float | None = None
    ) -> None:
        given.require_channels(channels)
        if retake and (model.fitted is None or model.fitted.quality is None):
            raise InputError(f"{model.name} has no estimate of quality. --retake needs a new debias run.")
        self._model = model
        self._settings = settings
        self._retake = retake
        self.channels = channels

    @functools.cached_property
    def reader(self) -> FaceReader:
        return self._model.reader(self._settings)

    @property
    def notes(self) -> list[str]:
        has_read = "reader" in vars(self)
        return self.reader.notes if has_read else []

    def parsed(self, faces: Any) -> ParsedFaces:
        """It reads the streams. An array of embeddings that can all be used is not taken apart."""
        if isinstance(faces, ParsedFaces):
            return faces
        if isinstance(faces, np.ndarray) and faces.ndim == 2 and len(faces):
            is_grey_image = faces.dtype == np.uint8 and self._model.takes_images
            if faces.dtype.kind in "fiu" and not is_grey_image and not np.isnan(faces[:, :1]).any():
                faces = Vectors("the embeddings", faces)
        if isinstance(faces, Vectors):
            return ParsedFaces(np.full(len(faces.rows), True), np.full(len(faces.rows), False), faces)

        each, is_batch = given.each_of(faces, self.channels)
        is_vector = np.array([isinstance(face, np.ndarray) and face.ndim == 1 for face in each])
        is_image = ~is_vector & np.array([face is not None for face in each])
        rows = _among(each, is_vector)
        _require_one_width(map(len, rows))
        vectors = Vectors("the embeddings", np.array(rows)) if rows else None
        return ParsedFaces(is_vector, is_image, vectors, _among(each, is_image), is_batch)

    def are_sides(self, faces: ParsedFaces) -> bool:
        """Whether they are a remedy's probe or gallery vectors, as `embed` gave them."""
        if faces.vectors is None or faces.images or not self._model.has_two_sides:
            return False
        return is_a_side(faces.vectors.rows, self._model.metadata["dimensions"])

    def encoded(self, faces: ParsedFaces, keeps_batch: bool) -> Embedded:
        """The encoder's own vectors."""
        return self.without_poor(self._through(self._model.before_remedy, faces, None, keeps_batch))

    def embedded(self, faces: ParsedFaces, groups: Any, keeps_batch: bool) -> Embedded:
        """The whole model's rows."""
        if faces.vectors is not None and self.are_sides(faces):
            return Embedded(as_rows(faces.vectors.rows), faces.reasons())
        if self._model.fitted is not None:
            return self.remedied(self.encoded(faces, keeps_batch), groups)
        return self._through(self._model, faces, self.one_each(groups, len(faces.is_vector)), keeps_batch)

    def remedied(self, encoded: Embedded, groups: Any) -> Embedded:
        rows, reasons = encoded
        told = self.one_each(groups, len(reasons))
        if len(rows):
            rows = self._model.remedied(rows, told and _among(told, reasons == ""))
        return Embedded(rows, reasons)

    def without_poor(self, encoded: Embedded) -> Embedded:
        """Refuses the photographs that should be taken again."""
        rows, reasons = encoded
        if self._retake and self._model.fitted is not None and len(rows):
            are_poor = self._model.fitted.are_poor(rows, self._retake)
            reasons[np.flatnonzero(reasons == "")[are_poor]] = POOR_QUALITY
            rows = rows[~are_poor]
        return Embedded(rows, reasons)

    def one_each(self, groups: Any, count: int) -> Groups:
        """The groups of `count` faces, if the model uses any. The user may give one for all."""
        if not self._model.needed_groups or groups is None:
            return None
        is_one = isinstance(groups, str | bytes) or not isinstance(groups, Iterable)
        told = [groups] * count if is_one else list(groups)
        if len(told) != count:
            raise InputError(
                f"There are {len(told)} groups for {count} faces. Give one each, or one for all."
            )
        return told

    def _through(self, model: FaceModel, faces: ParsedFaces, groups: Groups, keeps_batch: bool) -> Embedded:
        reasons = faces.reasons()
        parts = []  # Each marks some faces, and has their rows.
        if faces.vectors is not None:
            self._model.require_its_encoders(faces.vectors)
            self._model.require_like_its_encoders(faces.vectors.rows)
            rows = model.remedied(faces.vectors.rows, groups and _among(groups, faces.is_vector))
            parts.append((faces.is_vector, rows))
        if faces.images:
            is_lenient = keeps_batch and faces.is_batch
            images = [InABatch(image) if is_lenient else image for image in faces.images]
            told = groups and _among(groups, faces.is_image)
            rows, reasons[faces.is_image] = model.embed(images, self.reader, told)
            if len(rows):
                parts.append((faces.is_image & (reasons == ""), rows))
        if len(parts) < 2:
            return Embedded(parts[0][1] if parts else np.empty((0, 0), np.float32), reasons)
        _require_one_width(rows.shape[1] for _, rows in parts)
        places = np.concatenate([np.flatnonzero(marked) for marked, _ in parts])
        return Embedded(np.vstack([rows for _, rows in parts])[places.argsort()], reasons)


def _among(values: Sequence[Any], marked: np.ndarray) -> list[Any]:
    return list(itertools.compress(values, marked))


def _require_one_width(widths: Iterable[int]) -> None:
    distinct = set(widths)
    if len(distinct) > 1:
        raise InputError(
            f"These faces have embeddings of {min(distinct)} and of {max(distinct)} dimensions. Embed all "
            "with one model."
        )
