"""A debias run as one ONNX file: from images if the encoder is in ONNX too, and otherwise from embeddings."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, version_converter
from PIL import Image

from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person
from tffair.errors import InputError
from tffair.serving.agreement import require_close
from tffair.serving.metadata import ExportMetadata
from tffair.serving.onnx_files import save_described
from tffair.serving.remedied.onnx_nodes import FIRST_OPSET, Value, Writer
from tffair.serving.remedied.run import DebiasRun
from tffair.serving.remedied.served import OnnxExport

if TYPE_CHECKING:
    from tffair.data.pipeline.feed import Feed
    from tffair.serving.foreign import ForeignEncoder

_OPSET, _IR_VERSION = 13, 7
_INNER = "encoder/"
_tensor = helper.make_tensor_value_info


def _opset(model: onnx.ModelProto) -> int:
    return next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))


def _load(path: Path) -> onnx.ModelProto:
    """The encoder, with names that cannot clash with ours."""
    model = onnx.load(path)
    if _opset(model) < FIRST_OPSET:
        try:
            model = version_converter.convert_version(model, FIRST_OPSET)
        except (RuntimeError, version_converter.ConvertError) as error:
            raise InputError(
                f"{path} has an opset below {FIRST_OPSET}, and cannot be converted: {error}"
            ) from None
    compose.add_prefix_graph(model.graph, _INNER, inplace=True)
    return model


def _fed(images: Value, feed: "Feed") -> Value:
    """What `Feed` does, from images in insightface's convention."""
    write, (height, width) = images.writer, feed.size
    pixels = images * 127.5 + 127.5
    if feed.is_bgr:
        pixels = pixels.take([2, 1, 0], axis=1)
    if feed.dtype == "uint8":
        pixels = write("Floor", write.ops.clip(pixels, 0, 255) + 0.5)
    elif feed.standardise:
        rows, count = write("Flatten", pixels), 3 * height * width
        rows = rows - write.row_sum(rows) / count
        deviation = write("Max", write("Sqrt", write.row_sum(rows * rows) / count), feed.least_deviation)
        pixels = (rows / deviation).reshape(-1, 3, height, width)
    else:
        mean, std = (np.array(each, np.float32).reshape(-1, 1, 1) for each in (feed.mean, feed.std))
        pixels = (pixels - mean) / std
    if not feed.channels_first:
        pixels = write("Transpose", pixels, perm=[0, 2, 3, 1])
    return pixels


def _encoded(images: Value, encoder: "ForeignEncoder", inner: onnx.GraphProto, width: int) -> Value:
    """Embeddings [N, `width`]. An encoder with a fixed batch size gets an image at a time."""
    write, feed, copies = images.writer, encoder.feed, encoder.graph.shape[0]
    assert feed is not None
    own_width = width // 2 if encoder.mirror == "concat" else width

    def run(batch: Value) -> Value:
        into, out_of = (_INNER + name for name in encoder.graph.parts)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(feed.dtype))
        batch.writer("Cast", _fed(batch, feed), to=kind).named(into)
        batch.writer.nodes.extend(inner.node)
        return batch.writer("Cast", Value(batch.writer, out_of), to=TensorProto.FLOAT).reshape(-1, own_width)

    if encoder.mirror != "none":  # Each image is followed by its mirror image.
        mirrored = images.take(range(feed.size[1])[::-1], axis=3)
        images = write("Concat", images, mirrored, axis=1).reshape(-1, 3, *feed.size)
    if copies:
        step = Writer(write.opset, "step")
        batch = step("Concat", *[Value(step, "one").reshape(1, 3, *feed.size)] * copies, axis=0)
        run(batch).take(0, axis=0).named("its")
        ends = (
            [_tensor("one", TensorProto.FLOAT, [3, *feed.size])],
            [_tensor("its", TensorProto.FLOAT, [own_width])],
        )
        views = write("Scan", images, body=helper.make_graph(step.nodes, "step", *ends), num_scan_inputs=1)
    else:
        views = run(images)
    if encoder.mirror == "concat":
        return views.reshape(-1, width) / 2**0.5
    if encoder.mirror == "sum":
        both = views.reshape(-1, 2, width)
        return (both.take(0, axis=1) + both.take(1, axis=1)) / 2
    return views


def write_onnx(run: DebiasRun, metadata: ExportMetadata, file: Path) -> ExportMetadata:
    """Returns the `metadata` as the file holds it. The file is checked against the run."""
    width, encoder = metadata["remedy"]["dimensions"], None
    if metadata["remedy"]["takes"] == "images":
        from tffair.serving.foreign import ForeignEncoder  # Only images need TensorFlow.

        encoder = run.encoder
        assert (
            isinstance(encoder, ForeignEncoder) and encoder.feed is not None and run.encoder_path is not None
        )
        model, size = _load(run.encoder_path), encoder.feed.size
        write, metadata = Writer(_opset(model), "tffair"), {**metadata, "height": size[0], "width": size[1]}
        inputs = [_tensor("image", TensorProto.FLOAT, ["N", 3, *size])]
        embeddings = _encoded(Value(write, "image"), encoder, model.graph, width)
    else:
        model = helper.make_model(
            onnx.GraphProto(), opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )
        write, inputs = Writer(_OPSET, "tffair"), [_tensor("embedding", TensorProto.FLOAT, ["N", width])]
        embeddings = Value(write, "embedding")
    one_hot = None
    if run.told:  # The last row is for -1.
        inputs.append(_tensor("group", TensorProto.INT64, ["N"]))
        one_hot = write("Gather", np.eye(len(run.told) + 1, len(run.told)), Value(write, "group"))
    probe, gallery = run.remedy.faces(embeddings, one_hot, write.ops).sides(write.ops)
    score = (probe @ gallery.take(0, axis=0).reshape(-1, 1)).reshape(-1)
    decision = write("Greater", score, np.nextafter(np.float32(metadata["threshold"]), np.float32(-np.inf)))
    outputs = []
    for name, value in {"probe": probe, "gallery": gallery, "score": score, "decision": decision}.items():
        value.named(name)
        shape: list[str | int] = ["N"] if name in ("score", "decision") else ["N", metadata["dimensions"]]
        outputs.append(_tensor(name, TensorProto.BOOL if name == "decision" else TensorProto.FLOAT, shape))
    graph = helper.make_graph(
        write.nodes,
        "tffair",
        inputs,
        outputs,
        model.graph.initializer,
        sparse_initializer=model.graph.sparse_initializer,
    )
    model.graph.CopyFrom(graph)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    save_described(model, metadata, file)
    _check(run, file)
    return metadata


def _check(run: DebiasRun, file: Path) -> None:
    served, groups = OnnxExport.open(file), run.told[:2] or None
    assert served is not None
    if not served.takes_images:
        found, expected = (each.of_embeddings(run.sample_embeddings(), groups) for each in (served, run))
    else:
        rng, side = np.random.default_rng(0), max(served.metadata["height"], served.metadata["width"])
        with tempfile.TemporaryDirectory() as folder:
            files = [str(Path(folder, f"{n}.png")) for n in range(2)]
            for name, pixels in zip(files, draw_photos(draw_person(0, 1.0, 2, rng), side, rng), strict=True):
                Image.fromarray(pixels).save(name)
            found, expected = (each.embed(files, groups) for each in (served, run))
    require_close("output", found, expected)
