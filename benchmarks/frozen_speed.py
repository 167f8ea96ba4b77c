"""Time the trained remedies as whole commands on LFW."""

import subprocess
import sys
import tempfile
import time

from benchmarks.real_sets import FOLDER_HELP
from launch import cli

_SHARED = ["--data=lfw/labels.csv", "--fmr=0.001"]
_FROZEN = "--embeddings=encoders/mobilefacenet_lfw.npz"
_COMMANDS = {
    **{
        name: ["train", _FROZEN, f"--method={name}"]
        for name in ("cosface", "rlrbn", "gac", "adaface", "cifp")
    },
    "fine-tuning": ["train", "--init=encoders/dlib112.onnx", "--metric=euclidean", "--freeze_stages=3"],
}


def frozen_speed(data: str) -> None:
    for name, command in _COMMANDS.items():
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            arguments = [sys.executable, "-m", "launch", *command, *_SHARED, f"--out={folder}"]
            subprocess.run(arguments, cwd=data, capture_output=True, check=True)
            print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(frozen_speed, None, paths={"data": FOLDER_HELP}, required=["data"]))
