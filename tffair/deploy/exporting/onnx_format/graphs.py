"""What our ONNX files share: checks that give NaN for wrong input, decisions on pairs, and metadata."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from tffair import formats
from tffair.deploy.exporting.formats import as_a_pair, require_close
from tffair.inference import input_checks
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import ExportMetadata
from tffair.inference.onnx_models import METADATA_KEY, UNCHECKED
from tffair.inference.opening import of_onnx_export
from tffair.matching.discounted import Discounted
from tffair.matching.remedies.base import Ops
from tffair.onnx_writer import Value, Writer
from tffair.runtime import AS_WRITTEN, open_session


def ops_of(write: Writer) -> Ops:
    exp, sqrt, maximum, minimum = (functools.partial(write, kind) for kind in ("Exp", "Sqrt", "Max", "Min"))
    return Ops(exp, sqrt, maximum, minimum, write.row_sum, lambda parts: write("Concat", *parts, axis=1))


def checks_of(faces: Value, shape: Sequence[int]) -> list[Value]:
    """`shape` is that of one face: [3, H, W] for an image, and [D] for an embedding."""
    ops = ops_of(faces.writer)
    if len(shape) == 1:
        return input_checks.of_embeddings(faces, ops)
    return input_checks.of_floats(faces, (shape[1], shape[2]), ops)


def nan_unless(checks: Sequence[Value], rows: Value, name: str) -> Value:
    """The `rows` of the output `name`. They stay in the graph as they were too, for fine-tuning."""
    write = rows.writer
    rows.named(UNCHECKED + name)
    passed = [write("Greater", each, 0.0) for each in checks]
    passes_all = functools.reduce(functools.partial(write, "And"), passed)
    return write("Where", passes_all, Value(write, UNCHECKED + name), np.nan)


def output_decisions(column: Value, threshold: float, is_distance: bool = False) -> None:
    """Adds the outputs `score` and `decision`. A score at the `threshold` matches, and NaN does not."""
    write = column.writer
    scores = column.reshape(-1)
    # Early opsets compare only strictly.
    just_past = np.nextafter(np.float32(threshold), np.float32(np.inf if is_distance else -np.inf))
    decisions = write("Less" if is_distance else "Greater", scores, just_past)
    write.output("score", scores, ["N"])
    write.output("decision", decisions, ["N"], onnx.TensorProto.BOOL)


def save_described(model: onnx.ModelProto, metadata: ExportMetadata, file: Path) -> None:
    properties = {each.key: each.value for each in model.metadata_props}
    properties[METADATA_KEY] = json.dumps({**metadata, "format": formats.EXPORT.number})
    properties[UNCHECKED] = "An output with this prefix is as it was before the checks of the input."
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, file, "protobuf")


def read_back(file: Path, metadata: ExportMetadata) -> FaceModel:
    """For checking a file that does not have its name yet."""
    return of_onnx_export(file, metadata, open_session(file), AS_WRITTEN)


def write_pairs(metric: Discounted, metadata: ExportMetadata, two_embeddings: np.ndarray, file: Path) -> None:
    """The file that decides on two embeddings of a trained run with a discount, checked against that."""
    width = metadata["dimensions"]
    pair = as_a_pair({"embedding": two_embeddings})
    write = Writer()
    one, other = (write.input(name, ["N", width]) for name in pair)
    checks = [*checks_of(one, [width]), *checks_of(other, [width])]
    score = nan_unless(checks, metric.in_a_graph(one, other, ops_of(write)), "score")
    output_decisions(score, metadata["threshold"], metric.is_distance)
    save_described(write.model(), metadata, file)

    (found,) = open_session(file).run(["score"], pair)
    require_close("score", found, metric.shown(metric.rowwise(*pair.values())))
