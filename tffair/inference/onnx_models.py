"""ONNX files, foreign and ours. Only what looks inside a file imports onnx, which is slow to import."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import formats
from tffair.errors import InputError
from tffair.inference.encoders import Contents, Graph, Groups, RuntimeEncoder, joined_sides
from tffair.inference.feeding import Feed
from tffair.inference.metadata import ExportMetadata
from tffair.matching.remedies.remedy import group_numbers
from tffair.runtime import AS_WRITTEN, RuntimeSettings

METADATA_KEY = "tffair"
# In a file with this key, an output's name with this prefix is that output before the checks of the input.
UNCHECKED = "unchecked/"
QUANTISED = "tffair/int8"  # A file that debias has quantised has this key.
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_ONLY_MOVES = ("Identity", "Cast", "Transpose")


class OnnxGraph(Graph):
    """The output `fetched` is the embedding. Whoever builds on the graph's nodes takes it from `output`."""

    KIND = "ONNX"

    def __init__(
        self, file: Path, session: Any, output_name: str | None, runtime: RuntimeSettings = AS_WRITTEN
    ) -> None:
        self.file = file
        self.runtime = runtime
        self.name = str(file)
        self._session = session
        inputs = {each.name: each for each in session.get_inputs()}
        dtypes = {name: _dtype(each.type) for name, each in inputs.items()}
        self.input = self.image_input(dtypes)
        self.fetched = self.embedding_output([each.name for each in session.get_outputs()], output_name)
        properties = session.get_modelmeta().custom_metadata_map
        self.output = UNCHECKED + self.fetched if UNCHECKED in properties else self.fetched
        self.is_quantised = QUANTISED in properties
        self.dtype = dtypes[self.input]
        self.shape = [
            size if isinstance(size, int) and size > 0 else None for size in inputs[self.input].shape
        ]
        self.switches = {
            name: np.zeros([1] * len(each.shape), bool) for name, each in inputs.items() if name != self.input
        }

    def run(self, batch: np.ndarray) -> Any:
        return self._session.run([self.fetched], {self.input: batch, **self.switches})[0]

    def contents(self) -> Contents:
        return files_of_onnx(self.file)

    def copy_to(self, folder: Path) -> str:
        copy_onnx(self.file, folder / "encoder.onnx")
        return "encoder.onnx"

    def subtracts_first(self) -> bool:
        value = self.input
        for node in graph_alone(self.file).node:
            if value in node.input:
                if node.op_type not in _ONLY_MOVES:
                    return node.op_type == "Sub"
                value = node.output[0]
        return False


def _dtype(declared: str) -> str:
    return _TYPES.get(declared, declared.removeprefix("tensor(").rstrip(")"))


class OnnxExport(RuntimeEncoder):
    """A remedy's or an adapter's, which takes either images or embeddings.

    It always runs in ONNX Runtime, since a remedy's scores are small differences of large products.
    """

    def __init__(self, file: Path, metadata: ExportMetadata, session: Any) -> None:
        self._file = file
        self._session = session
        self._outputs = [each.name for each in session.get_outputs()]
        self._inputs = [each.name for each in session.get_inputs()]
        self.holds_remedy = "remedy" in metadata
        self._groups = metadata["remedy"]["groups"] if self.holds_remedy else []
        if "height" in metadata:
            self.size = metadata["height"], metadata["width"]
        if ("probe" if self.holds_remedy else "embedding") not in self._outputs:
            purpose = "only decides on pairs" if "decision" in self._outputs else "is only for insightface"
            raise InputError(f"{file} {purpose}. Give --model the file that was exported with it.")

    def embed(self, faces: Sequence[np.ndarray], groups: Groups = None) -> np.ndarray:
        assert self.size is not None
        return self._rows(Feed.as_insightface(self.size)(faces), groups)

    def of_vectors(self, vectors: np.ndarray, groups: Groups = None) -> np.ndarray:
        if self.size is not None:
            raise InputError(f"{self._file} takes images. For embeddings, give --model the debias run.")
        return self._rows(vectors, groups)

    def _rows(self, batch: np.ndarray, groups: Groups) -> np.ndarray:
        inputs = {self._inputs[0]: batch}
        if "group" in self._inputs:
            inputs["group"] = group_numbers(self._groups, groups, len(batch))
        return joined_sides(dict(zip(self._outputs, self._session.run(None, inputs), strict=True)))


def description_of(session: Any, path: Path) -> ExportMetadata | None:
    """None for a file that tffair did not write."""
    text = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    if text is None:
        return None
    metadata = json.loads(text)
    formats.EXPORT.check(metadata.get("format"), path)
    return metadata


def copy_onnx(source: Path, target: Path) -> None:
    """Weights that lie in files of their own go into the one file."""
    import onnx

    onnx.save(onnx.load(source, "protobuf"), target, "protobuf")


def files_of_onnx(model: Path) -> list[Path]:
    """The file, and those beside it that hold its weights."""
    if b"location" not in model.read_bytes():  # Most files then need no parsing.
        return [model]
    graph = graph_alone(model)
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [model, *(model.parent / place for place in sorted(places))]


def graph_alone(model: Path) -> Any:
    import onnx

    return onnx.load(model, "protobuf", load_external_data=False).graph
