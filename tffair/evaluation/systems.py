"""The systems that `evaluate` is given: their names, and where each comes from."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tffair.errors import InputError


class System(NamedTuple):
    """`source` is a path, or data in memory."""

    name: str
    source: Any


def name_systems(given: Any, flag: str) -> list[System]:
    """One source, a list of them, or paths joined by commas."""
    if isinstance(given, str) and not os.path.exists(os.path.expanduser(given)):  # noqa: PTH110, PTH111
        given = [part.strip() for part in given.split(",") if part.strip()]
    is_rows = (
        isinstance(given, list | tuple)
        and given
        and isinstance(given[0], list | tuple | np.ndarray)
        and np.ndim(given[0]) == 1
    )
    sources = list(given) if isinstance(given, list | tuple) and not is_rows else [given]
    found = {}
    for number, source in enumerate(sources, start=1):
        if isinstance(source, str | os.PathLike):
            name, source = os.fspath(source), Path(source).expanduser()
        else:
            name = f"the {flag}" if len(sources) == 1 else f"{flag} {number}"
        found[name if name not in found else f"{name} ({number})"] = source
    if not found:
        raise InputError(f"--{flag} is empty.")
    return [System(name, source) for name, source in found.items()]
