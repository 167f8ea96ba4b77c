"""A gallery as a folder: its entries in SQLite, and an index of them for FAISS.

The entries are the record. Whatever the saved index lacks, or has too many, is put right in memory. So an
enrolment is one transaction that need not write the index, and no failure between the two loses anybody.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd
from filelock import FileLock

from tffair import formats, storage
from tffair.errors import InputError
from tffair.matching.metrics import unit_rows
from tffair.searching.photographs import MARK
from tffair.searching.stores import faiss_index
from tffair.searching.stores.base import BLOCK, LISTED, About, Entries, Fetched, Revision, Store

_INDEX = "index.faiss"
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS about (only INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        identity TEXT NOT NULL,
        path TEXT NOT NULL,
        "group" TEXT NOT NULL,
        digest BLOB NOT NULL,
        embedding BLOB NOT NULL,
        UNIQUE (identity, digest)
    );
"""
_PRAGMAS = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA mmap_size = 2000000000;"
_SELECT = 'SELECT identity, path, "group", embedding, id FROM entries'
_AMONG = "IN (SELECT value FROM json_each(?))"
_LISTING = f"""
    SELECT id, identity, path, "group", digest FROM entries
    WHERE identity {_AMONG} OR hex(digest) {_AMONG}
        OR path {_AMONG} OR substr(path, instr(path, '{MARK}') + {len(MARK)}) {_AMONG}
"""
_REVISION = "SELECT (SELECT count(*) FROM entries), id, digest FROM entries ORDER BY id DESC LIMIT 1"
_WRITES = "PRAGMA data_version"
_MOST_UNSAVED = 1000
_SECONDS_TO_WAIT = 600


FileVersion = tuple[int, int, int] | None


