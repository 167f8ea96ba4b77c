"""The system that `debias` is given, with the data to fit and test on."""

import dataclasses
from typing import Any

import numpy as np

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.evaluation.inputs import SavedFile, photographs_of, saved_rows_of, splits_of
from tffair.evaluation.sources import Source
from tffair.evaluation.splits import DataSettings, open_data
from tffair.images.faces import FaceSettings
from tffair.inference.face_model import FaceModel
from tffair.io.saved_embeddings import labels_for
from tffair.matching.metrics import Metric
from tffair.matching.vectors import Origin


@dataclasses.dataclass(frozen=True, eq=False)
class Original:
    """The system as it is, before any remedy: a model, its saved vectors, or both.

    Attributes:
        index: The data, as it was read.
        splits: How the encoder's own training divided this data, if it did.
        origin: That of its vectors, if it is known.
        reads_images: Whether the vectors come from the images, and not from a file.
    """

    source: Source
    index: Index
    reading: DataSettings
    splits: np.ndarray | None
    origin: Origin | None
    reads_images: bool

    @property
    def model(self) -> FaceModel:
        return self.source.model

    @classmethod
    def of(
        cls,
        model: FaceModel | None,
        saved: SavedFile | None,
        data: Any,
        reading: DataSettings,
        faces: FaceSettings,
        named: Metric | None,
    ) -> "Original":
        if model is not None and model.stage == "remedy":
            raise InputError(f"{model.name} has a remedy already. Give --model the encoder itself.")
        trained_on = None if model is None else model.trained_on
        source: Source
        if saved is not None:
            saved.vectors.refuse_remedy()
            if model is not None and not model.takes_images:
                raise InputError(
                    f"{model.name} takes embeddings. Pass them through it with embed, and give those."
                )
            index = open_data(labels_for(saved.source, data), reading, trained_on, labels_only=True)
            source = saved_rows_of(model, saved, index, named)
            origin = saved.vectors.origin if model is None else model.origin
        elif model is None:
            raise InputError("Give either --model or --embeddings, or both.")
        elif data is None:
            raise InputError("--data is needed: photographs with their people's identities and groups.")
        else:
            index = open_data(data, reading, trained_on)
            source = photographs_of(model, index, faces)
            origin = model.origin
        return cls(
            source, index, reading, splits_of(index, model, source), origin, reads_images=saved is None
        )
