"""The classes that attributes and their crossings make of the images."""

import itertools
from collections.abc import Sequence

import pandas as pd

from tffair.audit.statistics.counts import Classes
from tffair.data.bands import AGE_GROUPS
from tffair.data.readers.grouping import JOIN, crossed, usable_columns
from tffair.errors import InputError

_MOST_ATTRIBUTES = 3
_MOST_CLASSES = 200


def crossings(images: pd.DataFrame, attributes: Sequence[str], source: str) -> dict[str, Classes]:
    """Every combination of the group and the `attributes`, but the group alone. Age is cut into groups."""
    names = [
        name
        for name in usable_columns(images, attributes, "attributes", source, ages=True)
        if name != "group"
    ]
    if len(names) > _MOST_ATTRIBUTES:
        raise InputError(f"--attributes takes up to {_MOST_ATTRIBUTES} columns, not {len(names)}.")
    ranks = images.assign(age=AGE_GROUPS.codes(images["age"].to_numpy()))
    if "age" in names:
        images = images.assign(age=AGE_GROUPS.labels(images["age"].to_numpy()))
    columns, found = [*(["group"] if (images["group"] != "").any() else []), *names], {}
    for size in range(1, len(columns) + 1):
        for chosen in itertools.combinations(columns, size):
            if chosen == ("group",):
                continue
            labels = crossed(images, chosen)
            order = labels[labels != ""].reindex(ranks.sort_values(list(chosen)).index).dropna().unique()
            classes = found[JOIN.join(chosen)] = Classes(pd.Index(order).get_indexer(labels), list(order))
            if not 0 < len(classes.names) <= _MOST_CLASSES:
                raise InputError(
                    f"--attributes needs 1 to {_MOST_CLASSES} classes of {JOIN.join(chosen)} among the "
                    f"scored images, and {source} has {len(classes.names)}. Name fewer or coarser columns."
                )
    return found
