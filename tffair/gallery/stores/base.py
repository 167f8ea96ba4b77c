"""What every store offers."""

import contextlib
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from tffair.errors import InputError, TffairError
from tffair.gallery.sampling import sampled
from tffair.matching.metrics import METRICS, Metric

BLOCK = 20_000
LISTED = ["id", "identity", "path", "group", "digest"]


class StoreFacts(TypedDict):
    """It is fixed at the first enrolment. `id` tells the gallery from every other."""

    format: int
    id: str
    metric: str
    knows_metric: bool
    dimensions: int
    model_digest: str | None


class Revision(NamedTuple):
    """Tells one state of a gallery from another, since an entry never changes and its number never recurs.

    The newest entry's `digest` shows if a restored copy has since given its number to another face.
    """

    gallery: str
    size: int
    newest: int
    digest: bytes


class Entries(NamedTuple):
    """Text is empty where it is unknown. The `vectors` keep their lengths."""

    identities: np.ndarray
    paths: np.ndarray
    groups: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of_records(cls, records: Sequence[Sequence[Any]], vectors: np.ndarray) -> "Entries":
        """Each record starts with the identity, the path and the group."""
        identities, paths, groups = (np.array([each[n] for each in records], object) for n in range(3))
        return cls(identities, paths, groups, vectors)

    def take(self, rows: slice | np.ndarray) -> "Entries":
        return Entries._make(column[rows] for column in self)

    def digests(self) -> list[bytes]:
        """They keep a repeated enrolment from adding anything twice."""
        rows = (np.asarray(row, np.float32) for row in self.vectors)
        return [hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows]


class Fetched(NamedTuple):
    """`places` [probes, count] are among the `entries` and their `numbers`, or -1."""

    entries: Entries
    numbers: np.ndarray
    places: np.ndarray


class Store(contextlib.AbstractContextManager):
    """Other processes may use the same gallery meanwhile.

    Several threads may read at once. One that refreshes it, catches up or writes must have it to itself.

    Attributes:
        FAULT: The base of its database's errors, which become ours on leaving a `with` block.
        name: What messages call it. It holds no password.
        about: None until someone has been enrolled.
    """

    FAULT: ClassVar[type[Exception]]
    name: str
    about: StoreFacts | None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if isinstance(error, self.FAULT):
            raise InputError(self._describe(error)) from None

    @contextlib.contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Makes its database's errors ours, and leaves it open."""
        try:
            yield
        except self.FAULT as error:
            raise InputError(self._describe(error)) from None

    def _describe(self, fault: Exception) -> str:
        raise NotImplementedError

    @property
    def metric(self) -> Metric:
        """The encoder's."""
        assert self.about is not None
        return METRICS[self.about["metric"]]

    def another(self) -> "Store":
        """The same gallery, over a connection of its own."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def create(self, about: StoreFacts) -> None:
        """If another process came first, `self.about` is that one's."""
        raise NotImplementedError

    def count(self) -> int:
        raise NotImplementedError

    def refresh(self) -> Revision | None:
        """Takes up whatever now has its name, such as a rebuilt gallery. None if nobody is enrolled there."""
        raise NotImplementedError

    def is_as_refreshed(self) -> bool:
        """Whether nothing has changed since. It is quick."""
        raise NotImplementedError

    def names(self) -> list[str]:
        """Each identity once, as it is spelled."""
        raise NotImplementedError

    def names_like(self, names: Collection[str]) -> list[str]:
        """Those that are `roughly` one of these, and perhaps others."""
        raise NotImplementedError

    def listing(
        self, identities: Iterable[str], digests: Iterable[bytes], photographs: Iterable[str]
    ) -> pd.DataFrame:
        """The `LISTED` columns of the entries that have any of these. `photographs` are without folders."""
        raise NotImplementedError

    def numbers(self) -> np.ndarray:
        """Those of all the entries, in order."""
        raise NotImplementedError

    def numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        """Those of these entries that exist, with their numbers, in order."""
        raise NotImplementedError

    def in_blocks(self, numbers: np.ndarray) -> Iterator[tuple[Entries, np.ndarray]]:
        return (self.numbered(numbers[start : start + BLOCK]) for start in range(0, len(numbers), BLOCK))

    def sample(self, count: int) -> Entries:
        """At random, and the same each time. All of them, if there are no more."""
        return self.numbered(sampled(self.numbers(), count))[0]

    def catch_up(self, numbers: np.ndarray, continues: bool, probes: float) -> None:
        """Gets ready to search these entries for about so many `probes`.

        If the gallery `continues`, the numbers of the last call still stand for the same faces.
        """
        raise NotImplementedError

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        """About the nearest entries by the encoder's metric. A greater `breadth` misses fewer."""
        raise NotImplementedError

    def add(self, entries: Entries, in_place_of: Sequence[int]) -> int:
        """All or none. When it returns, they outlast a kill. Returns how many were not there already."""
        raise NotImplementedError

    def update_index(self) -> None:
        """After an enrolment. Searches are right without it, but may be slower."""
        raise NotImplementedError

    def delete(self, identities: Sequence[str]) -> int:
        """All or none, by their exact spellings. Returns the number of their entries."""
        raise NotImplementedError

    def is_worth_purging(self) -> bool:
        """Whether an earlier erasure may have left bytes that this user can clear."""
        return True

    def purge(self) -> None:
        """Clears the bytes of every entry that was ever deleted or replaced."""
        try:
            self._purge()
        except (self.FAULT, OSError, TffairError) as error:
            cause = self._describe(error) if isinstance(error, self.FAULT) else str(error)
            raise TffairError(
                f"The faces that were removed from {self.name} can no longer be found, but their bytes may "
                f"still be there. {cause.rstrip('.')}. When that is mended, run erase for their name again."
            ) from None

    def _purge(self) -> None:
        raise NotImplementedError
