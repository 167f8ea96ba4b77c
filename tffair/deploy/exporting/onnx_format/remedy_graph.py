"""A debias run as ONNX files: from images if the encoder is in ONNX too, and otherwise from embeddings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from tffair.deploy.exporting.formats import as_a_pair, require_close
from tffair.deploy.exporting.onnx_format.describing import read_back, save_described
from tffair.deploy.exporting.onnx_format.nodes import (
    FIRST_OPSET,
    IR_VERSION,
    OPSET,
    Value,
    Writer,
    checks_of,
    decisions,
    nan_unless,
)
from tffair.deploy.exporting.remedied import RemedyToExport
from tffair.errors import InputError
from tffair.images.faces import AS_THEY_ARE
from tffair.inference import input_checks
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.feeding import MIDDLE_GREY, Feed, PixelOps, fuse_mirror
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.metadata import ExportMetadata
from tffair.inference.onnx_models import OnnxGraph
from tffair.matching.metrics import sides
from tffair.matching.remedies.remedy import group_numbers
from tffair.notes import Note, say_notes
from tffair.runtime import open_session

COMPANIONS = {"verify": "ONNX for pairs", "insightface": "ONNX for insightface"}
_INNER = "encoder/"
_SIDES = ("_a", "_b")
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


def _fed(images: Value, feed: Feed) -> Value:
    """The network's input, from images in insightface's convention."""
    write = images.writer
    ops = PixelOps(
        channels_first=True,
        reverse_channels=lambda pixels: pixels.take([2, 1, 0], axis=1),
        round=lambda pixels: write("Floor", write.ops.clip(pixels, 0, 255) + 0.5),  # Round needs opset 11.
        image_sum=lambda pixels: write.row_sum(write("Flatten", pixels)).reshape(-1, 1, 1, 1),
        sqrt=write.ops.sqrt,
        maximum=write.ops.maximum,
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
        batch = step("Concat", *[Value(step, "one").reshape(1, 3, *feed.size)] * copies, axis=0)
        run(batch).take(0, axis=0).named("its")
        ends = (
            [_tensor("one", TensorProto.FLOAT, [3, *feed.size])],
            [_tensor("its", TensorProto.FLOAT, [own_width])],
        )
        views = write("Scan", images, body=helper.make_graph(step.nodes, "step", *ends), num_scan_inputs=1)
    else:
        views = run(images)
    if encoder.mirror == "none":
        return views
    both = views.reshape(-1, 2, own_width)
    return fuse_mirror(both.take(0, axis=1), both.take(1, axis=1), encoder.mirror, write.ops.join)


class _GraphBuilder:
    """A graph that is being written, around the run's encoder if the export takes images."""

    def __init__(self, run: DebiasRun, takes_images: bool) -> None:
        self._run = run
        self._width = run.metadata["remedy"]["dimensions"]
        self.encoder: ForeignEncoder | None = None
        if takes_images:
            assert isinstance(run.model.encoder, ForeignEncoder)
            self.encoder = run.model.encoder
            assert run.encoder_path is not None and self.encoder.feed is not None
            self._model = _load(run.encoder_path)
            self.face = "image"
            self._shape = [3, *self.encoder.feed.size]
        else:
            opsets = [helper.make_opsetid("", OPSET)]
            self._model = helper.make_model(onnx.GraphProto(), opset_imports=opsets, ir_version=IR_VERSION)
            self.face = "embedding"
            self._shape = [self._width]
        self.write = Writer(_opset(self._model), "tffair")
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def faces(self, suffixes: Sequence[str]) -> Value:
        return self._interleaved(self.face, suffixes, TensorProto.FLOAT, self._shape)

    def _interleaved(self, stem: str, suffixes: Sequence[str], kind: int, shape: Sequence[int]) -> Value:
        """Adds an input for each suffix, and joins them so that each row is followed by its partner."""
        names = [stem + suffix for suffix in suffixes]
        self._inputs += [_tensor(name, kind, ["N", *shape]) for name in names]
        if len(names) == 1:
            return Value(self.write, names[0])
        columns = [Value(self.write, name).reshape(-1, 1, *shape) for name in names]
        return self.write("Concat", *columns, axis=1).reshape(-1, *shape)

    def sides(self, faces: Value, suffixes: Sequence[str]) -> tuple[Value, Value]:
        """The probe and the gallery vectors."""
        write = self.write
        told = self._run.model.needed_groups
        embeddings = faces
        if self.encoder is not None:
            embeddings = _encoded(faces, self.encoder, self._model.graph, self._width)
        one_hot = None
        if told:
            groups = self._interleaved("group", suffixes, TensorProto.INT64, [])
            matches = write("Equal", groups.reshape(-1, 1), np.arange(len(told), dtype=np.int64))
            one_hot = write("Cast", matches, to=TensorProto.FLOAT)
        return self._run.remedy.faces(embeddings, one_hot, write.ops).sides(write.ops)

    def checks(self, faces: Value) -> list[Value]:
        return checks_of(faces, self._shape)

    def give_vectors(self, names: Sequence[str], width: int) -> None:
        """Takes one face a row. The `names` are for its probe vector, and then perhaps its gallery vector."""
        faces = self.faces([""])
        checks = self.checks(faces)
        for name, vectors in zip(names, self.sides(faces, [""]), strict=False):
            self.give(name, nan_unless(checks, vectors, name), TensorProto.FLOAT, width)

    def give(self, name: str, value: Value, kind: int, *shape: int) -> None:
        value.named(name)
        self._outputs.append(_tensor(name, kind, ["N", *shape]))

    def save(self, metadata: ExportMetadata, file: Path) -> None:
        model = self._model
        graph = helper.make_graph(
            self.write.nodes,
            "tffair",
            self._inputs,
            self._outputs,
            model.graph.initializer,
            sparse_initializer=model.graph.sparse_initializer,
        )
        model.graph.CopyFrom(graph)
        model.ir_version = max(model.ir_version, IR_VERSION)
        save_described(model, metadata, file)


