"""A trained encoder as an ONNX graph, with the onnx extra."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path

import onnx
import tensorflow as tf
import tf2onnx
from onnx import helper

from tffair import formats, storage
from tffair.deploy.exporting.formats import Exported, ExportRequest, require_close
from tffair.deploy.exporting.onnx_format.graphs import (
    checks_of,
    nan_unless,
    read_back,
    save_described,
    write_pairs,
)
from tffair.deploy.exporting.onnx_format.writing import place
from tffair.deploy.exporting.server_format import what_it_takes
from tffair.errors import InputError, TffairError
from tffair.inference.feeding import MIDDLE_GREY
from tffair.inference.metadata import CARD, METADATA, ExportMetadata
from tffair.matching.discounted import Discounted
from tffair.models.encoder import Encoder
from tffair.models.preprocessing import GREY_SCALE
from tffair.onnx_writer import Value, Writer
from tffair.tf32 import without_tf32
from tffair.training.exporting.folding import fold
from tffair.training.exporting.saved_model.encoder_graph import describe
from tffair.training.exporting.trained import EncoderToExport

_OPSET = 15  # tf2onnx's default.


@without_tf32()
def write_onnx(request: ExportRequest) -> Exported:
    trained = EncoderToExport.of(request)
    write_card = functools.partial(trained.write_card, is_onnx=True)
    return place(request.out, lambda file, beside: write_encoder(trained, file, beside["verify"]), write_card)


@without_tf32()
def write_for_server(request: ExportRequest, folder: Path) -> None:
    trained = EncoderToExport.of(request)
    metadata = write_encoder(trained, folder / "model.onnx")
    if "height" not in metadata or "threshold" not in metadata:
        raise InputError(
            f"A server needs a model that takes images and has a threshold, unlike {request.run}."
        )
    storage.write_json(folder / METADATA, formats.EXPORT, metadata)
    trained.write_card(folder / CARD, metadata, is_onnx=True, served=what_it_takes(request))


def write_encoder(trained: EncoderToExport, file: Path, of_pairs: Path | None = None) -> ExportMetadata:
    """Checks the file against the run, and returns the metadata that it holds.

    If the run has a discount, the file `of_pairs` decides on two embeddings.
    """
    sample = trained.checked_sample()
    expected = sample.expected["serving_default"]["embedding"]
    metadata = describe(trained.encoder, trained.mirror, trained.origin, expected.shape[1])
    fold(trained.encoder)
    model = convert(trained.encoder, trained.mirror)
    _refuse_wrong_input(model.graph)
    save_described(model, metadata, file)
    written = read_back(file, metadata)
    require_close("output", sample.rows_of(written), expected)
    if of_pairs is not None and isinstance(written.metric, Discounted):
        write_pairs(written.metric, metadata, expected, of_pairs)
    return metadata


def convert(encoder: Encoder, mirror: str) -> onnx.ModelProto:
    """From `image`, in insightface's convention, or from `features`, to `embedding`."""
    settings = encoder.settings
    if settings.takes_images:
        spec = tf.TensorSpec([None, 3, *settings.input_size], name="image")
    else:
        spec = tf.TensorSpec([None, settings.embedding_size], name="features")

    def embed(inputs: tf.Tensor) -> tf.Tensor:
        return encoder.fused(from_insightface(inputs) if settings.takes_images else inputs, mirror)

    return convert_function(embed, spec)


def from_insightface(images: tf.Tensor) -> tf.Tensor:
    """From its layout and scaling to an `Encoder`'s."""
    return tf.transpose(images * (MIDDLE_GREY / GREY_SCALE), [0, 2, 3, 1])


def convert_function(embed: Callable[[tf.Tensor], tf.Tensor], spec: tf.TensorSpec) -> onnx.ModelProto:
    named = tf.function(lambda inputs: {"embedding": embed(inputs)}, autograph=False)
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # It logs every rewrite that does not apply.
    model, _ = tf2onnx.convert.from_function(named, [spec], opset=_OPSET)
    if unknown := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise TffairError(
            f"ONNX has no operator for the encoder's {', '.join(unknown)}. Export a SavedModel."
        )
    _fuse_prelus(model.graph)
    for number, node in enumerate(model.graph.node):
        # From names that begin with Sub and Mul, insightface would conclude that the graph scales its input.
        node.name = f"node{number}"
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "N"
    return model


def _refuse_wrong_input(graph: onnx.GraphProto) -> None:
    (given,) = graph.input
    (output,) = graph.output
    write = Writer(_OPSET, "tffair")
    embedding = Value(write, "tffair/network")
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [embedding.name if name == output.name else name for name in names]
    shape = [each.dim_value for each in given.type.tensor_type.shape.dim[1:]]
    nan_unless(checks_of(Value(write, given.name), shape), embedding, output.name).named(output.name)
    graph.node.extend(write.nodes)


def _fuse_prelus(graph: onnx.GraphProto) -> None:
    """Turns each max(x, slopes * x) into one operator. They are equal if no slope is above 1."""
    constants = {each.name: each for each in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}
    for node in [node for node in graph.node if node.op_type == "Max" and len(node.input) == 2]:
        maps = node.input[0]
        product = makers.get(node.input[1])
        if product is None or product.op_type != "Mul" or maps not in product.input:
            continue
        slopes = product.input[product.input[0] == maps]
        if slopes in constants and onnx.numpy_helper.to_array(constants[slopes]).max() <= 1:
            node.CopyFrom(helper.make_node("PRelu", [maps, slopes], node.output))
            if not any(product.output[0] in other.input for other in graph.node):
                graph.node.remove(product)
