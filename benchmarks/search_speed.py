"""Time the audit of a set of IJB-C's size, and the search of a million entries. It needs Linux."""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.large import apart
from tffair.matching.metrics import row_blocks, unit_rows

_FACES = 470_000
_PEOPLE = 3531
_TEMPLATES = 23_124
_PAIRS = 15_700_000
_DIMENSIONS = 512
_ENTRIES = 1_000_000
_PROBES = (100, 1000)
_ROUNDS = 3


def _write_ijb(root: Path) -> None:
    """Each person's first template is enrolled.

    Genuine pairs are all there, and impostor pairs are a sample.
    """
    rng = np.random.default_rng(0)
    text = {"sep": " ", "header": False, "index": False}
    (meta := root / "meta").mkdir()
    person = np.arange(_TEMPLATES) % _PEOPLE
    template = np.sort(np.arange(_FACES) % _TEMPLATES)
    faces = pd.DataFrame({"name": [f"{n}.jpg" for n in range(_FACES)], "template": template})
    faces.assign(media=np.arange(_FACES) // 4).to_csv(meta / "ijbc_face_tid_mid.txt", **text)
    detected = pd.DataFrame(rng.uniform(0.5, 1, (_FACES, 11)).round(3))
    pd.concat([faces["name"], detected], axis=1).to_csv(meta / "ijbc_name_5pts_score.txt", **text)
    named = pd.DataFrame({"TEMPLATE_ID": template, "SUBJECT_ID": person[template]})
    parts = np.searchsorted([_PEOPLE // 2, _PEOPLE], template, side="right")
    for part, name in enumerate(["gallery_G1", "gallery_G2", "probe_mixed"]):
        named[parts == part].to_csv(meta / f"ijbc_1N_{name}.csv", index=False)
    probes = np.arange(_PEOPLE, _TEMPLATES)
    first = np.r_[person[probes], rng.integers(_PEOPLE, size=_PAIRS - len(probes))]
    second = np.resize(probes, _PAIRS)
    pairs = pd.DataFrame({"a": first, "b": second, "same": (first == person[second]).astype(np.int8)})
    pairs.to_csv(meta / "ijbc_template_pair_label.txt", **text)
    pd.DataFrame({"identity": np.arange(_PEOPLE), "group": np.arange(_PEOPLE) % 4}).to_csv(
        root / "groups.csv", index=False
    )
    vectors = rng.standard_normal((_FACES, _DIMENSIONS), np.float32)
    vectors += 0.14 * rng.standard_normal((_PEOPLE, _DIMENSIONS), np.float32)[person[template]]
    np.save(root / "faces.npy", vectors)


def _audit(root: Path) -> None:
    apart(_write_ijb, root)
    flags = ["--embeddings=faces.npy", "--data=.", "--labels=groups.csv", "--fmr=0.0001,0.001", "--out=audit"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "launch.evaluate", *flags], cwd=root, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("evaluate failed.")
    print(
        f"The audit: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB.", flush=True
    )


def _seconds(task: Callable[..., object], **flags: Any) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        task(**flags)
    return time.perf_counter() - start


def _product(gallery: Path, probes: np.ndarray) -> None:
    entries = np.load(gallery, mmap_mode="r")
    for rows in row_blocks(len(entries), max(len(probes), 4 * _DIMENSIONS)):
        probes @ entries[rows].T


def _search(file: Path) -> None:
    rng = np.random.default_rng(0)
    stored = np.lib.format.open_memmap(file, "w+", np.float32, (_ENTRIES, _DIMENSIONS))
    for rows in row_blocks(*stored.shape):
        stored[rows] = unit_rows(rng.standard_normal(stored[rows].shape, np.float32))
    stored.flush()
    for count in _PROBES:
        given = {"gallery": file, "probes": unit_rows(rng.standard_normal((count, _DIMENSIONS), np.float32))}
        rounds = [
            (_seconds(_product, **given), _seconds(tffair.search, **given, threshold=0.2))
            for _ in range(_ROUNDS)
        ]
        bare = statistics.median(each[0] for each in rounds)
        ratios = ", ".join(f"{b / a:.2f}" for a, b in rounds)
        print(f"{count} probes: {ratios} times the product's {bare:.1f} s.", flush=True)
    print(f"Setting the threshold too: {_seconds(tffair.search, **given) / bare:.2f} times.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _audit(Path(folder))
        _search(Path(folder, "gallery.npy"))
