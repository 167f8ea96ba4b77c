"""Groups made from other columns of the index."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.tables import refuse_twins
from tffair.errors import InputError

JOIN = " & "


def usable_columns(
    table: pd.DataFrame, columns: Sequence[str], flag: str, source: str, ages: bool = False
) -> list[str]:
    """The table's names for the `columns` that a flag gave. They hold labels, or perhaps `ages`."""
    usable = [
        name
        for name in table
        if name not in ("path", "identity", "split", Index.ROW) and (ages or name != "age")
    ]
    names = list(dict.fromkeys(column.strip().lower() for column in columns))
    for name in names:
        if name not in usable:
            raise InputError(f"--{flag} can use {', '.join(usable)} in {source}, but not {name!r}.")
        if name != "age":
            refuse_twins(source, table[name])
    return names


def crossed(table: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Each row's cells in `columns`, joined. With an empty cell among them, it is empty."""
    first, *rest = (table[name] for name in columns)
    joined = first.str.cat(rest, sep=JOIN) if rest else first
    return joined.where((table[list(columns)] != "").all(axis=1), "")


def regroup(index: Index, columns: Sequence[str]) -> Index:
    if not columns:
        return index
    groups = crossed(index.table, usable_columns(index.table, columns, "group_by", index.source))
    return dataclasses.replace(index, table=index.table.assign(group=groups))
