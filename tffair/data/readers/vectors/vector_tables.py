"""Vectors in a table: one number to a column, or a whole vector in each cell of one column."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.data.image_paths import IMAGE_NAME
from tffair.data.readers.tabular import delimited_text
from tffair.data.readers.tabular.cells import (
    is_blank_number,
    may_name_people,
    refuse_rows,
    refuse_total_row,
    to_numbers,
)
from tffair.data.readers.tabular.delimited_text import FirstLines, first_lines, read_rows
from tffair.data.readers.tabular.tables import Header, widest
from tffair.data.vectors import FEWEST_DIMENSIONS, RowIds
from tffair.errors import InputError

VECTOR_NAMES = ("embedding", "embeddings")
PATH_NAMES = (
    "path",
    "paths",
    "file",
    "files",
    "filename",
    "filenames",
    "file_name",
    "image",
    "images",
    "image_paths",
)
_LABELS = ("group", "age", "split", "", "unnamed: 0", "index")
_FIRST_ROWS = 100  # A sample that shows what a column holds.

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_CALL = r"(?:np\.)?(?:array|tensor|float\d\d)\("
_BRACKETED = re.compile(rf"(?:{_CALL})?[\[({{]+\s*(?:{_CALL})?{_NUMBER}\)?[\s,;]+(?:{_CALL})?[-+.\d]", re.I)
_BARE = re.compile(rf"(?:{_NUMBER}[\s,;]+){{{FEWEST_DIMENSIONS - 1}}}", re.I)
_WRAPPING = re.compile(rf"{_CALL}|,\s*(?:dtype|device|shape)=.*|[\[\](){{}},;]", re.I | re.S)


class Rows(NamedTuple):
    """`labels` has the text of a table's other columns."""

    vectors: np.ndarray
    paths: np.ndarray | None = None
    labels: pd.DataFrame | None = None
    ids: RowIds | None = None


def joined(source: Path, entries: Iterable[tuple[str, str, Any]], column: str) -> Rows:
    """An entry is a name, its person, and any number of vectors. The people become the `column`."""
    names: list[str] = []
    identities: list[str] = []
    blocks: list[np.ndarray] = []
    for name, person, content in entries:
        try:
            block = np.atleast_2d(np.asarray(content, np.float32))
        except (TypeError, ValueError):
            raise InputError(f"In {source}, {name} is neither a vector nor a list of vectors.") from None
        if not block.size:
            continue
        if blocks and block.shape[1:] != blocks[0].shape[1:]:
            first = f"{names[0]} has {blocks[0].shape[-1]}"
            raise InputError(f"In {source}, {name} has {block.shape[-1]} dimensions, and {first}.")
        blocks.append(block)
        names += [name] if len(block) == 1 else [f"{name}#{n}" for n in range(len(block))]
        identities += [person] * len(block)
    if not blocks:
        raise InputError(f"{source} holds no vectors.")
    return Rows(np.vstack(blocks), np.array(names), pd.DataFrame({column: identities}, dtype=object))


def holds_vectors(path: Path) -> bool:
    """Judged by its first lines. A file that is no table does not."""
    try:
        heads = first_lines(path)
    except InputError:
        return False
    if found := _table_of_cells(heads):
        head, start, _ = found
        if any(_begins_long_vector(cell) for row in head.rows[start:] for cell in row):
            return True
    _, _, rows = widest(heads)
    if rows.empty:
        return False
    numbers = to_numbers(rows.iloc[-1].astype(str))
    return np.sum(numbers % 1 > 0) >= FEWEST_DIMENSIONS


def has_vectors(table: pd.DataFrame) -> bool:
    """Like `holds_vectors`, for a table in memory."""
    first_rows = table.iloc[:_FIRST_ROWS]
    cells = first_rows.select_dtypes(exclude="number").to_numpy().ravel()
    in_cells = any(_is_vector(cell) and _is_long(cell) for cell in cells)
    return in_cells or first_rows.select_dtypes("floating").shape[1] >= FEWEST_DIMENSIONS


def _is_vector(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_BRACKETED.match(cell) or _BARE.match(cell))
    return np.ndim(cell) == 1


def _is_long(cell: object) -> bool:
    return len(_parts(cell)) >= FEWEST_DIMENSIONS


def _begins_long_vector(cell: str) -> bool:
    """NumPy breaks a long one over several lines, of which this may be the first."""
    is_open = cell.count("[") > cell.count("]")
    return _is_vector(cell) and (is_open or _is_long(cell))


