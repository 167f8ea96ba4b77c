"""What a table's cells mean: numbers, missing values, genuine or impostor, and a column of people."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from tffair.errors import InputError

_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "\\n")
_PERHAPS_MISSING = ("nil", "nat", "--", "?", ".", "-1", "-99", "-999", "unknown", "unk", "missing", "#value!")
_GENUINE = "t(rue)?|y(es)?|same|genuine|mated|match(ed)?|pos(itive)?|target"
_IMPOSTOR = (
    "f(alse)?|no?|diff(erent)?|impost[oe]r|neg(ative)?|mismatch(ed)?"
    "|(non?|not|un)[-_ ]?(mated|match(ed)?|same|target)"
)
SAME_NAMES = ("label", "issame", "is_same", "genuine", "match", "mated")  # Other names of the column `same`.
_TOTAL = re.compile(r"((grand )?totals?|total général|gesamt(ergebnis)?|summe):?", re.IGNORECASE)
PART_OF_A_NAME = re.compile("(first|given|last|family|sur|fore|vor|nach)[ _.-]?name")
_OF_PEOPLE = re.compile(
    "(user|person|personal|personnel|subject|employee|emp|staff|student|customer|client|member|account|patient"
    "|visitor|badge|e-?mail|full|display)[ _.-]?(id|name|no|nr|number|nummer|uuid)?"
    f"|identity|id|key|name|label|{PART_OF_A_NAME.pattern}"
)


def may_name_people(column: str) -> bool:
    return bool(_OF_PEOPLE.fullmatch(column))


def each_distinct(cells: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Converts each different text once, with Python's own strings and regular expressions."""
    codes, distinct = pd.factorize(cells)
    converted = convert(pd.Series(list(distinct), dtype=object)).to_numpy()
    return pd.Series(converted[codes], cells.index, name=cells.name)


def _grouped(mark: str, decimal: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:{decimal}\d+)?"


def _floats(plain: pd.Series) -> pd.Series:
    # `to_numeric` can be off in the last digit, which would move a score across a threshold that equals it.
    return plain.where(pd.to_numeric(plain, errors="coerce").notna()).astype(float)


def dwarfs(whole: np.ndarray, fractions: np.ndarray) -> bool:
    """Whether the `fractions` are too small for their column, as 1.060 is among 880 and 940.

    Their point may then separate thousands. The factor of ten is a choice.
    """
    if not len(whole) or not len(fractions):
        return False
    return bool(np.quantile(np.abs(whole), 0.5, method="lower") / 10 > np.abs(fractions).max())


def _parse_numbers(text: pd.Series) -> pd.Series:
    text = text.str.replace("\N{MINUS SIGN}", "-")
    spaces = "[ '\u2019\xa0\u202f]"
    text = text.mask(text.str.fullmatch(_grouped(spaces, "[.,]")), text.str.replace(spaces, "", regex=True))
    by_comma = text.str.fullmatch(_grouped(",", r"\."))
    by_point = text.str.fullmatch(_grouped(r"\.", ","))
    with_point = _floats(text.mask(by_comma, text.str.replace(",", "")))
    with_comma = _floats(text.mask(by_point, text.str.replace(".", "")).str.replace(",", "."))
    # 1,060 and 1.060 fit both conventions. The column's other cells may show which one it follows.
    doubtful = with_point.notna() & with_comma.notna() & (with_point != with_comma)
    has_decimal_point = text.str.contains(".", regex=False) & ~doubtful
    shows_point = (with_point.notna() & (has_decimal_point | with_comma.isna())).any()
    shows_comma = (with_comma.notna() & with_point.isna()).any()
    if shows_point != shows_comma:
        return with_point if shows_point else with_comma
    # If nothing shows it, a point is taken for a decimal one, unless the other numbers dwarf the result.
    literal = _floats(text.str.replace(",", "."))
    dwarfed = dwarfs(literal[~doubtful].dropna().to_numpy(), literal[doubtful].dropna().to_numpy())
    return literal.fillna(with_point).fillna(with_comma).mask(doubtful & (by_comma | dwarfed))


def to_numbers(cells: pd.Series) -> pd.Series:
    """Parses text with a decimal point or comma, and thousands separators. Anything else becomes NaN.

    So does a number such as 1,060, if its column does not show whether that is above a thousand.
    """
    return cells if cells.dtype == float else each_distinct(cells, _parse_numbers)


def number_problem(cell: object, otherwise: str) -> str:
    """Why `to_numbers` left this cell out, for `refuse_rows`."""
    if re.fullmatch(_grouped("[.,]", "[.,]"), str(cell)):
        return "could have a decimal mark or a thousands separator; save it without thousands separators"
    return otherwise


def to_flags(cells: pd.Series) -> pd.Series:
    """1 for a genuine pair's label, 0 for an impostor's, and -1 for anything else."""

    def parse(text: pd.Series) -> pd.Series:
        words = text.str.lower()
        numbers = _parse_numbers(text)
        is_genuine = words.str.fullmatch(_GENUINE) | (numbers == 1)
        is_impostor = words.str.fullmatch(_IMPOSTOR) | numbers.isin([0, -1])
        return pd.Series(np.select([is_genuine, is_impostor], [1, 0], -1).astype(np.int8))

    return each_distinct(cells, parse)


def are_genuine(path: Path | str, labels: pd.Series) -> pd.Series:
    flags = to_flags(labels)
    refuse_rows(path, labels, flags < 0, "is not 1 (genuine) or 0 (impostor)")
    return flags == 1


def is_blank_number(cells: pd.Series) -> pd.Series:
    """Marks the ways in which R, pandas, SQL and spreadsheets write a missing number."""
    return each_distinct(cells, lambda text: text.str.lower().isin(["", *_MISSING]))


def missing_markers(cells: pd.Series) -> list[str]:
    """The labels that may stand for a missing value. Each may also be real: NA can be North America."""
    return [cell for cell in cells.unique() if str(cell).lower() in _MISSING + _PERHAPS_MISSING]


def refuse_rows(path: Path | str, cells: pd.Series, wrong: pd.Series, problem: str) -> None:
    """Raises an error that names the first line marked `wrong`, if there is one."""
    if wrong.any():
        first = wrong.argmax()
        place = f"{cells.index.name or 'line'} {cells.index[first]}"
        more = f" {wrong.sum() - 1} more rows have this fault." if wrong.sum() > 1 else ""
        raise InputError(f"{path}, {place}: the {cells.name} {cells.iloc[first]!r} {problem}.{more}")


def refuse_empty(path: Path | str, cells: pd.Series) -> None:
    refuse_rows(path, cells, cells == "", "is empty; every row needs one")


def refuse_total_row(path: Path | str, table: pd.DataFrame) -> None:
    """A spreadsheet's sums would pass for one more person, whose vector resembles everybody's."""
    for _, cells in table.items():
        last = cells.iloc[-1]
        if isinstance(last, str) and _TOTAL.fullmatch(last.strip()) and cells.tolist().count(last) == 1:
            raise InputError(f"The last row of {path} is labelled {last!r}, so it is no image's. Remove it.")