def _version_of(file: Path) -> FileVersion:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class FaissStore(Store):
    FAULT = sqlite3.Error

    def __init__(self, file: Path) -> None:
        """`file` is the SQLite one. It is made when it is first needed."""
        self._file = file.absolute()
        self._index_file = self._file.with_name(_INDEX)
        self.name = str(file.parent)
        self.about = None
        self._database: Any = None
        self._seen: tuple[FileVersion, int] | None = None  # The file, when the revision was read.
        self._revision: Revision | None = None
        self._index: Any = None
        self._index_version: FileVersion = None
        self._indexed: Revision | None = None
        if file.exists():
            self._connect()

    def _describe(self, fault: Exception) -> str:
        return f"Cannot use {self._file}: {fault}."

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _connect(self) -> None:
        self.close()
        self._database = sqlite3.connect(self._file, timeout=_SECONDS_TO_WAIT, check_same_thread=False)
        try:
            self._database.executescript(_PRAGMAS)
            self._read_about()
        except sqlite3.DatabaseError as error:
            raise InputError(self._describe(error)) from None

    def _read_about(self) -> None:
        self.about = None
        if self._number("SELECT count(*) FROM sqlite_master WHERE name = 'about'"):
            for (text,) in self._database.execute("SELECT json FROM about").fetchall():
                about = json.loads(text)
                formats.GALLERY.check(about.get("format"), self._file)
                self.about = about

    def _number(self, query: str) -> int:
        return self._database.execute(query).fetchone()[0] or 0

    def create(self, about: About) -> None:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._connect()
        self._database.executescript(_SCHEMA)
        with self._database:
            self._database.execute("INSERT OR IGNORE INTO about VALUES (1, ?)", [json.dumps(about)])
        self._read_about()

    def count(self) -> int:
        return self._number("SELECT count(*) FROM entries")

    def refresh(self) -> Revision | None:
        """The file's version shows that it was replaced, and SQLite's that another process wrote to it."""
        version = _version_of(self._file)
        if version is None:
            self.close()
            self.about = self._database = self._seen = self._revision = self._index = None
        elif self._seen is None or self._seen[0] != version or self._seen[1] != self._number(_WRITES):
            self._seen = None
            self._connect()
            seen = version, self._number(_WRITES)
            self._revision = self._read_revision()
            self._seen = seen
        return self._revision

    def _read_revision(self) -> Revision | None:
        newest = self.about and self._database.execute(_REVISION).fetchone()
        return Revision(self.about["id"], *newest) if self.about and newest else None

    def names(self) -> list[str]:
        return [name for (name,) in self._database.execute("SELECT DISTINCT identity FROM entries")]

    def listing(
        self, identities: Iterable[str], digests: Iterable[bytes], photographs: Iterable[str]
    ) -> pd.DataFrame:
        wanted = [list(identities), [each.hex().upper() for each in digests], *[list(photographs)] * 2]
        records = self._database.execute(_LISTING, list(map(json.dumps, wanted))).fetchall()
        return pd.DataFrame(records, columns=LISTED, dtype=object)

    def _numbers(self) -> np.ndarray:
        (listed,) = self._database.execute("SELECT json_group_array(id) FROM entries").fetchone()
        return np.sort(np.array(json.loads(listed), np.int64))

    def _select(self, condition: str, *values: Any) -> tuple[Entries, np.ndarray]:
        """With their numbers, in order."""
        assert self.about is not None
        records = self._database.execute(f"{_SELECT} WHERE {condition}", values).fetchall()
        vectors = np.frombuffer(b"".join(each[3] for each in records), "<f4")
        entries = Entries.of_records(records, vectors.reshape(len(records), self.about["dimensions"]))
        return entries, np.array([each[4] for each in records], np.int64)

    def numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        return self._select(f"id {_AMONG} ORDER BY id", json.dumps(numbers.tolist()))

    def _in_blocks(self, numbers: np.ndarray) -> Iterator[tuple[Entries, np.ndarray]]:
        return (self.numbered(numbers[start : start + BLOCK]) for start in range(0, len(numbers), BLOCK))

    def blocks(self) -> Iterator[Entries]:
        return (entries for entries, _ in self._in_blocks(self._numbers()))

    def sample(self, count: int) -> Entries:
        return self.numbered(np.random.default_rng(0).permutation(self._numbers())[:count])[0]

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        """From the entries of the last `refresh`, or later ones."""
        if self._index is None or self._indexed != self._revision:
            self._catch_up()
        self._index.nprobe = breadth
        _, found = self._index.search(self._points(probes), count)
        entries, numbers = self.numbered(np.unique(found))
        places = np.searchsorted(numbers, found)
        is_enrolled = np.append(numbers, 0)[places] == found
        return Fetched(entries, np.where(is_enrolled, places, -1))

    def add(self, entries: Entries, in_place_of: Sequence[int]) -> int:
        embeddings = [row.astype("<f4").tobytes() for row in entries.vectors]
        records = zip(*entries[:3], entries.digests(), embeddings, strict=True)
        with self._database:
            self._database.execute(f"DELETE FROM entries WHERE id {_AMONG}", [json.dumps(list(in_place_of))])
            insert = "INSERT OR IGNORE INTO entries VALUES (NULL, ?, ?, ?, ?, ?)"
            return self._database.executemany(insert, records).rowcount

    def update_index(self) -> None:
        with self._as_only_writer():
            self._read_index()
            numbers = self._numbers()
            saved = faiss_index.numbers_in(self._index)
            cells = faiss_index.cells_for(len(numbers))
            if cells >= 2 * self._index.nlist:
                sample = self.sample(faiss_index.SAMPLE_A_CELL * cells)
                self._index = faiss_index.trained_index(
                    self._points(sample.vectors), sample.identities, cells
                )
            elif np.isin(saved, numbers).all() and len(numbers) - len(saved) < _MOST_UNSAVED:
                return
            self._hold_only(numbers)
            self._save_index()

    def delete(self, identities: Sequence[str]) -> int:
        """The index goes first, so that a disk with no room for it leaves everybody as they were."""
        names = json.dumps(list(identities))
        with self._as_only_writer():
            _, numbers = self._select(f"identity {_AMONG}", names)
            self._save_index_of(np.setdiff1d(self._numbers(), numbers))
            with self._database:
                return self._database.execute(
                    f"DELETE FROM entries WHERE identity {_AMONG}", [names]
                ).rowcount

    def _purge(self) -> None:
        with self._as_only_writer():
            self._save_index_of(self._numbers())
            self._database.execute("VACUUM")  # A page that was once split may still hold a copy of a name.

    def _as_only_writer(self) -> Any:
        """Of the index. It also removes the copy that a killed writer left, which may hold erased people."""
        held = FileLock(self._file.with_name(".lock")).acquire()
        storage.remove_partial(self._file.parent)
        return held

    def _points(self, vectors: np.ndarray) -> np.ndarray:
        """Between unit vectors, the distance ranks as the cosine does."""
        points = vectors if self.metric.keeps_lengths else unit_rows(vectors)
        return np.ascontiguousarray(points, np.float32)

    def _read_index(self) -> None:
        assert self.about is not None
        self._index = self._indexed = None
        self._index_version = _version_of(self._index_file)
        try:
            if self._index_version is None:
                self._index = faiss_index.exact_index(self.about["dimensions"])
            else:
                self._index = faiss.read_index(str(self._index_file))
        except RuntimeError:
            raise InputError(
                f"{self._index_file} is damaged. Delete it: no entry is lost, and enrol makes it again."
            ) from None

    def _catch_up(self) -> None:
        revision = self._revision
        if self._index_version != _version_of(self._index_file) or not self._continues(self._indexed):
            self._read_index()
        self._indexed = None
        numbers = self._numbers()
        self._hold_only(numbers if revision is None else numbers[numbers <= revision.newest])
        self._indexed = revision

    def _continues(self, earlier: Revision | None) -> bool:
        """Whether the numbers up to its newest still stand for the same faces."""
        if (
            earlier is None
            or self._index is None
            or self.about is None
            or earlier.gallery != self.about["id"]
        ):
            return False
        query = "SELECT 1 FROM entries WHERE id = ? AND digest = ?"
        return self._database.execute(query, [earlier.newest, earlier.digest]).fetchone() is not None

    def _hold_only(self, wanted: np.ndarray) -> None:
        held = faiss_index.numbers_in(self._index)
        neighbours = faiss_index.clear_cells_of(self._index, held[~np.isin(held, wanted)])
        for entries, numbers in self._in_blocks(np.union1d(neighbours, wanted[~np.isin(wanted, held)])):
            self._index.add_with_ids(self._points(entries.vectors), numbers)

    def _save_index_of(self, wanted: np.ndarray) -> None:
        """Only if the saved one has others."""
        self._read_index()
        if not np.isin(faiss_index.numbers_in(self._index), wanted).all():
            self._hold_only(wanted)
            self._save_index()

    def _save_index(self) -> None:
        with (
            storage.naming_a_full_disk(self._file.parent),
            storage.staged(self._index_file) as partial,
            partial.open("wb") as file,
        ):
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))
            file.flush()
            os.fsync(file.fileno())
