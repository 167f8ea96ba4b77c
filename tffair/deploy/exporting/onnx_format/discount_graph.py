"""The ONNX file that decides on two embeddings of a trained run with a discount."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from tffair.deploy.exporting.formats import require_close
from tffair.deploy.exporting.onnx_format.describing import save_described
from tffair.deploy.exporting.onnx_format.nodes import (
    IR_VERSION,
    OPSET,
    Value,
    Writer,
    checks_of,
    decisions,
    nan_unless,
)
from tffair.inference.metadata import ExportMetadata
from tffair.matching.discounted import Discounted
from tffair.runtime import open_session

_INPUTS = ("embedding_a", "embedding_b")


def write_pairs(metric: Discounted, metadata: ExportMetadata, two_embeddings: np.ndarray, file: Path) -> None:
    """It is checked against the `metric`."""
    width = metadata["dimensions"]
    write = Writer(OPSET, "tffair")
    one, other = (Value(write, name) for name in _INPUTS)
    checks = [*checks_of(one, [width]), *checks_of(other, [width])]
    score = nan_unless(checks, metric.in_a_graph(one, other, write.ops), "score").reshape(-1)
    score.named("score")
    decisions(score, metadata["threshold"], metric.is_distance).named("decision")

    tensor = helper.make_tensor_value_info
    inputs = [tensor(name, TensorProto.FLOAT, ["N", width]) for name in _INPUTS]
    outputs = [tensor("score", TensorProto.FLOAT, ["N"]), tensor("decision", TensorProto.BOOL, ["N"])]
    graph = helper.make_graph(write.nodes, "tffair", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    save_described(model, metadata, file)

    pair = two_embeddings[:1], two_embeddings[1:]
    (found,) = open_session(file).run(["score"], dict(zip(_INPUTS, pair, strict=True)))
    require_close("score", found, metric.shown(metric.rowwise(*pair)))
