"""A folder's entries, in SQLite.

When SQLite deletes a row or adds to an index, it may move other rows and leave copies of them behind. Only
writing the whole file anew would clear those. So rows are only ever appended, there is no index, and an entry
is removed by overwriting it with as many zeros. Its bytes are then in one place, and gone with one write.
"""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair import formats
from tffair.gallery.stored_paths import MARK
from tffair.gallery.stores import entry_keys
from tffair.gallery.stores.base import BLOCK, LISTED, Entries, Revision, Store, StoreFacts
from tffair.gallery.stores.entry_keys import Keys, keys_of

_ABOUT = "CREATE TABLE IF NOT EXISTS about (only INTEGER PRIMARY KEY, json TEXT NOT NULL)"
_ENTRIES = """
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        identity TEXT NOT NULL,
        path TEXT NOT NULL,
        "group" TEXT NOT NULL,
        digest BLOB NOT NULL,
        embedding BLOB NOT NULL
    )
"""
# A row that another program changes has wrong keys, and may leave copies. Format 1 is trusted with neither.
_DISTRUST = "BEGIN UPDATE about SET json = json_set(json, '$.format', 1); END"
_TRIGGERS = [
    f"CREATE TRIGGER deleted AFTER DELETE ON entries {_DISTRUST}",
    f"CREATE TRIGGER edited AFTER UPDATE ON entries WHEN typeof(new.identity) = 'text' {_DISTRUST}",
]
_PRAGMAS = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA mmap_size = 2000000000;"
_AMONG = "IN (SELECT value FROM json_each(?))"
_IS_ENROLLED = "typeof(identity) = 'text'"  # Zeros are a blob.
_ZEROS = ", ".join(
    f'"{column}" = zeroblob(length(CAST("{column}" AS BLOB)))'
    for column in ("identity", "path", "group", "digest", "embedding")
)
_IS_LISTED = f"""
    identity {_AMONG} OR hex(digest) {_AMONG}
    OR path {_AMONG} OR substr(path, instr(path, '{MARK}') + {len(MARK)}) {_AMONG}
"""
_LAST_NUMBER = "SELECT max(seq) FROM sqlite_sequence WHERE name = 'entries'"
_WRITES = "PRAGMA data_version"  # It changes when another connection has written.
_FIRST_WITH_KEYS = 2  # A format.
_SECONDS_TO_WAIT = 600  # For another writer. It is a choice, far above the time to enrol a million faces.

FileVersion = tuple[int, int, int] | None


