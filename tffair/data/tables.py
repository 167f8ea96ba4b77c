"""Text files and delimited tables as people save them."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tffair.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').")
    return text


def table_of(source: Path | Any, name: str, required: Collection[str]) -> pd.DataFrame:
    """Reads a file, or gives a DataFrame or a mapping of columns the form that their file would have."""
    if isinstance(source, Path):
        return read_table(source, required)
    try:
        frame = pd.DataFrame(source).convert_dtypes()
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot make a table of {name}: {error}.") from None
    names = [str(column).strip().lower() for column in frame]
    if not set(required) <= set(names) or frame.empty:
        raise InputError(f"There must be rows in {name}, and the columns {' and '.join(required)}.")
    refuse_repeats(name, names)
    text = frame.astype("string").fillna("").astype(str).set_axis(names, axis=1)
    return text.apply(lambda cells: cells.str.strip()).set_axis(pd.RangeIndex(len(frame), name="row"))


def refuse_repeats(source: Path | str, names: list[str]) -> None:
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{source} has the column {repeated[0]!r} twice. Remove or rename one.")


def read_table(path: Path, required: Collection[str]) -> pd.DataFrame:
    """Reads a table of stripped text, indexed by line number, with lower-case column names.

    The header is the first line that holds the `required` names, which also settles the separator.
    """
    text = read_text(path)
    separator, header_line, names = _find_header(text, path, required)
    refuse_repeats(path, names)
    lines, rows = [], []
    for line, cells in _rows(text, separator, path, strict=True):
        if line <= header_line or not any(cells):
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line}: more values than the header's {len(names)} columns. "
                f"Put quotes around a value that contains {separator!r}."
            )
        lines.append(line)
        rows.append((cells + [""] * len(names))[: len(names)])
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return pd.DataFrame(rows, index=lines, columns=names)[[name for name in names if name]]


def _rows(text: str, separator: str, path: Path, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a stray or unclosed quote.") from None


def _find_header(text: str, path: Path, required: Collection[str]) -> tuple[str, int, list[str]]:
    for separator in _SEPARATORS:
        for line, cells in itertools.islice(_rows(text, separator, path), _HEADER_WITHIN):
            names = [cell.lower() for cell in cells]
            if set(required) <= set(names):
                return separator, line, names
    start = text.strip().partition("\n")[0][:80]
    raise InputError(
        f"{path} needs a header with the columns {' and '.join(required)}, but it begins {start!r}."
    )


def to_numbers(cells: pd.Series) -> pd.Series:
    """Parses text with a decimal point or comma. Anything else becomes NaN."""
    plain = cells.str.translate(str.maketrans(",\N{MINUS SIGN}", ".-"))
    # `to_numeric` can be off in the last digit, which would move a score across a threshold that equals it.
    return plain.where(pd.to_numeric(plain, errors="coerce").notna()).astype(float)


def is_blank_number(cells: pd.Series) -> pd.Series:
    """Marks the ways in which R, pandas, SQL and spreadsheets write a missing number."""
    return cells.str.lower().isin(["", "na", "n/a", "#n/a", "nan", "null", "none", "-"])


def refuse_twins(path: Path | str, cells: pd.Series) -> None:
    """Refuses two spellings of one label, which would silently become two groups."""
    spellings = cells.drop_duplicates()
    plain = spellings.str.normalize("NFKC").str.casefold().str.rstrip(".").str.split().str.join(" ")
    if (twins := plain.duplicated()).any():
        second = twins.argmax()
        first = (plain == plain.iloc[second]).argmax()
        both = spellings.iloc[[first, second]]
        show = ascii if both.str.normalize("NFC").nunique() == 1 else repr  # Else they would look the same.
        raise InputError(
            f"The column {cells.name!r} of {path} has both {' and '.join(map(show, both))}. Spell them alike."
        )


def refuse_rows(path: Path | str, cells: pd.Series, wrong: pd.Series, problem: str) -> None:
    """Raises an error that names the first line marked `wrong`, if there is one."""
    if wrong.any():
        first = wrong.argmax()
        place = f"{cells.index.name or 'line'} {cells.index[first]}"
        more = f" {wrong.sum() - 1} more rows have this fault." if wrong.sum() > 1 else ""
        raise InputError(f"{path}, {place}: the {cells.name} {cells.iloc[first]!r} {problem}.{more}")
