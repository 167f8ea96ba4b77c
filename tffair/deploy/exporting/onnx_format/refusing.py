"""Makes an ONNX graph give NaN for the rows whose input is wrong."""

import functools
from collections.abc import Sequence

import numpy as np

from tffair.deploy.exporting.onnx_format.nodes import Value
from tffair.inference import input_checks
from tffair.inference.onnx_models import UNCHECKED


def checks_of(faces: Value, shape: Sequence[int]) -> list[Value]:
    """`shape` is that of one face: [3, H, W] for an image, and [D] for an embedding."""
    ops = faces.writer.ops
    if len(shape) == 1:
        return input_checks.of_embeddings(faces, ops)
    return input_checks.of_floats(
        faces, (shape[1], shape[2]), ops, lambda rows, width: rows.reshape(-1, width)
    )


def nan_unless(checks: Sequence[Value], rows: Value, name: str) -> Value:
    """The `rows` of the output `name`. They stay in the graph as they were too, for fine-tuning."""
    write = rows.writer
    rows.named(UNCHECKED + name)
    passes = functools.reduce(
        functools.partial(write, "And"), (write("Greater", each, 0.0) for each in checks)
    )
    return write("Where", passes, Value(write, UNCHECKED + name), np.nan)
