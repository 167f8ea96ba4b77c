"""What a table's cells mean: numbers, yes and no, missing values, and labels that are spelled in two ways."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from tffair.data.spelling import in_any_case
from tffair.errors import InputError

IMAGE_SUFFIXES = (
    "avif",
    "bmp",
    "gif",
    "heic",
    "heif",
    "hif",
    "jfif",
    "jpeg",
    "jpg",
    "pgm",
    "png",
    "pnm",
    "ppm",
    "tif",
    "tiff",
    "webp",
)
IMAGE_NAME = rf"(?i:.+\.(?:{'|'.join(IMAGE_SUFFIXES)}))"

_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "\\n")
_PERHAPS_MISSING = (
    *_MISSING,
    "nil",
    "nat",
    "--",
    "?",
    ".",
    "-1",
    "-99",
    "-999",
    "unknown",
    "unk",
    "missing",
    "#value!",
)
_YES = ("true", "t", "yes", "y", "same", "genuine", "mated", "match", "matched", "positive", "pos", "target")
_NO = (
    "false",
    "f",
    "no",
    "n",
    "different",
    "diff",
    "impostor",
    "imposter",
    "negative",
    "neg",
    "mismatch",
    "mismatched",
)
_NEGATED = r"(?:non?|not|un)[-_ ]?(?:mated|match|matched|same|target)"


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
    shows_point = (with_point.notna() & text.str.contains(".", regex=False) & ~doubtful).any() or (
        with_point.notna() & with_comma.isna()
    ).any()
    shows_comma = (with_comma.notna() & with_point.isna()).any()
    if shows_point != shows_comma:
        return with_point if shows_point else with_comma
    literal = _floats(text.str.replace(",", "."))
    # Without a sign, a point is taken for a decimal one, unless it would make dwarfs among whole numbers.
    whole = literal[~doubtful].abs().quantile(0.5, "lower") if literal[~doubtful].notna().any() else 0
    dwarfed = doubtful.any() and whole / 10 > literal[doubtful].abs().max()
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
        is_no = words.isin(_NO) | words.str.fullmatch(_NEGATED) | numbers.isin([0, -1])
        return pd.Series(np.select([words.isin(_YES) | (numbers == 1), is_no], [1, 0], -1).astype(np.int8))

    return each_distinct(cells, parse)


def is_blank_number(cells: pd.Series) -> pd.Series:
    """Marks the ways in which R, pandas, SQL and spreadsheets write a missing number."""
    return each_distinct(cells, lambda text: text.str.lower().isin(["", *_MISSING]))


def missing_markers(cells: pd.Series) -> list[str]:
    """The labels that may stand for a missing value. Each may also be real: NA can be North America."""
    return [cell for cell in cells.unique() if str(cell).lower() in _PERHAPS_MISSING]


def usual_spellings(cells: pd.Series) -> dict[str, str]:
    """Maps each rarer spelling of a class to its most frequent one.

    Spellings of one class differ only in letter case, Unicode form or their spaces.
    """
    counts = cells.astype(object).value_counts()
    usual: dict[str, str] = {}
    for spelling in sorted(counts.index, key=lambda each: (-counts[each], each)):
        usual.setdefault(in_any_case(spelling), spelling)
    return {each: usual[in_any_case(each)] for each in counts.index if each != usual[in_any_case(each)]}


def spelled_alike(path: Path | str, cells: pd.Series) -> pd.Series:
    """A column of classes, with one spelling for each."""
    changes = usual_spellings(cells)
    merged = cells.astype(object).replace(changes) if changes else cells
    refuse_twins(path, merged)
    return merged


def refuse_twins(path: Path | str, cells: pd.Series, any_case: bool = True) -> None:
    """Refuses two spellings of one label, which would silently become two groups or two people.

    Identities may differ in letter case alone, or in a closing full stop, so they are checked without
    `any_case`.
    """
    spellings = pd.Series(list(cells.unique()), dtype=object)
    plain = spellings.map(in_any_case).str.rstrip(".") if any_case else spellings
    plain = plain.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
    plain = plain.mask(plain.str.fullmatch(r"[1-9]\d{0,2}(,\d{3})+"), plain.str.replace(",", ""))
    if any_case:
        plain = plain.str.replace(r"^0+(?=\d+$)|(?<=\d)\.0+$", "", regex=True)
    if (twins := plain.duplicated()).any():
        second = twins.argmax()
        both = spellings.iloc[[(plain == plain.iloc[second]).argmax(), second]]
        raise InputError(
            f"The column {cells.name!r} of {path} has both {' and '.join(map(repr, both))}. Spell them alike."
        )


def refuse_rows(path: Path | str, cells: pd.Series, wrong: pd.Series, problem: str) -> None:
    """Raises an error that names the first line marked `wrong`, if there is one."""
    if wrong.any():
        first = wrong.argmax()
        place = f"{cells.index.name or 'line'} {cells.index[first]}"
        more = f" {wrong.sum() - 1} more rows have this fault." if wrong.sum() > 1 else ""
        raise InputError(f"{path}, {place}: the {cells.name} {cells.iloc[first]!r} {problem}.{more}")
