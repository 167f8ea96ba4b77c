"""Vectors in a table: one number to a column, or a whole vector in each cell of one column."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.errors import InputError
from tffair.io.cells import IMAGE_NAME, refuse_rows, to_numbers
from tffair.io.delimited_text import SPACES, Grid, Head, read_frame
from tffair.io.tables import widest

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
_IDENTITY_NAMES = ("identity", "name", "person", "label", "id")
_LABELS = (*_IDENTITY_NAMES, "group", "age", "split", "", "unnamed: 0", "index")
_PARQUET = (".parquet", ".pq")
_FEWEST_DIMENSIONS = 16  # A box has 4 numbers, and landmarks have 10 or 15.

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_CALL = r"(?:np\.)?(?:array|tensor|float\d\d)\("
_BRACKETED = re.compile(rf"(?:{_CALL})?[\[({{]+\s*(?:{_CALL})?{_NUMBER}\)?[\s,;]+(?:{_CALL})?[-+.\d]", re.I)
_BARE = re.compile(rf"(?:{_NUMBER}[\s,;]+){{{_FEWEST_DIMENSIONS - 1}}}", re.I)
_WRAPPING = re.compile(rf"{_CALL}|,\s*(?:dtype|device|shape)=.*|[\[\](){{}},;]", re.I | re.S)


class Rows(NamedTuple):
    """`labels` has a table's other columns."""

    vectors: np.ndarray
    paths: np.ndarray | None = None
    identities: np.ndarray | None = None
    labels: pd.DataFrame | None = None


def holds_vectors(path: Path) -> bool:
    """Judged by its first lines. A file that is no table does not."""
    try:
        heads = Grid(path).heads()
    except InputError:
        return False
    if found := _table_of_cells(heads):
        head, line, _ = found
        if any(map(_is_long_vector, head.rows[line])):
            return True
    _, _, rows = widest(heads)
    if rows.empty:
        return False
    numbers = to_numbers(rows.iloc[-1].astype(str))
    return np.sum(numbers % 1 > 0) >= _FEWEST_DIMENSIONS


def _is_vector(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_BRACKETED.match(cell) or _BARE.match(cell))
    return np.ndim(cell) == 1


def _is_long_vector(cell: str) -> bool:
    """NumPy breaks a long one over several lines, of which this may be the first."""
    is_open = cell.count("[") > cell.count("]")
    return _is_vector(cell) and (is_open or len(_WRAPPING.sub(" ", cell).split()) >= _FEWEST_DIMENSIONS)


def _table_of_cells(heads: list[Head]) -> tuple[Head, int, list[str]] | None:
    """If cells hold vectors: how the lines are cut, how many lie above the first vector, and the header."""
    found = []
    for head in heads:
        line = next((n for n, row in enumerate(head.rows) if any(map(_is_vector, row))), None)
        if line is None or head.separator == SPACES:
            continue
        # A title above the header, or units below it, fill fewer cells.
        header = max(filter(any, head.rows[:line]), key=lambda row: sum(map(bool, row)), default=None)
        if header is None and len(head.rows[line]) > 1:
            header = [f"column {n + 1}" for n in range(len(head.rows[line]))]
        if header is not None and len(header) >= len(head.rows[line]):
            found.append((head, line, header))
    best = max(found, key=lambda each: len(each[2]), default=None)
    # Cut at the wrong separator, a whole line of numbers would pass for one cell.
    if best is not None and len(best[2]) == 1 and re.search(r"[\s,;]", best[2][0]):
        return None
    return best


def _mostly_numbers(cells: pd.Series) -> bool:
    return bool(to_numbers(cells.astype(str)).notna().mean() >= 0.5)


