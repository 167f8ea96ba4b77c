"""Text files and delimited tables as people save them."""

import array
import csv
import itertools
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair import storage
from tffair.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
_FORMULA = r"'*[=+@-](?![\d.]+$)"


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


def table_of(
    source: Path | Any, name: str, required: Collection[str], renames: Mapping[str, str] = {}
) -> pd.DataFrame:
    """Reads a file, or gives a DataFrame or a mapping of columns the form that their file would have."""
    if isinstance(source, Path):
        return read_table(source, required, renames)
    try:
        frame = pd.DataFrame(source).convert_dtypes()
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot make a table of {name}: {error}.") from None
    names = _renamed([str(column).strip().lower() for column in frame], renames)
    _require_renamed(name, names, renames)
    if not set(required) <= set(names) or frame.empty:
        raise InputError(f"There must be rows in {name}, and the columns {' and '.join(required)}.")
    refuse_repeats(name, names)
    text = (
        frame.astype("string")
        .fillna("")
        .astype(str)
        .set_axis(names, axis=1)
        .drop(columns="", errors="ignore")
    )
    return text.apply(lambda cells: cells.str.strip()).set_axis(pd.RangeIndex(len(frame), name="row"))


def refuse_repeats(source: Path | str, names: list[str]) -> None:
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{source} has the column {repeated[0]!r} twice. Remove or rename one.")


def _renamed(names: list[str], renames: Mapping[str, str]) -> list[str]:
    """A column whose name another takes is left without one."""
    return [renames.get(name, "" if name in renames.values() else name) for name in names]


def _require_renamed(source: Path | str, names: list[str], renames: Mapping[str, str]) -> None:
    if absent := [theirs for theirs, ours in renames.items() if ours not in names]:
        raise InputError(f"{source} has no column {absent[0]!r}, which --columns names.")


def read_table(
    path: Path, required: Collection[str], renames: Mapping[str, str] = {}, one_of: Collection[str] = ()
) -> pd.DataFrame:
    """Reads a table of stripped text, indexed by line number, with lower-case column names.

    The header is the first line that holds the `required` names, and `one_of` the others if there are any.
    That also settles the separator.
    """
    text = read_text(path).split("\n")
    separator, header_line, names = _find_header(text, path, required, renames, one_of)
    refuse_repeats(path, names)
    _require_renamed(path, names, renames)
    # One flat list of shared strings takes a fraction of the memory of a list for each row.
    lines, flat, width = array.array("q"), list[str](), len(names)
    for line, cells in _rows(text, separator, path, strict=True):
        if line <= header_line or not any(cells):
            continue
        if len(cells) != width:
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {line}: more values than the header's {width} columns. "
                    f"Put quotes around a value that contains {separator!r}."
                )
            cells = (cells + [""] * width)[:width]
        lines.append(line)
        flat.extend(map(sys.intern, cells))
    if not lines:
        raise InputError(f"{path} has a header but no rows.")
    if any("'" in line for line in text):
        flat = [cell[1:] if cell[:1] == "'" and re.match(_FORMULA, cell[1:]) else cell for cell in flat]
    return pd.DataFrame({name: flat[n::width] for n, name in enumerate(names) if name}, np.array(lines))


def _rows(
    text: list[str], separator: str, path: Path, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    ended = (line + "\n" for line in text)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a stray or unclosed quote.") from None


def _find_header(
    text: list[str],
    path: Path,
    required: Collection[str],
    renames: Mapping[str, str],
    one_of: Collection[str],
) -> tuple[str, int, list[str]]:
    for separator in _SEPARATORS:
        for line, cells in itertools.islice(_rows(text, separator, path), _HEADER_WITHIN):
            names = _renamed([cell.lower() for cell in cells], renames)
            if set(required) <= set(names) and (not one_of or set(one_of) & set(names)):
                return separator, line, names
    start = next((line.strip() for line in text if line.strip()), "")[:80]
    theirs = {ours: name for name, ours in renames.items()}
    wanted = (" or " if one_of else " and ").join(theirs.get(name, name) for name in one_of or required)
    raise InputError(
        f"{path} needs a header with the columns {wanted}, but it begins {start!r}. "
        "--columns maps other names."
    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. `read_table` takes it off."""
    table = table.replace(f"^(?={_FORMULA})", "'", regex=True)
    with storage.staged(path) as partial:
        table.to_csv(partial, index=False, lineterminator="\n")


def to_numbers(cells: pd.Series) -> pd.Series:
    """Parses text with a decimal point or comma. Anything else becomes NaN."""
    codes, distinct = pd.factorize(cells)
    plain = pd.Series(distinct, dtype=object).str.translate(str.maketrans(",\N{MINUS SIGN}", ".-"))
    # `to_numeric` can be off in the last digit, which would move a score across a threshold that equals it.
    numbers = plain.where(pd.to_numeric(plain, errors="coerce").notna()).to_numpy(float)
    return pd.Series(numbers[codes], cells.index, name=cells.name)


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
