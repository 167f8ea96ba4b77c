"""Ties the vectors of an index, which knows them by ids, to a table of their labels."""

import re

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.vectors import RowIds
from tffair.errors import InputError

_OF_VECTORS = re.compile(r"(faiss|vector|embedding|face|index)[ _-]?id")
_OF_ROWS = ("row", "position", "idx")


def rows_by_id(name: str, ids: RowIds, index: Index) -> np.ndarray | None:
    """The vector of each row of the table. None if both are simply in one order."""
    numbers = pd.Index(ids.numbers.astype(str))
    if not numbers.is_unique:
        raise InputError(
            f"Several vectors of {name} share an id, so no table can be matched to them. If each id is a "
            "person, give no table."
        )
    columns = [each for each in index.table if _OF_VECTORS.fullmatch(each)]
    columns = columns or [each for each in index.table if each == "id" or each in _OF_ROWS][:1]
    are_places = ids.added_in_order and np.array_equal(ids.numbers, np.arange(len(numbers)))
    people = index.table["identity"]
    if not columns and not are_places and people.is_unique and people.isin(numbers).all():
        columns = ["identity"]
    found = [numbers.get_indexer(index.table[each]) for each in columns]
    if len(found) == 1 and (found[0] >= 0).all() and len(set(found[0])) == len(index):
        return found[0]
    if are_places or (ids.added_in_order and not columns):
        return None
    raise InputError(
        f"The vectors of {name} have ids of their own, such as {numbers[-1]}, and it is unclear which row of "
        f"{index.source} belongs to each. Give it a column faiss_id with each row's id, and only rows that "
        "the index has."
    )


def refuse_other_order(name: str, index: Index) -> None:
    """For vectors that are matched by their places, beside a table that may number them otherwise."""
    places = np.arange(len(index)).astype(str).tolist()
    for column in index.table:
        if column == "id" or column in _OF_ROWS or _OF_VECTORS.fullmatch(column):
            cells = index.table[column].tolist()
            if cells != places and set(cells) == set(places):
                raise InputError(
                    f"The column {column} of {index.source} numbers its rows from 0, in another order than "
                    f"they stand. If it numbers the vectors of {name}, sort the table by it. If the rows are "
                    "in the vectors' order already, remove it."
                )
