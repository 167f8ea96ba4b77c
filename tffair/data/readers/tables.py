"""Tables as people save them: finds the header, or works out the columns of a table without one."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tffair import outputs
from tffair.data.readers.delimited_text import FirstLines, Grid
from tffair.data.readers.identities import may_name_people
from tffair.errors import InputError

_FORMULA = r"'*[=+@-](?![\d.]+$)"
_OURS = (
    "path",
    "identity",
    "group",
    "age",
    "split",
    "score",
    "same",
    "identity_a",
    "identity_b",
    "group_a",
    "group_b",
)

# Names the columns of a table without a header, from its first rows. It gives None if it cannot be sure.
Guess = Callable[[pd.DataFrame], Sequence[str] | None]


class Columns(NamedTuple):
    """What a reader needs of a table.

    Attributes:
        required: The sets of names, of which the header must hold one.
        renames: From the file's names, or its columns' numbers, to ours.
        aliases: Maps a header's names to ours, after `renames`.
        guess: For a table without a header.
        wanted: Whether a column is read at all.
        numbers: The columns that become floats, if all their cells are plainly numbers.
    """

    required: Sequence[Collection[str]]
    renames: Mapping[str, str] = {}
    aliases: Callable[[list[str]], list[str]] = list
    guess: Guess = lambda rows: None
    wanted: Callable[[str], bool] = bool
    numbers: Collection[str] = ()

    def named(self, cells: Sequence[str]) -> list[str]:
        """A column whose name another takes is left without one."""
        lowered = (cell.lower() for cell in cells)
        return self.aliases(
            [self.renames.get(name, "" if name in self.renames.values() else name) for name in lowered]
        )

    def fit(self, names: Collection[str]) -> bool:
        return any(set(needed) <= set(names) for needed in self.required)


def read_table(
    source: Path | Any,
    name: str,
    columns: Columns,
    compact: bool = False,
    watch: Callable[[pd.DataFrame], None] = lambda chunk: None,
) -> pd.DataFrame:
    """Reads a file, a DataFrame or a mapping of columns as stripped text, with lower-case column names.

    The index is the line or row. With `compact` the text is categorical. `watch` sees each stretch of a long
    file.
    """
    try:
        grid = Grid(source if isinstance(source, Path) else pd.DataFrame(source))
    except (ValueError, TypeError) as error:
        raise (
            error if isinstance(error, InputError) else InputError(f"Cannot make a table of {name}: {error}.")
        ) from None
    head, start, names = _find_header(grid.heads(), name, columns)
    if absent := [theirs for theirs, ours in columns.renames.items() if ours not in names]:
        raise InputError(f"{name} has no column {absent[0]!r}, which --columns names.")
    wanted = {n: each for n, each in enumerate(names) if each and columns.wanted(each)}
    numbers = [n for n, each in wanted.items() if each in columns.numbers]
    table = grid.body(
        head, start, len(names), wanted, numbers, compact, lambda chunk: watch(chunk.rename(columns=wanted))
    )
    if table.empty:
        raise InputError(f"{name} has a header but no rows.")
    table = table.rename(columns=wanted)
    for repeated in table.columns[table.columns.duplicated()].unique():
        copies = table[repeated].astype(object)
        if repeated in _OURS and copies.ne(copies.iloc[:, 0], axis=0).any(axis=None):
            raise InputError(f"{name} has the column {repeated!r} twice. Remove or rename one.")
    table = table.set_axis(_numbered(list(table)), axis=1)
    return table if compact else table.apply(_without_guards)


def _numbered(names: list[str]) -> list[str]:
    """A repeated column that nobody needs is kept as note.1, as pandas would call it."""
    return [f"{name}.{count}" if (count := names[:n].count(name)) else name for n, name in enumerate(names)]


def _without_guards(cells: pd.Series) -> pd.Series:
    if cells.dtype == float or not (guarded := cells.str.startswith("'")).any():
        return cells
    return cells.mask(
        guarded, cells[guarded].map(lambda cell: cell[1:] if re.match(_FORMULA, cell[1:]) else cell)
    )


def _find_header(
    heads: Sequence[FirstLines], name: str, columns: Columns
) -> tuple[FirstLines, int, list[str]]:
    """The header is the first line that holds the required names. That also settles the separator."""
    for head in heads:
        for line, cells in enumerate(head.rows, start=1):
            names = columns.named(cells)
            by_position = columns.renames and all(map(str.isdecimal, columns.renames))
            is_title = (
                len(cells) > 1
                and head.separator == " "
                and any(len(row) != len(cells) for row in head.rows[line:] if row)
            )
            if columns.fit(names) and not is_title and not (by_position and head.separator):
                while not names[-1] and not cells[len(names) - 1]:
                    names.pop()
                return head, line, names
    if found := _without_header(heads, columns):
        return found
    start = next(
        (" ".join(cells) if len(heads) == 1 else ",".join(cells) for cells in heads[0].rows if any(cells)), ""
    )[:80]
    theirs = {ours: each for each, ours in columns.renames.items()}
    wanted = ", or ".join(
        " and ".join(theirs.get(each, each) for each in needed) for needed in columns.required
    )
    example = ",".join(f"{each}:{n}" for n, each in enumerate(columns.required[0], start=1))
    header = next((cells for head in heads for cells in head.rows[:1] if len(cells) > 1), [])
    people = [cell for cell in map(str.lower, header) if may_name_people(cell) and cell != "id"]
    guess = f" If {people[0]} is the person, add --columns=identity:{people[0]}." if len(people) == 1 else ""
    raise InputError(
        f"{name} needs a header with the columns {wanted}, but it begins {start!r}. --columns maps other "
        f"names, or for a table without a header the columns' numbers, as in --columns={example}."
        + (guess if "identity" in columns.required[0] else "")
    )


def widest(heads: Sequence[FirstLines]) -> tuple[FirstLines, int, pd.DataFrame]:
    """The separator that cuts the last lines evenly into several cells, the lines above them, and their
    cells.
    """

    def even_part(head: FirstLines) -> tuple[FirstLines, int, pd.DataFrame]:
        rows = [row[: max((n + 1 for n, cell in enumerate(row) if cell), default=0)] for row in head.rows]
        width = max(map(len, rows[len(rows) // 2 :]), default=0) or max(map(len, rows), default=0)
        start = next((n for n, row in enumerate(rows) if len(row) == width), 0)
        return head, start, pd.DataFrame([row for row in rows[start:] if row], dtype=object).fillna("")

    # A comma may be a decimal one, so the other separators go first.
    parts = sorted(map(even_part, heads), key=lambda part: {",": 1, " ": 2}.get(part[0].separator, 0))
    return next((part for part in parts if _cuts_most_lines(part[0])), parts[0])


def _cuts_most_lines(head: FirstLines) -> bool:
    """A separator that stands in a few lines only is part of their text."""
    rows = [row for row in head.rows if any(row)]
    last = rows[len(rows) // 2 :]
    return 2 * sum(any(row[1:]) for row in last) > len(last)


def _without_header(
    heads: Sequence[FirstLines], columns: Columns
) -> tuple[FirstLines, int, list[str]] | None:
    head, start, rows = widest(heads)
    if rows.empty or (columns.renames and not all(map(str.isdecimal, columns.renames))):
        return None
    numbers = [str(n + 1) for n in range(rows.shape[1])]
    names = (
        [columns.renames.get(number, "") for number in numbers] if columns.renames else columns.guess(rows)
    )
    return (head, start, list(names)) if names and columns.fit(names) else None


def csv_text(table: pd.DataFrame) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. `read_table` takes it off."""
    guarded = table.astype(object).replace(f"^(?={_FORMULA})", "'", regex=True)
    return guarded.to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: Path) -> None:
    outputs.write_text(path, csv_text(table))
