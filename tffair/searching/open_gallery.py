"""A gallery that a program holds open, to search it and to change who is in it."""

import functools
from collections.abc import Callable
from typing import Any

from tffair.calls import public
from tffair.errors import InputError
from tffair.searching.enrolling import Enrolled, enrol_set
from tffair.searching.erasing import erase_people
from tffair.searching.searcher import Reading, Searcher, SearchResult
from tffair.searching.stores.base import Store


class OpenGallery:
    """What `tffair.load_gallery` returns. One thread may use it at a time."""

    def __init__(self, open_searcher: Callable[[], Searcher], reading: Reading, store: Store | None) -> None:
        self._open_searcher = open_searcher
        self._reading = reading
        self._store = store

    @functools.cached_property
    def searcher(self) -> Searcher:
        """A store has none until somebody is enrolled in it."""
        return self._open_searcher()

    @public
    def search(self, probes: Any, probes_labels: Any = None) -> SearchResult:
        """As `tffair.search` does it. It sees whoever was enrolled or erased meanwhile."""
        return self.searcher.search(probes, probes_labels)

    @public
    def enrol(self, identity: str, faces: Any, group: str | None = None) -> Enrolled:
        """Adds one face of a person, or several. Returns how many were new."""
        if not isinstance(identity, str | int):
            raise InputError(f"The identity comes first, as text, and not as {type(identity).__name__}.")
        store = self._changeable()
        with store.naming_faults():
            store.refresh()
            reading = self._reading.as_stored_in(store)
            return enrol_set(store, reading, reading.faces("faces", faces), "faces", str(identity), group)

    @public
    def erase(self, identity: str) -> int:
        """Returns the number of entries that the person had."""
        store = self._changeable()
        with store.naming_faults():
            store.refresh()
            return erase_people(store, [str(identity)])

    @public
    def identities(self) -> list[str]:
        """Those who are enrolled now."""
        store = self._changeable()
        with store.naming_faults():
            return [] if store.refresh() is None else sorted(store.names())

    def _changeable(self) -> Store:
        if self._store is None:
            raise InputError(
                "Only a gallery in FAISS or PostgreSQL can be listed and changed. Make one with enrol."
            )
        return self._store

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def __enter__(self) -> "OpenGallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
