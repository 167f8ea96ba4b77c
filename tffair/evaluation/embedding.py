"""Embeds a whole data set, for a later audit or search."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tffair.console import say
from tffair.data.index import Index
from tffair.data.pipeline.checks import alignment_notes, skip_unreadable
from tffair.evaluation.splits import open_data, own_splits
from tffair.serving.loading import Embedder


def embed_data(model: Embedder, data: Any, flags: Mapping[str, Any]) -> tuple[Index, dict[str, np.ndarray]]:
    """Returns the images, and the arrays of their embeddings file."""
    index = open_data(data, flags, model.trained_on)
    if (splits := own_splits(index, model.trained_on)) is not None:
        index = dataclasses.replace(index, table=index.table.assign(split=splits))
    if flags.get("skip_unreadable"):
        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
        for note in notes:
            say(f"Note: {note}")
    arrays = {
        "path": index.column("path").astype(str),
        "embedding": model.embed(index.files()).astype(np.float32),
    }
    for note in (*model.notes, *alignment_notes(index)):
        say(f"Note: {note}")
    if model.metric.is_distance:
        arrays["metric"] = np.array(model.metric.name)
    if splits is not None:
        arrays["split"] = index.column("split").astype(str)
    return index, arrays
