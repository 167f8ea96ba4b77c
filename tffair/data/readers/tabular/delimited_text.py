"""A table's cells, before its header is known: delimited text, gzipped or not, .xlsx, Parquet or a frame."""

import contextlib
import csv
import gzip
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from tffair.console import is_printing
from tffair.data.readers.tabular.cells import dwarfs
from tffair.errors import InputError

HEAD_LINES = 20  # The header must stand among these. A choice, which leaves room for a title and notes.
SPACES = " "
PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm")
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_CHUNK_ROWS = 500_000  # A choice, which bounds the memory that unconverted text takes.
_LARGE_BYTES = 30_000_000  # A larger file gets a progress bar.
_SAVE_INSTEAD_AS = {
    **dict.fromkeys([".xls", ".ods"], ".xlsx or CSV"),
    **dict.fromkeys([".npz", ".npy", ".pkl", ".mat", ".json"], "CSV"),
    ".zip": "an unpacked CSV",
}

Watch = Callable[[pd.DataFrame], None]  # It sees each chunk of a long file as it is read.


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is not a whole gzip file.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_text(path: Path, lines: int | None = None) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with _reading(path), opener(path, "rt", encoding="utf-8-sig") as file:
        text = "".join(itertools.islice(file, lines))
        if "\0" in text:  # UTF-16 without a byte order mark.
            raise UnicodeError
    return text


def numbered_lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    return {n: text for n, text in enumerate(read_text(path).split("\n"), start=1) if text.strip()}


def read_frame(path: Path) -> pd.DataFrame:
    """A Parquet file with its column names, or the first sheet of a workbook without any."""
    with _reading(path):
        try:
            if path.suffix.lower() in _WORKBOOKS:
                return pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
            frame = pd.read_parquet(path)
        except (ValueError, TypeError, KeyError, zipfile.BadZipFile):
            raise InputError(f"{path} is damaged, or is no {path.suffix} file.") from None
    return frame.reset_index() if frame.index.name else frame


class FirstLines(NamedTuple):
    """The stripped cells of the first lines of `source`, when they are cut at `separator`.

    If a frame `has_names` for its columns, those are its first line.
    """

    source: Path | pd.DataFrame
    separator: str
    rows: list[list[str]]
    has_names: bool = False


def first_lines(source: Path | pd.DataFrame) -> list[FirstLines]:
    """One for each way in which the table could be separated."""
    if isinstance(source, pd.DataFrame):
        return [_of_frame(source, has_names=True)]
    suffix = source.suffix.lower()
    if other := _SAVE_INSTEAD_AS.get(suffix):
        raise InputError(f"{source} is not a kind of table that tffair reads. Save it as {other}.")
    if suffix in PARQUET + _WORKBOOKS:
        return [_of_frame(read_frame(source), has_names=suffix in PARQUET)]
    lines = read_text(source, HEAD_LINES).split("\n")
    return [FirstLines(source, mark, [_cut(line, mark) for line in lines]) for mark in _SEPARATORS]


def _of_frame(frame: pd.DataFrame, has_names: bool) -> FirstLines:
    """Messages count a frame's rows from 0, as pandas does, and a sheet's from 1."""
    rows = _as_text(frame[:HEAD_LINES].map(_as_scalar)).to_numpy().tolist()
    if has_names:
        rows.insert(0, [str(name) for name in frame.columns])
    numbers = pd.RangeIndex(len(frame), name="row") + (0 if has_names else 1)
    stripped = [[cell.strip() for cell in row] for row in rows]
    return FirstLines(frame.set_axis(numbers), "", stripped, has_names)


def read_rows(
    head: FirstLines,
    start: int,
    width: int,
    wanted: Collection[int],
    numbers: Collection[int] = (),
    compact: bool = False,
    watch: Watch = lambda chunk: None,
) -> pd.DataFrame:
    """The `wanted` columns, by position, of the rows after the first `start` lines. Empty rows are left out.

    They are stripped text, which `compact` makes categorical. Those in `numbers` are floats if all their
    cells are plainly such.
    """
    if isinstance(head.source, pd.DataFrame):
        frame = head.source.iloc[max(start - head.has_names, 0) :]
        return _tidied(pd.DataFrame({n: _of_column(frame.iloc[:, n], n in numbers) for n in wanted}), compact)
    types = {n: float if n in numbers else object for n in wanted}
    chunks = []
    try:
        for chunk in _chunks(head, start, width, types):
            chunks.append(pd.DataFrame({n: _compacted(chunk[n]) if compact else chunk[n] for n in wanted}))
            watch(chunks[-1])
        table = pd.DataFrame({n: _joined([chunk[n] for chunk in chunks]) for n in wanted}, copy=False)
        table = _tidied(table.set_axis(pd.RangeIndex(len(table)) + start + 1), compact)
        if all(_plainly_numbers(table[n].to_numpy()) for n in numbers):
            return table
    except pd.errors.EmptyDataError:
        return pd.DataFrame(columns=list(wanted), dtype=object)
    except ValueError as error:
        if isinstance(error, InputError) or not numbers:
            raise
    # The text of the numbers is needed, to quote a faulty one or to find their thousands separator.
    return read_rows(head, start, width, wanted, (), compact, watch)


