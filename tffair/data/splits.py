"""The division of people into train, val and test."""

import hashlib
from collections.abc import Collection, Iterable

import numpy as np

from tffair.data.index import Index

MAX_HELD_OUT = 2000  # People a split. A choice, which bounds the cost of scoring all pairs of a large set.


def by_hash(people: Iterable[str], seed: int = 0) -> list[str]:
    """An arbitrary order that depends on nothing but the names and the `seed`."""
    return sorted(people, key=lambda name: hashlib.sha256(f"{seed or ''}{name}".encode()).digest())


def people_by_group(index: Index, seed: int = 0) -> dict[str, list[str]]:
    """Each group's people in the order of `by_hash`. Those without a group are under the empty name."""
    groups = index.person_groups()
    return {group: by_hash(members.index, seed) for group, members in groups.groupby(groups)}


def divide_people(
    index: Index, val_share: float, test_share: float, test_people: Collection[str] = (), seed: int = 0
) -> Index:
    """Fills in `split`, unless the data has its own.

    Each group gives the same shares of its people, up to `MAX_HELD_OUT` people a split in all. People are
    ranked by a hash of their name, so the order of the rows does not matter. `test_people` join the test set.
    """
    if index.is_split:
        return index
    groups = people_by_group(index, seed).values()
    largest_share = MAX_HELD_OUT / sum(map(len, groups))
    split = {}
    for people in groups:
        test_end = round(min(test_share, largest_share) * len(people))
        val_end = test_end + round(min(val_share, largest_share) * len(people))
        for rank, person in enumerate(people):
            split[person] = "test" if rank < test_end else "val" if rank < val_end else "train"
    split.update(dict.fromkeys(test_people, "test"))
    return index.assign(split=index.table["identity"].map(split))


def sample_rows(index: Index, limit: int) -> Index:
    """At most `limit` rows, evenly spaced."""
    return index.take(np.linspace(0, len(index), min(limit, len(index)), endpoint=False).astype(int))


def choose_val_people(index: Index, share: float, at_least: int = 0) -> list[str]:
    """That share of each group's people, by the hash of their names."""
    groups = people_by_group(index).values()
    return [name for people in groups for name in people[: max(round(share * len(people)), at_least)]]
