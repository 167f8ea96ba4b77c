"""The classes that attributes and their crossings make of the images."""

import itertools
from collections.abc import Sequence

import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.data.readers.grouping import JOIN, Attribute, crossed
from tffair.errors import InputError

_MOST_ATTRIBUTES = 3
_MOST_CLASSES = 200


def crossings(images: pd.DataFrame, attributes: Sequence[str], source: str) -> dict[str, Classes]:
    """Every combination of the group and the `attributes`, but the group alone."""
    asked = {each.column: each for each in map(Attribute.parse, attributes) if each.column != "group"}
    if len(asked) > _MOST_ATTRIBUTES:
        raise InputError(f"--attributes takes up to {_MOST_ATTRIBUTES} columns, not {len(asked)}.")
    if asked and (images["group"] != "").any():
        asked = {"group": Attribute("group", None), **asked}
    labels = {name: each.labels(images, "attributes", source) for name, each in asked.items()}
    found = {}
    for size in range(1, len(labels) + 1):
        for chosen in itertools.combinations(labels, size):
            if chosen == ("group",):
                continue
            classes = found[JOIN.join(chosen)] = Classes(*crossed([labels[name] for name in chosen]))
            if not 0 < len(classes.names) <= _MOST_CLASSES:
                advice = (
                    f"Name fewer columns, or cut a number into bands, as in {chosen[-1]}:10:20."
                    if classes.names
                    else "Fill in that column."
                )
                raise InputError(
                    f"--attributes needs 1 to {_MOST_CLASSES} classes of {JOIN.join(chosen)} among the "
                    f"scored images, and {source} has {len(classes.names)}. {advice}"
                )
    return found
