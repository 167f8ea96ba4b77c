"""When two spellings are one label."""

import re
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # verify starts without it.
    import pandas as pd

# The soft hyphen, the marks of direction, the joiners and the byte order mark.
_INVISIBLE = re.compile("[\x00\xad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


def as_seen(label: str) -> str:
    """Without what no reader can see: its Unicode form, and the kinds and numbers of its spaces.

    Two identities are one person exactly if this gives the same for both.
    """
    if label.isalnum() and label.isascii():  # Most labels are, and there may be millions.
        return label
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", label)).split())


def in_any_case(label: str) -> str:
    return as_seen(label).casefold()


def in_one_spelling(names: "pd.Series") -> "pd.Series":
    """Spells each person's name as it first stands. A name of which nothing can be seen becomes empty."""
    first = {"": ""}
    changes = {}
    for name in names.unique().tolist():
        spelling = first.setdefault(as_seen(name), name)
        if spelling != name:
            changes[name] = spelling
    return names.astype(object).replace(changes) if changes else names
