"""Models that are called from Python: functions, and those of Keras 2 and Keras 3."""

import contextlib
import importlib
import json
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tffair import discovery, stack, storage
from tffair.errors import InputError
from tffair.inference.encoders import Contents, Graph
from tffair.inference.keras_files import code_in
from tffair.tf32 import without_tf32


class FunctionGraph(Graph):
    """It gets float32 [N, H, W, 3]."""

    KIND = "function"
    dtype = "float32"
    shape = (None, None, None, 3)

    def __init__(self, function: Callable[..., Any], output_name: str | None) -> None:
        self._function = function
        self._output_name = output_name

    def run(self, batch: np.ndarray) -> Any:
        with without_tf32() if "tensorflow" in sys.modules else contextlib.nullcontext():
            found = self._function(batch)
        return found[self.embedding_output(found, self._output_name)] if isinstance(found, dict) else found


class KerasGraph(FunctionGraph):
    KIND = "Keras"

    def __init__(self, model: Any, output_name: str | None, file: Path | None = None) -> None:
        super().__init__(model.predict_on_batch, output_name)
        self._file = file
        if file is not None:
            self.name = str(file)
        inputs = getattr(model, "inputs", None) or ()
        if len(inputs) > 1:
            raise InputError(f"{self.name} must take the image alone, but it has {len(inputs)} inputs.")
        if inputs:
            self.dtype = getattr(inputs[0].dtype, "name", inputs[0].dtype)  # Keras 3 gives the name itself.
            self.shape = tuple(inputs[0].shape)

    def contents(self) -> Contents:
        return [] if self._file is None else [self._file]

    def copy_to(self, folder: Path) -> str | None:
        if self._file is None:
            return None
        shutil.copyfile(self._file, folder / "encoder.keras")
        return "encoder.keras"


def read_keras(file: Path, output_name: str | None) -> KerasGraph:
    """The file says which Keras wrote it."""
    storage.refuse_lfs_pointer(file)
    with _archive(file) as archive:
        version = json.loads(archive.read("metadata.json"))["keras_version"]
    stack.require_tensorflow(str(file))
    is_keras_2 = version.startswith("2.")
    if not (is_keras_2 or stack.IS_CURRENT):
        raise InputError(
            f"{file} is from Keras {version}, which tffair has only on Python 3.12 and later. Use that, or "
            "write a SavedModel with model.export(FOLDER) and give the folder."
        )
    keras = stack.keras if is_keras_2 else importlib.import_module("keras")
    _require_no_code(file, keras)
    try:
        model = keras.models.load_model(file, compile=False)
    except Exception as error:  # Any layer's own code may fail.
        raise InputError(
            f"Keras cannot load {file}. If it has layers of its own, name the module that registers them "
            "with --plugins, or write a SavedModel with model.export(FOLDER) and give the folder. "
            f"({str(error).strip()[:300]})"
        ) from None
    return KerasGraph(model, output_name, file)


@contextlib.contextmanager
def _archive(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{file} is damaged, or Keras did not write it.") from None


def _require_no_code(file: Path, keras: Any) -> None:
    discovery.load_plugins()  # An installed one may have the file's layers.
    with _archive(file) as archive:
        code = code_in(archive, keras)
    if code is not None:
        raise InputError(
            f"{file} needs {code}, and tffair runs no code that a file names. If that is in a module of "
            "yours, name the module or its file with --plugins. Otherwise write a SavedModel with "
            "model.export(FOLDER), and give the folder."
        )
