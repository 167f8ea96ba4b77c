"""Takes the faces that a program gives through a model, whether they are images, embeddings or both."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tffair.data.vectors import Vectors
from tffair.errors import InputError
from tffair.images import given
from tffair.images.faces import FaceReader, FaceSettings, InABatch
from tffair.images.given import Channels, Embedding, Given
from tffair.images.guards import UNREADABLE
from tffair.inference.face_model import Embedded, FaceModel


class ParsedFaces(list[Given]):
    """Its pixels are in RGB already, and its streams have been read. A list of one face `is_batch` too."""

    is_batch = False


Faces = Vectors | ParsedFaces


def count_of(faces: Faces) -> int:
    return len(faces.rows) if isinstance(faces, Vectors) else len(faces)


def vectors_among(faces: Faces) -> Embedded:
    """Of faces that are all embeddings, or missing."""
    if isinstance(faces, Vectors):
        return Embedded(faces.rows, np.full(len(faces.rows), "", object))
    present = [face for face in faces if face is not None]
    reasons = np.array([UNREADABLE if face is None else "" for face in faces], object)
    return Embedded(_stacked(present).rows if present else np.empty((0, 0), np.float32), reasons)


class GivenFaces:
    def __init__(self, model: FaceModel, settings: FaceSettings, channels: Channels) -> None:
        given.require_channels(channels)
        self._model = model
        self._settings = settings
        self.channels = channels
        self._reader: FaceReader | None = None

    @property
    def reader(self) -> FaceReader:
        if self._reader is None:
            self._reader = self._model.reader(self._settings)
        return self._reader

    @property
    def notes(self) -> list[str]:
        return [] if self._reader is None else self._reader.notes

    def parsed(self, faces: Any) -> Faces:
        """Embeddings that can all be used stay one array."""
        if isinstance(faces, Vectors | ParsedFaces):
            return faces
        if isinstance(faces, np.ndarray) and faces.ndim == 2 and len(faces):
            is_image = faces.dtype == np.uint8 and self._model.takes_images
            if faces.dtype.kind in "fiu" and not is_image and not np.isnan(faces[:, :1]).any():
                return Vectors("the embeddings", faces)
        parsed = ParsedFaces(given.each_of(faces, self.channels))
        parsed.is_batch = given.is_batch(faces)
        return parsed

    def encoded(self, faces: Faces, keeps_batch: bool) -> Embedded:
        """The encoder's own vectors."""
        return self._through(faces, None, keeps_batch, whole_model=False)

    def embedded(self, faces: Faces, groups: Sequence[Any] | None, keeps_batch: bool) -> Embedded:
        """The model's rows. With `keeps_batch`, an image that cannot be read is no error among others."""
        return self._through(faces, groups, keeps_batch, whole_model=True)

    def _through(
        self, faces: Faces, groups: Sequence[Any] | None, keeps_batch: bool, whole_model: bool
    ) -> Embedded:
        if isinstance(faces, Vectors):
            return Embedded(
                self._of_vectors(faces, groups, whole_model), np.full(len(faces.rows), "", object)
            )
        is_vector = np.array([isinstance(face, Embedding) for face in faces])
        is_image = ~is_vector & np.array([face is not None for face in faces])
        reasons = np.where(is_vector | is_image, "", UNREADABLE).astype(object)

        def groups_of(marked: np.ndarray) -> list[Any] | None:
            if groups is None or marked.all():
                return None if groups is None else list(groups)
            return list(itertools.compress(groups, marked))

        parts = []
        if is_vector.any():
            vectors = _stacked(list(itertools.compress(faces, is_vector)))
            parts.append((is_vector, self._of_vectors(vectors, groups_of(is_vector), whole_model)))
        if is_image.any():
            images = list(itertools.compress(faces, is_image))
            rows, reasons[is_image] = self._of_images(
                images, groups_of(is_image), keeps_batch and faces.is_batch, whole_model
            )
            parts += [(is_image & (reasons == ""), rows)] if len(rows) else []
        return Embedded(_in_order(parts), reasons)

    def _of_vectors(self, vectors: Vectors, groups: Sequence[Any] | None, whole_model: bool) -> np.ndarray:
        self._model.require_its_encoders(vectors)
        self._model.require_like_its_encoders(vectors.rows)
        return self._model.of_vectors(vectors.rows, groups) if whole_model else vectors.rows

    def _of_images(
        self, images: list[Any], groups: Sequence[Any] | None, keeps_batch: bool, whole_model: bool
    ) -> Embedded:
        photographs = [InABatch(image) for image in images] if keeps_batch else images
        if whole_model:
            return self._model.embed(photographs, self.reader, groups)
        return self._model.encode(photographs, self.reader)


def _stacked(embeddings: Sequence[Any]) -> Vectors:
    _require_one_width({len(each.vector) for each in embeddings})
    return Vectors("the embeddings", np.array([each.vector for each in embeddings]))


def _in_order(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each part marks some faces, and has their rows."""
    if len(parts) < 2:
        return parts[0][1] if parts else np.empty((0, 0), np.float32)
    _require_one_width({rows.shape[1] for _, rows in parts})
    places = np.concatenate([np.flatnonzero(marked) for marked, _ in parts])
    return np.vstack([rows for _, rows in parts])[places.argsort()]


def _require_one_width(widths: set[int]) -> None:
    if len(widths) > 1:
        raise InputError(
            f"These faces have embeddings of {min(widths)} and of {max(widths)} dimensions. Embed all with "
            "one model."
        )
