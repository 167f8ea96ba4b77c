"""When two spellings are one label."""

import re
import unicodedata
from typing import TYPE_CHECKING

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
