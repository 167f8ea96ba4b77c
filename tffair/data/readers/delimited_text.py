"""A table file's cells, before anything is known of its header: delimited text, gzipped or not, .xlsx or
Parquet.
"""

import contextlib
import csv
import gzip
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from tffair.console import is_printing
from tffair.errors import InputError

HEAD_LINES = 20
SPACES = " "
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_CHUNK_ROWS = 500_000
_LARGE_BYTES = 30_000_000
_OTHER_FORMATS = {
    ".xls": ".xlsx or CSV",
    ".ods": ".xlsx or CSV",
    ".npz": "CSV",
    ".npy": "CSV",
    ".pkl": "CSV",
    ".mat": "CSV",
    ".zip": "an unpacked CSV",
    ".json": "CSV",
}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is not a whole gzip file.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _open_text(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")


def read_text(path: Path, lines: int | None = None) -> str:
    with _reading(path), _open_text(path) as file:
        if "\0" in (text := "".join(itertools.islice(file, lines))):
            raise UnicodeError
    return text


class FirstLines(NamedTuple):
    """The stripped cells of the first lines, when they are cut at `separator`."""

    separator: str
    rows: list[list[str]]


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """The cells as their file would have them. A column of whole numbers with gaps stays whole."""
    return frame.convert_dtypes().astype("string").fillna("").astype(str)


class Grid:
    """A file whose rows are numbered from 1, as lines are. A DataFrame has its column names as its row 1."""

    def __init__(self, source: Path | pd.DataFrame) -> None:
        self._frame: pd.DataFrame | None = None
        if isinstance(source, pd.DataFrame):
            self._frame = source
            self._has_names = True
            return
        self._path = source
        suffix = source.suffix.lower()
        if suffix in _OTHER_FORMATS:
            raise InputError(
                f"{source} is not a kind of table that tffair reads. Save it as {_OTHER_FORMATS[suffix]}."
            )
        if suffix in (".parquet", ".pq", ".xlsx", ".xlsm"):
            self._has_names = suffix.startswith(".p")
            self._frame = read_frame(source)

    def heads(self) -> list[FirstLines]:
        """One for each way in which the file could be separated."""
        if self._frame is not None:
            rows = as_text(self._frame[:HEAD_LINES].map(_as_scalar)).to_numpy().tolist()
            if self._has_names:
                rows.insert(0, [str(name) for name in self._frame.columns])
            return [FirstLines("", [[cell.strip() for cell in row] for row in rows])]
        lines = read_text(self._path, HEAD_LINES).split("\n")
        return [FirstLines(separator, [_cut(line, separator) for line in lines]) for separator in _SEPARATORS]

    def body(
        self,
        head: FirstLines,
        start: int,
        width: int,
        wanted: Collection[int],
        numbers: Collection[int] = (),
        compact: bool = False,
        watch: Callable[[pd.DataFrame], None] = lambda chunk: None,
    ) -> pd.DataFrame:
        """The `wanted` columns of the rows after the first `start`, by position, and without the empty rows.

        They are stripped text, which `compact` makes categorical. Those in `numbers` are floats if all their
        cells are plainly such. `watch` sees each stretch of a long file as it is read.
        """
        if self._frame is not None:
            frame = self._frame.iloc[start - self._has_names :].set_axis(range(self._frame.shape[1]), axis=1)
            frame = frame.set_axis(
                pd.RangeIndex(
                    0 if self._has_names else start + 1,
                    len(frame) + (0 if self._has_names else start + 1),
                    name="row",
                )
            )
            plain = [
                n
                for n in numbers
                if frame[n].dtype.kind in "fiu" and np.isfinite(frame[n].astype(float)).all()
            ]
            table = pd.DataFrame(
                {n: frame[n].astype(float) if n in plain else _categories(frame[n]) for n in wanted}
            )
        else:
            table = self._read(head.separator, start, width, wanted, numbers, compact, watch)
        table = pd.DataFrame({n: _stripped(table[n], compact) for n in table}, copy=False)
        filled = np.logical_or.reduce(
            [cells.notna() if cells.dtype == float else cells != "" for _, cells in table.items()]
        )
        table = table if filled.all() else table[filled]
        if self._frame is None and not all(
            _plainly_numbers(table[n].to_numpy()) for n in numbers if table[n].dtype == float
        ):
            return self.body(head, start, width, wanted, (), compact, watch)
        return table

    def _read(
        self,
        separator: str,
        start: int,
        width: int,
        wanted: Collection[int],
        numbers: Collection[int],
        compact: bool,
        watch: Callable[[pd.DataFrame], None],
    ) -> pd.DataFrame:
        # Spreadsheets leave empty cells after the last column, so there is room for some, which must stay
        # empty.
        spare = range(
            width,
            max(
                width + 1,
                *(len(row) for each in self.heads() if each.separator == separator for row in each.rows),
            ),
        )
        types: dict[int, Any] = dict.fromkeys(wanted, object)
        types.update(dict.fromkeys(numbers, float))
        chunks = []
        try:
            for chunk in self._chunks(
                separator, start, {n: types.get(n, "S1") for n in range(spare.stop)}, numbers
            ):
                if (
                    beyond := np.any([~np.isin(chunk[n].to_numpy("S1"), [b"", b" "]) for n in spare], axis=0)
                ).any():
                    raise self._too_long(chunk.index[beyond.argmax()] + start + 1, width, separator)
                for n in set(wanted) - set(numbers) if compact else ():
                    # Asked for categories, pandas 3.1 would read 007 as a number.
                    codes, texts = pd.factorize(chunk[n].to_numpy())
                    chunk[n] = pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object))
                chunks.append(chunk[list(wanted)])
                watch(chunks[-1])
        except pd.errors.EmptyDataError:
            return pd.DataFrame(columns=list(wanted), dtype=object)
        except pd.errors.ParserError as error:
            if found := re.search(r"Expected \d+ fields in line (\d+)", str(error)):
                raise self._too_long(int(found[1]), width, separator) from None
            row = re.search(r"row (\d+)", str(error))
            place = f", line {int(row[1]) + 1}" if row else ""
            raise InputError(
                f"{self._path}{place}: the table cannot be read. Look for a stray or unclosed quote."
            ) from None
        except ValueError as error:
            if isinstance(error, InputError) or not numbers:
                raise
            return self._read(separator, start, width, wanted, (), compact, watch)
        table = pd.DataFrame({n: _joined([chunk[n] for chunk in chunks]) for n in wanted}, copy=False)
        return table.set_axis(pd.RangeIndex(start + 1, start + 1 + len(table)))

    def _chunks(
        self, separator: str, start: int, types: Mapping[int, Any], numbers: Collection[int]
    ) -> Iterator[pd.DataFrame]:
        size = self._path.stat().st_size
        bar = tqdm(
            desc=f"Reading {self._path.name}",
            total=size,
            unit="B",
            unit_scale=True,
            disable=size < _LARGE_BYTES or not is_printing(),
            mininterval=1,
        )
        with _reading(self._path), self._path.open("rb") as file, bar:
            for chunk in pd.read_csv(
                file,
                sep=r"\s+" if separator == SPACES else separator,
                compression="gzip" if self._path.suffix.lower() == ".gz" else None,
                header=None,
                names=list(types),
                index_col=False,
                dtype=dict(types),
                skiprows=start,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values={n: [""] for n in numbers},
                float_precision="round_trip",
                chunksize=_CHUNK_ROWS,
                low_memory=False,
            ):
                bar.update(file.tell() - bar.n)
                yield chunk

    def _too_long(self, line: int, width: int, separator: str) -> InputError:
        return InputError(
            f"{self._path}, line {line}: more values than the header's {width} columns. "
            f"Put quotes around a value that contains {separator!r}."
        )


