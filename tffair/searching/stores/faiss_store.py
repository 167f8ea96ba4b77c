"""A gallery as a folder: its entries in SQLite, and an index of them for FAISS.

The entries are the record. The index holds those up to some number, and later ones join it in memory. So an
enrolment is one transaction, and need not write the index.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from filelock import FileLock

from tffair import formats, storage
from tffair.errors import InputError
from tffair.matching.metrics import unit_rows
from tffair.searching.stores import faiss_index
from tffair.searching.stores.base import BLOCK, About, Entries, Fetched, Store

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
_LISTED = "IN (SELECT value FROM json_each(?))"
_MOST_UNSAVED = 1000
_SECONDS_TO_WAIT = 600


class FaissStore(Store):
    FAULT = sqlite3.Error

    def __init__(self, file: Path) -> None:
        """`file` is the SQLite one. It is made when it is first needed."""
        self._file = file
        self._index_file = file.with_name(_INDEX)
        self.name = str(file.parent)
        self.about = None
        self._database: Any = None
        self._index: Any = None
        self._index_version: tuple[int, int] | None = None
        self._saved_to = 0
        self._indexed_to = 0
        if file.exists():
            self._connect()

    def _describe(self, fault: Exception) -> str:
        return f"Cannot use {self._file}: {fault}."

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _connect(self) -> None:
        self._database = sqlite3.connect(self._file, timeout=_SECONDS_TO_WAIT, check_same_thread=False)
        try:
            self._database.executescript(_PRAGMAS)
            self._read_about()
        except sqlite3.DatabaseError as error:
            raise InputError(self._describe(error)) from None

    def _read_about(self) -> None:
        if self._number("SELECT count(*) FROM sqlite_master WHERE name = 'about'"):
            for (text,) in self._database.execute("SELECT json FROM about").fetchall():
                about = json.loads(text)
                formats.GALLERY.check(about.get("format"), self._file)
                self.about = about

    def _number(self, query: str) -> int:
        return self._database.execute(query).fetchone()[0] or 0

    def create(self, about: About) -> None:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.close()
        self._connect()
        self._database.executescript(_SCHEMA)
        with self._database:
            self._database.execute("INSERT OR IGNORE INTO about VALUES (1, ?)", [json.dumps(about)])
        self._read_about()

    def count(self) -> int:
        return self._number("SELECT count(*) FROM entries")

    def newest(self) -> int:
        return self._number("SELECT max(seq) FROM sqlite_sequence")

    def _select(self, condition: str, *values: Any) -> tuple[Entries, np.ndarray]:
        """With their numbers, in order."""
        assert self.about is not None
        records = self._database.execute(f"{_SELECT} WHERE {condition}", values).fetchall()
        vectors = np.frombuffer(b"".join(each[3] for each in records), "<f4")
        entries = Entries.of_records(records, vectors.reshape(len(records), self.about["dimensions"]))
        return entries, np.array([each[4] for each in records], np.int64)

    def _numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        return self._select(f"id {_LISTED} ORDER BY id", json.dumps(numbers.tolist()))

    def _after(self, number: int) -> Iterator[tuple[Entries, np.ndarray]]:
        while True:
            entries, numbers = self._select("id > ? ORDER BY id LIMIT ?", number, BLOCK)
            if not len(numbers):
                return
            yield entries, numbers
            number = int(numbers[-1])

    def blocks(self) -> Iterator[Entries]:
        return (entries for entries, _ in self._after(0))

    def sample(self, count: int) -> Entries:
        numbers = np.sort([number for (number,) in self._database.execute("SELECT id FROM entries")])
        return self._numbered(np.random.default_rng(0).permutation(numbers)[:count])[0]

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        self._catch_up()
        self._index.nprobe = breadth
        _, found = self._index.search(self._points(probes), count)
        entries, numbers = self._numbered(np.unique(found))
        places = np.searchsorted(numbers, found)
        is_enrolled = np.append(numbers, 0)[places] == found
        return Fetched(entries, np.where(is_enrolled, places, -1))

    def add(self, entries: Entries) -> int:
        embeddings = [row.astype("<f4").tobytes() for row in entries.vectors]
        records = zip(*entries[:3], entries.digests(), embeddings, strict=True)
        with self._database:
            insert = "INSERT OR IGNORE INTO entries VALUES (NULL, ?, ?, ?, ?, ?)"
            return self._database.executemany(insert, records).rowcount

    def update_index(self) -> None:
        with self._as_only_writer():
            self._open_index()
            cells = faiss_index.cells_for(self.count())
            if cells >= 2 * self._index.nlist:
                sample = self.sample(faiss_index.SAMPLE_A_CELL * cells)
                self._index = faiss_index.trained_index(
                    self._points(sample.vectors), sample.identities, cells
                )
                self._indexed_to = 0
            elif self.newest() - self._saved_to < _MOST_UNSAVED:
                return
            self._add_later_entries()
            self._save_index()

    def erase(self, identities: Sequence[str]) -> int:
        """The index goes first. After a kill the names are then still there, for erasing again."""
        with self._as_only_writer():
            entries, numbers = self._select(f"identity {_LISTED}", json.dumps(list(identities)))
            self._require_enrolled(identities, set(entries.identities))
            self._catch_up()
            neighbours, theirs = self._numbered(faiss_index.clear_cells_of(self._index, numbers))
            self._index.add_with_ids(self._points(neighbours.vectors), theirs)
            if numbers.min() <= self._saved_to:
                self._save_index()
            with self._database:
                self._database.execute(
                    f"DELETE FROM entries WHERE id {_LISTED}", [json.dumps(numbers.tolist())]
                )
            self._database.execute("VACUUM")  # A page that was once split may still hold a copy of a name.
        return len(numbers)

    def _as_only_writer(self) -> Any:
        """Of the index. It also removes the copy that a killed writer left, which may hold erased people."""
        held = FileLock(self._file.with_name(".lock")).acquire()
        storage.remove_partial(self._file.parent)
        return held

    def _points(self, vectors: np.ndarray) -> np.ndarray:
        """Between unit vectors, the distance ranks as the cosine does."""
        points = vectors if self.metric.keeps_lengths else unit_rows(vectors)
        return np.ascontiguousarray(points, np.float32)

    def _saved_version(self) -> tuple[int, int] | None:
        if not self._index_file.exists():
            return None
        status = self._index_file.stat()
        return status.st_ino, status.st_mtime_ns

    def _open_index(self) -> None:
        version = self._saved_version()
        if self._index is not None and version == self._index_version:
            return
        assert self.about is not None
        try:
            if version is None:
                self._index = faiss_index.exact_index(self.about["dimensions"])
            else:
                self._index = faiss.read_index(str(self._index_file))
        except RuntimeError:
            raise InputError(
                f"{self._index_file} is damaged. Delete it: no entry is lost, and enrol makes it again."
            ) from None
        self._index_version = version
        self._saved_to = self._indexed_to = faiss_index.highest_number(self._index)

    def _add_later_entries(self) -> None:
        for entries, numbers in self._after(self._indexed_to):
            self._index.add_with_ids(self._points(entries.vectors), numbers)
            self._indexed_to = int(numbers[-1])

    def _catch_up(self) -> None:
        self._open_index()
        self._add_later_entries()

    def _save_index(self) -> None:
        with storage.staged(self._index_file) as partial, partial.open("wb") as file:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))
            file.flush()
            os.fsync(file.fileno())
        self._index_version = self._saved_version()
        self._saved_to = self._indexed_to
