"""Where exports go. In TF Serving's layout, each version is a folder that is named by an integer."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from tffair import storage
from tffair.errors import InputError
from tffair.inference.metadata import CARD, newest_version


@dataclasses.dataclass
class Draft:
    """Where the version lies: at first in a hidden folder, and at the end under its number."""

    path: Path


@contextlib.contextmanager
def next_version(base: Path, prefix: str = "") -> Iterator[Draft]:
    """Yields a path that the server ignores. On success, it moves to the next free number.

    The server also ignores a number with a `prefix`.
    """
    if (base / "saved_model.pb").exists():
        raise InputError(f"--out={base} is itself a SavedModel. Name the folder that holds the versions.")
    with storage.scratch(base) as partial:
        draft = Draft(partial)
        yield draft
        storage.remove(partial / CARD.with_name(storage.LEDGER))  # A version is never written again.
        while draft.path == partial:
            target = base / f"{prefix}{newest_version(base, prefix) + 1}"
            try:
                draft.path = partial.rename(target)
            except OSError:  # A folder with contents is never replaced, so another export may have won.
                if not target.exists():
                    raise
