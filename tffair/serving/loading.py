"""Embeds image files through an exported encoder's serving signature."""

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

    def embed(self, files: Sequence[str]) -> np.ndarray:
        """Returns float32 unit rows [len(files), D]."""
        serve = self._model.signatures["serving_default"]
        return map_files(lambda contents: serve(image_bytes=contents)["embedding"], files, "Embedding")
