"""When two spellings are one label."""

import re
import unicodedata
from typing import TYPE_CHECKING

from tffair.errors import InputError

if TYPE_CHECKING:  # verify starts without it.
    import pandas as pd

# The soft hyphen, the marks of direction, the joiners and the byte order mark.
_INVISIBLE = re.compile("[\x00\xad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_AS_TYPED = str.maketrans("\u2018\u2019\u02bc\u2010\u2013", "'''--")  # Keyboards and editors swap these.


def as_seen(label: str) -> str:
    """The label with its Unicode form, spaces, apostrophes and hyphens normalised.

    Two identities are one person exactly if this gives the same for both.
    """
    if label.isalnum() and label.isascii():  # Most labels are, and there may be millions.
        return label
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", label)).translate(_AS_TYPED).split())


def in_any_case(label: str) -> str:
    return as_seen(label).casefold()


def in_one_spelling(names: "pd.Series") -> "pd.Series":
    """Gives each name the spelling of its first occurrence. An invisible name becomes empty."""
    first = {"": ""}
    changes = {}
    for name in names.unique().tolist():
        spelling = first.setdefault(as_seen(name), name)
        if spelling != name:
            changes[name] = spelling
    return names.astype(object).replace(changes) if changes else names


def usual_spellings(cells: "pd.Series") -> dict[str, str]:
    """Maps each rarer spelling of a class to its most frequent one.

    Spellings of one class differ only in letter case, Unicode form or their spaces.
    """
    counts = cells.astype(object).value_counts()
    usual: dict[str, str] = {}
    for spelling in sorted(counts.index, key=lambda each: (-counts[each], each)):
        usual.setdefault(in_any_case(spelling), spelling)
    return {each: usual[in_any_case(each)] for each in counts.index if each != usual[in_any_case(each)]}


def spelled_alike(source: str, cells: "pd.Series") -> "pd.Series":
    """A column of classes, with one spelling for each."""
    changes = usual_spellings(cells)
    merged = cells.astype(object).replace(changes) if changes else cells
    refuse_near_spellings(source, merged)
    return merged


def refuse_near_spellings(source: str, cells: "pd.Series", any_case: bool = True) -> None:
    """Refuses two spellings of one label, which would silently become two groups or two people.

    Identities are checked without `any_case`, since they may differ only in case, a full stop or a zero.
    """
    spellings = cells.drop_duplicates().astype(object)
    plain = spellings.map(in_any_case).str.rstrip(".") if any_case else spellings
    plain = plain.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)  # 1.0 is 1.
    plain = plain.mask(plain.str.fullmatch(r"[1-9]\d{0,2}(,\d{3})+"), plain.str.replace(",", ""))
    if any_case:
        plain = plain.str.replace(r"^0+(?=\d+$)|(?<=\d)\.0+$", "", regex=True)
    if (repeats := plain.duplicated()).any():
        second = repeats.argmax()
        first = (plain == plain.iloc[second]).argmax()
        both = f"{spellings.iloc[first]!r} and {spellings.iloc[second]!r}"
        raise InputError(f"The column {cells.name!r} of {source} has both {both}. Spell them alike.")
