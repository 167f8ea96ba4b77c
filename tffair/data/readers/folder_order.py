"""Tools disagree about the order of a folder's images, which matters for embeddings without paths."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.errors import InputError


def _numbers_by_value(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


_OTHER_ORDERS: list[Callable[[str], Any]] = [
    lambda path: path.split("/"),
    lambda path: path.casefold().split("/"),
    lambda path: [_numbers_by_value(part) for part in path.split("/")],
]


def require_one_order(name: str, index: Index, names_matter: bool) -> None:
    """Refuses a folder if the usual ways of sorting it would give the rows of `name` different labels."""
    paths = index.table["path"].tolist()
    people = pd.factorize(index.table["identity"])[0]
    labels = index.table.drop(columns=["identity"] if names_matter else ["identity", "path"])
    kinds = pd.util.hash_pandas_object(
        labels.drop(columns=Index.ROW, errors="ignore"), index=False
    ).to_numpy()
    for key in _OTHER_ORDERS:
        order = sorted(range(len(paths)), key=lambda row: key(paths[row]))
        same_people = np.array_equal(pd.factorize(people[order])[0], people)
        if not (same_people and np.array_equal(kinds[order], kinds)):
            raise InputError(
                f"{name} has no paths, and tools sort {index.source} in different ways, so its rows cannot "
                "be matched to the images. Save the paths in an .npz beside the embeddings, or give --data "
                "the labels in the rows' order."
            )
