"""What each operator becomes. Where one has many modes, ONNX Runtime is asked what the node does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.layers.substitutes import max_pool
from tffair.models.from_onnx import attention, weighted
from tffair.models.from_onnx.nodes import (
    TO_KERAS,
    TO_ONNX,
    Node,
    Unsupported,
    as_held,
    as_in_onnx,
    is_constant,
)
from tffair.stack import keras


def _held_constant(value: np.ndarray, rank: int) -> np.ndarray:
    """A constant that ONNX broadcasts against a value of that rank, with its axes as we hold that value's."""
    return np.array(value, ndmin=4).transpose(TO_KERAS) if rank == 4 else value


def _elementwise(function: Callable[..., tf.Tensor], node: Node) -> Any:
    tensors = [each for each in node.inputs if not is_constant(each)]
    ranks = {len(each.shape) for each in tensors}
    if len(ranks) > 1 or any(np.ndim(each) > max(ranks) for each in node.inputs if is_constant(each)):
        raise Unsupported("it broadcasts between values with different numbers of axes")
    if node.proto.op_type == "Add" and len(tensors) == 2 and tensors[0].shape[1:] == tensors[1].shape[1:]:
        return keras.layers.Add(name=node.name)(tensors)
    constants = [_held_constant(each, max(ranks)) if is_constant(each) else None for each in node.inputs]

    def compute(*given: tf.Tensor) -> tf.Tensor:
        waiting = iter(given)
        return functools.reduce(
            function, [next(waiting) if each is None else tf.cast(each, given[0].dtype) for each in constants]
        )

    return node.apply(compute, *tensors)


def _clip(node: Node) -> Any:
    low = float(node.constant(1, node.get("min", -np.inf)))
    high = float(node.constant(2, node.get("max", np.inf)))
    return node.apply(lambda x: tf.minimum(tf.maximum(x, low), high))


def _hard_sigmoid(x: tf.Tensor, slope: float, level: float) -> tf.Tensor:
    return tf.clip_by_value(slope * x + level, 0, 1)


def _reduce(function: Callable[..., tf.Tensor], node: Node) -> Any:
    given = [2, 3] if node.proto.op_type.startswith("Global") else node.constant(1, node.get("axes", [0]))
    axes = node.axes(given)
    keeps = bool(node.get("keepdims", 1))
    is_maps = len(node.shape()) == 4
    if is_maps and not keeps and sorted(axes) != [1, 2]:
        raise Unsupported("it drops axes other than the height and the width")
    return node.apply(lambda x: function(x, axis=axes, keepdims=keeps))


def _length(x: tf.Tensor, axis: list[int], keepdims: bool) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(x * x, axis, keepdims))


def _normalise(node: Node) -> Any:
    if node.get("p", 2) != 2:
        raise Unsupported("its norm is not the Euclidean one")
    axes = node.axes([node.get("axis", -1)])
    return node.apply(lambda x: tf.math.l2_normalize(x, axes))


def _reshape(node: Node) -> Any:
    shape = node.on_zeros()[0].shape
    if not shape or shape[0] != node.batch:
        raise Unsupported("it moves or drops the batch")
    return node.apply(lambda x: as_held(tf.reshape(as_in_onnx(x), [-1, *shape[1:]])))


def _transpose(node: Node) -> Any:
    order = node.get("perm", [-1])
    if order[1:2] == [0] and len(order) > 2:
        return attention.stack(node, order)
    if order[0] != 0:
        raise Unsupported("it moves the batch")
    if len(order) == 4:
        order = [TO_ONNX[order[axis]] for axis in TO_KERAS]
    return node.apply(lambda x: x if order == sorted(order) else tf.transpose(x, order))


def _pick(node: Node) -> list[Any]:
    """For operators that select or repeat entries along each axis. Their picks are read off a ramp."""
    shape = node.shape()
    picks = []
    run = node.runner()
    for axis in range(1, len(shape)):
        ramp = np.arange(shape[axis], dtype=np.float32).reshape(-1, *[1] * (len(shape) - 1 - axis))
        outputs = run(np.broadcast_to(ramp, shape).copy())
        if any(each.ndim != len(shape) or len(each) != node.batch for each in outputs):
            raise Unsupported("it changes the batch or the number of axes")
        along_axis = (np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in outputs)
        picks.append([each[:, 0].astype(np.int32) for each in along_axis])
    axes = node.axes(range(1, len(shape)))

    def compute(x: tf.Tensor, output: int) -> tf.Tensor:
        for axis, each in zip(axes, picks, strict=True):
            if not np.array_equal(each[output], np.arange(x.shape[axis])):
                x = tf.gather(x, each[output], axis=axis)
        return x

    numbers = range(len(node.proto.output))
    return [node.apply(functools.partial(compute, output=n), suffix=f".{n}") for n in numbers]


def _pad(node: Node) -> Any:
    if node.get("mode", "constant") != "constant":
        return _pick(node)
    rank = len(node.shape())
    given = np.reshape(node.constant(1, node.get("pads")), (2, -1)).T
    pads = np.zeros((rank, 2), int)
    value = float(np.ravel(node.constant(2, node.get("value", 0)))[0])
    pads[node.constant(3, np.arange(rank))] = given
    if pads[0].any() or (pads < 0).any():
        raise Unsupported("it crops, or pads the batch")
    return node.apply(lambda x: tf.pad(x, pads[list(TO_KERAS)] if rank == 4 else pads, constant_values=value))


