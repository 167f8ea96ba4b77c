"""ONNX files, foreign and ours. Only what looks inside a file imports onnx, which is slow to import."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import formats
from tffair.errors import InputError
from tffair.inference.encoders import Contents, Graph, Groups, RuntimeEncoder, joined_sides
from tffair.inference.feed_check import few_faces
from tffair.inference.feeding import Feed
from tffair.inference.metadata import ExportMetadata
from tffair.inference.runtimes import SMALLEST_COMPILED, FastestRun, OnnxFile
from tffair.matching.remedies.remedy import group_numbers
from tffair.runtime import AS_WRITTEN, RuntimeSettings, open_session

METADATA_KEY = "tffair"
# In a file with this key, an output's name with this prefix is that output before the checks of the input.
UNCHECKED = "unchecked/"
QUANTISED = "tffair/int8"  # A file that debias has quantised has this key.
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_ONLY_MOVES = ("Identity", "Cast", "Transpose")


class OnnxGraph(Graph):
    """`output` names the embedding inside the graph, for those who build on its nodes."""

    KIND = "ONNX"

    def __init__(
        self, file: Path, session: Any, output_name: str | None, runtime: RuntimeSettings = AS_WRITTEN
    ) -> None:
        self.file = file
        self._runtime = runtime
        self.name = str(file)
        self._session = session
        inputs = {each.name: each for each in session.get_inputs()}
        dtypes = {name: _dtype(each.type) for name, each in inputs.items()}
        self.input = self.image_input(dtypes)
        self._fetched = self.embedding_output([each.name for each in session.get_outputs()], output_name)
        has_checks = UNCHECKED in session.get_modelmeta().custom_metadata_map
        self.output = UNCHECKED + self._fetched if has_checks else self._fetched
        self.dtype = dtypes[self.input]
        self.shape = [
            size if isinstance(size, int) and size > 0 else None for size in inputs[self.input].shape
        ]
        self.switches = {
            name: np.zeros([1] * len(each.shape), bool) for name, each in inputs.items() if name != self.input
        }

    def run(self, batch: np.ndarray) -> Any:
        return self._session.run([self._fetched], {self.input: batch, **self.switches})[0]

    @property
    def to_compile(self) -> OnnxFile | None:
        """None if it takes more than the image."""
        return None if self.switches else _to_compile(self.file, self._session, self._fetched, self._runtime)

    def like_it(self, file: Path) -> "OnnxGraph":
        """Another file with its inputs and outputs."""
        return OnnxGraph(file, open_session(file, self._runtime), self._fetched, self._runtime)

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


def _to_compile(file: Path, session: Any, output: str, runtime: RuntimeSettings) -> OnnxFile:
    size = file.stat().st_size
    if size < SMALLEST_COMPILED and runtime.provider is None:  # Its weights may lie beside it.
        size = sum(each.stat().st_size for each in files_of_onnx(file))
    is_quantised = QUANTISED in session.get_modelmeta().custom_metadata_map
    return OnnxFile(file.absolute(), output, size, is_quantised, runtime)


def _dtype(declared: str) -> str:
    return _TYPES.get(declared, declared.removeprefix("tensor(").rstrip(")"))


class OnnxExport(RuntimeEncoder):
    """A trained run's or a debias run's. It takes either images or embeddings."""

    def __init__(self, file: Path, metadata: ExportMetadata, session: Any, runtime: RuntimeSettings) -> None:
        self.settings = runtime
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
        # A remedy's scores are small differences of large products, so it keeps its precision.
        self._fastest = None
        if not self.holds_remedy and len(self._inputs) == 1 and self.size is not None:
            self._fastest = FastestRun(
                _to_compile(file, session, "embedding", runtime), self._rows, lambda: self._fed(few_faces())
            )

    @property
    def runtime(self) -> str | None:
        return None if self._fastest is None else self._fastest.runtime

    def embed(self, faces: Sequence[np.ndarray], groups: Groups = None) -> np.ndarray:
        batch = self._fed(faces)
        return self._rows(batch, groups) if self._fastest is None else self._fastest(batch)

    def _fed(self, faces: Sequence[np.ndarray]) -> np.ndarray:
        assert self.size is not None
        return Feed.as_insightface(self.size)(faces)

    def of_vectors(self, vectors: np.ndarray, groups: Groups = None) -> np.ndarray:
        if self.size is not None:
            raise InputError(f"{self._file} takes images. For embeddings, give --model the debias run.")
        return self._rows(vectors, groups)

    def _rows(self, batch: np.ndarray, groups: Groups = None) -> np.ndarray:
        inputs = {self._inputs[0]: batch}
        if "group" in self._inputs:
            inputs["group"] = group_numbers(self._groups, groups, len(batch))
        return joined_sides(dict(zip(self._outputs, self._session.run(None, inputs), strict=True)))

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]]:
        """It is opened again as a foreign model, whose mirror fusion is already in its graph."""
        shutil.copyfile(self._file, folder / "encoder.onnx")
        return "encoder.onnx", {"input_mean": [127.5], "input_std": [127.5], "mirror": "none"}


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
    graph = graph_alone(model)
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [model, *(model.parent / place for place in sorted(places))]


def graph_alone(model: Path) -> Any:
    import onnx

    return onnx.load(model, "protobuf", load_external_data=False).graph
