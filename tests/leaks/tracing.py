"""Runs a program as a new user would, and finds its connections and the files that it leaves.

strace sees the system calls, so it also sees those of native libraries and of further processes.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
_CALLS = "connect,sendto,sendmsg,sendmmsg,/^(open|creat|mkdir|rename|link|symlink|mknod)"
_ADDRESS = re.compile(r"^(?:connect|send\w+)\(.*\{sa_family=(AF_INET[^}]*|AF_UNIX[^}]*)\}", re.M)
_USERS_NAMES = "/nscd/socket"  # The C library asks there who the user is.
_OPENED = re.compile(r"^(?:open\w*\(.*O_(?:WRONLY|RDWR|CREAT)|creat\().* = \d+<(/[^>]*)>", re.M)
_MADE = re.compile(r'^(?:mkdir|rename|link|symlink|mknod)\w*\(.*"(/[^"]*)"[^"]* = 0$', re.M)
_OFFLINE = ["unshare", "--map-root-user", "--net"]


class Trace(NamedTuple):
    """`stray_files` are those that remain outside the working folder and tffair's cache."""

    connections: list[str]
    stray_files: list[str]
    printed: str


@functools.cache
def _works(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def trace(command, folder, offline=True, **variables):
    """It runs in `folder / "work"`. Where the system allows it, an `offline` program has no network."""
    if not _works("strace", "true"):
        pytest.skip("strace is not installed, or may not trace here")
    work, home, temporary, logs = (folder / name for name in ("work", "home", "tmp", "logs"))
    for each in (work, home, temporary, logs):
        each.mkdir(exist_ok=True)
    # Nothing is inherited. Our own variables would hide the fault, and ONNX Runtime is quiet in CI.
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        **variables,
    }
    isolation = _OFFLINE if offline and _works(*_OFFLINE, "true") else []
    strace = ["strace", "-ff", "--seccomp-bpf", "-y", f"--trace={_CALLS}", f"--output={logs / 'calls'}"]
    done = subprocess.run(
        [*isolation, *strace, *command], cwd=work, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    calls = "".join(log.read_text() for log in logs.iterdir())
    connections = {address for address in _ADDRESS.findall(calls) if _USERS_NAMES not in address}
    written = {
        *map(Path, _OPENED.findall(calls) + _MADE.findall(calls)),
        *home.rglob("*"),
        *temporary.rglob("*"),
    }
    stray = [path for path in written if _is_stray(path.resolve(), folder.resolve())]
    return Trace(sorted(connections), sorted(map(str, stray)), done.stdout + done.stderr)


def _is_stray(path, folder):
    cache = folder / "home/.cache/tffair"
    if path in (*cache.parents, folder / "tmp") or any(map(path.is_relative_to, [cache, folder / "work"])):
        return False
    is_bytecode = "__pycache__" in path.parts and not path.is_relative_to(folder)
    is_of_the_system = path.is_relative_to("/proc") or path.is_char_device()
    return path.exists() and not is_bytecode and not is_of_the_system
