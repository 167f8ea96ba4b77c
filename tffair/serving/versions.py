"""TF Serving's layout: one folder a version, named by an integer."""

import contextlib
import dataclasses
import uuid
from collections.abc import Iterator
from pathlib import Path

from tffair import storage


def newest_version(base: Path) -> int:
    """The highest version under `base`, or 0."""
    return max((int(path.name) for path in base.glob("*") if path.name.isdecimal()), default=0)


@dataclasses.dataclass
class Draft:
    path: Path


@contextlib.contextmanager
def next_version(base: Path) -> Iterator[Draft]:
    """Yields a path that the server ignores. On success, it moves to the next free number."""
    draft = Draft(partial := base / (storage.PARTIAL_PREFIX + uuid.uuid4().hex))
    try:
        yield draft
        while draft.path == partial:
            target = base / str(newest_version(base) + 1)
            try:
                draft.path = partial.rename(target)
            except OSError:  # A folder with contents is never replaced, so another export may have won.
                if not target.exists():
                    raise
    finally:
        storage.remove(partial)