def version_of(file: Path) -> FileVersion:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class SqliteStore(Store):
    """A folder of format 1 is searched as it is, and is written anew before its first change."""

    FAULT = sqlite3.Error

    def __init__(self, file: Path) -> None:
        """The `file` is made when it is first needed."""
        self._file = file.absolute()
        self.name = str(file.parent)
        self.about = None
        self._database: Any = None
        self._reading = threading.Lock()
        self._seen: tuple[FileVersion, int] | None = None  # The file, when the revision was read.
        self._revision: Revision | None = None
        self._read_keys: tuple[int, Keys] | None = None
        if file.exists():
            self._connect()

    def _describe(self, fault: Exception) -> str:
        return f"Cannot use {self._file}: {fault}."

    def close(self) -> None:
        with self._reading:
            if self._database is not None:
                self._database.close()

    def _connect(self) -> None:
        self.close()
        self._read_keys = None
        self._database = sqlite3.connect(
            self._file, timeout=_SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False
        )
        with self.naming_faults():
            self._database.executescript(_PRAGMAS)
            self._read_about()

    def _read_about(self) -> None:
        self.about = None
        if self._number("SELECT count(*) FROM sqlite_master WHERE name = 'about'"):
            for (text,) in self._records("SELECT json FROM about"):
                about = json.loads(text)
                formats.GALLERY.check(about.get("format"), self._file)
                self.about = about

    def _records(self, query: str, *values: Any) -> list[Any]:
        with self._reading:
            return self._database.execute(query, values).fetchall()

    def _number(self, query: str) -> int:
        return self._records(query)[0][0] or 0

    def _select(
        self, columns: str, numbers: np.ndarray, condition: str = "1", *among: list[str]
    ) -> list[Any]:
        """Of those of these entries that exist, in order. The `condition` asks what is `among` some lists."""
        where = f"id {_AMONG} AND {_IS_ENROLLED} AND ({condition})"
        lists = map(json.dumps, [numbers.tolist(), *among])
        return self._records(f"SELECT {columns} FROM entries WHERE {where} ORDER BY id", *lists)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """No other process writes from its start."""
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self._read_keys = None
            raise
        finally:
            self._seen = None

    def create(self, about: StoreFacts) -> None:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._connect()
        with self._transaction():
            self._read_about()
            if self.about is None:
                for statement in (_ABOUT, _ENTRIES, entry_keys.SCHEMA, *_TRIGGERS):
                    self._database.execute(statement)
                self._database.execute("INSERT INTO about VALUES (1, ?)", [json.dumps(about)])
        self._read_about()

    def is_as_refreshed(self) -> bool:
        """The file's version shows that it was replaced, and SQLite's that another process wrote to it."""
        seen = self._seen
        return seen is not None and seen[0] == version_of(self._file) and seen[1] == self._number(_WRITES)

    def refresh(self) -> Revision | None:
        if self.is_as_refreshed():
            return self._revision
        self._seen = self._revision = None
        version = version_of(self._file)
        if version is None:
            self.close()
            self.about = self._database = self._read_keys = None
            return None
        self._connect()
        seen = version, self._number(_WRITES)
        self._revision = self._read_revision()
        self._seen = seen
        return self._revision

    def _read_revision(self) -> Revision | None:
        if self.about is None:
            return None
        with self._database:
            self._database.execute("BEGIN")
            numbers = self.numbers()
            newest = self._select("id, digest", numbers[-1:])
        return Revision(self.about["id"], len(numbers), *newest[0]) if newest else None

    def _has_keys(self) -> bool:
        return self.about is not None and self.about["format"] >= _FIRST_WITH_KEYS

    def _keys(self) -> Keys:
        writes = self._number(_WRITES)
        if self._read_keys is None or self._read_keys[0] != writes:
            with self._reading:
                self._read_keys = writes, Keys(self._database)
        return self._read_keys[1]

    def _upgrade(self) -> None:
        if not self._has_keys():
            with self._transaction():
                self._read_about()  # Another process may have come first.
                if not self._has_keys():
                    self._write_anew()
            self._read_about()

    def numbers(self) -> np.ndarray:
        if self._has_keys():
            return self._keys().numbers()
        ((listed,),) = self._records(f"SELECT json_group_array(id) FROM entries WHERE {_IS_ENROLLED}")
        return np.sort(np.array(json.loads(listed), np.int64))

    def names(self) -> list[str]:
        return list({name for (name,) in self._records(f"SELECT identity FROM entries WHERE {_IS_ENROLLED}")})

    def names_like(self, names: Collection[str]) -> list[str]:
        self._upgrade()
        return sorted({name for (name,) in self._select("identity", self._keys().find(names))})

    def listing(
        self, identities: Iterable[str], digests: Iterable[bytes], photographs: Iterable[str]
    ) -> pd.DataFrame:
        self._upgrade()
        identities, digests, photographs = list(identities), list(digests), list(photographs)
        numbers = self._keys().find(identities, digests, photographs)
        wanted = [identities, [each.hex().upper() for each in digests], photographs, photographs]
        records = self._select('id, identity, path, "group", digest', numbers, _IS_LISTED, *wanted)
        return pd.DataFrame(records, columns=LISTED, dtype=object)

    def numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        assert self.about is not None
        records = self._select('id, identity, path, "group", embedding', numbers)
        vectors = np.frombuffer(b"".join(each[-1] for each in records), "<f4")
        return Entries.of_records(records, vectors.reshape(len(records), self.about["dimensions"]))

    def add(self, entries: Entries, in_place_of: Sequence[int]) -> int:
        self._upgrade()
        digests = entries.digests()
        with self._transaction():
            self._overwrite(np.array(in_place_of, np.int64))
            rows = self._not_yet_there(entries.identities, digests)
            new = entries.take(np.array(rows, int))
            digests = [digests[row] for row in rows]
            numbers = self._number(_LAST_NUMBER) + 1 + np.arange(len(rows))
            embeddings = [row.astype("<f4").tobytes() for row in new.vectors]
            records = zip(numbers.tolist(), *new[:3], digests, embeddings, strict=True)
            self._database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", records)
            self._keys().put(numbers, keys_of(new.identities.tolist(), digests, new.paths.tolist()))
        return len(rows)

    def _not_yet_there(self, identities: np.ndarray, digests: Sequence[bytes]) -> list[int]:
        """The first row of each face that its person does not have."""
        known = set(self._select("identity, digest", self._keys().find(digests=digests)))
        rows = []
        for row, face in enumerate(zip(identities, digests, strict=True)):
            if face not in known:
                known.add(face)
                rows.append(row)
        return rows

    def _numbers_of(self, identities: Sequence[str]) -> np.ndarray:
        self._upgrade()
        records = self._select("id", self._keys().find(identities), f"identity {_AMONG}", list(identities))
        return np.array([number for (number,) in records], np.int64)

    def delete(self, identities: Sequence[str]) -> int:
        self._upgrade()
        with self._transaction():
            numbers = self._numbers_of(identities)
            self._overwrite(numbers)
        return len(numbers)

    def _overwrite(self, numbers: np.ndarray) -> None:
        listed = json.dumps(numbers.tolist())
        self._database.execute(f"UPDATE entries SET {_ZEROS} WHERE id {_AMONG}", [listed])
        self._keys().clear(numbers)

    def _free_space(self) -> None:
        """Frees that of the overwritten rows, once they outnumber the others, and of a dropped table."""
        self._upgrade()
        # Counting the rows would read the whole file, so the numbers that were handed out stand in for them.
        count = self.count()
        if self._number(_LAST_NUMBER) - self._number("PRAGMA user_version") > 2 * count:
            with self._transaction():
                self._write_anew()
        if self._number("PRAGMA freelist_count"):
            self._database.execute("VACUUM")

    def _write_anew(self) -> None:
        """In the newest format, within the caller's transaction. SQLite fills the old table with zeros.

        Its `user_version` then counts the numbers that no longer have a row.
        """
        assert self.about is not None
        run = self._database.execute
        last = self._number(_LAST_NUMBER)
        run("ALTER TABLE entries RENAME TO earlier")
        run(_ENTRIES)
        count = run(f"INSERT INTO entries SELECT * FROM earlier WHERE {_IS_ENROLLED} ORDER BY id").rowcount
        run("DROP TABLE earlier")
        for trigger in _TRIGGERS:
            run(trigger)
        run("DELETE FROM sqlite_sequence")
        run("INSERT INTO sqlite_sequence VALUES ('entries', ?)", [last])
        run(f"PRAGMA user_version = {last - count}")
        if not self._has_keys():
            self._add_keys()
            run("UPDATE about SET json = ?", [json.dumps({**self.about, "format": formats.GALLERY.number})])

    def _add_keys(self) -> None:
        self._database.execute("DROP TABLE IF EXISTS keys")
        self._database.execute(entry_keys.SCHEMA)
        self._read_keys = None
        keys = self._keys()
        rows = self._database.execute("SELECT id, identity, digest, path FROM entries ORDER BY id")
        while records := rows.fetchmany(BLOCK):
            numbers, identities, digests, paths = zip(*records, strict=True)
            keys.put(np.array(numbers), keys_of(identities, digests, paths))