def _with_numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A column with a faulty cell must not pass for text, which would drop it from the embeddings."""
    table = table.copy(deep=False)
    for n, (column, cells) in enumerate(table.items()):
        if cells.dtype.kind == "O" and str(column).lower() not in PATH_NAMES and _mostly_numbers(cells[:100]):
            numbers = to_numbers(cells.astype(str))
            refuse_rows(name, cells.rename(f"value of column {column}"), numbers.isna(), "is not a number")
            table.isetitem(n, numbers)
    return table


def read(path: Path) -> pd.DataFrame:
    if path.suffix.lower() in _PARQUET:
        return read_frame(path)
    grid = Grid(path)
    heads = grid.heads()
    if found := _table_of_cells(heads):
        head, start, header = found
        return grid.body(head, start, len(header), range(len(header))).set_axis(header, axis=1)
    head, start, rows = widest(heads)
    if len(rows) < 2:
        raise InputError(f"{path} must hold a row of numbers for each image.")
    top = rows.iloc[0]
    is_number = [n for n in rows if _mostly_numbers(rows[n].iloc[1:])]
    # pandas heads its columns 0, 1, 2 and so on.
    has_header = to_numbers(top[is_number]).isna().any() or list(top[is_number]) == list(
        map(str, range(len(is_number)))
    )
    table = grid.body(head, start + has_header, rows.shape[1], list(rows), is_number)
    return table.set_axis(list(top), axis=1) if has_header else table


def of_table(table: pd.DataFrame, name: str, column: str | None = None) -> Rows:
    """A column of file names gives the paths. `column` picks among several that hold vectors."""
    table = table.set_axis([str(each).strip().lower() for each in table.columns], axis=1)
    named = [each for each in _IDENTITY_NAMES if list(table).count(each) == 1]
    identities = _text(table[named[0]]) if named else None
    has_vectors = np.array([any(map(_is_vector, cells.iloc[:20])) for _, cells in table.items()], bool)
    listed = {str(own): cells for own, cells in table.loc[:, has_vectors].items()}
    labels = table.loc[:, ~has_vectors].drop(columns=named[:1])
    table = table.loc[:, has_vectors | ~table.columns.isin(_LABELS)]
    if table.empty:
        raise InputError(f"{name} must hold a row of numbers for each image.")
    paths = next((_text(cells) for _, cells in table.items() if _are_paths(cells)), None)
    if listed:
        cells = listed[_column_of_vectors(listed, name, column)]
        vectors = _stacked(cells, name)
        numeric = table.drop(columns=list(listed)).shape[1]
        if vectors.shape[1] >= _FEWEST_DIMENSIONS or numeric < _FEWEST_DIMENSIONS:
            return Rows(vectors, paths, identities, labels)
    return Rows(_of_columns(_with_numbers(table.drop(columns=list(listed)), name), name), paths, identities)


def _text(cells: pd.Series) -> np.ndarray:
    """With a missing cell, pandas' own conversion cuts every text to its first letter."""
    return np.array(cells.astype(object).where(cells.notna(), "").tolist(), str)


def _are_paths(cells: pd.Series) -> bool:
    first = cells.iloc[0]
    return isinstance(first, str) and (cells.name in PATH_NAMES or bool(re.fullmatch(IMAGE_NAME, first)))


def _column_of_vectors(listed: dict[str, pd.Series], name: str, wanted: str | None) -> str:
    if wanted is not None and wanted.lower() in listed:
        return wanted.lower()
    usual = [own for own in listed if own in VECTOR_NAMES]
    long = [own for own, cells in listed.items() if len(_parts(cells.iloc[0])) >= _FEWEST_DIMENSIONS]
    candidates = usual or long or list(listed)
    if wanted is not None or len(candidates) > 1:
        raise InputError(
            f"{name} has vectors in the columns {', '.join(listed)}. Name the embeddings' with --array."
        )
    return candidates[0]


def _parts(cell: object) -> list:
    return _WRAPPING.sub(" ", cell).split() if isinstance(cell, str) else list(np.ravel(np.asarray(cell)))


def _stacked(cells: pd.Series, name: str) -> np.ndarray:
    rows = []
    for number, cell in enumerate(cells, start=1):
        place = f"In {name}, vector {number} of the column {cells.name}"
        parts = _parts(cell)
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
    return np.stack(rows)


def _of_columns(table: pd.DataFrame, name: str) -> np.ndarray:
    """If most numeric columns are numbered alike, as e0, e1 and so on, the others are something else."""
    numbers = table.select_dtypes("number")
    stems = [re.sub(r"\d+", "#", column) for column in numbers]
    if stems:
        stem, count = Counter(stems).most_common(1)[0]
        if "#" in stem and count >= _FEWEST_DIMENSIONS:
            numbers = numbers.loc[:, [each == stem for each in stems]]
    vectors = numbers.to_numpy()
    if not vectors.size:
        return vectors
    is_whole = (vectors == np.floor(vectors)).all(axis=0) & (np.ptp(vectors, axis=0) > 0)
    if 0 < is_whole.sum() < len(is_whole) / 2:
        raise InputError(
            f"In {name}, the numeric column {is_whole.argmax() + 1} holds whole numbers only, so it looks "
            "like a label and not part of an embedding. Remove it, or head it identity."
        )
    return vectors
