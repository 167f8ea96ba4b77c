"""The time and memory that `evaluate` needs for a large score file, against `pandas.read_csv` in the same
run.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from launch import cli

_PEOPLE = 20_000
_GENUINE = 0.1
_GROUPS = np.array(["North", "South", "East", "West"])


def _write(file: Path, rows: int, identified: bool, groups: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    one = rng.integers(_PEOPLE, size=rows)
    same = rng.random(rows) < _GENUINE
    other = np.where(same, one, (one + rng.integers(1, _PEOPLE, rows)) % _PEOPLE)
    columns = {"score": rng.normal(0.5 * same, 0.1).round(6), "same": same.astype(int)}
    for side, people in (("a", one), ("b", other)):
        columns[f"group_{side}"] = pyarrow.array(groups).take(people % len(groups))
        if identified:
            columns[f"identity_{side}"] = pyarrow.array([f"p{n}" for n in range(_PEOPLE)]).take(people)
    pyarrow.csv.write_csv(pyarrow.table(columns), file, pyarrow.csv.WriteOptions(quoting_style="none"))


def _evaluate(file: Path) -> tuple[float, float, int]:
    """The whole command's seconds, peak gigabytes and exit status."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "launch.evaluate", f"--scores={file}", f"--out={file.with_suffix('')}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, os.waitstatus_to_exitcode(status)


def _read(file: Path) -> float:
    start = time.perf_counter()
    pd.read_csv(file)
    return time.perf_counter() - start


def score_file(rows: str = "10000000") -> None:
    many = np.array([f"g{n}" for n in range(5000)])
    kinds = {"identities": (True, _GROUPS), "no identities": (False, _GROUPS), "5,000 groups": (True, many)}
    # A child's peak memory starts at its parent's, so the parent stays small.
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as helper:
        for number, (name, kind) in enumerate(kinds.items()):
            file = Path(folder) / f"scores{number}.csv"
            helper.apply(_write, (file, int(rows), *kind))
            reading = helper.apply(_read, (file,))
            seconds, gigabytes, status = _evaluate(file)
            print(
                f"{name}: read_csv {reading:.1f} s; evaluate {seconds:.1f} s, {seconds / reading:.1f} times "
                f"that, {gigabytes:.2f} GB, status {status}",
                flush=True,
            )


if __name__ == "__main__":
    sys.exit(cli.run(score_file, None, paths={"rows": "The file's pairs. Default: 10000000."}))
