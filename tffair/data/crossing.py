"""Groups made from other columns of the index."""

import dataclasses
from collections.abc import Sequence

from tffair.data.index import Index
from tffair.data.tables import refuse_twins
from tffair.errors import InputError

_JOIN = " & "


def regroup(index: Index, columns: Sequence[str]) -> Index:
    """A row's group becomes its cells in `columns`, joined. With an empty cell among them it has none."""
    if not columns:
        return index
    usable = [name for name in index.table if name not in ("path", "identity", "split", "age")]
    names = list(dict.fromkeys(column.strip().lower() for column in columns))
    for name in names:
        if name not in usable:
            raise InputError(f"--group_by can use {', '.join(usable)} in {index.source}, but not {name!r}.")
        refuse_twins(index.source, index.table[name])
    cells = index.table[names]
    groups = cells.agg(_JOIN.join, axis=1).where((cells != "").all(axis=1), "")
    return dataclasses.replace(index, table=index.table.assign(group=groups))
