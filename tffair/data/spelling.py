"""When two spellings are one label."""

import re
import unicodedata

_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")


def as_seen(label: str) -> str:
    """Without what no reader can see: its Unicode form, and the kinds and numbers of its spaces."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).split())


def in_any_case(label: str) -> str:
    return as_seen(label).casefold()
