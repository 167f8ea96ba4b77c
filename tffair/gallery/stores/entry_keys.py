"""Checksums by which a folder finds entries, in place of SQLite's indexes, which keep stray copies.

They are one array with a row for each entry's number, which is zero if there is no such entry. SQLite holds
it in blocks of a fixed size, and so overwrites a block where it lies.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from tffair.gallery.stored_paths import Photograph
from tffair.gallery.stores.base import loose_spelling

SCHEMA = "CREATE TABLE IF NOT EXISTS keys (block INTEGER PRIMARY KEY, keys BLOB NOT NULL)"
_ROW = np.dtype([("person", "<u4"), ("face", "<u4"), ("photograph", "<u4")])
_BLOCK = 1024  # Rows, which fill three of SQLite's pages.


def _checksums(values: Iterable[bytes]) -> np.ndarray:
    """They are odd, since zero means that there is no entry."""
    return np.fromiter(map(zlib.crc32, values), np.uint32) | np.uint32(1)


def _of_texts(texts: Iterable[str]) -> np.ndarray:
    return _checksums(text.encode(errors="replace") for text in texts)


def keys_of(identities: Sequence[str], digests: Sequence[bytes], paths: Sequence[str]) -> np.ndarray:
    rows = np.empty(len(identities), _ROW)
    rows["person"] = _of_texts(map(loose_spelling, identities))
    rows["face"] = _checksums(digests)
    rows["photograph"] = _of_texts(Photograph.of(path).name for path in paths)
    return rows


class Keys:
    """As they are stored now. Changes belong to the caller's transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        blocks = database.execute("SELECT keys FROM keys ORDER BY block").fetchall()
        self._rows = np.frombuffer(bytearray().join(block for (block,) in blocks), _ROW)

    def numbers(self) -> np.ndarray:
        return np.flatnonzero(self._rows["person"] != 0).astype(np.int64)

    def find(
        self, identities: Iterable[str] = (), digests: Iterable[bytes] = (), photographs: Iterable[str] = ()
    ) -> np.ndarray:
        """The numbers of the entries that have any of these, or a name spelled like one, and a few others."""
        wanted = {
            "person": _of_texts(map(loose_spelling, identities)),
            "face": _checksums(digests),
            "photograph": _of_texts(photographs),
        }
        is_found = np.zeros(len(self._rows), bool)
        for column, keys in wanted.items():
            if len(keys):
                is_found |= pd.Index(self._rows[column]).isin(keys)
        return np.flatnonzero(is_found)

    def put(self, numbers: np.ndarray, rows: np.ndarray) -> None:
        if not len(numbers):
            return
        stored = len(self._rows) // _BLOCK
        added = range(stored, numbers.max() // _BLOCK + 1)
        if added:
            self._rows = np.concatenate([self._rows, np.zeros(len(added) * _BLOCK, _ROW)])
        self._rows[numbers] = rows
        blocks = self._rows.reshape(-1, _BLOCK)
        changed = [block for block in np.unique(numbers // _BLOCK).tolist() if block < stored]
        update = "UPDATE keys SET keys = ? WHERE block = ?"
        self._database.executemany(update, ((blocks[block].tobytes(), block) for block in changed))
        insert = "INSERT INTO keys VALUES (?, ?)"
        self._database.executemany(insert, ((block, blocks[block].tobytes()) for block in added))

    def clear(self, numbers: np.ndarray) -> None:
        self.put(numbers, np.zeros(len(numbers), _ROW))
