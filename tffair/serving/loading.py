"""Embeds image files through an exported encoder's serving signature."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair import formats, storage
from tffair.audit.sections import ModelFacts
from tffair.data.pipeline import degrade
from tffair.data.pipeline.batches import map_files
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, Metric
from tffair.serving.metadata import METADATA, ExportMetadata, TrainedOn


class Embedder:
    """A model, ours or foreign.

    Attributes:
        facts: What a report says of it.
        groups: The groups that it can be told.
        metric: How its embeddings are compared.
        notes: What a reader of its results should know, including what it noticed while embedding.
        trained_on: How to recognise its training data and find the held-out people, if that is known.
    """

    facts: ModelFacts
    groups: Sequence[str] = ()
    metric: Metric = COSINE
    notes: Sequence[str] = ()
    trained_on: TrainedOn | None = None

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: degrade.Change | None = None
    ) -> np.ndarray:
        """Returns rows [len(files), D] for its `metric`. An empty entry of `groups` is left to the model."""
        raise NotImplementedError


def load_saved_model(folder: Path) -> Any:
    try:
        with storage.plainly_named(folder) as path:
            return tf.saved_model.load(str(path))
    except (OSError, RuntimeError, tf.errors.OpError) as error:
        raise InputError(
            f"The SavedModel {folder} is damaged, or needs another TensorFlow. Export it again. ({error})"
        ) from None


class ServedEncoder(Embedder):
    def __init__(self, folder: Path) -> None:
        metadata: ExportMetadata = storage.read_json(folder / METADATA, formats.EXPORT)
        self.groups, self.trained_on = metadata.get("groups", []), metadata["trained_on"]
        self.facts = ModelFacts(
            method=metadata["method"],
            backbone=metadata["backbone"],
            mirror=metadata["mirror"],
            dimensions=metadata["dimensions"],
            trained_on_synthetic=metadata["trained_on"]["synthetic"],
        )
        self._model = load_saved_model(folder)

    def answer(self, signature: str, inputs: Mapping[str, Any]) -> np.ndarray:
        tensors = {name: tf.convert_to_tensor(values) for name, values in inputs.items()}
        return self._model.signatures[signature](**tensors)["embedding"].numpy()

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: degrade.Change | None = None
    ) -> np.ndarray:
        signature = "serving_default" if groups is None else "known_groups"
        waiting = iter(groups or ())

        def embed(image_bytes: tf.Tensor) -> np.ndarray:
            image_bytes = image_bytes if change is None else degrade.changed(image_bytes, change)
            told = {"group": list(itertools.islice(waiting, len(image_bytes)))} if groups else {}
            return self.answer(signature, {"image_bytes": image_bytes, **told})

        return map_files(embed, files, "Embedding")
