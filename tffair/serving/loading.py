"""Embeds image files through an exported encoder's serving signature."""

import itertools
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair import formats, storage
from tffair.audit.sections import ModelFacts
from tffair.errors import InputError
from tffair.matching.metrics import METRICS, row_blocks
from tffair.pipeline import degrade
from tffair.pipeline.batches import map_files
from tffair.pipeline.feed import Feed
from tffair.serving.embedder import Change, Embedder
from tffair.serving.metadata import METADATA, ExportMetadata
from tffair.serving.onnx_files import description_of, onnx_session


def load_saved_model(folder: Path) -> Any:
    try:
        with storage.plainly_named(folder) as path:
            return tf.saved_model.load(str(path))
    except (OSError, RuntimeError, tf.errors.OpError) as error:
        raise InputError(
            f"The SavedModel {folder} is damaged, or needs another TensorFlow. Export it again. ({error})"
        ) from None


def copy_saved_model(source: Path, target: Path) -> None:
    """Leaves behind whatever else lies in its folder."""
    target.mkdir()
    shutil.copyfile(source / "saved_model.pb", target / "saved_model.pb")
    for part in ("variables", "assets"):
        if (source / part).is_dir():
            shutil.copytree(source / part, target / part, copy_function=shutil.copyfile)


def call_signature(model: Any, signature: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    tensors = {name: tf.convert_to_tensor(values) for name, values in inputs.items()}
    return {name: output.numpy() for name, output in model.signatures[signature](**tensors).items()}


def embed_files(
    embed: Callable[..., np.ndarray],
    files: Sequence[str],
    groups: Sequence[str] | None,
    change: Change | None,
) -> np.ndarray:
    """`embed` takes a batch's `image_bytes`, and its `group` if there are `groups`."""
    waiting = iter(groups or ())

    def of_batch(image_bytes: tf.Tensor) -> np.ndarray:
        image_bytes = image_bytes if change is None else degrade.changed(image_bytes, change)
        told = {"group": list(itertools.islice(waiting, len(image_bytes)))} if groups else {}
        return embed(image_bytes=image_bytes, **told)

    return map_files(of_batch, files, "Embedding")


class ServedEncoder(Embedder):
    def __init__(self, folder: Path) -> None:
        self._describe(folder, storage.read_json(folder / METADATA, formats.EXPORT))
        self.model = load_saved_model(folder)

    def _describe(self, folder: Path, metadata: ExportMetadata) -> None:
        self.folder, self.metadata, self.thresholds = folder, metadata, metadata.get("thresholds", ())
        self.groups = self.estimates = metadata.get("groups", [])
        self.trained_on = metadata["trained_on"]
        self.facts = ModelFacts(
            method=metadata["method"],
            backbone=metadata["backbone"],
            mirror=metadata["mirror"],
            dimensions=metadata["dimensions"],
            trained_on_synthetic=metadata["trained_on"]["synthetic"],
        )
        self.metric, self.takes_images = METRICS[metadata.get("metric", "cosine")], "height" in metadata
        self.stage = "encoder" if self.takes_images else "adapter"
        self.fitted_to = metadata.get("fitted_to")
        self.objections = metadata.get("do_not_deploy", ())
        if "model_sha256" in metadata:
            self.sha256 = metadata["model_sha256"]

    def answer(self, signature: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return call_signature(self.model, signature, inputs)

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        if not self.takes_images:
            raise InputError(
                "This model was trained on embeddings. Give it its encoder's --embeddings in place of images."
            )
        signature = "serving_default" if groups is None else "known_groups"
        found = embed_files(
            lambda **inputs: self.answer(signature, inputs)["embedding"], files, groups, change
        )
        return self.metric.prepare(found) if self.metric.is_distance else found

    def of_embeddings(self, vectors: np.ndarray, groups: Sequence[str] | None = None) -> np.ndarray:
        if self.takes_images:
            return super().of_embeddings(vectors, groups)
        if vectors.shape[1] != (size := self.metadata["dimensions"]):
            raise InputError(f"This model takes embeddings of {size} dimensions, not {vectors.shape[1]}.")
        blocks = (np.asarray(vectors[rows], np.float32) for rows in row_blocks(len(vectors), 8 * size))
        return self.metric.prepare(
            np.vstack([self.answer("serving_default", {"embedding": each})["embedding"] for each in blocks])
        )

    def contents(self) -> Sequence[Path | bytes]:
        """The files differ between a run's encoder and its exports, and the weights do not."""
        return [weight.numpy().tobytes() for weight in self.model.weights]

    def traced(self, image_bytes: tf.Tensor) -> tf.Tensor:
        return self.model.signatures["serving_default"](image_bytes=image_bytes)["embedding"]

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]]:
        copy_saved_model(self.folder, folder / "encoder")
        (folder / "encoder" / METADATA).parent.mkdir()
        shutil.copyfile(self.folder / METADATA, folder / "encoder" / METADATA)
        return "encoder", {}


class OnnxEncoder(ServedEncoder):
    """A trained run's ONNX export. It has only the default signature, so it cannot be told a group."""

    def __init__(self, file: Path, metadata: ExportMetadata, session: Any) -> None:
        self._describe(file.parent, metadata)
        self._file, self._session, self.groups = file, session, ()

    @classmethod
    def open(cls, file: Path) -> "OnnxEncoder | None":
        """None for a file that tffair did not write."""
        metadata = description_of(session := onnx_session(file), file)
        return None if metadata is None else cls(file, metadata, session)

    def answer(self, signature: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if self.takes_images:
            feed = Feed.as_insightface((self.metadata["height"], self.metadata["width"]))
            fed = {"image": feed(tf.constant(inputs["image_bytes"])).numpy()}
        else:
            fed = {"features": inputs["embedding"]}
        return {"embedding": self._session.run(None, fed)[0]}

    def contents(self) -> Sequence[Path | bytes]:
        return [self._file]

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]]:
        """It is opened again as a foreign model, whose mirror fusion is already in its graph."""
        shutil.copyfile(self._file, folder / "encoder.onnx")
        return "encoder.onnx", {"input_mean": [127.5], "input_std": [127.5], "mirror": "none"}
