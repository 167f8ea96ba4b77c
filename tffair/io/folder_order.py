"""Matches embeddings without paths to a folder, whose order the tools that write them disagree about."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.io.embeddings import Embeddings
from tffair.matching.metrics import unit_rows

_CLEARLY = 4  # Standard errors.


def _numbers_by_value(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


_ORDERS: dict[str, Callable[[str], Any]] = {
    "whole paths": str,
    "folders, and then files": lambda path: path.split("/"),
    "folders and files, whatever their letter case": lambda path: path.casefold().split("/"),
    "folders and files, with numbers by their value": lambda path: list(
        map(_numbers_by_value, path.split("/"))
    ),
}


def match_folder(stored: Embeddings, index: Index, names_matter: bool) -> tuple[np.ndarray, list[str]]:
    """Each image's row, and a note if the usual ways of sorting the folder would label the rows differently.

    Then one of them must stand out, by putting clearly more alike rows together as one person. `names_matter`
    when images are also looked up by name, as for a pair list.
    """
    paths, people = index.table["path"].tolist(), pd.factorize(index.table["identity"])[0]
    orders = {
        name: np.array(sorted(range(len(paths)), key=lambda row: key(paths[row])))
        for name, key in _ORDERS.items()
    }
    labels = index.table.drop(columns=["identity"] if names_matter else ["identity", "path"])
    kinds = pd.util.hash_pandas_object(labels, index=False).to_numpy()
    together = {name: np.diff(people[order]) == 0 for name, order in orders.items()}

    def same_result(one: str, other: str) -> bool:
        same_people = np.array_equal(*(pd.factorize(people[orders[name]])[0] for name in (one, other)))
        return same_people and np.array_equal(kinds[orders[one]], kinds[orders[other]])

    if all(itertools.starmap(same_result, itertools.pairwise(orders))):
        return np.arange(len(paths)), []
    vectors = unit_rows(stored.vectors - stored.vectors.mean(axis=0))
    alike = np.einsum("nd,nd->n", vectors[:-1], vectors[1:])

    def beats(one: str, other: str) -> bool:
        ours, theirs = alike[together[one] & ~together[other]], alike[together[other] & ~together[one]]
        if not (len(ours) and len(theirs)):
            return False
        noise = alike[together[one]].std() * np.sqrt(1 / len(ours) + 1 / len(theirs))
        return bool(ours.mean() - theirs.mean() > _CLEARLY * noise)

    for name, order in orders.items():
        if all(same_result(name, other) or beats(name, other) for other in orders):
            return np.argsort(order), [
                f"{stored.name} has no paths, and tools sort {index.source} in different ways. Its rows were "
                f"taken as sorted by {name}, which fits them clearly best. Save the paths with them to be "
                "sure."
            ]
    raise InputError(
        f"{stored.name} has no paths, and tools sort {index.source} in different ways, so its rows cannot be "
        "matched to the images. Save the paths in an .npz beside the embeddings, or give --data the labels "
        "in the rows' order."
    )