def write_remedy(remedied: RemedyToExport, file: Path, companions: Mapping[str, Path]) -> ExportMetadata:
    """The `file` gives each face's vectors. It and its `companions` are checked against the run.

    Returns the metadata, which they hold.
    """
    run, metadata = remedied.run, remedied.metadata
    takes_images = metadata["remedy"]["takes"] == "images"
    draft = _GraphBuilder(run, takes_images)
    draft.give_vectors(["probe", "gallery"], metadata["dimensions"])
    draft.save(metadata, file)
    _write_pairs(run, _GraphBuilder(run, takes_images), metadata, companions["verify"])
    _check(run, metadata, file, companions["verify"])
    obstacle = remedied.obstacle_to_insightface
    if obstacle is None:
        _write_for_insightface(run, metadata, companions["insightface"])
    else:
        say_notes([Note("not_for_insightface", f"insightface cannot load this export, because {obstacle}.")])
    return metadata


def _write_for_insightface(run: DebiasRun, metadata: ExportMetadata, file: Path) -> None:
    """It allows one output only. Here a face's probe vector is also its gallery vector, and has length 1."""
    draft = _GraphBuilder(run, takes_images=True)
    draft.give_vectors(["embedding"], metadata["dimensions"])
    draft.save(metadata, file)

    faces = synthetic_faces(1, 2)
    batch = Feed.as_insightface((metadata["height"], metadata["width"]))(faces)
    (found,) = open_session(file).run(None, {"image": batch})
    _, expected = sides(run.model.embed(faces, AS_THEY_ARE).rows)
    require_close("output", found, expected, _is_half(run))


def _is_half(run: DebiasRun) -> bool:
    encoder = run.model.encoder
    return isinstance(encoder, ForeignEncoder) and encoder.graph.dtype == "float16"


def _write_pairs(run: DebiasRun, draft: _GraphBuilder, metadata: ExportMetadata, file: Path) -> None:
    write = draft.write
    width = metadata["dimensions"]
    faces = draft.faces(_SIDES)
    checks = draft.checks(faces)
    if draft.encoder is None and run.model.profile is not None:
        checks += input_checks.of_origin(faces, run.model.profile, write.ops)
    probes, galleries = draft.sides(faces, _SIDES)
    probes = nan_unless(checks, probes, "probe")
    galleries = nan_unless(checks, galleries, "gallery")
    probe_a = probes.reshape(-1, 2, width).take(0, axis=1)
    gallery_b = galleries.reshape(-1, 2, width).take(1, axis=1)
    score = write.row_sum(probe_a * gallery_b).reshape(-1)
    draft.give("score", score, TensorProto.FLOAT)
    draft.give("decision", decisions(score, metadata["threshold"]), TensorProto.BOOL)
    draft.save(metadata, file)


def _check(run: DebiasRun, metadata: ExportMetadata, file: Path, of_pairs: Path) -> None:
    written = read_back(file, metadata)
    groups = run.model.needed_groups[:2] or None
    if written.takes_images:
        faces = synthetic_faces(1, 2)
        expected = run.model.embed(faces, AS_THEY_ARE, groups).rows
        found = written.embed(faces, AS_THEY_ARE, groups).rows
        inputs = {"image": Feed.as_insightface((metadata["height"], metadata["width"]))(faces)}
    else:
        inputs = {"embedding": run.sample_embeddings()}
        expected = run.model.of_vectors(inputs["embedding"], groups)
        found = written.of_vectors(inputs["embedding"], groups)
    is_half = written.takes_images and _is_half(run)
    require_close("output", found, expected, is_half)

    if groups:
        inputs["group"] = group_numbers(run.model.needed_groups, groups, 2)
    (score,) = open_session(of_pairs).run(["score"], as_a_pair(inputs))
    require_close("score", score, run.model.metric.rowwise(expected[:1], expected[1:]), is_half)
