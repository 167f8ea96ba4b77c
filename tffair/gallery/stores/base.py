"""What every store offers. `registry.py` lists the stores, and says how to add one."""

import abc
import contextlib
import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from tffair.data.spelling import as_seen
from tffair.errors import InputError, TffairError
from tffair.matching.metrics import METRICS, Metric

BLOCK = 20_000  # Entries that are read at once. It is a choice: they take 40 MB with 512 dimensions.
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
    def of_records(
        cls, records: Sequence[Sequence[Any]], vectors: np.ndarray
    ) -> tuple["Entries", np.ndarray]:
        """With their numbers. Each record starts with the number, the identity, the path and the group."""
        identities, paths, groups = (np.array([each[n] for each in records], object) for n in (1, 2, 3))
        return cls(identities, paths, groups, vectors), np.array([each[0] for each in records], np.int64)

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

    @abc.abstractmethod
    def _describe(self, fault: Exception) -> str:
        """For the user. It must not quote an entry or a password."""

    @property
    def metric(self) -> Metric:
        """That of the encoder."""
        assert self.about is not None
        return METRICS[self.about["metric"]]

    @abc.abstractmethod
    def another(self) -> "Store":
        """The same gallery, over a connection of its own."""

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def create(self, about: StoreFacts) -> None:
        """If another process came first, `self.about` is that one's."""

    def count(self) -> int:
        return len(self.numbers())

    @abc.abstractmethod
    def refresh(self) -> Revision | None:
        """Takes up whatever now has its name, such as a rebuilt gallery. None if nobody is enrolled there."""

    @abc.abstractmethod
    def is_as_refreshed(self) -> bool:
        """Whether nothing has changed since. It is quick."""

    @abc.abstractmethod
    def names(self) -> list[str]:
        """Each identity once, as it is spelled."""

    @abc.abstractmethod
    def names_like(self, names: Collection[str]) -> list[str]:
        """Those that have the `loose_spelling` of one of these, and perhaps others."""

    @abc.abstractmethod
    def listing(
        self, identities: Iterable[str], digests: Iterable[bytes], photographs: Iterable[str]
    ) -> pd.DataFrame:
        """The `LISTED` columns of the entries that have any of these. `photographs` are without folders."""

    @abc.abstractmethod
    def numbers(self) -> np.ndarray:
        """Those of all the entries, in order."""

    @abc.abstractmethod
    def numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        """Those of these entries that exist, with their numbers, in order."""

    def in_blocks(self, numbers: np.ndarray) -> Iterator[tuple[Entries, np.ndarray]]:
        return (self.numbered(numbers[start : start + BLOCK]) for start in range(0, len(numbers), BLOCK))

    def sample(self, count: int) -> Entries:
        """At random, and the same each time. All of them, if there are no more."""
        return self.numbered(sampled(self.numbers(), count))[0]

    @abc.abstractmethod
    def catch_up(self, numbers: np.ndarray, continues: bool, probes: float) -> None:
        """Gets ready to search these entries for about so many `probes`.

        If the gallery `continues`, the numbers of the last call still stand for the same faces.
        """

    @abc.abstractmethod
    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        """About the nearest entries by the encoder's metric. A greater `breadth` misses fewer."""

    @abc.abstractmethod
    def add(self, entries: Entries, in_place_of: Sequence[int]) -> int:
        """All or none. When it returns, they survive a crash. Returns how many were not there already."""

    @abc.abstractmethod
    def update_index(self) -> None:
        """After an enrolment. Searches are right without it, but may be slower."""

    @abc.abstractmethod
    def delete(self, identities: Sequence[str]) -> int:
        """All or none, by their exact spellings. Returns the number of their entries."""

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
                f"still be there. {cause.rstrip('.')}. Fix that, and run erase for their name again."
            ) from None

    @abc.abstractmethod
    def _purge(self) -> None: ...


def loose_spelling(name: str) -> str:
    """What easily confused names share. Folders store a checksum of it, so a change needs a new format."""
    without_group = as_seen(name).rpartition("/")[2]
    letters = unicodedata.normalize("NFD", without_group.casefold().removesuffix(".0"))
    return letters if letters.isalnum() else "".join(filter(str.isalnum, letters))


def sampled(numbers: np.ndarray, count: int) -> np.ndarray:
    """A random sample, in their own order. It hardly changes when the gallery does.

    The hash of an entry's number is its fixed priority, and the sample has those that come first by that.
    """
    if len(numbers) <= count:
        return numbers
    priorities = pd.util.hash_array(numbers)
    return numbers[priorities < np.partition(priorities, count)[count]]
