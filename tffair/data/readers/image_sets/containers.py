"""Files that hold many images: MXNet's RecordIO, and insightface's verification packs.

A pack is a pickle of 2N encoded images and N flags. Nothing that it names is imported or called. The few
names that NumPy's arrays need get stand-ins.
"""

import functools
import os
import pickle
import struct
import threading
import weakref
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from tffair.data.image_paths import MOST_BYTES, RECORDS
from tffair.data.index import Index
from tffair.errors import InputError

_MAGIC = b"\x0a\x23\xd7\xce"
_FRAME = struct.Struct("<4sI")
_HEADER = struct.Struct("<IfQQ")
_LENGTH_BITS = 29  # As RecordIO's format has it.
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_MOST_PACK_BYTES = 2**31  # A pack is held in memory. The limit is a choice.
_NUMBERS = {"b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"}


class RecordFile:
    """As insightface and im2rec write it. Images are read one at a time, by key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        listing = path.with_suffix(".idx")
        if not listing.is_file():
            raise InputError(f"{path} needs its index, {listing.name}, beside it.")
        try:
            table = pd.read_csv(listing, sep=r"\s+", header=None, dtype=np.int64).to_numpy()
            if table.shape[1] != 2 or table.min() < 0 or len(np.unique(table[:, 0])) < len(table):
                raise ValueError
        except (ValueError, OverflowError):
            raise InputError(f"{listing} must list each record: its key, and its offset.") from None
        self._keys, self._offsets = np.ascontiguousarray(table[table[:, 0].argsort()].T)
        self._size = path.stat().st_size
        self._file = path.open("rb", 2**14)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def identities(self) -> pd.Series:
        """Each image's first label, by key. Records without an image, which hold ranges, are skipped.

        Those ranges are float32, and wrong in large sets, so they are not used.
        """
        labels = np.full(len(self._keys), np.inf)
        with self.path.open("rb", buffering=64) as file:
            for row, offset in enumerate(self._offsets.tolist()):
                start, length = self._record(file, offset, _HEADER.size + 4)
                count, label, _, _ = _HEADER.unpack_from(start)
                if length > _HEADER.size + 4 * count:
                    labels[row] = struct.unpack_from("<f", start, _HEADER.size)[0] if count else label
        found = pd.Series(labels, self._keys)[labels != np.inf]
        if found.empty:
            raise InputError(f"{self.path} holds no images.")
        if (wrong := ~found.between(0, 2**53) | (found != found.round())).any():
            key = wrong.idxmax()
            raise InputError(f"{self.path}, record {key}: the label {found[key]:g} is not a person's number.")
        return found.astype(np.int64)

    def index(self) -> Index:
        labels = self.identities()
        codes, people = pd.factorize(labels)
        names = np.array([str(person) for person in people], object)
        file = self.path.name
        paths = [f"{file}#{key}" for key in labels.index.tolist()]
        table = pd.DataFrame({"path": paths, "identity": names[codes]})
        return Index(table, self.path.parent, str(self.path), "RecordIO")

    def image(self, key: int) -> bytes:
        row = self._keys.searchsorted(key)
        if row == len(self._keys) or self._keys[row] != key:
            raise InputError(f"{self.path} has no record {key}.")
        with self._lock:
            payload, _ = self._record(self._file, int(self._offsets[row]))
        return payload[_HEADER.size + 4 * _HEADER.unpack_from(payload)[0] :]

    def _record(self, file: BinaryIO, offset: int, wanted: int = MOST_BYTES) -> tuple[bytes, int]:
        """At least the first `wanted` bytes of a record, and its length."""
        pieces: list[bytes] = []
        total = 0
        expected = (_WHOLE, _FIRST)
        while True:
            file.seek(offset)
            magic, word = _FRAME.unpack(file.read(_FRAME.size).ljust(_FRAME.size, b"\0"))
            part, length = divmod(word, 2**_LENGTH_BITS)
            total += length + len(_MAGIC) * bool(pieces)
            if magic == _MAGIC and total > MOST_BYTES:
                limit = MOST_BYTES >> 20
                raise InputError(f"{self.path} has a record of over {limit} MB, the limit, at byte {offset}.")
            done = part in (_WHOLE, _LAST)
            short = offset + _FRAME.size + length > self._size or (done and total < _HEADER.size)
            if magic != _MAGIC or part not in expected or short:
                raise InputError(
                    f"{self.path} has no whole record at byte {offset}. It is cut short or damaged, "
                    "or its .idx belongs to another file."
                )
            pieces.append(file.read(min(length, wanted)))
            if done:
                # The writer cuts a record wherever it holds the magic number, and leaves that out.
                return _MAGIC.join(pieces), total
            offset = offset + _FRAME.size + length + -length % 4
            expected = (_MIDDLE, _LAST)


class _Type:
    def __init__(self, name: str | bytes, *_: Any) -> None:
        self.name = name.decode() if isinstance(name, bytes) else name
        if self.name not in _NUMBERS:
            raise pickle.UnpicklingError(f"it holds an array of the type {self.name!r}")

    def __setstate__(self, state: Any) -> None:
        pass


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: Any) -> None:
        self.values = np.frombuffer(state[4], state[2].name)


def _values(entry: Any) -> Any:
    return entry.values if isinstance(entry, _Array) else entry


def _bytes(content: bytes | str = b"", encoding: Any = None) -> bytes:
    return content.encode("latin1") if isinstance(content, str) else bytes(memoryview(content))


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, raw: np.frombuffer(raw, kind.name).item(),
    "numpy.core.numeric._frombuffer": lambda raw, kind, *_: np.frombuffer(raw, kind.name),
    **dict.fromkeys(["_codecs.encode", "builtins.bytearray", "__builtin__.bytearray"], _bytes),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if known not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no pack needs")
        return lambda *arguments: _STAND_INS[known](*arguments)  # A new function, which the pickle may alter.


class VerificationPack:
    """The images 2n and 2n + 1 make pair n, which is genuine if `same[n]`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size > _MOST_PACK_BYTES:
            raise InputError(f"{path} is larger than {_MOST_PACK_BYTES >> 30} GB, the limit for a pack.")
        try:
            with path.open("rb") as file:
                images, flags = _Unpickler(file, encoding="bytes").load()
            # A pickle can name one object many times, so each is copied only once.
            distinct = {id(entry): entry for entry in images}
            copies = {key: bytes(memoryview(_values(entry))) for key, entry in distinct.items()}
            self.images = [copies[id(entry)] for entry in images]
            self.same = np.array([{0: False, 1: True}[flag] for flag in _values(flags)], bool)
        except Exception as error:  # A damaged pickle can raise anything.
            cause = error if isinstance(error, pickle.UnpicklingError) else "it must hold images and flags"
            raise InputError(f"{path} is not a whole verification pack: {cause}.") from None
        if len(self.images) != 2 * len(self.same) or not self.images:
            raise InputError(f"{path} has {len(self.images)} images for {len(self.same)} pairs, not 2 each.")

    def index(self) -> Index:
        """A pack names nobody, so each pair gets people of its own."""
        paths = np.array([f"{self.path.name}#{key}" for key in range(len(self.images))], object)
        people = paths.copy()
        people[1::2] = np.where(self.same, paths[::2], paths[1::2])
        table = pd.DataFrame({"path": paths, "identity": people})
        return Index(table, self.path.parent, str(self.path), "verification pack", identified=False)

    def image(self, key: int) -> bytes:
        if key >= len(self.images):
            raise InputError(f"{self.path} has no image {key}.")
        return self.images[key]


def container(path: str) -> RecordFile | VerificationPack:
    status = os.stat(path)
    return _opened(path, status.st_ino, status.st_mtime_ns, status.st_size)


@functools.lru_cache(8)  # A training set and a few packs. A file that changes has another `version`.
def _opened(path: str, *version: int) -> RecordFile | VerificationPack:
    return RecordFile(Path(path)) if path.lower().endswith(RECORDS) else VerificationPack(Path(path))
