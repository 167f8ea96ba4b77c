"""The entries of a store that set its threshold, as the model scores them, kept in step with the store."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tffair.data.spelling import as_seen, in_one_spelling
from tffair.gallery.stored_paths import shown_names
from tffair.gallery.stores.base import Entries, Store

_ROOM_TO_GROW = 1.25  # A choice. Memory that was never written costs nothing.


class ThresholdSample:
    """A change reads and scores only the entries that are new to it. Its rows are in no particular order.

    Attributes:
        labels: Each row's `number`, `name`, `identity` and `group`, and its `person` in any spelling.
    """

    def __init__(self, store: Store, rows_of: Callable[[Entries], np.ndarray]) -> None:
        self._store = store
        self._rows_of = rows_of
        self._buffer = np.empty((0, 0))
        self.labels = {column: np.empty(0, object) for column in ("name", "identity", "group", "person")}
        self.labels["number"] = np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self.labels["number"])

    @property
    def rows(self) -> np.ndarray:
        """They last until the next change."""
        return self._buffer[: len(self)]

    def hold_only(self, wanted: np.ndarray) -> None:
        self.remove_all_but(wanted)
        for entries, numbers in self._store.in_blocks(wanted[~np.isin(wanted, self.labels["number"])]):
            if len(numbers):
                self._append(entries, numbers, len(wanted))

    def remove_all_but(self, wanted: np.ndarray) -> None:
        """The last rows fill the gaps, so that few are moved."""
        stays = np.isin(self.labels["number"], wanted)
        if stays.all():
            return
        count = np.count_nonzero(stays)
        gaps = np.flatnonzero(~stays[:count])
        sources = np.arange(count)
        sources[gaps] = count + np.flatnonzero(stays[count:])
        self._buffer[gaps] = self._buffer[sources[gaps]]
        self._buffer[count : len(self)] = 0
        self.labels = {column: values[sources] for column, values in self.labels.items()}

    def _append(self, entries: Entries, numbers: np.ndarray, needed: int) -> None:
        rows = self._rows_of(entries)
        if needed > len(self._buffer):
            larger = np.empty((round(_ROOM_TO_GROW * needed), rows.shape[1]), rows.dtype)
            if len(self):
                larger[: len(self)] = self.rows
            self._buffer = larger
        self._buffer[len(self) : len(self) + len(rows)] = rows
        people = np.array(list(map(as_seen, entries.identities)), object)
        added = {
            "name": shown_names(entries.paths),
            "identity": self._spelled_as_before(entries.identities, people),
            "group": entries.groups,
            "person": people,
            "number": numbers,
        }
        self.labels = {column: np.concatenate([self.labels[column], added[column]]) for column in added}

    def _spelled_as_before(self, identities: np.ndarray, people: np.ndarray) -> np.ndarray:
        earlier = self.labels["identity"][pd.Index(self.labels["person"], object).isin(people)]
        together = pd.Series(np.concatenate([earlier, identities]), dtype=object)
        return in_one_spelling(together).to_numpy()[len(earlier) :]
