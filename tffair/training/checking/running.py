"""Runs the checks in another process, so that even a crash or a hang in a GPU's driver is only a failure."""

import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from tffair.training.checking.anonymity import anonymised

# Each check's name, and its method in `Checks`.
CHECKS = {
    "Devices": "devices",
    "float32": "float32",
    "Mixed precision": "mixed_precision",
    "RL-RBN": "rlrbn",
    "GAC": "gac",
    "DAL": "dal",
    "Partial FC": "partial_fc",
    "Resuming": "resuming",
    "SavedModel export": "saved_model",
    "ONNX export": "onnx",
}
WORKER = [sys.executable, "-m", "tffair.training.checking.worker"]
# The variables that say where tffair and its libraries write.
_FOLDERS = ("TMPDIR", "XDG_CACHE_HOME", "MPLCONFIGDIR", "KERAS_HOME", "CUDA_CACHE_PATH")
_LAST_LINES = 6  # Of a dead process's log.


class CheckResult(TypedDict):
    """`state` is passed, failed or skipped. `detail` is what it found, its error, or why it did not run."""

    name: str
    state: str
    seconds: float
    detail: str


class _Worker:
    def __init__(self, folder: Path, flags: Mapping[str, Any]) -> None:
        self._log = folder / "log"
        environment = {
            **os.environ,
            **dict.fromkeys(_FOLDERS, str(folder)),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "TF_CONFIG": "{}",
        }
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*WORKER, json.dumps(flags)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=folder,
                env=environment,
            )
        self._waiter = concurrent.futures.ThreadPoolExecutor(1)

    def run(self, method: str, timeout: float) -> tuple[str, str]:
        """The check's state and detail."""
        try:
            return self._waiter.submit(self._ask, method).result(timeout)
        except concurrent.futures.TimeoutError:
            return "failed", f"It took longer than --timeout={timeout:g} seconds. {self._last_words()}"
        except (OSError, ValueError):
            return "failed", f"Its process ended with status {self._process.wait()}. {self._last_words()}"

    def _ask(self, method: str) -> tuple[str, str]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{method}\n".encode())
        state, detail = json.loads(self._process.stdout.readline())
        return state, detail

    def _last_words(self) -> str:
        lines = self._log.read_text("utf-8", "replace").strip().splitlines()
        return "\n".join(["The end of its log:", *lines[-_LAST_LINES:]]) if lines else ""

    def stop(self) -> None:
        with self._process, self._waiter:
            self._process.kill()


def run_checks(flags: Mapping[str, Any], timeout: float) -> Generator[CheckResult, None, None]:
    """`flags` are given to every run. After a failure comes a new process, since CUDA's errors persist."""
    waiting = list(CHECKS)
    with tempfile.TemporaryDirectory(prefix="tffair-check-") as folder:
        while waiting:
            worker = _Worker(Path(folder), flags)
            state = None
            try:
                while waiting and state != "failed":
                    name = waiting.pop(0)
                    start = time.perf_counter()
                    state, detail = worker.run(CHECKS[name], timeout)
                    seconds = time.perf_counter() - start
                    if state == "failed":
                        detail = anonymised(detail, folder)
                    yield CheckResult(name=name, state=state, seconds=seconds, detail=detail)
            finally:
                worker.stop()
