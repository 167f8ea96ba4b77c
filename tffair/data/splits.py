"""The division of people into train, val and test, and subsets of the training people."""

import dataclasses
import hashlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.settings import Settings, setting

MAX_HELD_OUT = 2000  # People a split. A choice, which bounds the cost of scoring all pairs of a large set.
_FEWEST_IN_SHARE = 10  # People of a group. A choice, which leaves a small group some impostor pairs.
_DIGITS = 6  # Products of shares are rounded to these, so that 24.999999999 people count as 25.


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


@dataclasses.dataclass(frozen=True)
class SubsetSettings(Settings):
    group_shares: tuple[str, ...] = setting(
        (), "Train on a subset whose groups have these relative numbers of people, such as A:7,B:1,C:1,D:1."
    )
    train_people: int | None = setting(
        None, "Train on a subset of this many people. Default: as many as the shares allow.", at_least=2
    )


def per_group(entries: Sequence[str], groups: Sequence[str], flag: str) -> dict[str, float]:
    """Reads a flag's `GROUP:NUMBER` entries, which must give each of `groups` one number from 0 up."""
    pairs = [entry.rpartition(":")[::2] for entry in entries]
    try:
        numbers = {name.strip(): float(number) for name, number in pairs}
    except ValueError:
        numbers = {}
    in_range = all(0 <= number < math.inf for number in numbers.values())
    if not in_range or len(numbers) != len(pairs) or numbers.keys() != set(groups):
        form = ",".join(f"{group}:NUMBER" for group in groups)
        raise InputError(
            f"--{flag} must give each training group one number from 0 up, as {form}, "
            f"not {','.join(entries)}."
        )
    return numbers


def group_sizes(index: Index) -> dict[str, int]:
    """The people in each group. A group that is nobody's commonest label has none."""
    sizes = index.person_groups().value_counts()
    return {group: int(sizes.get(group, 0)) for group in index.names("group")}


def share_of_each_group(train: Index, share: float) -> list[str]:
    """That share of each group's people, but not so few that a small group drops out."""
    return choose_val_people(train, share, _FEWEST_IN_SHARE)


def subset(train: Index, settings: SubsetSettings) -> Index:
    """Takes each group's people in a fixed order, so a smaller share is part of a larger one."""
    members = people_by_group(train)
    shares: Mapping[str, float]
    if settings.group_shares:
        if not (sizes := group_sizes(train)):
            raise InputError(f"--group_shares needs groups, and {train.source} has none.")
        shares = per_group(settings.group_shares, list(sizes), "group_shares")
    elif settings.train_people:
        shares = sizes = {group: len(people) for group, people in members.items()}
    else:
        return train
    shares = {group: share / sum(shares.values()) for group, share in shares.items() if share}
    if not shares:
        raise InputError("--group_shares needs a share above 0.")
    scarcest = min(shares, key=lambda group: sizes[group] / shares[group])
    most = math.floor(round(sizes[scarcest] / shares[scarcest], _DIGITS))
    total = settings.train_people or most
    if total > most:
        limit = f", as the group {scarcest!r} has {sizes[scarcest]}" if settings.group_shares else ""
        raise InputError(f"--train_people={total} is too many: {train.source} allows {most}{limit}.")
    exact = np.round(total * np.array(list(shares.values())), _DIGITS)
    counts = np.floor(exact).astype(int)
    by_largest_remainder = np.argsort(counts - exact, kind="stable")
    counts[by_largest_remainder[: total - counts.sum()]] += 1
    if settings.group_shares and not counts.all():
        empty = list(shares)[counts.argmin()]
        raise InputError(f"--group_shares leaves the group {empty!r} nobody among {total} people.")
    people = [name for group, count in zip(shares, counts, strict=True) for name in members[group][:count]]
    return train.take(train.table["identity"].isin(people).to_numpy())
