"""Opens the exports that hold a remedy, and embeds through their graphs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair.errors import InputError
from tffair.matching.metrics import row_blocks
from tffair.matching.remedies.remedy import group_numbers
from tffair.serving.embedder import Change
from tffair.serving.metadata import ExportMetadata
from tffair.serving.onnx_files import description_of, onnx_session
from tffair.serving.remedied.system import Remedied


def _rows(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([outputs["probe"], outputs["gallery"]])


class _Export(Remedied):
    def _from_bytes(self, **inputs: Any) -> Mapping[str, np.ndarray]:
        raise NotImplementedError

    def _from_embeddings(self, **inputs: Any) -> Mapping[str, np.ndarray]:
        raise NotImplementedError

    def _of_images(
        self, files: Sequence[str], groups: Sequence[str] | None, change: Change | None
    ) -> np.ndarray:
        from tffair.serving.loading import embed_files  # Only images need TensorFlow.

        return embed_files(lambda **inputs: _rows(self._from_bytes(**inputs)), files, groups, change)

    def _of_embeddings(self, vectors: np.ndarray, groups: Sequence[str] | None) -> np.ndarray:
        return np.vstack(
            [
                _rows(
                    self._from_embeddings(
                        embedding=vectors[rows], **({"group": groups[rows]} if groups else {})
                    )
                )
                for rows in row_blocks(len(vectors), 8 * vectors.shape[1])
            ]
        )


class SavedModelExport(_Export):
    def __init__(self, path: Path, metadata: ExportMetadata) -> None:
        from tffair.serving.loading import call_signature, load_saved_model  # An ONNX export needs neither.

        super().__init__(path, metadata)
        model = load_saved_model(path)
        self._answer = lambda signature, inputs: call_signature(model, signature, inputs)

    def _from_bytes(self, **inputs: Any) -> Mapping[str, np.ndarray]:
        return self._answer("serving_default", inputs)

    def _from_embeddings(self, **inputs: Any) -> Mapping[str, np.ndarray]:
        return self._answer("embeddings", inputs)


class OnnxExport(_Export):
    def __init__(self, path: Path, metadata: ExportMetadata, session: Any) -> None:
        super().__init__(path, metadata)
        self._session = session

    @classmethod
    def open(cls, path: Path) -> "OnnxExport | None":
        """None for a file that holds no remedy."""
        metadata = description_of(session := onnx_session(path), path)
        if metadata is None or "remedy" not in metadata:
            return None
        if "probe" not in [each.name for each in session.get_outputs()]:
            raise InputError(
                f"{path} only decides on pairs. Give --model the file that was exported with it."
            )
        return cls(path, metadata, session)

    def answer(self, group: Sequence[str] | None = None, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        if group is not None:
            inputs["group"] = group_numbers(self.told, group, len(group))
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, inputs), strict=True))

    def _from_bytes(self, **inputs: Any) -> Mapping[str, np.ndarray]:
        from tffair.pipeline.feed import Feed  # Only images need TensorFlow.

        feed = Feed.as_insightface((self.metadata["height"], self.metadata["width"]))
        return self.answer(inputs.get("group"), image=feed(inputs["image_bytes"]).numpy())

    def _from_embeddings(self, **inputs: Any) -> Mapping[str, np.ndarray]:
        if self.takes_images:
            raise InputError(f"{self.path} takes images. For embeddings, give --model the debias run.")
        return self.answer(**inputs)
