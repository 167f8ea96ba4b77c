"""Text files and delimited tables as people save them."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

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


def read_table(path: Path, required: Collection[str]) -> pd.DataFrame:
    """Reads a table of stripped text, indexed by line number, with lower-case column names.

    The header is the first line that holds the `required` names, which also settles the separator.
    """
    text = read_text(path)
    separator, header_line, names = _find_header(text, path, required)
    repeated = sorted({name for name in names if name and names.count(name) > 1})
    if repeated:
        raise InputError(f"{path} has the column {repeated[0]!r} twice. Remove or rename one.")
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
    return pd.to_numeric(plain, errors="coerce").astype(float)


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
        raise InputError(
            f"The column {cells.name!r} of {path} has both {spellings.iloc[first]!r} and "
            f"{spellings.iloc[second]!r}. Spell them alike."
        )


def refuse_rows(path: Path, cells: pd.Series, wrong: pd.Series, problem: str) -> None:
    """Raises an error that names the first line marked `wrong`, if there is one."""
    if wrong.any():
        line = wrong.idxmax()
        more = f" {wrong.sum() - 1} more rows have this fault." if wrong.sum() > 1 else ""
        raise InputError(f"{path}, line {line}: the {cells.name} {cells[line]!r} {problem}.{more}")
