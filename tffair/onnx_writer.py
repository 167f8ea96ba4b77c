"""Writes arithmetic as an ONNX graph, in any opset from 9."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FIRST_OPSET = 9  # The first with the operator Where.
_OPSET = 13  # For a graph that is ours alone.
_IR_VERSION = 7  # The one that came with that opset.

Shape = Sequence[int | str]  # A side that may have any length has a name.


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor in a graph that is being written."""

    writer: "Writer"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.writer("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.writer("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.writer("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.writer("Div", self, other)

    def __matmul__(self, other: Any) -> "Value":
        return self.writer("MatMul", self, other)

    def reshape(self, *shape: int) -> "Value":
        return self.writer("Reshape", self, np.array(shape, np.int64))

    def take(self, places: Any, axis: int) -> "Value":
        return self.writer("Gather", self, np.array(places, np.int64), axis=axis)

    def named(self, name: str) -> None:
        self.writer.nodes.append(helper.make_node("Identity", [self.name], [name]))


class Writer:
    """Calling it adds a node. Inputs other than a `Value` become constants: float32, or int64 as they are."""

    def __init__(self, opset: int = _OPSET, scope: str = "tffair") -> None:
        self.opset = opset
        self._scope = scope
        self.nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        names = [(each if isinstance(each, Value) else self._constant(each)).name for each in inputs]
        output = f"{self._scope}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return Value(self, output)

    def _constant(self, given: Any) -> Value:
        is_whole = isinstance(given, np.ndarray) and given.dtype == np.int64
        array = given if is_whole else np.asarray(given, np.float32)
        return self("Constant", value=numpy_helper.from_array(array))

    def row_sum(self, rows: Value) -> Value:
        if self.opset < 13:  # That one made the axes an input.
            return self("ReduceSum", rows, axes=[1])
        return self("ReduceSum", rows, np.array([1], np.int64))

    def input(self, name: str, shape: Shape, kind: int = TensorProto.FLOAT) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, shape: Shape | None, kind: int = TensorProto.FLOAT) -> None:
        value.named(name)
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def graph(self) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, self._scope, self._inputs, self._outputs)

    def model(self, around: onnx.ModelProto | None = None) -> onnx.ModelProto:
        """If the nodes include another model's, it is written `around` that, and takes over its weights."""
        graph = self.graph()
        if around is None:
            opsets = [helper.make_opsetid("", self.opset)]
            return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        graph.initializer.extend(around.graph.initializer)
        graph.sparse_initializer.extend(around.graph.sparse_initializer)
        around.graph.CopyFrom(graph)
        around.ir_version = max(around.ir_version, _IR_VERSION)
        return around
