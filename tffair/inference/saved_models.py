"""SavedModels, foreign and ours. TensorFlow is imported when one is loaded."""

import itertools
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tffair import formats, stack, storage
from tffair.errors import InputError
from tffair.images.decoding import as_png
from tffair.inference.encoders import Contents, Graph, Groups, RuntimeEncoder, joined_sides
from tffair.inference.metadata import METADATA, ExportMetadata
from tffair.inference.saved_model_ops import require_pure
from tffair.tf32 import without_tf32


class SavedModelGraph(Graph):
    KIND = "SavedModel"

    def __init__(self, folder: Path, signature: str, output_name: str | None) -> None:
        self.name = str(folder)
        self._folder = folder
        self.model = load_saved_model(folder)
        if signature not in self.model.signatures:
            raise InputError(
                f"{folder} has no signature {signature!r}. It has: "
                f"{', '.join(self.model.signatures) or 'none'}. "
                "Name one with --signature, or save the model with one."
            )
        self._signature = self.model.signatures[signature]
        inputs = self._signature.structured_input_signature[1]
        self._input = self.image_input({name: spec.dtype.name for name, spec in inputs.items()})
        self._output = self.embedding_output(self._signature.structured_outputs, output_name)
        spec = inputs[self._input]
        self.dtype = spec.dtype.name
        self.shape = [None] if spec.shape.rank is None else spec.shape.as_list()
        self._switches = {
            name: np.zeros([1] * (each.shape.rank or 0), bool)
            for name, each in inputs.items()
            if each is not spec
        }

    @without_tf32()
    def run(self, batch: Any) -> Any:
        """It can be traced."""
        return self._signature(**_tensors({self._input: batch, **self._switches}))[self._output]

    def contents(self) -> Contents:
        return files_of_saved_model(self._folder)

    def copy_to(self, folder: Path) -> str:
        _copy(self._folder, folder / "encoder")
        return "encoder"


class SavedModelExport(RuntimeEncoder):
    """A trained run's or a debias run's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        metadata: ExportMetadata = storage.read_json(folder / METADATA, formats.EXPORT)
        self.metadata = metadata
        self.model = load_saved_model(folder)
        self.holds_remedy = "remedy" in metadata
        if "height" in metadata:
            self.size = metadata["height"], metadata["width"]
        elif self.holds_remedy:  # An earlier release gave the size only in words.
            stated = re.match(r"(\d+)x(\d+)", metadata["remedy"]["encoder"].get("input", ""))
            self.size = (int(stated[1]), int(stated[2])) if stated else None

    @without_tf32()
    def answer(self, signature: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        outputs = self.model.signatures[signature](**_tensors(inputs))
        return {name: output.numpy() for name, output in outputs.items()}

    def embed(self, faces: Sequence[np.ndarray], groups: Groups = None) -> np.ndarray:
        if groups is not None and not self.holds_remedy:
            files = [as_png(Image.fromarray(face)) for face in faces]
            return self.answer("known_groups", {"image_bytes": files, "group": groups})["embedding"]
        blocks = []
        for _, alike in itertools.groupby(range(len(faces)), lambda row: faces[row].shape):
            rows = list(alike)
            inputs: dict[str, Any] = {"image": np.array([faces[row] for row in rows])}
            if groups is not None:
                inputs["group"] = [groups[row] for row in rows]
            blocks.append(joined_sides(self.answer("pixels", inputs)))
        return np.vstack(blocks)

    def of_vectors(self, vectors: np.ndarray, groups: Groups = None) -> np.ndarray:
        inputs: dict[str, Any] = {"embedding": vectors}
        if self.holds_remedy and groups is not None:
            inputs["group"] = groups
        return joined_sides(self.answer("embeddings" if self.holds_remedy else "serving_default", inputs))

    def contents(self) -> Contents:
        """A trained encoder's files differ between its run and its exports, and its weights do not."""
        if self.holds_remedy:
            return files_of_saved_model(self.folder)
        return [weight.numpy().tobytes() for weight in self.model.weights]

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]]:
        _copy(self.folder, folder / "encoder")
        (folder / "encoder" / METADATA).parent.mkdir()
        shutil.copyfile(self.folder / METADATA, folder / "encoder" / METADATA)
        return "encoder", {}


def _tensors(inputs: Mapping[str, Any]) -> dict[str, Any]:
    import tensorflow as tf

    return {name: tf.convert_to_tensor(values) for name, values in inputs.items()}


def load_saved_model(folder: Path) -> Any:
    stack.require_tensorflow(f"The SavedModel {folder}")
    import tensorflow as tf

    try:
        require_pure(folder)
        with storage.plainly_named(folder) as path:
            return tf.saved_model.load(str(path))
    except (OSError, RuntimeError, tf.errors.OpError) as error:
        for file in filter(Path.is_file, files_of_saved_model(folder)):
            storage.refuse_lfs_pointer(file)
        raise InputError(
            f"The SavedModel {folder} is damaged, or needs another TensorFlow. Export it again. ({error})"
        ) from None


def files_of_saved_model(folder: Path) -> list[Path]:
    """Its graph and its weights."""
    return [folder / "saved_model.pb", *sorted((folder / "variables").glob("variables.data-*"))]


def _copy(source: Path, target: Path) -> None:
    """Leaves behind whatever else lies in its folder."""
    target.mkdir()
    shutil.copyfile(source / "saved_model.pb", target / "saved_model.pb")
    for part in ("variables", "assets"):
        if (source / part).is_dir():
            shutil.copytree(source / part, target / part, copy_function=shutil.copyfile)
