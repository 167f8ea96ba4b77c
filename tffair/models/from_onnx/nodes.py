"""A node of an ONNX graph with its inputs, and the layers that stand for nodes without weights.

A value with four axes is [N, C, H, W] in ONNX, and is held as [N, H, W, C] here.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from onnx import helper, numpy_helper

from tffair.stack import keras

TO_KERAS = (0, 2, 3, 1)
TO_ONNX = (0, 3, 1, 2)


class Unsupported(Exception):
    """Says which use of an operator cannot be converted."""


class Function(keras.layers.Layer):
    def __init__(self, function: Callable[..., tf.Tensor], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._function = function

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return self._function(*tf.nest.flatten(inputs))


def as_in_onnx(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, TO_ONNX) if x.shape.rank == 4 else x


def as_held(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, TO_KERAS) if x.shape.rank == 4 else x


def is_constant(value: Any) -> bool:
    return value is None or isinstance(value, np.ndarray)


@dataclasses.dataclass(frozen=True)
class Node:
    """An input is a Keras tensor, a constant, or None if it is left out. `name` is for the layers."""

    proto: onnx.NodeProto
    inputs: Sequence[Any]
    name: str
    model: onnx.ModelProto
    batch: int

    @property
    def opset(self) -> int:
        return next(each.version for each in self.model.opset_import if each.domain in ("", "ai.onnx"))

    def get(self, attribute: str, default: Any = None) -> Any:
        given = {each.name: each for each in self.proto.attribute}
        found = helper.get_attribute_value(given[attribute]) if attribute in given else default
        return found.decode() if isinstance(found, bytes) else found

    def constant(self, place: int, default: Any = None) -> Any:
        value = self.inputs[place] if place < len(self.inputs) else None
        if not is_constant(value):
            raise Unsupported(f"its input {place + 1} is computed from the image")
        return default if value is None else value

    def shape(self, place: int = 0) -> tuple[int, ...]:
        """The shape of a tensor among the inputs, as ONNX has it."""
        shape = (self.batch, *self.inputs[place].shape[1:])
        return tuple(shape[axis] for axis in TO_ONNX) if len(shape) == 4 else shape

    def axes(self, axes: Sequence[int]) -> list[int]:
        """Where these axes of the first input are held."""
        rank = len(self.inputs[0].shape)
        if any(axis % rank == 0 for axis in axes):
            raise Unsupported("it works along the batch")
        return [TO_ONNX[axis] if rank == 4 else axis % rank for axis in axes]

    def apply(
        self, function: Callable[..., tf.Tensor], *tensors: Any, suffix: str = "", **kwargs: Any
    ) -> Any:
        """On the first input, unless other `tensors` are given."""
        return Function(function, name=self.name + suffix, **kwargs)(list(tensors or self.inputs[:1]))

    def runner(self) -> Callable[..., list[np.ndarray]]:
        """The node in ONNX Runtime. It takes a float32 array for each input that is not a constant."""
        inputs = zip(self.proto.input, self.inputs, strict=True)
        given = {name: value for name, value in inputs if value is not None}
        free = [name for name, value in given.items() if not is_constant(value)]
        graph = helper.make_graph(
            [self.proto],
            "node",
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in free],
            [onnx.ValueInfoProto(name=name) for name in self.proto.output],
            [numpy_helper.from_array(value, name) for name, value in given.items() if name not in free],
        )
        model = helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4)
        )
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Fatal errors only.
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return lambda *arrays: session.run(None, dict(zip(free, arrays, strict=True)))

    def on_zeros(self) -> list[np.ndarray]:
        """Its outputs, which are right if they depend on nothing but constants and shapes."""
        free = {
            self.proto.input[n]: self.shape(n) for n, each in enumerate(self.inputs) if not is_constant(each)
        }
        return self.runner()(*(np.zeros(shape, np.float32) for shape in free.values()))
