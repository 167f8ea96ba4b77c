"""Names that a user might mistake for each other."""

import unicodedata

from tffair.data.spelling import as_seen


def roughly(name: str) -> str:
    """What they have in common. Folders store a checksum of it, so a change here needs a new format."""
    without_group = as_seen(name).rpartition("/")[2]
    letters = unicodedata.normalize("NFD", without_group.casefold().removesuffix(".0"))
    return letters if letters.isalnum() else "".join(filter(str.isalnum, letters))
