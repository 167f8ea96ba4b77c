"""Embeds image files through an exported encoder's serving signature."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair import storage
from tffair.data import degrade
from tffair.data.pipeline import map_files
from tffair.errors import InputError
from tffair.serving.saved_model import DESCRIPTION


class Embedder:
    """A model, ours or foreign.

    Attributes:
        facts: What a report says of it.
        groups: The groups that it can be told.
        trained_on: How to recognise its training data and find the held-out people, if that is known.
    """

    facts: dict[str, Any]
    groups: Sequence[str] = ()
    trained_on: dict[str, Any] | None = None

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: degrade.Change | None = None
    ) -> np.ndarray:
        """Returns float32 unit rows [len(files), D]. An empty entry of `groups` leaves it to the model."""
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
        self.description = described = storage.read_json(folder / DESCRIPTION)
        self.facts = {key: described[key] for key in ("method", "backbone", "mirror", "dimensions")}
        self.facts["trained_on_synthetic"] = described["trained_on"]["synthetic"]
        self.groups, self.trained_on = described.get("groups", []), described["trained_on"]
        self._model = load_saved_model(folder)

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: degrade.Change | None = None
    ) -> np.ndarray:
        serve = self._model.signatures["serving_default" if groups is None else "known_groups"]
        waiting = iter(groups or ())

        def embed(contents: tf.Tensor) -> tf.Tensor:
            contents = contents if change is None else degrade.changed(contents, change)
            told = {"group": tf.constant(list(itertools.islice(waiting, len(contents))))} if groups else {}
            return serve(image_bytes=contents, **told)["embedding"]

        return map_files(embed, files, "Embedding")