def _chunks(head: FirstLines, start: int, width: int, types: dict[int, Any]) -> Iterator[pd.DataFrame]:
    path = head.source
    assert isinstance(path, Path)

    def too_long(line: int) -> InputError:
        return InputError(
            f"{path}, line {line}: more values than the header's {width} columns. "
            f"Put quotes around a value that contains {head.separator!r}."
        )

    # Spreadsheets leave empty cells after the last column. There is room for some, which must stay empty.
    spare = range(width, max(width + 1, *map(len, head.rows)))
    size = path.stat().st_size
    is_quiet = size < _LARGE_BYTES or not is_printing()
    bar = tqdm(None, f"Reading {path.name}", size, unit="B", unit_scale=True, disable=is_quiet, mininterval=1)
    try:
        with _reading(path), path.open("rb") as file, bar:
            for chunk in pd.read_csv(
                file,
                sep=r"\s+" if head.separator == SPACES else head.separator,
                compression="gzip" if path.suffix.lower() == ".gz" else None,
                header=None,
                names=range(spare.stop),
                index_col=False,
                dtype={n: types.get(n, "S1") for n in range(spare.stop)},  # One byte of an unwanted cell.
                skiprows=start,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values={n: [""] for n in types if types[n] is float},
                float_precision="round_trip",
                chunksize=_CHUNK_ROWS,
                low_memory=False,
            ):
                overflows = np.any([~np.isin(chunk[n].to_numpy("S1"), [b"", b" "]) for n in spare], axis=0)
                if overflows.any():
                    raise too_long(chunk.index[overflows.argmax()] + start + 1)
                bar.update(file.tell() - bar.n)
                yield chunk
    except pd.errors.ParserError as error:
        if found := re.search(r"Expected \d+ fields in line (\d+)", str(error)):
            raise too_long(int(found[1])) from None
        row = re.search(r"row (\d+)", str(error))
        place = f"{path}, line {int(row[1]) + 1}" if row else path
        raise InputError(f"{place}: the table cannot be read. Look for a stray or unclosed quote.") from None


def _cut(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == SPACES else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _plainly_numbers(values: np.ndarray) -> bool:
    is_whole = values == np.floor(values)
    return bool(np.isfinite(values).all()) and not dwarfs(values[is_whole], values[~is_whole])


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """The cells as their file would have them. A column of whole numbers with gaps stays whole."""
    return frame.convert_dtypes().astype("string").fillna("").astype(str)


def _as_scalar(cell: object) -> object:
    """A cell of a DataFrame may hold nothing, or a whole vector."""
    if cell is None:
        return ""
    return cell if np.isscalar(cell) else str(cell)


def _of_column(cells: pd.Series, as_numbers: bool) -> pd.Series:
    if as_numbers and cells.dtype.kind in "fiu" and np.isfinite(cells.astype(float)).all():
        return cells.astype(float)
    if cells.dtype == object and cells.head(HEAD_LINES).map(pd.api.types.is_list_like).any():
        cells = pd.Series("", cells.index)  # A vector or a box in each cell is no label.
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return _recoded(codes, _as_text(pd.DataFrame({0: distinct}))[0], cells.index)


def _compacted(cells: pd.Series) -> pd.Series | pd.Categorical:
    """`read_csv` could make the categories, but in pandas 3.1 it would read 007 as a number."""
    if cells.dtype == float:
        return cells
    codes, texts = pd.factorize(cells.to_numpy())
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object))


def _recoded(codes: np.ndarray, texts: pd.Series, index: pd.Index) -> pd.Series:
    merged, names = pd.factorize(texts.astype(object))
    return pd.Series(pd.Categorical.from_codes(merged.astype(np.int32)[codes], names), index)


def _tidied(table: pd.DataFrame, compact: bool) -> pd.DataFrame:
    """With its text stripped, and without the empty rows."""
    table = pd.DataFrame({n: _stripped(table[n], compact) for n in table}, copy=False)
    has_value = [cells.notna() if cells.dtype == float else cells != "" for _, cells in table.items()]
    is_filled = np.logical_or.reduce(has_value)
    return table if is_filled.all() else table[is_filled]


def _stripped(cells: pd.Series, compact: bool) -> pd.Series:
    if cells.dtype == float:
        return cells
    if compact:
        texts = pd.Series([*cells.cat.categories, ""], dtype=object)  # A missing cell has the code -1.
        return _recoded(cells.cat.codes.to_numpy(), texts.str.strip(), cells.index)
    return cells.astype(object).fillna("").astype(str).str.strip()


def _joined(parts: list[pd.Series]) -> Any:
    if parts[0].dtype == "category":
        return pd.api.types.union_categoricals(parts)
    return np.concatenate([part.to_numpy() for part in parts])
