"""The memory that this process has, and may have."""

import contextlib
import ctypes
import sys
from pathlib import Path

import psutil

MB = 2**20

_PROCESS = psutil.Process()
_LIBRARIES = ctypes.CDLL(None) if sys.platform == "linux" else None
_TRIM = getattr(_LIBRARIES, "malloc_trim", None)
_RELEASE = getattr(_LIBRARIES, "MallocExtension_ReleaseFreeMemory", None)  # Only a preloaded tcmalloc has it.


def resident() -> int:
    return _PROCESS.memory_info().rss


def give_back() -> None:
    """glibc keeps what a thread has freed for that thread, so each would hold on to its largest image."""
    if _TRIM is not None:
        _TRIM(0)
    if _RELEASE is not None:
        _RELEASE()


def cap(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of the cgroups that a container or a service has."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # It says "max" where there is none.
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> list[Path]:
    """Those of cgroups' versions 2 and 1."""
    memberships = root / "proc/self/cgroup"
    places = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    files = []
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller in places:
            own = Path(name.lstrip("/"))
            groups = [root / "sys/fs/cgroup" / controller / each for each in (own, *own.parents)]
            files += [group / places[controller] for group in groups]
    return files
