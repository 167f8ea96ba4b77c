"""The time and memory of a whole `verify` command on two photographs, with the default detector."""

from typing import Annotated

import numpy as np

from benchmarks.command import Data
from benchmarks.real_sets import DEFAULT_DETECTOR, ENCODERS
from benchmarks.timing import time_command


def run(data: Data, rounds: Annotated[int, "Commands to time, after one to warm up."] = 15) -> None:
    photographs = sorted(data.glob("raw/lfw/*/*.jpg"))[:2]
    for name, encoder in ENCODERS.items():
        flags = [f"--model={encoder.file}", f"--metric={encoder.metric}", *encoder.feeding_arguments()]
        flags += [f"--detector={DEFAULT_DETECTOR}", "--threshold=0.5"]
        runs = [
            time_command("verify", *flags, *photographs, folder=data / "encoders") for _ in range(1 + rounds)
        ]
        seconds, megabytes = np.median(runs[1:], axis=0)
        print(f"{name}: {seconds:.2f} s and {megabytes:.0f} MB.", flush=True)
