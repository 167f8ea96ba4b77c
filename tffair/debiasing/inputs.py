"""The system that `debias` is given, with the data to fit and test on."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit.inputs.opening import SavedFile, photographs_of, saved_rows_of, splits_of
from tffair.audit.inputs.sources import Photographs, Saved, Source
from tffair.audit.inputs.splits import DataSettings, open_data
from tffair.data.image_paths import holder
from tffair.data.index import Index
from tffair.data.readers.labels.columns import clean_labels
from tffair.data.readers.labels.identities import RivalColumnsError, UnknownPeopleError
from tffair.data.readers.tabular.cells import may_name_people
from tffair.data.readers.vectors.row_matching import Matches, can_hold_labels, match_rows
from tffair.data.vectors import Origin, Vectors
from tffair.errors import InputError
from tffair.images.faces import FaceSettings
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import ExportMetadata, TrainedOn
from tffair.matching.discounted import Discounted
from tffair.matching.metrics import Metric
from tffair.matching.remedies.conditions import ConditionDiscount


@dataclasses.dataclass(frozen=True, eq=False)
class Original:
    """The system as it is, before any remedy: a model, its saved vectors, or both.

    Attributes:
        index: The data, as it was read.
        splits: How the encoder's own training divided this data, if it did.
        origin: That of its vectors, if it is known.
        reads_images: Whether the vectors come from the images, and not from a file.
        photographs: What can embed degraded copies of them, if the model and the images are there.
        discount: What the model has learnt of conditions already, for rows as its encoder gives them.
        logged_by: If the data is a log of attempts, the debias run that wrote it.
    """

    source: Source
    index: Index
    reading: DataSettings
    splits: np.ndarray | None
    origin: Origin | None
    reads_images: bool
    photographs: Photographs | None = None
    discount: ConditionDiscount | None = None
    logged_by: FaceModel | None = None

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
        run = model if model is not None and model.stage == "remedy" else None
        discount = None if model is None else _discount_of(model)
        if run is not None:
            model = _encoder_of(run, None if saved is None else saved.vectors)
        elif model is not None:
            model.metric = model.metric.plain
        trained_on = None if model is None else model.trained_on
        source: Source
        if saved is not None:
            saved.vectors.refuse_remedy()
            if run is not None:
                run.require_its_encoders(saved.vectors)
            if run is None and model is not None and not model.takes_images:
                raise InputError(
                    f"{model.name} takes embeddings. Pass them through it with embed, and give those."
                )
            index = _labels_of(saved, data, reading, trained_on)
            if run is not None and model is not None:
                source = Saved(model, saved.vectors, match_rows(saved.vectors, index))
            else:
                source = saved_rows_of(model, saved, index, named)
            origin = saved.vectors.origin if model is None else model.origin
            photographs = None
            if model is not None and model.takes_images and _has_images(index):
                photographs = photographs_of(model, index, faces)
        elif model is None:
            raise InputError(
                "Give an encoder as --model, or its --embeddings, or both. "
                "If you have none, --model=sface downloads one."
            )
        elif data is None:
            raise InputError("--data is needed: a folder of photographs, or a table of them.")
        else:
            index = _opened(data, reading, trained_on, labels_only=False)
            source = photographs = photographs_of(model, index, faces)
            origin = model.origin
        splits = splits_of(index, model, source)
        return cls(source, index, reading, splits, origin, saved is None, photographs, discount)

    @classmethod
    def of_log(cls, run: FaceModel, attempts: Index, vectors: Vectors, reading: DataSettings) -> "Original":
        model = _encoder_of(run, vectors)
        in_order = Matches(np.arange(len(attempts)), np.full(len(attempts), "", object), [])
        source = Saved(model, vectors, in_order)
        return cls(source, attempts, reading, None, model.origin, False, None, _discount_of(run), run)


def _discount_of(model: FaceModel) -> ConditionDiscount | None:
    if isinstance(model.metric, Discounted):
        return model.metric.discount
    if model.fitted is None:
        return None
    found = [part for part in model.fitted.parts if isinstance(part, ConditionDiscount)]
    return found[0].moved_by(model.fitted.subtracted) if found else None


def _encoder_of(run: FaceModel, vectors: Vectors | None) -> FaceModel:
    """A run is fitted again from its encoder. If it holds none, the `vectors` stand for that."""
    if run.fitted is None:
        raise InputError(
            f"{run.name} has a remedy already. Give --model the encoder itself, or the debias run."
        )
    if vectors is not None:
        run.require_like_its_encoders(vectors.rows)
    elif not run.takes_images:
        raise InputError(f"{run.name} holds no encoder. Give it its encoder's --embeddings.")
    bare = run.before_remedy
    metadata = ExportMetadata()
    if "method" in bare.facts:  # tffair trained it, so the run's record of its data is the encoder's.
        metadata = bare.metadata.copy()
    if "gac" in bare.facts.get("method", ()):
        metadata["groups"] = run.metadata.get("groups", [])
    encoder = dataclasses.replace(
        bare, name=f"the encoder of {run.name}", metadata=metadata, open_encoder=run.open_encoder
    )
    encoder.origin = bare.origin
    return encoder


def _labels_of(saved: SavedFile, data: Any, reading: DataSettings, trained_on: TrainedOn | None) -> Index:
    """Without `data`, they are those that the embeddings' own file has, if any."""
    if data is not None or can_hold_labels(saved.source):
        given = saved.source if data is None else data
        try:
            return _opened(given, reading, trained_on, labels_only=True)
        except UnknownPeopleError as error:
            if data is not None or isinstance(error, RivalColumnsError):
                raise
    stored = saved.vectors
    if reading.labels:
        raise InputError(f"{stored.name} names no people, so give the table as --data, and not as --labels.")
    table = pd.DataFrame(stored.labels, pd.RangeIndex(len(stored.rows)) if stored.labels is None else None)
    table = clean_labels(stored.name, table.drop(columns="path", errors="ignore"))
    table = table.assign(path="" if stored.paths is None else stored.paths.astype(object), identity="")
    return Index(table, Path(), stored.name, "embeddings, without identities")


def _opened(data: Any, reading: DataSettings, trained_on: TrainedOn | None, labels_only: bool) -> Index:
    """A column that seems to name people under another heading must not be taken for no identities."""
    index = open_data(data, reading, trained_on, labels_only=labels_only, anonymous=True, keeps_unknown=True)
    rivals = [name for name in index.table if name not in ("identity", "id") and may_name_people(name)]
    if rivals and not index.names("identity"):
        raise InputError(
            f"{index.source} has no column identity, but it has {rivals[0]}. If that says who each face "
            f"is, add --columns=identity:{rivals[0]}. If not, rename or remove it."
        )
    return index


def _has_images(index: Index) -> bool:
    return all(os.path.isfile(holder(file)) for file in index.files())  # noqa: PTH113
