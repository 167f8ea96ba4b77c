"""Runs the checks in another process, so that even a crash or a hang in a GPU's driver is only a failure."""

import concurrent.futures
import contextlib
import getpass
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from tffair.console import printing, quiet_libraries, without_results
from tffair.errors import TffairError
from tffair.redaction import redact

# Each check's name, and its method in `DeviceChecks`.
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
WORKER = [sys.executable, "-m", "tffair.training.checking.running"]
# The variables that say where tffair and its libraries write.
_FOLDERS = ("TMPDIR", "XDG_CACHE_HOME", "MPLCONFIGDIR", "KERAS_HOME", "CUDA_CACHE_PATH")
# Both are choices. TensorFlow puts a long traceback before an error's cause, so only the end is shown.
_LOG_LINES = 6
_ERROR_LINES = 12
# An absolute path up to its last part, which is left. A TensorFlow device, such as /job:a/task:0, is no path.
_FOLDERS_OF_A_PATH = re.compile(r"""(?<![\w.:/\\>])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'":]+)+(?=[/\\])""")


class CheckResult(TypedDict):
    """`state` is passed, failed or skipped. `detail` is what it found, its error, or why it did not run."""

    name: str
    state: str
    seconds: float
    detail: str


def worker_environment() -> dict[str, str]:
    """For a child process that imports what this one does, and trains on this machine alone."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return {**os.environ, "PYTHONPATH": path, "PYTHONIOENCODING": "utf-8:backslashreplace", "TF_CONFIG": "{}"}


class _Worker:
    def __init__(self, folder: Path, flags: Mapping[str, Any]) -> None:
        self._log = folder / "log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*WORKER, json.dumps(flags)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=folder,
                env=worker_environment() | dict.fromkeys(_FOLDERS, str(folder)),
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
        return "\n".join(["The end of its log:", *lines[-_LOG_LINES:]]) if lines else ""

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


def anonymised(text: str, work_folder: str) -> str:
    """The `text` without whatever would name the user or their machine."""
    # These are replaced by name, since they may hold spaces.
    folders = [work_folder, sys.prefix, sys.base_prefix, str(Path(__file__).parents[3])]
    host = platform.node()
    names = {host: "<host>", host.partition(".")[0]: "<host>"}
    with contextlib.suppress(KeyError, OSError, RuntimeError):  # A container's user may have no name or home.
        folders.append(str(Path.home()))
        names[getpass.getuser()] = "<user>"

    for folder in sorted(folders, key=len, reverse=True):
        if Path(folder).name:
            text = re.sub(rf"{re.escape(folder)}(?![\w-])", "/folder", text)
    text = _FOLDERS_OF_A_PATH.sub("...", text)
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text, flags=re.IGNORECASE)
    return redact(text).strip()


def _describe(error: Exception) -> str:
    if isinstance(error, TffairError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parents[2])]
    place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}"
    lines = [line for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__} at {place}: " + "\n".join(lines[-_ERROR_LINES:])


def main() -> None:
    """The worker. It reads a check's name from each line of its input, and replies with a line of JSON."""
    from tffair.training.checking.checks import DeviceChecks, Skipped  # Only the worker loads TensorFlow.

    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whatever else is printed goes to the log.
    quiet_libraries()
    checks = DeviceChecks(Path.cwd(), json.loads(sys.argv[1]))
    with printing(as_command=True), without_results():
        for line in sys.stdin:
            try:
                reply = "passed", getattr(checks, line.strip())()
            except Skipped as reason:
                reply = "skipped", str(reason)
            except Exception as error:  # Finding these is the command's purpose.
                reply = "failed", _describe(error)
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
