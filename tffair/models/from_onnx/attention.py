"""The operators that attention needs: products of two tensors, softmax, and the split into q, k and v."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.models.from_onnx import weighted
from tffair.models.from_onnx.nodes import Node, Unsupported, as_held, as_in_onnx, is_constant

_SELECTIONS = ("Gather", "Squeeze")


@dataclasses.dataclass(frozen=True)
class Stack:
    """Tensors that a transposition has stacked in front of the batch, to be taken apart next."""

    parts: list[Any]


def matmul(node: Node) -> Any:
    first, second = node.inputs
    if is_constant(second):
        return weighted.dense(node)
    if is_constant(first) or len(first.shape) != len(second.shape) or len(first.shape) < 3:
        raise Unsupported("it does not multiply two matrices of the same image")
    return node.apply(lambda one, other: as_held(as_in_onnx(one) @ as_in_onnx(other)), first, second)


def softmax(node: Node) -> Any:
    """Before opset 13 it worked along all the axes from the given one."""
    rank = len(node.shape())
    axis = node.get("axis", -1 if node.opset >= 13 else 1) % rank
    axes = node.axes([axis] if node.opset >= 13 else range(axis, rank))
    return node.apply(lambda x: tf.exp(x - tf.reduce_logsumexp(x, axes, keepdims=True)))


def stack(node: Node, order: list[int]) -> Stack:
    """For a transposition whose `order` puts the batch second."""

    def part(index: int) -> Any:
        return node.apply(lambda x: as_held(tf.transpose(as_in_onnx(x), order)[index]), suffix=f".{index}")

    return Stack([part(index) for index in range(node.shape()[order[0]])])


def unstack(node: Node) -> list[Any]:
    """ONNX Runtime is asked which parts the node picks, by running it on their numbers."""
    kind = node.proto.op_type
    if kind not in (*_SELECTIONS, "Split", "Slice") or not all(map(is_constant, node.inputs[1:])):
        raise Unsupported("its input has the batch on its second axis")
    parts = node.inputs[0].parts
    shape = (len(parts), *dataclasses.replace(node, inputs=parts).shape())
    numbers = np.arange(len(parts), dtype=np.float32).reshape(-1, *[1] * (len(shape) - 1))
    outputs = node.runner()(np.broadcast_to(numbers, shape).copy())

    def picked(output: np.ndarray) -> Any:
        if output.shape == shape[1:] and kind in _SELECTIONS and np.ptp(output) == 0:
            return parts[int(output.flat[0])]
        if output.shape[1:] == shape[1:] and len(output) < len(parts):
            return Stack([parts[int(each.flat[0])] for each in output])
        raise Unsupported("it does not pick along the axis in front of the batch")

    return [picked(output) for output in outputs]
