"""Embeds a whole data set, for a later audit or search."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tffair.audit.inputs.opening import SavedFile, photographs_of, saved_rows_of, splits_of
from tffair.audit.inputs.sources import Source
from tffair.audit.inputs.splits import DataSettings, open_data
from tffair.data.index import Index
from tffair.data.readers.vectors.row_matching import numbered
from tffair.errors import InputError
from tffair.images.faces import FaceSettings
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import without_names
from tffair.matching.metrics import COSINE, as_arrays
from tffair.notes import Note, say_notes


class EmbeddedSet(NamedTuple):
    """The arrays of an embeddings file."""

    arrays: dict[str, np.ndarray]
    synthetic: bool


def embed_images(model: FaceModel, data: Any, reading: DataSettings, faces: FaceSettings) -> EmbeddedSet:
    index = open_data(data, reading, model.trained_on, anonymous=True)
    splits = splits_of(index, model, None)
    index = numbered(index)
    if reading.skip_unreadable:
        index, skipped = readable(index)
        say_notes(skipped)
    return _embed(photographs_of(model, index, faces), index, index.column("path"), splits)


def embed_saved(model: FaceModel, saved: SavedFile, data: Any, reading: DataSettings) -> EmbeddedSet:
    """Passes an encoder's vectors through the model: all, or those of the `data` in its order."""
    stored = saved.vectors
    if model.remedy is None:
        raise InputError(
            "This model takes images. Embeddings are for a debias run, or a run that was trained on them."
        )
    if data is None:
        model.require_its_encoders(stored)
        labels = {"path": stored.paths, "split": stored.splits}
        return EmbeddedSet(_arrays(model, model.of_vectors(stored.rows), labels, stored.refused), False)
    index = open_data(data, reading, model.trained_on, labels_only=True)
    source = saved_rows_of(model, saved, index, None)
    paths = index.column("path") if index.names("path") else stored.paths
    return _embed(source, numbered(index), paths, splits_of(index, model, source))


def _embed(source: Source, index: Index, paths: np.ndarray | None, splits: np.ndarray | None) -> EmbeddedSet:
    """`splits` has an entry for each row that the `index` was numbered with."""
    reasons = source.reasons(index)
    usable = reasons == ""
    if not usable.any():
        raise InputError(f"No face of {index.source} can be used: {describe_reasons(reasons)}.")
    refused = {} if paths is None else dict(zip(paths[~usable], reasons[~usable], strict=True))
    labels = {
        "path": None if paths is None else paths[usable],
        "split": None if splits is None else splits[index.column(Index.ROW)[usable]],
    }
    arrays = _arrays(source.model, source.rows(index.take(usable)), labels, refused)
    say_notes(source.notes())
    if refused:
        text = (
            f"{len(refused):,} images have no row, and are listed under refused: {describe_reasons(reasons)}."
        )
        say_notes([Note("refused_faces", text)])
    return EmbeddedSet(arrays, index.synthetic)


def _arrays(
    model: FaceModel, rows: np.ndarray, labels: Mapping[str, np.ndarray | None], refused: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """The rows, and what a later command must know of them."""
    arrays = {name: column.astype(str) for name, column in labels.items() if column is not None}
    arrays |= as_arrays(model.metric.prepare(rows), model.metric)
    if model.metric.plain is not COSINE:
        arrays["metric"] = np.array(model.metric.name)
    if model.origin is not None:
        arrays["model_digest"] = np.array(model.origin.model_digest)
        arrays["stage"] = np.array(model.origin.stage)
    if model.trained_on:
        arrays["trained_on"] = np.array(json.dumps(without_names(model.trained_on)))
    if refused:
        arrays["refused"] = np.array(list(refused))
        arrays["reason"] = np.array(list(refused.values()))
    return arrays
