"""Files that are handed to users. One is replaced only if tffair wrote it, and it has not changed since.

Each folder of them has a hidden ledger, with a digest of the name and content of whatever was written there.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from tffair import storage
from tffair.errors import InputError
from tffair.notes import Note, say_notes
from tffair.storage import LEDGER

_BESIDE_A_PAGE = ("charts", "tables")  # Users copy these folders whole, so their ledger is the page's.
_FILLED = "filled"  # In the ledger of a folder whose files are all one result.


def _mark(name: str, content: Path) -> str:
    """`content` is a file or a folder."""
    if content.is_file():
        return storage.digest([os.fsencode(name), content])
    files = sorted(path for path in content.rglob("*") if path.is_file())
    return storage.digest([os.fsencode(name), *files])


def _entry_of(path: Path) -> tuple[Path, str]:
    """Its ledger, and its name there."""
    if path.parent.name in _BESIDE_A_PAGE:
        return path.parent.with_name(LEDGER), f"{path.parent.name}/{path.name}"
    return path.with_name(LEDGER), path.name


def _record(target: Path, content: Path) -> None:
    """It comes before the move, so that a kill never leaves a file of ours unrecorded."""
    ledger, name = _entry_of(target)
    mark = _mark(name, content)
    if mark not in _marks_in(ledger):
        with ledger.open("a") as opened:
            opened.write(f"\n{mark}")


def _marks_in(ledger: Path) -> list[str]:
    return ledger.read_text().split() if ledger.exists() else []


def is_ours(path: Path) -> bool:
    ledger, name = _entry_of(path)
    return path.exists() and _mark(name, path) in _marks_in(ledger)


def require_replaceable(*files: Path) -> None:
    for file in files:
        if file.exists() and not is_ours(file):
            raise InputError(
                f"{file} exists, and tffair did not write it, or it has changed since. "
                "Move it, or choose another --out."
            )


@contextlib.contextmanager
def written(target: Path) -> Iterator[Path]:
    """Yields a free path. The file made there becomes `target` on success.

    Commands call `require_replaceable` before they work. A user's file that is there all the same is kept
    under another name.
    """
    with storage.scratch(target.parent) as partial:
        yield partial
        _record(target, partial)
        if target.exists() and not is_ours(target):
            _set_aside(target)
        partial.replace(target)


def write_text(target: Path, text: str) -> None:
    with written(target) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def _set_aside(file: Path) -> None:
    names = (file.with_name(f"{file.stem}.kept-{number}{file.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    file.rename(kept)
    say_notes([Note("edited_file_kept", f"{file} may hold changes of yours, so it is kept as {kept.name}.")])


def remove_if_ours(file: Path) -> None:
    if is_ours(file):
        file.unlink()


def require_empty(folder: Path, marker: str) -> None:
    """It first clears what a killed `filled` left, which is known by the lack of its `marker`."""
    storage.remove_abandoned(folder)
    entries = storage.entries_of(folder)
    was_killed = not (folder / marker).exists() and _FILLED in _marks_in(folder / LEDGER)
    if entries and not (was_killed and all(map(is_ours, entries))):
        raise InputError(f"{folder} has files in it. Give --out a new or empty folder.")
    for path in entries:
        storage.remove(path)


@contextlib.contextmanager
def filled(folder: Path, marker: str) -> Iterator[Path]:
    """Yields a hidden folder, whose contents move into the empty `folder` on success, with `marker` last.

    It never replaces `folder` itself, which may be a mounted volume.
    """
    with storage.scratch(folder) as partial:
        partial.mkdir()
        yield partial
        require_empty(folder, marker)
        storage.remove(partial / LEDGER)
        entries = sorted(partial.iterdir(), key=lambda path: path.name == marker)
        marks = [_FILLED, *(_mark(path.name, path) for path in entries)]
        (folder / LEDGER).write_text("\n".join(marks))
        for path in entries:
            path.rename(folder / path.name)
