"""MXNet's RecordIO, as insightface and im2rec write it. Images are read one at a time, by key."""

import struct
import threading
import weakref
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from tffair.data.image_paths import MOST_BYTES
from tffair.errors import InputError

_MAGIC = b"\x0a\x23\xd7\xce"
_FRAME = struct.Struct("<4sI")
_HEADER = struct.Struct("<IfQQ")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


class RecordFile:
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
            raise InputError(
                f"{listing} must have a line for each record: its key, and its offset."
            ) from None
        self._keys, self._offsets = np.ascontiguousarray(table[table[:, 0].argsort()].T)
        self._size = path.stat().st_size
        self._file = path.open("rb", 2**14)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def identities(self) -> pd.Series:
        """Each image's first label, by key. Records without an image, which hold ranges, are passed over.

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
                raise InputError(
                    f"{self.path} has a record of over {MOST_BYTES >> 20} MB, the limit, at {offset}."
                )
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
