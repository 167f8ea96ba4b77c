"""Tables as people save them: finds the header, or works out the columns of a table without one."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tffair import outputs
from tffair.data.readers.tabular.cells import may_name_people
from tffair.data.readers.tabular.delimited_text import SPACES, FirstLines, Watch, first_lines, read_rows
from tffair.errors import InputError

_FORMULA = r"'*[=+@-](?![\d.]+$)"  # How a cell begins that a spreadsheet would run.
_OUR_COLUMNS = re.compile("path|age|split|score|same|(identity|group)(_[ab])?")

# Names the columns of a table without a header, from its first rows. It gives None if it cannot be sure.
Guess = Callable[[pd.DataFrame], Sequence[str] | None]
# How a table is cut, how many lines lie above its first row, and its columns' names.
Header = tuple[FirstLines, int, list[str]]


class Columns(NamedTuple):
    """What a reader needs of a table.

    Attributes:
        required: The sets of names, of which the header must hold one.
        renames: From the file's names, or its columns' numbers, to ours.
        aliases: Maps a header's names to ours, after `renames`.
        guess: For a table without a header.
        wanted: The columns that are read, unless all are.
        numbers: The columns that become floats, if all their cells are plainly numbers.
    """

    required: Sequence[Collection[str]]
    renames: Mapping[str, str] = {}
    aliases: Callable[[list[str]], list[str]] = list
    guess: Guess = lambda rows: None
    wanted: Collection[str] = ()
    numbers: Collection[str] = ()

    def named(self, cells: Sequence[str]) -> list[str]:
        """A column whose name another takes is left without one."""
        renames = {**dict.fromkeys(self.renames.values(), ""), **self.renames}
        return self.aliases([renames.get(name, name) for name in map(str.lower, cells)])

    @property
    def by_position(self) -> bool:
        return bool(self.renames) and all(map(str.isdecimal, self.renames))

    def fit(self, names: Collection[str]) -> bool:
        return any(set(needed) <= set(names) for needed in self.required)


def read_table(
    source: Path | Any, name: str, columns: Columns, compact: bool = False, watch: Watch = lambda chunk: None
) -> pd.DataFrame:
    """Reads a file, a DataFrame or a mapping of columns as stripped text, with lower-case column names.

    The index is the line or row. With `compact` the text is categorical.
    """
    try:
        source = source if isinstance(source, Path) else pd.DataFrame(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot make a table of {name}: {error}.") from None
    heads = first_lines(source)
    found = _with_header(heads, columns) or _without_header(heads, columns)
    if found is None:
        raise InputError(_header_advice(heads, name, columns))
    head, start, names = found
    if absent := [theirs for theirs, ours in columns.renames.items() if ours not in names]:
        raise InputError(f"{name} has no column {absent[0]!r}, which --columns names.")
    wanted = {n: each for n, each in enumerate(names) if each and each in (columns.wanted or names)}
    numbers = [n for n, each in wanted.items() if each in columns.numbers]
    table = read_rows(
        head, start, len(names), wanted, numbers, compact, lambda chunk: watch(chunk.rename(columns=wanted))
    )
    if table.empty:
        raise InputError(f"{name} has a header but no rows.")
    table = table.rename(columns=wanted)
    for repeated in table.columns[table.columns.duplicated()].unique():
        copies = table[repeated].astype(object)
        if _OUR_COLUMNS.fullmatch(repeated) and copies.ne(copies.iloc[:, 0], axis=0).any(axis=None):
            raise InputError(f"{name} has the column {repeated!r} twice. Remove or rename one.")
    table = table.set_axis(_numbered(list(table)), axis=1)
    return table if compact else table.apply(_unescaped)


def _numbered(names: list[str]) -> list[str]:
    """A repeated column that nobody needs is kept as note.1, as pandas would call it."""
    return [f"{name}.{count}" if (count := names[:n].count(name)) else name for n, name in enumerate(names)]


def _unescaped(cells: pd.Series) -> pd.Series:
    """Takes off the apostrophe that `csv_text` puts before a formula."""
    if cells.dtype == float or not (quoted := cells.str.startswith("'")).any():
        return cells
    return cells.mask(quoted, cells[quoted].map(lambda cell: re.sub(f"^'(?={_FORMULA})", "", cell)))


def _with_header(heads: Sequence[FirstLines], columns: Columns) -> Header | None:
    """The header is the first line that holds the required names. That also settles the separator."""
    for head in heads:
        # Numbers in --columns count the columns, unless a frame has them as its columns' names.
        lines = head.rows[: 1 if head.has_names else 0] if columns.by_position else head.rows
        for line, cells in enumerate(lines, start=1):
            names = columns.named(cells)
            is_ragged = any(len(row) != len(cells) for row in head.rows[line:] if row)
            is_title = head.separator == SPACES and len(cells) > 1 and is_ragged
            if columns.fit(names) and not is_title:
                while not names[-1] and not cells[len(names) - 1]:
                    names.pop()
                return head, line, names
    return None


def _without_header(heads: Sequence[FirstLines], columns: Columns) -> Header | None:
    head, start, rows = widest(heads)
    if rows.empty or (columns.renames and not columns.by_position):
        return None
    by_number = [columns.renames.get(str(n + 1), "") for n in rows]
    names = by_number if columns.renames else columns.guess(rows)
    return (head, start, list(names)) if names and columns.fit(names) else None


def _header_advice(heads: Sequence[FirstLines], name: str, columns: Columns) -> str:
    first_row = next(filter(any, heads[0].rows), [])
    start = (heads[0].separator or " ").join(first_row)[:80]
    theirs = {ours: each for each, ours in columns.renames.items()}
    choices = [" and ".join(theirs.get(each, each) for each in needed) for needed in columns.required]
    example = ",".join(f"{each}:{n}" for n, each in enumerate(columns.required[0], start=1))
    advice = (
        f"{name} needs a header with the columns {', or '.join(choices)}, but it begins {start!r}. --columns "
        f"maps other names, or for a table without a header the columns' numbers, as in --columns={example}."
    )
    header = next((cells for head in heads for cells in head.rows[:1] if len(cells) > 1), [])
    people = [cell for cell in map(str.lower, header) if may_name_people(cell) and cell != "id"]
    if len(people) == 1 and "identity" in columns.required[0]:
        advice += f" If {people[0]} is the person, add --columns=identity:{people[0]}."
    return advice


def widest(heads: Sequence[FirstLines]) -> tuple[FirstLines, int, pd.DataFrame]:
    """The cut that gives the last lines several cells each, how many lines are above, and their cells."""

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


def csv_text(table: pd.DataFrame) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. `read_table` takes it off."""
    escaped = table.astype(object).replace(f"^(?={_FORMULA})", "'", regex=True)
    return escaped.to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: Path) -> None:
    outputs.write_text(path, csv_text(table))
