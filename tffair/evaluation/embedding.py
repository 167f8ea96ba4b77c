"""Embeds a whole data set, for a later audit or search."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tffair.console import say
from tffair.data.readers.embeddings import as_arrays
from tffair.data.readers.saved_embeddings import numbered
from tffair.evaluation.saved import Matched, read_one
from tffair.evaluation.splits import open_data, own_splits
from tffair.serving.embedder import Embedder


class Embedded(NamedTuple):
    """The arrays of an embeddings file."""

    arrays: dict[str, np.ndarray]
    synthetic: bool


def embed_images(model: Embedder, data: Any, flags: Mapping[str, Any]) -> Embedded:
    from tffair.data.pipeline.checks import alignment_notes, skip_unreadable  # Only images need TensorFlow.

    index = open_data(data, flags, model.trained_on, anonymous=True)
    if (splits := own_splits(index, model.trained_on)) is not None:
        index = dataclasses.replace(index, table=index.table.assign(split=splits))
    if flags.get("skip_unreadable"):
        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
        for note in notes:
            say(f"Note: {note}")
    rows = model.embed(index.files(), model.needed_groups(index))
    arrays = {"path": index.column("path").astype(str), **as_arrays(rows, model.metric)}
    for note in (*model.notes, *alignment_notes(index)):
        say(f"Note: {note}")
    if splits is not None:
        arrays["split"] = index.column("split").astype(str)
    return Embedded(arrays, index.synthetic)


def embed_saved(model: Embedder, embeddings: Any, data: Any, flags: Mapping[str, Any]) -> Embedded:
    """Passes an encoder's `embeddings` through the model: all, or those of the `data` in its order."""
    stored = read_one(embeddings, flags.get("array"))
    if data is None:
        rows, paths, splits, synthetic = model.of_embeddings(stored.vectors), stored.paths, None, False
    else:
        index = open_data(data, flags, model.trained_on, labels_only=True)
        matched = Matched.through(model, stored, index)
        for note in matched.notes:
            say(f"Note: {note}")
        rows, splits, synthetic = (
            matched.embed(numbered(index)),
            own_splits(index, model.trained_on),
            index.synthetic,
        )
        paths = index.column("path") if index.names("path") else matched.stored.paths
    labels = {
        name: each.astype(str) for name, each in {"path": paths, "split": splits}.items() if each is not None
    }
    return Embedded({**labels, **as_arrays(rows, model.metric)}, synthetic)
