"""Writes an ONNX encoder with its convolutions in 8-bit integers."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import version_converter
from onnxruntime import quantization

from tffair.errors import InputError
from tffair.inference.encoders import RuntimeEncoder
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.onnx_models import QUANTISED, OnnxGraph
from tffair.runtime import open_session

_FIRST_OPSET = 13  # That with a scale for each channel.


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterator[dict[str, np.ndarray]]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def quantised(encoder: RuntimeEncoder, faces: Sequence[np.ndarray], folder: Path) -> ForeignEncoder:
    """A copy of an ONNX `encoder`, which lies in the `folder`. The `faces` set each activation's range."""
    assert isinstance(encoder, ForeignEncoder)
    graph, feed = encoder.graph, encoder.feed
    assert isinstance(graph, OnnxGraph) and feed is not None
    file = folder / "int8.onnx"
    model = onnx.load(graph.file, "protobuf")
    if any(node.op_type.startswith(("QLinear", "DequantizeLinear", "ConvInt")) for node in model.graph.node):
        raise InputError(f"{graph.name} is quantised already. Leave out --int8.")
    batches = ({graph.input: feed([face] * (graph.shape[0] or 1)), **graph.switches} for face in faces)
    # The quantiser logs advice to the root logger, which would print it if it had no handler.
    quiet = logging.NullHandler()
    logging.root.addHandler(quiet)
    try:
        _quantise(model, _Batches(batches), file)
    except Exception as error:  # ONNX's and ONNX Runtime's errors have no base class of their own.
        raise InputError(f"Cannot quantise {graph.name}: {str(error).strip()} Leave out --int8.") from None
    finally:
        logging.root.removeHandler(quiet)
    session = open_session(file, graph.runtime)
    return encoder.with_graph(OnnxGraph(file, session, graph.fetched, graph.runtime))


def _quantise(model: onnx.ModelProto, batches: _Batches, file: Path) -> None:
    if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < _FIRST_OPSET:
        model = version_converter.convert_version(model, _FIRST_OPSET)
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node{number}"
    chosen = [node.name for node in model.graph.node if _is_full_convolution(node)]
    if not chosen:
        raise ValueError("it has no convolution.")
    model.metadata_props.add(key=QUANTISED, value="1")
    with tempfile.TemporaryDirectory(prefix="tffair-") as scratch:
        source = Path(scratch, "encoder.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            file,
            batches,
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=chosen,
            per_channel=True,
            reduce_range=True,  # With 8-bit weights, sums overflow on processors without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False},
        )


def _is_full_convolution(node: Any) -> bool:
    """Quantising the depthwise ones too doubled MobileFaceNet's change, and gained a tenth in speed."""
    return node.op_type == "Conv" and all(each.i == 1 for each in node.attribute if each.name == "group")
