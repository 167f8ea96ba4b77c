"""Writes arithmetic as ONNX nodes, in any opset from 9, and the checks that give NaN for wrong input."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from tffair.inference import input_checks
from tffair.inference.onnx_models import UNCHECKED
from tffair.matching.remedies.base import Ops

FIRST_OPSET = 9  # The first with the operator Where.
OPSET = 13  # For a graph that is ours alone.
IR_VERSION = 7  # The one that came with that opset.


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

    def __init__(self, opset: int, scope: str) -> None:
        self.opset = opset
        self._scope = scope
        self.nodes: list[NodeProto] = []

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        names = [(each if isinstance(each, Value) else self._constant(each)).name for each in inputs]
        output = f"{self._scope}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return Value(self, output)

    def _constant(self, given: Any) -> Value:
        is_whole = isinstance(given, np.ndarray) and given.dtype == np.int64
        return self(
            "Constant", value=numpy_helper.from_array(given if is_whole else np.asarray(given, np.float32))
        )

    def row_sum(self, rows: Value) -> Value:
        return (
            self("ReduceSum", rows, axes=[1])
            if self.opset < 13
            else self("ReduceSum", rows, np.array([1], np.int64))
        )

    @property
    def ops(self) -> Ops:
        exp, sqrt, maximum, minimum = (
            functools.partial(self, kind) for kind in ("Exp", "Sqrt", "Max", "Min")
        )
        return Ops(exp, sqrt, maximum, minimum, self.row_sum, lambda parts: self("Concat", *parts, axis=1))


def decisions(scores: Value, threshold: float, is_distance: bool = False) -> Value:
    """A score at the `threshold` matches, and NaN does not. Early opsets compare only strictly."""
    just_past = np.nextafter(np.float32(threshold), np.float32(np.inf if is_distance else -np.inf))
    return scores.writer("Less" if is_distance else "Greater", scores, just_past)


def checks_of(faces: Value, shape: Sequence[int]) -> list[Value]:
    """`shape` is that of one face: [3, H, W] for an image, and [D] for an embedding."""
    ops = faces.writer.ops
    if len(shape) == 1:
        return input_checks.of_embeddings(faces, ops)
    return input_checks.of_floats(
        faces, (shape[1], shape[2]), ops, lambda rows, width: rows.reshape(-1, width)
    )


def nan_unless(checks: Sequence[Value], rows: Value, name: str) -> Value:
    """The `rows` of the output `name`. They stay in the graph as they were too, for fine-tuning."""
    write = rows.writer
    rows.named(UNCHECKED + name)
    passes = functools.reduce(
        functools.partial(write, "And"), (write("Greater", each, 0.0) for each in checks)
    )
    return write("Where", passes, Value(write, UNCHECKED + name), np.nan)
