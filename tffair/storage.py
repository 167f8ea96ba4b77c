"""Writes that a kill cannot leave half done, and JSON files that carry a format number."""

import contextlib
import errno
import hashlib
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tffair.errors import InputError, MissingEntryError
from tffair.formats import REPORT, Format

PARTIAL_PREFIX = ".partial-"
LEDGER = ".tffair-written"  # See `outputs`.
_LOCK = ".lock"
_LFS_POINTER = b"version https://git-lfs"
_CHUNK_BYTES = 2**22  # A choice, which bounds the memory that a digest takes.


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a free path beside `target`. The file or folder made there becomes `target` on success.

    A file replaces an existing file. A folder never replaces a folder that has contents.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
    try:
        yield partial
        partial.replace(target)
    finally:
        remove(partial)


@contextlib.contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """Yields a free hidden path in a `folder` that other processes may be writing to, and then removes it.

    A lock marks the path as in use. A kill releases the lock, so the next writer clears what was left.
    """
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    partial = folder / (PARTIAL_PREFIX + uuid.uuid4().hex)
    lock = partial.with_suffix(_LOCK)
    try:
        with FileLock(lock):
            try:
                yield partial
            finally:
                remove(partial)
    finally:
        remove(lock)


def remove_abandoned(folder: Path) -> None:
    """Deletes each `scratch` path whose process has died."""
    for lock in folder.glob(f"{PARTIAL_PREFIX}*{_LOCK}"):
        try:
            with FileLock(lock, timeout=0):
                remove(lock.with_suffix(""))
        except Timeout:
            continue
        remove(lock)


def entries_of(folder: Path) -> list[Path]:
    """Its files and folders, without those that only serve the writing."""
    return [path for path in folder.glob("*") if not path.name.startswith((_LOCK, LEDGER, PARTIAL_PREFIX))]


@contextlib.contextmanager
def claimed(folder: Path, marker: str, activity: str) -> Iterator[None]:
    """Makes this process the only writer of `folder`, which must be new, empty or hold the file `marker`."""
    if not (folder / marker).is_file() and entries_of(folder):
        raise InputError(f"{folder} has other files in it. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another process is {activity} in {folder}. Wait, or choose another --out."
        ) from None
    with lock:
        yield


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """Yields a path to `folder` for TensorFlow's weight reader, which takes `run [1]` for a pattern."""
    if not set("[]*?") & set(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        link = Path(temporary, "folder")
        link.symlink_to(folder.absolute(), target_is_directory=True)
        yield link


@contextlib.contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Each library has an error of its own for that, with the system's words somewhere in it."""
    try:
        yield
    except Exception as error:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(number) in str(error):
                raise OSError(
                    number,
                    f"{os.strerror(number)} while writing {folder}. What was saved before is intact. "
                    "Free some space or raise the limit, and repeat the command.",
                ) from error
        raise


def digest(files: Iterable[Path | bytes]) -> str:
    """The SHA-256 of the files, one after the other."""
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as opened:
            while chunk := opened.read(_CHUNK_BYTES):
                total.update(chunk)
    return total.hexdigest()


def remove_partial(folder: Path) -> None:
    """Deletes what killed writers left in `folder`. The caller must be the folder's only writer."""
    for path in folder.glob(PARTIAL_PREFIX + "*"):
        remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def json_text(kind: Format, content: Mapping[str, Any]) -> str:
    entries = {"format": kind.number, **content}
    return json.dumps(entries, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, kind: Format, content: Mapping[str, Any]) -> None:
    with staged(path) as partial:
        partial.write_text(json_text(kind, content), encoding="utf-8")


class _FileMapping(dict):
    """A mapping from a file, which it names if an entry is missing."""

    file: Path

    def __missing__(self, key: str) -> None:
        raise MissingEntryError(
            f"{self.file} is damaged: it lacks the entry {key!r}. Restore it from a copy."
        )


def read_json(path: Path, kind: Format) -> Any:
    """Returns the file's mapping as it is stored, in the format that its `format` entry gives."""

    def entries(pairs: Mapping[str, Any]) -> _FileMapping:
        made = _FileMapping(pairs)
        made.file = path
        return made

    try:
        # Reports are handed to users, so they stay plain.
        content = json.loads(path.read_bytes(), object_hook=None if kind is REPORT else entries)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Restore it from a copy.") from None
    kind.check(content.get("format") if isinstance(content, dict) else None, path)
    return content


def refuse_lfs_pointer(file: Path) -> None:
    with file.open("rb") as opened:
        start = opened.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise InputError(f"{file} is a Git LFS pointer, and not the file itself. Fetch it with: git lfs pull")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tffair"


def output_folder(out: str | os.PathLike) -> Path:
    """Checks `--out` before any work is done for it."""
    folder = Path(out).expanduser()
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out={folder} must be a folder, but {nearest} is a file.")
    return folder


def output_file(out: str | os.PathLike, suffix: str) -> Path:
    file = Path(out).expanduser()
    if file.suffix != suffix or file.is_dir():
        raise InputError(f"--out must name a file that ends in {suffix}, not {file}.")
    return file