def _table_of_cells(heads: list[FirstLines]) -> Header | None:
    """The header, if cells hold whole vectors."""
    found = []
    for head in heads:
        line = next((n for n, row in enumerate(head.rows) if any(map(_is_vector, row))), None)
        if line is None or head.separator == delimited_text.SPACES:
            continue
        # A title above the header, or a row without a vector below it, fills fewer cells.
        header = max(filter(any, head.rows[:line]), key=lambda row: sum(map(bool, row)), default=None)
        if header is None and len(head.rows[line]) > 1:
            header = [f"column {n + 1}" for n in range(len(head.rows[line]))]
        if header is not None and len(header) >= len(head.rows[line]):
            start = head.rows.index(header) + 1 if header in head.rows else line
            has_units = start < line and _are_units(head.rows[start])
            found.append((head, start + has_units, header))
    best = max(found, key=lambda each: len(each[2]), default=None)
    # Cut at the wrong separator, a whole line of numbers would pass for one cell.
    if best is not None and len(best[2]) == 1 and re.search(r"[\s,;]", best[2][0]):
        return None
    return best


def _are_units(row: list[str]) -> bool:
    """Unlike a face that has no vector, they have neither a first cell nor any number."""
    return not any(row[:1]) and not re.search(r"\d", "".join(row))


def _mostly_numbers(cells: pd.Series) -> bool:
    return bool(to_numbers(cells.astype(str)).notna().mean() >= 0.5)


def _may_be_dimensions(columns: Iterable[str]) -> np.ndarray:
    """By their names. If many are numbered alike, as e0, e1 and so on, the others are something else."""
    names = [each.strip().lower() for each in columns]
    stems = [re.sub(r"\d+", "#", each) for each in names]
    stem, count = Counter(stems).most_common(1)[0]
    if "#" in stem and count >= FEWEST_DIMENSIONS:
        return (np.array(stems) == stem) & (np.array(names) != "unnamed: 0")
    return np.array([each not in _LABELS and not may_name_people(each) for each in names])


def _with_numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A column with a faulty cell must not pass for text, which would drop it from the embeddings."""
    table = table.copy(deep=False)
    texts = {
        n: cells.astype(str).rename(f"value of column {column}")
        for n, (column, cells) in enumerate(table.items())
        if cells.dtype.kind == "O" and column not in PATH_NAMES and _mostly_numbers(cells[:_FIRST_ROWS])
    }
    has_no_vector = np.all([is_blank_number(cells) for cells in texts.values()], axis=0)
    has_no_vector &= len(texts) >= FEWEST_DIMENSIONS
    for n, cells in texts.items():
        numbers = to_numbers(cells)
        refuse_rows(name, cells, numbers.isna() & ~has_no_vector, "is not a number")
        table.isetitem(n, numbers)
    return table


def read(path: Path) -> pd.DataFrame:
    if path.suffix.lower() in delimited_text.PARQUET:
        return delimited_text.read_frame(path)
    heads = first_lines(path)
    if found := _table_of_cells(heads):
        head, start, header = found
        return read_rows(head, start, len(header), range(len(header))).set_axis(header, axis=1)
    head, start, rows = widest(heads)
    if len(rows) < 2:
        raise InputError(f"{path} must hold a row of numbers for each image.")
    top = rows.iloc[0]
    is_number = [n for n in rows if _mostly_numbers(rows[n].iloc[1:])]
    # pandas heads its columns 0, 1, 2 and so on.
    is_numbered = list(top[is_number]) == list(map(str, range(len(is_number))))
    has_header = is_numbered or to_numbers(top[is_number]).isna().any()
    if has_header:  # A label such as 007 stays text.
        is_number = [n for n in top.index[_may_be_dimensions(top)] if n in is_number]
    table = read_rows(head, start + has_header, rows.shape[1], list(rows), is_number)
    return table.set_axis(list(top), axis=1) if has_header else table


def of_table(table: pd.DataFrame, name: str, column: str | None = None) -> Rows:
    """A column of file names gives the paths. `column` picks among several that hold vectors."""
    table = table.set_axis([str(each).strip().lower() for each in table.columns], axis=1)
    if table.empty:
        raise InputError(f"{name} must hold a row of numbers for each image.")
    refuse_total_row(name, table)
    is_listed = np.array([any(map(_is_vector, cells.iloc[:_FIRST_ROWS])) for _, cells in table.items()])
    listed = {str(own): cells for own, cells in table.loc[:, is_listed].items()}
    others = table.loc[:, ~is_listed]
    paths = next((as_labels(cells).to_numpy(str) for _, cells in others.items() if _are_paths(cells)), None)
    is_dimension = _may_be_dimensions(table) & ~is_listed
    if listed:
        vectors = _stacked(listed[_column_of_vectors(listed, name, column)], name)
        if vectors.shape[1] >= FEWEST_DIMENSIONS or is_dimension.sum() < FEWEST_DIMENSIONS:
            return Rows(vectors, paths, _labels_of(others))
    numbers = _with_numbers(table.loc[:, is_dimension], name)
    is_dimension[is_dimension] = [dtype.kind in "fiu" for dtype in numbers.dtypes]
    vectors = numbers.select_dtypes("number").to_numpy()
    _refuse_numbered_labels(vectors, name)
    return Rows(vectors, paths, _labels_of(table.loc[:, ~is_dimension & ~is_listed]))


def _labels_of(table: pd.DataFrame) -> pd.DataFrame:
    """A name that two columns share says nothing."""
    is_named = ~table.columns.duplicated(keep=False) & (table.columns != "")
    columns = {name: as_labels(cells) for name, cells in table.loc[:, is_named].items()}
    return pd.DataFrame(columns, table.index)


def as_labels(cells: pd.Series) -> pd.Series:
    """As text, which is empty where a cell is. A gap makes a column's whole numbers floats, so 3.0 is 3."""

    def text(cell: object) -> str:
        if isinstance(cell, bytes):
            return cell.decode()
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()

    return pd.Series(map(text, cells.astype(object).where(cells.notna(), "")), cells.index, object)


