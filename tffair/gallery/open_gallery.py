"""A gallery that a program holds open, to search it and to change who is in it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tffair.calls import public
from tffair.data.spelling import as_seen
from tffair.errors import InputError
from tffair.gallery.enrolment import Enrolled, enrol_set, erase_people
from tffair.gallery.enrolment_plan import plan_changes
from tffair.gallery.face_sets import Reading
from tffair.gallery.searcher import Searcher, SearchResult
from tffair.gallery.stores.base import Entries, Store


class OpenGallery:
    """What `tffair.load_gallery` returns. Several threads may use it at once.

    Searches run side by side. Changes take turns on a connection of their own, as another process's would.
    """

    def __init__(self, open_searcher: Callable[[], Searcher], reading: Reading, store: Store | None) -> None:
        self._open_searcher = open_searcher
        self._reading = reading
        self._store = store
        self._searcher: Searcher | None = None
        self._opening = threading.Lock()
        self._writer: Store | None = None
        self._writing = threading.Lock()

    @property
    def searcher(self) -> Searcher:
        """A store has none until somebody is enrolled in it."""
        with self._opening:
            self._searcher = self._searcher or self._open_searcher()
            return self._searcher

    @public
    def search(self, probes: Any, probes_labels: Any = None) -> SearchResult:
        """As `tffair.search` does it. It sees whoever was enrolled or erased meanwhile."""
        return self.searcher.search(probes, probes_labels)

    @public
    def enrol(self, identity: str, faces: Any, group: str | None = None) -> Enrolled:
        """Adds one face of a person, or several. Returns how many were new."""
        if not isinstance(identity, str | int):
            raise InputError(f"The identity comes first, as text, and not as {type(identity).__name__}.")
        with self._changing() as store:
            reading = self._reading.as_stored_in(store)
            read = reading.faces("faces", faces)
            if group is not None:
                read = read._replace(groups=np.full(len(read.vectors), group, object))
            return enrol_set(store, reading, read, "faces", str(identity))

    @public
    def erase(self, identity: str) -> int:
        """Returns the number of entries that the person had."""
        with self._changing() as store:
            return erase_people(store, [str(identity)])

    @public
    def identities(self) -> list[str]:
        """Those who are enrolled now."""
        with self._as_writer() as store:
            return [] if store.about is None else sorted(store.names())

    def __contains__(self, identity: str) -> bool:
        """Under any spelling of the name. It does not list a large gallery's names."""
        person = as_seen(identity)
        with self._as_writer() as store:
            return store.about is not None and person in map(as_seen, store.names_like([person]))

    def has_already(self, identity: str, faces: Any) -> bool:
        """Whether enrolling these `faces` of an enrolled person would add nothing."""
        with self._as_writer() as store:
            vectors = self._reading.as_stored_in(store).faces("faces", faces).vectors
            blank = np.full(len(vectors), "", object)
            entries = Entries(np.full(len(vectors), identity, object), blank, blank, vectors)
            return not plan_changes(store, entries, is_whole_set=False).is_new.any()

    @property
    def exists(self) -> bool:
        """It does from its first enrolment, even if everyone is erased."""
        with self._as_writer() as store:
            return store.about is not None

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Store]:
        with self._as_writer() as store:
            if self._searcher is not None:
                self._searcher.choice.prepare_for_a_change()
            yield store

    @contextlib.contextmanager
    def _as_writer(self) -> Iterator[Store]:
        if self._store is None:
            raise InputError(
                "Only a gallery in FAISS or PostgreSQL can be listed and changed. Make one with enrol."
            )
        with self._writing, self._store.naming_faults():
            self._writer = self._writer or self._store.another()
            self._writer.refresh()
            yield self._writer

    def close(self) -> None:
        with self._writing:
            for store in (self._store, self._writer):
                if store is not None:
                    store.close()

    def __enter__(self) -> "OpenGallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
