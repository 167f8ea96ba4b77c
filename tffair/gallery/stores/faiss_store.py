"""A gallery as a folder: its entries in SQLite, and an index of them for FAISS.

The entries are the record. Whatever the saved index lacks, or has too many, is put right in memory. So an
enrolment is one transaction that need not write the index, and no failure between the two loses anybody.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from filelock import FileLock

from tffair import storage
from tffair.errors import InputError
from tffair.gallery.stores.base import Fetched
from tffair.gallery.stores.faiss_index import FaissIndex
from tffair.gallery.stores.sqlite_store import FileVersion, SqliteStore, version_of

_INDEX = "index.faiss"
_MOST_UNSAVED = 1000  # A choice. So few entries are quicker to add on opening than the index is to write.


class FaissStore(SqliteStore):
    def __init__(self, file: Path) -> None:
        """`file` is the SQLite one."""
        super().__init__(file)
        self._index_file = self._file.with_name(_INDEX)
        self._searched: tuple[FileVersion, FaissIndex] | None = None

    def another(self) -> "FaissStore":
        other = FaissStore(self._file)
        other.name = self.name
        return other

    def catch_up(self, numbers: np.ndarray, continues: bool, probes: float) -> None:
        version = version_of(self._index_file)
        if self._searched is None or self._searched[0] != version or not continues:
            self._searched = None
            self._searched = version, self._saved_index()
        self._searched[1].hold_only(numbers)

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        assert self._searched is not None
        return self._searched[1].fetch(probes, count, breadth)

    def update_index(self) -> None:
        with self._as_only_writer():
            index = self._saved_index()
            numbers = self.numbers()
            if index.is_outgrown_by(len(numbers)):
                index.train_for(len(numbers))
                self._save(index, numbers)
            elif not index.has_only(numbers) or len(numbers) - len(index.numbers) >= _MOST_UNSAVED:
                self._save(index, numbers)
            self._free_space()

    def delete(self, identities: Sequence[str]) -> int:
        """The index goes first, so that a disk with no room for it leaves everybody as they were."""
        with self._as_only_writer():
            theirs = self._numbers_of(identities)
            numbers = self.numbers()
            self._clear_index_of_all_but(numbers[~np.isin(numbers, theirs)])
            return super().delete(identities)

    def _purge(self) -> None:
        with self._as_only_writer():
            self._clear_index_of_all_but(self.numbers())
            self._free_space()

    def _as_only_writer(self) -> Any:
        """Of the index. It also removes the copy that a killed writer left, which may hold erased people."""
        held = FileLock(self._file.with_name(".lock")).acquire()
        storage.remove_partial(self._file.parent)
        return held

    def _saved_index(self) -> FaissIndex:
        if not self._index_file.exists():
            return FaissIndex(self)
        try:
            return FaissIndex(self, faiss.read_index(str(self._index_file)))
        except RuntimeError:
            raise InputError(
                f"{self._index_file} is damaged. Delete it: no entry is lost, and enrol makes it again."
            ) from None

    def _clear_index_of_all_but(self, wanted: np.ndarray) -> None:
        index = self._saved_index()
        if not index.has_only(wanted):
            self._save(index, wanted)

    def _save(self, index: FaissIndex, wanted: np.ndarray) -> None:
        index.hold_only(wanted)
        with (
            storage.naming_a_full_disk(self._file.parent),
            storage.staged(self._index_file) as partial,
            partial.open("wb") as file,
        ):
            faiss.write_index(index.cells, faiss.PyCallbackIOWriter(file.write))
            file.flush()
            os.fsync(file.fileno())
