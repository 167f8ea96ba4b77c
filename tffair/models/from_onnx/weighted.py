"""The operators with weights that train."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tffair.layers.activation import PReLU
from tffair.layers.affine import Bias
from tffair.layers.normalisation import BatchNorm
from tffair.layers.substitutes import GroupedConv2D
from tffair.models.backbones import Hooks
from tffair.models.from_onnx.nodes import Node, Unsupported, as_held, as_in_onnx
from tffair.stack import keras


def _holding(output: Any, **weights: np.ndarray) -> Any:
    """Sets these weights of the layer that gave the `output`."""
    for name, values in weights.items():
        weight = getattr(output._keras_history.layer, name)
        weight.assign(np.reshape(values, weight.shape).astype(np.float32))
    return output


def _biased(x: Any, bias: np.ndarray | None, node: Node) -> Any:
    return x if bias is None else _holding(Bias(name=f"{node.name}.bias")(x), bias=bias)


def paddings(node: Node, spans: Any) -> list[tuple[int, int]]:
    """Before and after each side, for a window that `spans` that many pixels."""
    mode = node.get("auto_pad", "NOTSET")
    pads = node.get("pads", [0] * 4)
    if not mode.startswith("SAME"):
        return list(zip(pads[:2], pads[2:], strict=True))
    sides = np.array(node.shape()[2:])
    strides = np.array(node.get("strides", [1, 1]))
    totals = np.maximum((sides - 1) // strides * strides + spans - sides, 0).tolist()
    halves = [(total // 2, total - total // 2) for total in totals]
    return halves if mode == "SAME_UPPER" else [(larger, smaller) for smaller, larger in halves]


def convolution(node: Node, hooks: Hooks, block: int) -> Any:
    x = node.inputs[0]
    kernel = node.constant(1)
    groups = node.get("group", 1)
    if kernel.ndim != 4:
        raise Unsupported("it is not two-dimensional")
    filters, _, *size = kernel.shape
    strides = node.get("strides", [1, 1])
    dilations = node.get("dilations", [1, 1])
    pads = paddings(node, (np.array(size) - 1) * dilations + 1)
    is_usual = size in ([1, 1], [3, 3]) and pads == [(size[0] // 2,) * 2] * 2 and dilations == [1, 1]
    if groups == 1 and is_usual and strides[0] == strides[1] and x.shape[1] > 1:
        x = hooks.conv(block, x, filters, node.name, strides[0], size[0])
    else:
        if np.any(pads):
            x = keras.layers.ZeroPadding2D(pads, name=f"{node.name}.pad")(x)
        if size == [1, 1] and strides != [1, 1]:  # oneDNN can crash in a strided 1x1 convolution's gradient.
            x = keras.layers.AveragePooling2D(1, strides, name=f"{node.name}.subsample")(x)
            strides = [1, 1]
        if (max(strides) > 1 and max(dilations) > 1) or (groups > 1 and strides[0] != strides[1]):
            raise Unsupported(f"it has the strides {strides}, the dilations {dilations} and {groups} groups")
        if groups == 1:
            x = keras.layers.Conv2D(
                filters, size, strides, dilation_rate=dilations, use_bias=False, name=node.name
            )(x)
        else:
            x = GroupedConv2D(filters, groups, size, strides[0], dilations, name=node.name)(x)
    return _biased(_holding(x, kernel=kernel.transpose(2, 3, 1, 0)), node.constant(2), node)


def _along_the_last_axis(node: Node, connect: Callable[[Any], Any]) -> Any:
    """Layers work along the last axis as it is held, which for four axes is not ONNX's last."""
    if len(node.shape()) != 4:
        return connect(node.inputs[0])
    return node.apply(as_held, connect(node.apply(as_in_onnx, suffix=".in")), suffix=".out")


def dense(node: Node) -> Any:
    kernel, bias = node.constant(1), node.constant(2)
    if kernel.ndim != 2 or node.get("transA"):
        raise Unsupported("it does not multiply each image's row by a constant matrix")
    kernel = (kernel.T if node.get("transB") else kernel) * node.get("alpha", 1)
    units = kernel.shape[1]
    if bias is not None:
        bias = np.broadcast_to(bias.ravel(), units) * node.get("beta", 1)

    def connect(x: Any) -> Any:
        layer = keras.layers.Dense(units, use_bias=False, name=node.name)
        return _biased(_holding(layer(x), kernel=kernel), bias, node)

    return _along_the_last_axis(node, connect)


def layer_norm(node: Node) -> Any:
    shape = node.shape()
    if node.get("axis", -1) % len(shape) != len(shape) - 1:
        raise Unsupported("it works along more than the last axis")
    epsilon = node.get("epsilon", 1e-5)
    gamma, beta = (np.broadcast_to(np.ravel(node.constant(place, 0)), shape[-1]) for place in (1, 2))

    def connect(x: Any) -> Any:
        layer = keras.layers.LayerNormalization(epsilon=epsilon, name=node.name)
        return _holding(layer(x), gamma=gamma, beta=beta)

    return _along_the_last_axis(node, connect)


def batch_norm(node: Node) -> Any:
    if len(node.shape()) not in (2, 4):
        raise Unsupported(f"its input has {len(node.shape())} axes")
    names = ("gamma", "beta", "moving_mean", "moving_variance")
    values = {name: node.constant(place) for place, name in enumerate(names, start=1)}
    return _holding(BatchNorm(epsilon=node.get("epsilon", 1e-5), name=node.name)(node.inputs[0]), **values)


def prelu(node: Node) -> Any:
    x = node.inputs[0]
    slope = node.constant(1)
    if slope.size not in (1, x.shape[-1]):
        raise Unsupported("it needs one slope, or one for each channel")
    layer = PReLU(shared_axes=list(range(1, len(x.shape) - 1)) or None, name=node.name)
    return _holding(layer(x), alpha=np.broadcast_to(slope.ravel(), x.shape[-1]))