def _resample(node: Node) -> Any:
    """For operators that are linear along the height and along the width. Stripes reveal both matrices."""
    shape = node.shape()
    run = node.runner()
    if len(shape) != 4 or (whole := run(np.ones(shape, np.float32))[0]).shape[:2] != shape[:2]:
        raise Unsupported("it changes more than the height and the width")

    def matrix(axis: int) -> np.ndarray:
        stripes = np.eye(shape[axis], dtype=np.float32).reshape(shape[axis], -1, *[1] * (3 - axis))
        responses = (run(np.broadcast_to(each, shape).copy())[0][0, 0] for each in stripes)
        return np.array([each.sum(axis=3 - axis, dtype=float) for each in responses]).T

    down, across = (matrix(axis) / whole[0, 0].sum(dtype=float) ** 0.5 for axis in (2, 3))

    def compute(x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(down, x.dtype) @ tf.reshape(x, [-1, shape[2], shape[3] * shape[1]])
        x = tf.reshape(x, [-1, len(down), shape[3], shape[1]])
        return tf.einsum("nhwc,vw->nhvc", x, tf.cast(across, x.dtype))

    return node.apply(compute)


def _pool(node: Node) -> Any:
    size = node.get("kernel_shape")
    strides = node.get("strides", [1, 1])
    if len(size) != 2 or max(node.get("dilations", [1])) > 1:
        raise Unsupported("it is dilated, or not two-dimensional")
    pads = np.array(weighted.paddings(node, size))
    # With ceil_mode, the last window may hang over the end.
    needed = (np.array(node.on_zeros()[0].shape[2:]) - 1) * strides + size
    pads[:, 1] = np.maximum(needed - node.shape()[2:] - pads[:, 0], 0)
    if node.proto.op_type == "AveragePool":
        if pads.any():
            return _resample(node)
        return keras.layers.AveragePooling2D(size, strides, name=node.name)(node.inputs[0])

    def compute(x: tf.Tensor) -> tf.Tensor:
        x = tf.pad(x, [(0, 0), *pads, (0, 0)], constant_values=x.dtype.min) if pads.any() else x
        return max_pool(x, size, strides)

    return node.apply(compute)


def _concat(node: Node) -> Any:
    if any(map(is_constant, node.inputs)):
        raise Unsupported("it joins a constant")
    return keras.layers.Concatenate(node.axes([node.get("axis")])[0], name=node.name)(list(node.inputs))


def _expand(node: Node) -> Any:
    shape = (1, *node.on_zeros()[0].shape[1:])
    ones = _held_constant(np.ones(shape), len(shape))
    return node.apply(lambda x: x * tf.cast(ones, x.dtype))


_BINARY = {
    "Add": tf.add,
    "Sum": tf.add,
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "Div": tf.divide,
    "Pow": tf.pow,
    "Min": tf.minimum,
    "Max": tf.maximum,
}
_UNARY = {
    "Relu": tf.nn.relu,
    "Sigmoid": tf.sigmoid,
    "Tanh": tf.tanh,
    "Exp": tf.exp,
    "Erf": tf.math.erf,
    "Sqrt": tf.sqrt,
    "Neg": tf.negative,
    "Abs": tf.abs,
    "Reciprocal": tf.math.reciprocal,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
}
_REDUCTIONS = {
    "GlobalAveragePool": tf.reduce_mean,
    "GlobalMaxPool": tf.reduce_max,
    "ReduceMean": tf.reduce_mean,
    "ReduceSum": tf.reduce_sum,
    "ReduceL2": _length,
}

# Conv is not among them, since a method may replace it. The attributes' defaults are the ONNX standard's.
OPERATORS: dict[str, Callable[[Node], Any]] = {
    **{name: functools.partial(_elementwise, function) for name, function in _BINARY.items()},
    **{name: functools.partial(Node.apply, function=function) for name, function in _UNARY.items()},
    **{name: functools.partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    **dict.fromkeys(["Identity", "Dropout", "Cast"], lambda node: node.inputs[0]),
    **dict.fromkeys(["Flatten", "Reshape", "Squeeze", "Unsqueeze"], _reshape),
    **dict.fromkeys(["Slice", "Split", "Gather"], _pick),
    **dict.fromkeys(["Resize", "Upsample"], _resample),
    **dict.fromkeys(["MaxPool", "AveragePool"], _pool),
    "Gemm": weighted.dense,
    "MatMul": attention.matmul,
    "Softmax": attention.softmax,
    "LayerNormalization": weighted.layer_norm,
    "Gelu": lambda node: node.apply(lambda x: tf.nn.gelu(x, node.get("approximate") == "tanh")),
    "BatchNormalization": weighted.batch_norm,
    "PRelu": weighted.prelu,
    "LeakyRelu": lambda node: keras.layers.LeakyReLU(node.get("alpha", 0.01), name=node.name)(node.inputs[0]),
    "HardSigmoid": lambda node: node.apply(
        functools.partial(_hard_sigmoid, slope=node.get("alpha", 0.2), level=node.get("beta", 0.5))
    ),
    "Clip": _clip,
    "LpNormalization": _normalise,
    "Transpose": _transpose,
    "Pad": _pad,
    "Concat": _concat,
    "Expand": _expand,
    "Shape": Node.on_zeros,
}
