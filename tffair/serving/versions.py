"""TF Serving's layout: one folder a version, named by an integer."""

import contextlib
import dataclasses
import uuid
from collections.abc import Iterator
from pathlib import Path

from tffair import storage
from tffair.errors import InputError


def newest_version(base: Path, prefix: str = "") -> int:
    """The highest version under `base`, or 0."""
    numbers = (path.name.removeprefix(prefix) for path in base.glob(f"{prefix}*"))
    return max(map(int, filter(str.isdecimal, numbers)), default=0)


@dataclasses.dataclass
class Draft:
    path: Path


@contextlib.contextmanager
def next_version(base: Path, prefix: str = "") -> Iterator[Draft]:
    """Yields a path that the server ignores. On success, it moves to the next free number.

    The server also ignores a number with a `prefix`.
    """
    if (base / "saved_model.pb").exists():
        raise InputError(f"--out={base} is itself a SavedModel. Name the folder that holds the versions.")
    draft = Draft(partial := base / (storage.PARTIAL_PREFIX + uuid.uuid4().hex))
    try:
        yield draft
        while draft.path == partial:
            target = base / f"{prefix}{newest_version(base, prefix) + 1}"
            try:
                draft.path = partial.rename(target)
            except OSError:  # A folder with contents is never replaced, so another export may have won.
                if not target.exists():
                    raise
    finally:
        storage.remove(partial)
