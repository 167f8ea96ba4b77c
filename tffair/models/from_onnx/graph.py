"""Walks an ONNX graph, and connects a layer or two for each node."""

import collections
from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf
from onnx import numpy_helper

from tffair.inference.feeding import Feed
from tffair.models.backbones import Hooks
from tffair.models.from_onnx import attention, untrainable, weighted
from tffair.models.from_onnx.nodes import Function, Node, Unsupported, as_held, as_in_onnx, is_constant
from tffair.models.from_onnx.operators import OPERATORS
from tffair.models.preprocessing import fed

_ENDS_OF_A_STAGE = ("Add", "Relu", "PRelu", "LeakyRelu", "Clip", "HardSwish")


class OnnxNetwork:
    """The part of the `file` between an input and an output. `feed` prepares that input."""

    def __init__(self, file: Path, feed: Feed, input_name: str, output_name: str) -> None:
        self._file = file
        self._feed = feed
        self._input = input_name
        self._output = output_name
        self._model = onnx.load(file, "protobuf")
        needed = {self._output}
        self._nodes = list[onnx.NodeProto]()
        for node in reversed(self._model.graph.node):
            if needed.intersection(node.output):
                self._nodes.insert(0, node)
                needed.update(node.input)
        # A last Squeeze would drop a batch of one, and the embedding is flattened anyway.
        while self._nodes and self._nodes[-1].op_type == "Squeeze":
            self._output = self._nodes.pop().input[0]
        declared = next(each for each in self._model.graph.input if each.name == self._input)
        self._batch = max(declared.type.tensor_type.shape.dim[0].dim_value, 1)
        self._refuse_unknown_operators()

    def _refuse_unknown_operators(self) -> None:
        """Any operator may work on constants, since ONNX Runtime computes those."""
        varying = {self._input}
        unknown = set()
        for node in self._nodes:
            if node.op_type != "Shape" and varying.intersection(node.input):
                varying.update(node.output)
                if node.domain not in ("", "ai.onnx") or node.op_type not in (*OPERATORS, "Conv"):
                    unknown.add(node.op_type)
        if unknown:
            names = ", ".join(sorted(unknown))
            raise untrainable(self._file, f"tffair does not convert its operators {names}")

    def connect(self, images: tf.Tensor, hooks: Hooks) -> tf.Tensor:
        """From scaled images to embeddings [B, D]. The layers start with the file's weights."""
        values: dict[str, Any] = {
            each.name: numpy_helper.to_array(each) for each in self._model.graph.initializer
        }
        values[self._input] = Function(
            lambda x: as_held(tf.cast(fed(x, self._feed), tf.float32)), name="feed", dtype="float32"
        )([images])
        waiting = collections.Counter(name for node in self._nodes for name in node.input)
        counts = collections.Counter[str]()
        live = {self._input}
        side = None
        stage = 0
        convolutions = 0
        for proto in self._nodes:
            counts[kind := proto.op_type] += 1
            inputs = [values[name] if name else None for name in proto.input]
            node = Node(proto, inputs, f"{kind.lower()}{counts[kind]}", self._model, self._batch)
            outputs = self._converted(node, hooks, block=convolutions // 2)  # An IResNet's block has two.
            values.update(zip(proto.output, outputs, strict=False))
            waiting.subtract(proto.input)
            live.update(name for name in proto.output if not is_constant(values.get(name)))
            live = {name for name in live if waiting[name] > 0}
            convolutions += kind == "Conv"
            # A stage begins where the maps have a new size, and nothing else is carried along.
            is_end = kind in _ENDS_OF_A_STAGE and counts["Conv"] and live == {proto.output[0]}
            if is_end and len(outputs[0].shape) == 4 and outputs[0].shape[1] != side:
                side = outputs[0].shape[1]
                stage += 1
                convolutions = 0
                values[proto.output[0]] = hooks.after(f"layer.{stage}", outputs[0])
        output = values[self._output]
        if isinstance(output, attention.Stack):
            raise untrainable(self._file, "its output does not begin with the batch")
        return Function(
            lambda x: tf.reshape(as_in_onnx(x), [-1, x.shape[1:].num_elements()]), name="embedding"
        )([output])

    def _converted(self, node: Node, hooks: Hooks, block: int) -> list[Any]:
        kind = node.proto.op_type
        try:
            if all(map(is_constant, node.inputs)):
                return node.on_zeros()
            if any(isinstance(each, attention.Stack) for each in node.inputs):
                return attention.unstack(node)
            found = weighted.convolution(node, hooks, block) if kind == "Conv" else OPERATORS[kind](node)
        except Unsupported as error:
            name = node.proto.name or node.proto.output[0]
            raise untrainable(self._file, f"of its {kind} node {name!r}: {error}") from None
        return found if isinstance(found, list) else [found]
