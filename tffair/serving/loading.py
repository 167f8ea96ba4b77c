"""Embeds image files through an exported encoder's serving signature."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tffair import storage
from tffair.data.pipeline import map_files
from tffair.errors import InputError
from tffair.serving.saved_model import DESCRIPTION


class ServedEncoder:
    def __init__(self, folder: Path) -> None:
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is neither a run folder nor a SavedModel exported by tffair.")
        self.description = storage.read_json(folder / DESCRIPTION)
        try:
            with storage.plainly_named(folder) as path:
                self._model = tf.saved_model.load(str(path))
        except (OSError, tf.errors.OpError) as error:
            raise InputError(f"The SavedModel {folder} is damaged. Export it again. ({error})") from None

    @property
    def groups(self) -> list[str]:
        """The groups that it can be told."""
        return self.description.get("groups", [])

    def embed(self, files: Sequence[str], groups: Sequence[str] | None = None) -> np.ndarray:
        """Returns float32 unit rows [len(files), D]. An empty entry of `groups` leaves it to the model."""
        serve = self._model.signatures["serving_default" if groups is None else "known_groups"]
        waiting = iter(groups or ())

        def embed(contents: tf.Tensor) -> tf.Tensor:
            told = {"group": tf.constant(list(itertools.islice(waiting, len(contents))))} if groups else {}
            return serve(image_bytes=contents, **told)["embedding"]

        return map_files(embed, files, "Embedding")