def _are_paths(cells: pd.Series) -> bool:
    first = cells.iloc[0]
    return isinstance(first, str) and (cells.name in PATH_NAMES or bool(re.fullmatch(IMAGE_NAME, first)))


def _column_of_vectors(listed: dict[str, pd.Series], name: str, wanted: str | None) -> str:
    if wanted is not None and wanted.lower() in listed:
        return wanted.lower()
    usual = [own for own in listed if own in VECTOR_NAMES]
    long = [own for own, cells in listed.items() if any(map(_is_long, cells.iloc[:_FIRST_ROWS]))]
    candidates = usual or long or list(listed)
    if wanted is not None or len(candidates) > 1:
        raise InputError(f"{name} has vectors in the columns {', '.join(listed)}. Choose one with --array.")
    return candidates[0]


def _parts(cell: object) -> list:
    return _WRAPPING.sub(" ", cell).split() if isinstance(cell, str) else list(np.ravel(np.asarray(cell)))


def _stacked(cells: pd.Series, name: str) -> np.ndarray:
    """An empty cell gives a row of NaN."""
    rows = []
    is_filled = np.full(len(cells), True)
    for number, cell in enumerate(cells, start=1):
        place = f"In {name}, vector {number} of the column {cells.name}"
        parts = _parts(cell)
        if len(parts) < 2 and is_blank_number(pd.Series(map(str, parts), dtype=object)).all():
            is_filled[number - 1] = False
            continue
        if isinstance(cell, str) and "..." in parts:
            raise InputError(
                f"{place} was shortened with '...' when it was printed, so most of its numbers are lost. "
                "Save the vectors again as lists, with tolist(), or as an .npy file."
            )
        try:
            rows.append(np.array(parts, float))
        except (TypeError, ValueError) as error:
            raise InputError(f"{place} is not all numbers: {error}.") from None
        if len(rows[-1]) != len(rows[0]):
            raise InputError(f"{place} has {len(rows[-1])} numbers, and the first has {len(rows[0])}.")
    vectors = np.full((len(cells), len(rows[0]) if rows else 0), np.nan)
    vectors[is_filled] = rows
    return vectors


def _refuse_numbered_labels(vectors: np.ndarray, name: str) -> None:
    is_whole = (vectors == np.floor(vectors)).all(axis=0) & (np.ptp(vectors, axis=0) > 0)
    if 0 < is_whole.sum() < len(is_whole) / 2:
        raise InputError(
            f"In {name}, the numeric column {is_whole.argmax() + 1} holds whole numbers only, so it looks "
            "like a label and not part of an embedding. Remove it, or head it identity."
        )
