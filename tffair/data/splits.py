"""The division of people into train, val and test."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable

import numpy as np

from tffair.data.index import Index

MAX_HELD_OUT = 2000


def by_hash(people: Iterable[str], seed: int = 0) -> list[str]:
    """An arbitrary order that depends on nothing but the names and the `seed`."""
    return sorted(people, key=lambda name: hashlib.sha256(f"{seed or ''}{name}".encode()).digest())


def divide_people(
    index: Index, val_share: float, test_share: float, test_people: Collection[str] = (), seed: int = 0
) -> Index:
    """Fills in `split`, unless the data has its own.

    Each group gives the same shares of its people, up to `MAX_HELD_OUT` people a split in all. People are
    ranked by a hash of their name, so no row order enters. `test_people` join the test split.
    """
    if index.is_split:
        return index
    groups = index.person_groups()
    val_share, test_share = (min(share, MAX_HELD_OUT / len(groups)) for share in (val_share, test_share))
    split = {}
    for _, members in groups.groupby(groups):
        people = by_hash(members.index, seed)
        test_end = round(test_share * len(people))
        val_end = test_end + round(val_share * len(people))
        for rank, person in enumerate(people):
            split[person] = "test" if rank < test_end else "val" if rank < val_end else "train"
    split.update(dict.fromkeys(test_people, "test"))
    return dataclasses.replace(index, table=index.table.assign(split=index.table["identity"].map(split)))


def sample_rows(index: Index, limit: int) -> Index:
    """At most `limit` rows, evenly spaced."""
    return index.take(np.linspace(0, len(index), min(limit, len(index)), endpoint=False).astype(int))


def choose_val_people(index: Index, share: float) -> list[str]:
    """That share of each group's people, by the hash of their names."""
    groups = index.person_groups()
    return [
        name
        for _, members in groups.groupby(groups)
        for name in by_hash(members.index)[: round(share * len(members))]
    ]
