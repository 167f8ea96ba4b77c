"""Writes small ONNX encoders with random weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """Calling it adds a node, and returns its output. Arrays among the inputs become weights."""

    def __init__(self, side=20, batch="N", opset=13):
        self.shape, self.opset, self.rng = [batch, 3, side, side], opset, np.random.default_rng(0)
        self.nodes, self.weights = [], []

    def __call__(self, kind, *inputs, **attributes):
        names = []
        for each in inputs:
            if not isinstance(each, str):
                each = np.asarray(each)
                each = each.astype(np.int64 if each.dtype.kind == "i" else np.float32)
                self.weights.append(numpy_helper.from_array(each, f"w{len(self.weights)}"))
                each = self.weights[-1].name
            names.append(each)
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def random(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def conv(self, x, inputs, outputs, size=3, stride=1, group=1, **more):
        more = more or {"pads": [size // 2] * 4}
        kernel = self.random(outputs, inputs // group, size, size)
        return self("Conv", x, kernel, 0.1 * self.random(outputs), strides=[stride] * 2, group=group, **more)

    def norm(self, x, size):
        scale, variance = self.rng.uniform(0.5, 1.5, (2, size))
        return self("BatchNormalization", x, scale, *0.1 * self.random(2, size), variance, epsilon=2e-5)

    def prelu(self, x, size):
        return self("PRelu", x, self.rng.uniform(0, 0.5, (size, 1, 1)))

    def dense(self, x, inputs, outputs=16):
        return self(
            "Gemm", self("Flatten", x), self.random(outputs, inputs), self.random(outputs) / 9, transB=1
        )

    def save(self, file):
        ends = [("image", self.shape), (self.nodes[-1].output[0], None)]
        first, last = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s)] for name, s in ends)
        graph = helper.make_graph(self.nodes, "encoder", first, last, self.weights)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8), file
        )
        return file


def iresnet(g):
    x = g.prelu(g.conv("image", 3, 8), 8)
    for _ in range(2):
        y = g.conv(g.prelu(g.conv(g.norm(x, 8), 8, 8), 8), 8, 8, stride=2)
        x = g("Add", y, g.conv(x, 8, 8, 1, stride=2))
    g.norm(g.dense(g.norm(x, 8), 200), 16)
    return g
