"""Which of the train split's people are trained on."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tffair.data.index import Index
from tffair.data.splits import choose_val_people, people_by_group
from tffair.errors import InputError
from tffair.settings import Settings, setting

_FEWEST_IN_SHARE = 10  # People of a group. A choice, which leaves a small group some impostor pairs.
_DIGITS = 6  # Products of shares are rounded to these, so that 24.999999999 people count as 25.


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
