"""The images on which the trial by race scores every run."""

import functools
from pathlib import Path

from benchmarks.real_sets import real_set
from tffair.data.index import Index

# For each part: its set, its splits, and the most images of one person.
_PARTS = {
    "val": ("BFW", ["val"], 20),
    "test": ("BFW", ["test"], 12),
    "fitting": ("BFW", ["train", "val"], 4),
    "LFW": ("LFW", ["test"], 4),
}
TESTED = ("test", "fitting", "LFW")


def set_of(part: str) -> str:
    return _PARTS[part][0]


@functools.cache
def images_of(part: str) -> Index:
    """From the working folder. They are drawn at random, since a person's first images are the easiest."""
    name, splits, most = _PARTS[part]
    everyone = real_set(Path(), name, "dlib").index
    table = everyone.table[everyone.table["split"].isin(splits)].sample(frac=1, random_state=0)
    return everyone.take(table[table.groupby("identity").cumcount() < most].index.sort_values().to_numpy())
