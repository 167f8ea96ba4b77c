"""Embeds a whole data set, for a later audit or search."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tffair.console import say
from tffair.evaluation.saved import Matched, read_for
from tffair.evaluation.splits import open_data, own_splits
from tffair.images.faces import require_crops
from tffair.io.embeddings import as_arrays
from tffair.io.saved_embeddings import numbered
from tffair.io.sources import ReadSettings
from tffair.serving.embedder import Embedder
from tffair.serving.metadata import without_names


class Embedded(NamedTuple):
    """The arrays of an embeddings file."""

    arrays: dict[str, np.ndarray]
    synthetic: bool


def embed_images(model: Embedder, data: Any, flags: Mapping[str, Any]) -> Embedded:
    from tffair.pipeline.checks import skip_unreadable  # Only images need TensorFlow.

    index = open_data(data, flags, model.trained_on, anonymous=True)
    require_crops(index, ReadSettings.from_flags(flags))
    if (splits := own_splits(index, model.trained_on)) is not None:
        index = dataclasses.replace(index, table=index.table.assign(split=splits))
    if flags.get("skip_unreadable"):
        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
        for note in notes:
            say(f"Note: {note}")
    rows = model.embed(index.files(), model.needed_groups(index))
    arrays = {"path": index.column("path").astype(str), **_arrays_of(model, rows)}
    for note in model.notes:
        say(f"Note: {note}")
    if splits is not None:
        arrays["split"] = index.column("split").astype(str)
    return Embedded(arrays, index.synthetic)


def embed_saved(model: Embedder, embeddings: Any, data: Any, flags: Mapping[str, Any]) -> Embedded:
    """Passes an encoder's `embeddings` through the model: all, or those of the `data` in its order."""
    stored = read_for(model, embeddings, flags.get("array"))
    if data is None:
        rows, paths, splits, synthetic = (
            model.of_embeddings(stored.vectors),
            stored.paths,
            stored.splits,
            False,
        )
    else:
        index = open_data(data, flags, model.trained_on, labels_only=True)
        matched = Matched.through(model, stored, index)
        for note in matched.notes:
            say(f"Note: {note}")
        rows, splits, synthetic = (
            matched.embed(numbered(index)),
            matched.splits,
            index.synthetic,
        )
        paths = index.column("path") if index.names("path") else matched.stored.paths
    labels = {
        name: each.astype(str) for name, each in {"path": paths, "split": splits}.items() if each is not None
    }
    return Embedded({**labels, **_arrays_of(model, rows)}, synthetic)


def _arrays_of(model: Embedder, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The rows, and what a later command must know of the model that made them."""
    arrays = as_arrays(rows, model.metric)
    if model.origin is not None:
        arrays["model_digest"] = np.array(model.origin.model_digest)
        arrays["stage"] = np.array(model.origin.stage)
    if model.trained_on:
        arrays["trained_on"] = np.array(json.dumps(without_names(model.trained_on)))
    return arrays
