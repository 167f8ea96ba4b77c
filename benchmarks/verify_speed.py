"""A cold `verify`, against a bare ONNX Runtime script that does the same, and against an earlier release.

python -m benchmarks.verify_speed --data=FOLDER [--earlier=CHECKOUT]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, MODELS

ROOT = Path(__file__).parents[1]
ROUNDS = 15


def run_cold(command: list[str], folder: Path) -> tuple[float, float]:
    """Its seconds and its peak megabytes. GNU time starts it, so that our own size is not counted."""
    start = time.perf_counter()
    timed = ["/usr/bin/time", "--format=%M", sys.executable, *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True, cwd=folder)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def cold_verify(data: Path, name: str, earlier: Path | None) -> None:
    """The script has YuNet with an open input size, and tffair has its default file."""
    file, feeding = MODELS[name]
    encoders = data / "encoders"
    photos = list(map(str, sorted((data / "raw/lfw").glob("*/*.jpg"))[:2]))
    mean, std = (",".join(map(str, feeding.get(key, [127.5]))) for key in ("input_mean", "input_std"))
    verify = ["-m", "tffair", "verify", f"--model={encoders / file}", f"--metric={ENCODERS[name][1]}"]
    verify += [f"--detector={encoders / 'yunet_2023mar.onnx'}", "--threshold=0.5"]
    verify += [f"--input_mean={mean}", f"--input_std={std}"]
    bare = ["benchmarks/bare_verify.py", str(encoders / file), str(encoders / "yunet.onnx"), mean, std]
    commands = {"ours": (verify, ROOT), "the bare script": (bare, ROOT)}
    if earlier is not None:
        commands["the earlier release"] = (verify, earlier)
    runs: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
    for _ in range(1 + ROUNDS):
        for label, (command, folder) in commands.items():
            runs[label].append(run_cold([*command, *photos], folder))
    ours = np.array(runs.pop("ours")[1:])
    print(f"{name}: verify takes {np.median(ours[:, 0]):.2f} s and {np.median(ours[:, 1]):.0f} MB.")
    for label, theirs in runs.items():
        seconds, memory = np.median(ours / theirs[1:], axis=0)
        print(f"  Against {label}: {seconds:.2f} times the time, and {memory:.2f} times the memory.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=FOLDER_HELP)
    parser.add_argument("--earlier", type=Path)
    given = parser.parse_args()
    for encoder in MODELS:
        cold_verify(given.data.resolve(), encoder, given.earlier)
