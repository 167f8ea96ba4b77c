"""A debias run as ONNX files: from images if the encoder is in ONNX too, and otherwise from embeddings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from tffair.deploy.exporting.formats import as_a_pair, require_close
from tffair.deploy.exporting.onnx_format.graphs import (
    checks_of,
    nan_unless,
    ops_of,
    output_decisions,
    read_back,
    save_described,
)
from tffair.deploy.exporting.remedied import RemedyToExport
from tffair.errors import InputError
from tffair.images.faces import AS_THEY_ARE
from tffair.inference import input_checks
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.feeding import MIDDLE_GREY, Feed, PixelOps, fuse_mirror
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.metadata import ExportMetadata
from tffair.inference.onnx_models import OnnxGraph
from tffair.matching.metrics import sides
from tffair.matching.remedies.remedy import group_numbers
from tffair.notes import Note, say_notes
from tffair.onnx_writer import FIRST_OPSET, Value, Writer
from tffair.runtime import open_session

COMPANIONS = {"verify": "ONNX for pairs", "insightface": "ONNX for insightface"}
_INNER = "encoder/"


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


def _fed(images: Value, feed: Feed) -> Value:
    """The network's input, from images in insightface's convention."""
    write = images.writer
    arithmetic = ops_of(write)
    ops = PixelOps(
        channels_first=True,
        reverse_channels=lambda pixels: pixels.take([2, 1, 0], axis=1),
        round=lambda pixels: write("Floor", arithmetic.clip(pixels, 0, 255) + 0.5),  # Round needs opset 11.
        image_sum=lambda pixels: write.row_sum(write("Flatten", pixels)).reshape(-1, 1, 1, 1),
        sqrt=arithmetic.sqrt,
        maximum=arithmetic.maximum,
        transpose=lambda pixels, axes: write("Transpose", pixels, perm=axes),
    )
    return feed.scaled(images * MIDDLE_GREY + MIDDLE_GREY, ops)


def _encoded(images: Value, encoder: ForeignEncoder, inner: onnx.GraphProto, width: int) -> Value:
    """Embeddings [N, `width`]. An encoder with a fixed batch size gets an image at a time."""
    write = images.writer
    feed = encoder.feed
    graph = encoder.graph
    assert feed is not None and isinstance(graph, OnnxGraph)
    copies = graph.shape[0]
    own_width = width // 2 if encoder.mirror == "concat" else width

    def run(batch: Value) -> Value:
        into, out_of = _INNER + graph.input, _INNER + graph.output
        for name, off in graph.switches.items():
            batch.writer.nodes.append(
                helper.make_node("Constant", [], [_INNER + name], value=numpy_helper.from_array(off))
            )
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(feed.dtype))
        batch.writer("Cast", _fed(batch, feed), to=kind).named(into)
        batch.writer.nodes.extend(inner.node)
        return batch.writer("Cast", Value(batch.writer, out_of), to=TensorProto.FLOAT).reshape(-1, own_width)

    if encoder.mirror != "none":  # Each image is followed by its mirror image.
        mirrored = images.take(range(feed.size[1])[::-1], axis=3)
        images = write("Concat", images, mirrored, axis=1).reshape(-1, 3, *feed.size)
    if copies:
        step = Writer(write.opset, "step")
        one = step.input("one", [3, *feed.size]).reshape(1, 3, *feed.size)
        step.output("its", run(step("Concat", *[one] * copies, axis=0)).take(0, axis=0), [own_width])
        views = write("Scan", images, body=step.graph(), num_scan_inputs=1)
    else:
        views = run(images)
    if encoder.mirror == "none":
        return views
    both = views.reshape(-1, 2, own_width)
    return fuse_mirror(both.take(0, axis=1), both.take(1, axis=1), encoder.mirror, ops_of(write).join)


class _RemedyGraph:
    """Takes a face for each of the `suffixes` through the encoder, if the export holds it, and the remedy.

    In `faces`, `probes` and `galleries`, each row is followed by its partners.
    """

    def __init__(self, remedied: RemedyToExport, suffixes: Sequence[str]) -> None:
        run = remedied.run
        width = run.metadata["remedy"]["dimensions"]
        self._metadata = remedied.metadata
        self._suffixes = suffixes
        self._inner = None
        if remedied.holds_encoder:
            encoder = run.model.encoder
            assert isinstance(encoder, ForeignEncoder) and encoder.size and run.encoder_path
            self._inner = _load(run.encoder_path)
            self.write = Writer(_opset(self._inner))
            shape = [3, *encoder.size]
            self.faces = self._interleaved("image", shape)
            embeddings = _encoded(self.faces, encoder, self._inner.graph, width)
        else:
            self.write = Writer()
            shape = [width]
            self.faces = embeddings = self._interleaved("embedding", shape)
        self.checks = checks_of(self.faces, shape)

        one_hot = None
        if told := run.model.needed_groups:
            groups = self._interleaved("group", [], TensorProto.INT64)
            matches = self.write("Equal", groups.reshape(-1, 1), np.arange(len(told), dtype=np.int64))
            one_hot = self.write("Cast", matches, to=TensorProto.FLOAT)
        ops = ops_of(self.write)
        self.probes, self.galleries = run.remedy.faces(embeddings, one_hot, ops).sides(ops)

    def _interleaved(self, stem: str, shape: Sequence[int], kind: int = TensorProto.FLOAT) -> Value:
        inputs = [self.write.input(stem + suffix, ["N", *shape], kind) for suffix in self._suffixes]
        if len(inputs) == 1:
            return inputs[0]
        columns = [each.reshape(-1, 1, *shape) for each in inputs]
        return self.write("Concat", *columns, axis=1).reshape(-1, *shape)

    def save(self, file: Path, **vectors: Value) -> None:
        """The `vectors` become outputs of those names."""
        for name, rows in vectors.items():
            self.write.output(name, nan_unless(self.checks, rows, name), ["N", self._metadata["dimensions"]])
        save_described(self.write.model(self._inner), self._metadata, file)


def write_remedy(remedied: RemedyToExport, file: Path, companions: Mapping[str, Path]) -> ExportMetadata:
    """The `file` gives each face's vectors. It and its `companions` are checked against the run.

    Returns the metadata, which they hold.
    """
    graph = _RemedyGraph(remedied, [""])
    graph.save(file, probe=graph.probes, gallery=graph.galleries)
    _write_pairs(remedied, companions["verify"])
    obstacle = remedied.obstacle_to_insightface
    if obstacle is None:
        # It allows one output only. Here a face's probe vector is also its gallery vector, and has length 1.
        graph = _RemedyGraph(remedied, [""])
        graph.save(companions["insightface"], embedding=graph.probes)
    else:
        say_notes([Note("not_for_insightface", f"insightface cannot load this export, because {obstacle}.")])
    _check(remedied, file, companions)
    return remedied.metadata


def _write_pairs(remedied: RemedyToExport, file: Path) -> None:
    graph = _RemedyGraph(remedied, ["_a", "_b"])
    profile = remedied.run.model.profile
    if not remedied.holds_encoder and profile is not None:
        graph.checks += input_checks.of_origin(graph.faces, profile, ops_of(graph.write))
    in_pairs = (-1, 2, remedied.metadata["dimensions"])
    probe_a = nan_unless(graph.checks, graph.probes, "probe").reshape(*in_pairs).take(0, axis=1)
    gallery_b = nan_unless(graph.checks, graph.galleries, "gallery").reshape(*in_pairs).take(1, axis=1)
    output_decisions(graph.write.row_sum(probe_a * gallery_b), remedied.metadata["threshold"])
    graph.save(file)


def _check(remedied: RemedyToExport, file: Path, companions: Mapping[str, Path]) -> None:
    model, metadata = remedied.run.model, remedied.metadata
    written = read_back(file, metadata)
    groups = model.needed_groups[:2] or None
    is_half = False
    if remedied.holds_encoder:
        faces = synthetic_faces(1, 2)
        expected = model.embed(faces, AS_THEY_ARE, groups).rows
        found = written.embed(faces, AS_THEY_ARE, groups).rows
        inputs = {"image": Feed.as_insightface((metadata["height"], metadata["width"]))(faces)}
        is_half = isinstance(model.encoder, ForeignEncoder) and model.encoder.graph.dtype == "float16"
    else:
        inputs = {"embedding": remedied.run.sample_embeddings()}
        expected = model.of_vectors(inputs["embedding"], groups)
        found = written.of_vectors(inputs["embedding"], groups)
    require_close("output", found, expected, is_half)

    if groups:
        inputs["group"] = group_numbers(model.needed_groups, groups, 2)
    (score,) = open_session(companions["verify"]).run(["score"], as_a_pair(inputs))
    require_close("score", score, model.metric.rowwise(expected[:1], expected[1:]), is_half)
    if companions["insightface"].exists():
        (embeddings,) = open_session(companions["insightface"]).run(None, inputs)
        require_close("output", embeddings, sides(expected)[1], is_half)
