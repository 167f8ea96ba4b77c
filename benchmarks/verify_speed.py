"""A cold `verify`, and embedding a folder, against bare ONNX Runtime scripts that do the same.

python -m benchmarks.verify_speed --data=FOLDER
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

import tffair

ENCODERS = {
    "dlib112": {"mean": [127.5], "std": [127.5], "metric": "euclidean"},
    "mobilefacenet": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "metric": "cosine"},
}
ROUNDS = 15


def run_cold(command: list[str]) -> tuple[float, float]:
    """Its seconds and its peak megabytes. GNU time starts it, so that our own size is not counted."""
    start = time.perf_counter()
    timed = ["/usr/bin/time", "--format=%M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def cold_verify(data: Path, name: str) -> None:
    own = ENCODERS[name]
    model = data / f"encoders/{name}.onnx"
    detector = data / "encoders/yunet.onnx"
    photos = list(map(str, sorted((data / "raw/lfw").glob("*/*.jpg"))[:2]))
    mean, std = (",".join(map(str, own[key])) for key in ("mean", "std"))
    flags = [f"--model={model}", f"--detector={detector}", f"--input_mean={mean}", f"--input_std={std}"]
    bare = [
        sys.executable,
        str(Path(__file__).with_name("bare_verify.py")),
        str(model),
        str(detector),
        mean,
        std,
    ]
    commands = {
        "tffair": [
            sys.executable,
            "-m",
            "tffair",
            "verify",
            *flags,
            f"--metric={own['metric']}",
            "--threshold=0.5",
        ],
        "bare": bare,
    }
    runs: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
    for _ in range(1 + ROUNDS):
        for label, command in commands.items():
            runs[label].append(run_cold([*command, *photos]))
    ours, theirs = (np.array(runs[label][1:]) for label in commands)
    seconds, memory = np.median(ours / theirs, axis=0)
    print(
        f"{name}: verify takes {np.median(ours[:, 0]):.2f} s and {np.median(ours[:, 1]):.0f} MB, which is "
        f"{seconds:.2f} times the bare script's time and {memory:.2f} times its memory."
    )


def embedding_rate(data: Path, name: str, count: int = 5000) -> None:
    own = ENCODERS[name]
    model = data / f"encoders/{name}.onnx"
    files = [os.fspath(data / "lfw" / path) for path in pd.read_csv(data / "lfw/labels.csv")["path"][:count]]

    def bare() -> None:
        session = onnxruntime.InferenceSession(model)
        (image,) = session.get_inputs()
        size = image.shape[0] if isinstance(image.shape[0], int) else 64
        for start in range(0, count, size):
            pixels = np.array([Image.open(file) for file in files[start : start + size]], np.float32)
            scaled = (pixels - np.array(own["mean"], np.float32)) / np.array(own["std"], np.float32)
            session.run(None, {image.name: scaled.transpose(0, 3, 1, 2)})

    def ours() -> None:
        with contextlib.redirect_stderr(io.StringIO()):
            tffair.embed(
                model=model,
                data=files,
                input_mean=own["mean"],
                input_std=own["std"],
                metric=str(own["metric"]),
            )

    seconds: dict[str, list[float]] = {"bare": [], "ours": []}
    for _ in range(3):
        for task in (bare, ours):
            start = time.perf_counter()
            task()
            seconds[task.__name__].append(time.perf_counter() - start)
    share = statistics.median(np.divide(seconds["bare"], seconds["ours"]))
    print(
        f"{name}: embed takes {count / statistics.median(seconds['ours']):.0f} images a second, {share:.0%} "
        "of bare."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    for encoder in ENCODERS:
        cold_verify(folder, encoder)
    for encoder in ENCODERS:
        embedding_rate(folder, encoder)
