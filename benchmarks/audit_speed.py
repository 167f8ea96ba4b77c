"""Time the audit of all pairs of 40,000 embeddings against the bare matrix product, and trace its memory."""

import contextlib
import io
import resource
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from launch import cli
from tffair.data.report_schema import Report
from tffair.matching.metrics import row_blocks, unit_rows

_IMAGES = 40_000
_DIMENSIONS = 512
_EACH = 10
_GROUPS = 4
_DISTRACTORS = 1_000_000
_PROBES = 4_000
_ROUNDS = 5


def _people(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    person = np.arange(_IMAGES) // _EACH
    group = person % _GROUPS
    vectors = rng.standard_normal((_IMAGES, _DIMENSIONS), np.float32)
    vectors += 0.45 * rng.standard_normal((_IMAGES // _EACH, _DIMENSIONS), np.float32)[person]
    vectors += 0.2 * rng.standard_normal((_GROUPS, _DIMENSIONS), np.float32)[group]
    table = pd.DataFrame({"identity": person, "group": group, "age": rng.integers(10, 80, _IMAGES)})
    return table, unit_rows(vectors)


def _product(vectors: np.ndarray) -> None:
    """Each pair once, in blocks of 16 million scores, on all of BLAS's threads."""
    for rows in row_blocks(len(vectors), len(vectors)):
        vectors[rows] @ vectors[rows.start :].T


def _audit(**flags: Any) -> Report:
    with contextlib.redirect_stdout(io.StringIO()):
        return tffair.evaluate(**flags)


def _seconds(task: Callable[[], object]) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def audit_speed() -> None:
    rng = np.random.default_rng(0)
    table, vectors = _people(rng)
    point = _audit(embeddings=vectors, data=table)["operating_points"][0]
    rounds = [
        (_seconds(lambda: _product(vectors)), _seconds(lambda: _audit(embeddings=vectors, data=table)))
        for _ in range(_ROUNDS)
    ]
    ratios = ", ".join(f"{ours / bare:.2f}" for bare, ours in rounds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    pairs = point["genuine_pairs"] + point["impostor_pairs"]
    print(f"{pairs:,} pairs, in a process of {peak / 1e9:.2f} GB at most.")
    print(f"The audit takes {ratios} times the product's {statistics.median(r[0] for r in rounds):.1f} s.")

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "distractors.npy")
        stored = np.lib.format.open_memmap(file, "w+", np.float32, (_DISTRACTORS, _DIMENSIONS))
        for rows in row_blocks(*stored.shape):
            rng.standard_normal(dtype=np.float32, out=stored[rows])
        # The process's size would count the mapped file, so allocations are traced instead.
        tracemalloc.start()
        seconds = _seconds(
            lambda: _audit(embeddings=vectors[:_PROBES], data=table[:_PROBES], distractors=file)
        )
        peak = tracemalloc.get_traced_memory()[1]
    print(
        f"{_PROBES:,} probes, {_DISTRACTORS:,} distractors: {seconds:.0f} s, {peak / 1e9:.2f} GB allocated."
    )


if __name__ == "__main__":
    sys.exit(cli.run(audit_speed, None, paths={}))
