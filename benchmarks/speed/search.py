"""An exact `search` of 1,000 probes among a million entries in a file, against their bare matrix product."""

import statistics
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np

import tffair
from benchmarks.timing import Task, ratio, take_turns
from tffair.matching.metrics import row_blocks, unit_rows

_DIMENSIONS = 512
_PROBES = 1000
_ROUNDS = 3


def _product(gallery: Path, probes: np.ndarray) -> None:
    entries = np.load(gallery, mmap_mode="r")
    for rows in row_blocks(len(entries), 4 * _DIMENSIONS):
        probes @ entries[rows].T


def run(entries: Annotated[int, "The gallery's size."] = 1_000_000) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        gallery = Path(folder, "gallery.npy")
        stored = np.lib.format.open_memmap(gallery, "w+", np.float32, (entries, _DIMENSIONS))
        for rows in row_blocks(*stored.shape):
            stored[rows] = unit_rows(rng.standard_normal(stored[rows].shape, np.float32))
        stored.flush()
        probes = unit_rows(rng.standard_normal((_PROBES, _DIMENSIONS), np.float32))
        tasks: dict[str, Task] = {
            "product": lambda: _product(gallery, probes),
            "With a threshold": lambda: tffair.search(gallery=gallery, probes=probes, threshold=0.2),
            "Setting the threshold too": lambda: tffair.search(gallery=gallery, probes=probes),
        }
        seconds = take_turns(tasks, _ROUNDS)
    product = seconds.pop("product")
    for name, own in seconds.items():
        print(f"{name}: {ratio(own, product)} the product's {statistics.median(product):.1f} s.")
