"""Embeds image files through a model that tffair did not export: a SavedModel or an ONNX file."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.data.pipeline import decoding, degrade
from tffair.data.pipeline.batches import map_files
from tffair.data.readers.embeddings import Embeddings
from tffair.errors import InputError
from tffair.matching.metrics import unit_rows
from tffair.serving.loading import Embedder, load_saved_model
from tffair.serving.settings import ForeignSettings

_ONNX_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


@dataclasses.dataclass(frozen=True)
class Graph:
    """A model's one input, with None for an open dimension, and a function from it to the embeddings."""

    kind: str
    dtype: str
    shape: Sequence[int | None]
    run: Callable[[np.ndarray], Any]
    scales_itself: bool = False


def _only_input(path: Path, names: Collection[str]) -> str:
    if len(names) != 1:
        raise InputError(
            f"{path} must take the image alone, but its inputs are: {', '.join(names) or 'none'}."
        )
    return next(iter(names))


def _output(path: Path, names: Collection[str], wanted: str | None) -> str:
    chosen = wanted or (next(iter(names)) if len(names) == 1 else "embedding")
    if chosen not in names:
        raise InputError(f"{path} has the outputs {', '.join(names)}. Name the embedding with --output_name.")
    return chosen


def saved_model_graph(path: Path, settings: ForeignSettings) -> Graph:
    model = load_saved_model(path)
    if settings.signature not in model.signatures:
        raise InputError(
            f"{path} has no signature {settings.signature!r}. "
            f"It has: {', '.join(model.signatures) or 'none'}. "
            "Name one with --signature, or save the model with one."
        )
    inputs = model.signatures[settings.signature].structured_input_signature[1]
    name = _only_input(path, inputs)
    output = _output(path, model.signatures[settings.signature].structured_outputs, settings.output_name)
    return Graph(
        "SavedModel",
        inputs[name].dtype.name,
        [None] if inputs[name].shape.rank is None else inputs[name].shape.as_list(),
        lambda batch: model.signatures[settings.signature](**{name: tf.constant(batch)})[output],
    )


def onnx_graph(path: Path, settings: ForeignSettings) -> Graph:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise InputError(f"Reading {path} needs the onnx extra: pip install 'tffair[onnx]'.") from None
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        nodes = onnx.load(str(path), "protobuf", load_external_data=False).graph.node
    except Exception as error:  # Their errors have no base class of their own.
        raise InputError(f"Cannot load {path} as an ONNX model: {str(error).strip()}") from None
    inputs = {each.name: each for each in session.get_inputs()}
    name = _only_input(path, inputs)
    output = _output(path, [each.name for each in session.get_outputs()], settings.output_name)
    dtype = _ONNX_TYPES.get(inputs[name].type, inputs[name].type.removeprefix("tensor(").rstrip(")"))
    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[name].shape]
    return Graph(
        "ONNX", dtype, shape, lambda batch: session.run([output], {name: batch})[0], _subtracts(nodes, name)
    )


def _subtracts(nodes: Sequence[Any], value: str) -> bool:
    """Whether the first arithmetic on `value` takes a mean away, as in insightface's models from MXNet."""
    for node in nodes:
        if value in node.input:
            if node.op_type not in ("Identity", "Cast", "Transpose"):
                return node.op_type == "Sub"
            value = node.output[0]
    return False


class ForeignEncoder(Embedder):
    """The input's type and shape say whether it takes encoded files, grey levels or scaled floats."""

    def __init__(self, path: Path, settings: ForeignSettings, mirror: str) -> None:
        for flag, counts in (("input_mean", (1, 3)), ("input_std", (1, 3)), ("input_size", (1, 2))):
            if len(getattr(settings, flag)) not in (0, *counts):
                raise InputError(f"--{flag} takes {counts[0]} or {counts[1]} numbers.")
        self._path, self._settings, self._mirror = path, settings, mirror
        self._graph = graph = (onnx_graph if path.is_file() else saved_model_graph)(path, settings)
        self.facts = {"kind": graph.kind, "mirror": mirror, "input": "encoded images"}
        if graph.dtype == "string" and len(graph.shape) == 1:
            return
        is_float = graph.dtype in ("float16", "float32", "float64")
        if not (is_float or graph.dtype == "uint8") or len(graph.shape) != 4 or 3 not in graph.shape[1::2]:
            raise InputError(
                f"{path} takes {graph.dtype} of shape {list(graph.shape)}. An encoder must take encoded "
                "images [batch], or float or uint8 images [batch, 3, H, W] or [batch, H, W, 3]."
            )
        self._channels_first = graph.shape[1] == 3
        height, width = graph.shape[2:] if self._channels_first else graph.shape[1:3]
        size = settings.input_size or ForeignSettings().input_size
        self._size = height or size[0], width or size[-1]
        self.facts["input"] = f"{self._size[0]}x{self._size[1]} {settings.input_order.upper()} {graph.dtype}"
        mean, std = (0.0, 1.0) if graph.scales_itself else (127.5, 127.5)
        self._mean, self._std = list(settings.input_mean) or [mean], list(settings.input_std) or [std]
        if is_float:
            self.facts["input_mean"], self.facts["input_std"] = self._mean, self._std
        self._decode = tf.function(
            lambda image_bytes: decoding.grey_levels(decoding.decode_batch(image_bytes, self._size)),
            autograph=False,
            input_signature=[tf.TensorSpec([None], tf.string)],
        )

    def _input(self, image_bytes: tf.Tensor) -> np.ndarray:
        settings, dtype = self._settings, self._graph.dtype
        if dtype == "string":
            return image_bytes.numpy()
        pixels = self._decode(image_bytes).numpy()[..., :: -1 if settings.input_order == "bgr" else 1]
        pixels = pixels.round() if dtype == "uint8" else (pixels - self._mean) / self._std
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if self._channels_first else pixels, dtype)

    def _run(self, image_bytes: tf.Tensor) -> np.ndarray:
        """A model with a fixed batch size gets its last batch filled with repeats."""
        batch = self._input(image_bytes)
        size = self._graph.shape[0] or len(batch)
        places = np.arange(-(-len(batch) // size) * size).reshape(-1, size) % len(batch)
        try:
            outputs = np.concatenate([self._graph.run(batch[rows]) for rows in places])
        except Exception as error:
            raise InputError(
                f"{self._path} fails on its input ({self.facts['input']}): {str(error).strip()}"
            ) from None
        if len(outputs) != places.size or outputs.dtype.kind not in "fiu" or outputs.squeeze().ndim > 2:
            raise InputError(
                f"{self._path} gives {outputs.dtype} of shape {list(outputs.shape)} for {places.size} "
                "images, not one vector for each. Name the embedding with --output_name."
            )
        return outputs[: len(batch)].reshape(len(batch), -1).astype(np.float32)

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: degrade.Change | None = None
    ) -> np.ndarray:
        def embed(image_bytes: tf.Tensor) -> np.ndarray:
            image_bytes = image_bytes if change is None else degrade.changed(image_bytes, change)
            views = [self._run(image_bytes)]
            if self._mirror != "none":
                views.append(self._run(degrade.changed(image_bytes, np.fliplr)))
            return np.hstack(views) if self._mirror == "concat" else np.sum(views, axis=0)

        found = map_files(embed, files, "Embedding")
        return unit_rows(Embeddings(f"the output of {self._path}", found, np.array(files)).vectors)
