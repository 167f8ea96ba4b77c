"""Opens a model that tffair did not export: a SavedModel, an ONNX file, a Keras model or a function."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.errors import InputError
from tffair.serving.loading import load_saved_model
from tffair.serving.onnx_files import onnx_session
from tffair.serving.settings import ForeignSettings
from tffair.stack import keras

_ONNX_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_MILD = 0.1  # A factor above this cannot be meant to bring grey levels of up to 255 near 1.
_ONLY_MOVES = ("Identity", "Cast", "Transpose")
_SCALINGS = {"Sub": "Sub", "Mul": "Mul", "Div": "Div", "RealDiv": "Div", "Add": "Add", "AddV2": "Add"}


@dataclasses.dataclass(frozen=True)
class Graph:
    """A model's one input, with None for an open dimension, and a function from it to the embeddings.

    `first_step` is the graph's first arithmetic on its input, if that may be a scaling of its own, such as
    "Sub". `parts` is a SavedModel as it is loaded, or the names of an ONNX graph's input and output.
    """

    kind: str
    dtype: str
    shape: Sequence[int | None]
    run: Callable[[np.ndarray], Any]
    first_step: str | None = None
    parts: Any = None


def _only_input(path: Path, names: Collection[str]) -> str:
    if len(names) != 1:
        raise InputError(
            f"{path} must take the image alone, but its inputs are: {', '.join(names) or 'none'}."
        )
    return next(iter(names))


def _output(path: Path | str, names: Collection[str], wanted: str | None) -> str:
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
        lambda batch: model.signatures[settings.signature](**{name: tf.convert_to_tensor(batch)})[output],
        _first_tensorflow_step(model.signatures[settings.signature]),
        model,
    )


def onnx_graph(path: Path, settings: ForeignSettings) -> Graph:
    session = onnx_session(path)
    inputs = {each.name: each for each in session.get_inputs()}
    name = _only_input(path, inputs)
    output = _output(path, [each.name for each in session.get_outputs()], settings.output_name)
    dtype = _ONNX_TYPES.get(inputs[name].type, inputs[name].type.removeprefix("tensor(").rstrip(")"))
    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[name].shape]
    return Graph(
        "ONNX",
        dtype,
        shape,
        lambda batch: session.run([output], {name: batch})[0],
        _first_onnx_step(path, name),
        (name, output),
    )


def callable_graph(model: Callable[..., Any], settings: ForeignSettings) -> Graph:
    """A function gets float32 [N, H, W, 3]. A Keras model may declare another input."""
    inputs = getattr(model, "inputs", None) or ()
    if len(inputs) > 1:
        raise InputError(f"The model must take the image alone, but it has {len(inputs)} inputs.")
    dtype, shape = (
        (inputs[0].dtype.name, list(inputs[0].shape)) if inputs else ("float32", [None, None, None, 3])
    )

    def run(batch: np.ndarray) -> Any:
        found = model(batch)
        return found[_output("The model", found, settings.output_name)] if isinstance(found, dict) else found

    if not (inputs and isinstance(model, keras.Model)):
        return Graph("function", dtype, shape, run)
    traced = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(shape, dtype))
    return Graph("Keras", dtype, shape, run, _first_tensorflow_step(traced))


def _first_onnx_step(path: Path, value: str) -> str | None:
    from onnx import load, numpy_helper

    graph = load(str(path), "protobuf", load_external_data=False).graph
    for node in graph.node:
        if value not in node.input:
            continue
        if node.op_type in _ONLY_MOVES:
            value = node.output[0]
            continue
        for stored in graph.initializer if node.op_type in ("Mul", "Div") else ():
            if stored.name in node.input and not stored.external_data:
                size = np.abs(numpy_helper.to_array(stored)).max()
                if size > _MILD if node.op_type == "Mul" else size < 1 / _MILD:
                    return None
        return _SCALINGS.get(node.op_type)
    return None


def _first_tensorflow_step(function: Any) -> str | None:
    """Follows the first input, into the functions that the graph calls too."""
    graph = function.graph.as_graph_def()
    library = {each.signature.name: each for each in graph.library.function}
    nodes, value = graph.node, function.inputs[0].op.name
    while node := next(
        (each for each in nodes if value in [name.split(":")[0] for name in each.input]), None
    ):
        if node.op.endswith("PartitionedCall"):
            called = library[node.attr["f"].func.name]
            place = [name.split(":")[0] for name in node.input].index(value)
            nodes, value = called.node_def, called.signature.input_arg[place].name
        elif node.op in _ONLY_MOVES:
            value = node.name
        else:
            return _SCALINGS.get(node.op)
    return None