def read_frame(path: Path) -> pd.DataFrame:
    """A Parquet file with its column names, or the first sheet of a workbook without any."""
    try:
        with _reading(path):
            if path.suffix.lower().startswith(".p"):
                frame = pd.read_parquet(path)
                return frame.reset_index() if frame.index.name else frame
            return pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise (
            error
            if isinstance(error, InputError)
            else InputError(f"{path} is damaged, or is no {path.suffix} file.")
        ) from None


def _cut(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == SPACES else line
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []


def _plainly_numbers(values: np.ndarray) -> bool:
    """If not, the text has to be read: for an error's message, or because 1.060 may stand among whole
    numbers.
    """
    whole = values == np.floor(values)
    dwarfed = False
    if 0 < whole.sum() < len(values):
        usual = np.quantile(np.abs(values[whole]), 0.5, method="lower")
        dwarfed = usual / 10 > np.abs(values[~whole]).max()
    return bool(np.isfinite(values).all()) and not dwarfed


def _categories(cells: pd.Series) -> pd.Series:
    if cells.dtype == object and cells.head(HEAD_LINES).map(pd.api.types.is_list_like).any():
        cells = pd.Series("", cells.index)  # A vector or a box in each cell is no label.
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return _recoded(codes, as_text(pd.DataFrame({0: distinct}))[0], cells.index)


def _recoded(codes: np.ndarray, texts: pd.Series, index: pd.Index) -> pd.Series:
    merged, names = pd.factorize(texts.astype(object))
    return pd.Series(pd.Categorical.from_codes(merged.astype(np.int32)[codes], names), index)


def _stripped(cells: pd.Series, compact: bool) -> pd.Series:
    if cells.dtype == float:
        return cells
    if compact:
        cells = cells.astype("category")
        return _recoded(
            cells.cat.codes.to_numpy(),
            pd.Series([*cells.cat.categories, ""], dtype=object).str.strip(),
            cells.index,
        )
    return cells.astype(object).fillna("").astype(str).str.strip()


def _joined(parts: list[pd.Series]) -> Any:
    if parts[0].dtype == "category":
        return pd.api.types.union_categoricals(parts)
    return np.concatenate([part.to_numpy() for part in parts])


def _as_scalar(cell: object) -> object:
    """A cell of a DataFrame may hold nothing, or a whole vector."""
    if cell is None:
        return ""
    return cell if np.isscalar(cell) else str(cell)
