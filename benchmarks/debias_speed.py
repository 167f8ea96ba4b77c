"""Time whole `debias` and `evaluate` commands on BFW's embeddings, LFW's, and ten times LFW's.

The further people are LFW's, with their embeddings turned by random rotations. It needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, RealSet, real_set
from launch import cli


def _write(faces: RealSet, copies: int, folder: Path) -> None:
    width = faces.embeddings.shape[1]
    table = faces.table.drop(columns="path")
    turns = [np.eye(width), *(stats.ortho_group.rvs(width, random_state=n) for n in range(1, copies))]
    np.save(folder / "e.npy", np.vstack([faces.embeddings @ turn for turn in turns]).astype(np.float32))
    pd.concat(table.assign(identity=table["identity"] + f" {n}") for n in range(copies)).to_csv(
        folder / "labels.csv", index=False
    )


def _run(command: str, metric: str, folder: Path) -> str:
    flags = [
        "--embeddings=e.npy",
        "--data=labels.csv",
        f"--metric={metric}",
        "--fmr=0.001",
        f"--out={command}",
    ]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "launch", command, *flags], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed.")
    return f"{command} {time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def debias_speed(data: str) -> None:
    for encoder in list(ENCODERS)[:2]:
        for name, copies in (("BFW", 1), ("LFW", 1), ("LFW", 10)):
            faces = real_set(data, name, encoder)
            with tempfile.TemporaryDirectory() as folder:
                _write(faces, copies, Path(folder))
                found = [_run(command, faces.metric, Path(folder)) for command in ("debias", "evaluate")]
            size = f"{copies * len(faces.table):,} embeddings"
            print(f"{encoder}, {name}, {size}: {'; '.join(found)}", flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(debias_speed, None, paths={"data": FOLDER_HELP}, required=["data"]))
