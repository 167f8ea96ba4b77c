"""Finds the images of a data set that cannot be read, and refuses them or leaves them out."""

from collections.abc import Sequence

import numpy as np

from tffair.console import progress
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.errors import InputError
from tffair.images.decoding import UnreadableError, picture
from tffair.notes import Note
from tffair.redaction import redact


def readable(index: Index) -> tuple[Index, list[str]]:
    """The rest of it, and a note that says how many are left out."""
    files = index.files()
    broken = unreadable(list(dict.fromkeys(files)))
    if not broken:
        return index, []
    lost = np.array([file in broken for file in files])
    if lost.all():
        raise InputError(f"No image of {index.source} can be read. The first: {broken[files[0]]}")
    groups = index.table["group"]
    totals = groups.value_counts()
    counts = groups[lost].value_counts().drop("", errors="ignore").sort_index()
    by_group = "".join(f"; {count} of {totals[name]} in group {name}" for name, count in counts.items())
    text = f"Skipped {lost.sum()} unreadable images, such as {index.column('path')[lost][0]}{by_group}."
    return index.take(~lost), [Note("unreadable_images", redact(text))]


def readable_pairs(pairs: PairList | None) -> tuple[PairList | None, list[str]]:
    """The pairs whose images can both be read, and a note on the others."""
    if pairs is None:
        return None, []
    files = pairs.images.files()
    broken = unreadable(files)
    if not broken:
        return pairs, []
    kept = pairs.keeping(np.array([file not in broken for file in files]))
    lost = len(pairs.same) - len(kept.same)
    text = f"Skipped {lost} of {len(pairs.same)} pairs, which have an unreadable image."
    return kept, [Note("unreadable_pairs", text)]


def unreadable(files: Sequence[str]) -> dict[str, str]:
    """Decodes every file, and gives the reason for each that fails."""
    reasons = {}
    with progress("Checking images", len(files)) as bar:
        for file in files:
            try:
                picture(file)
            except UnreadableError as error:
                reasons[file] = error.reason
            bar.update()
    return reasons


def require_readable(files: Sequence[str]) -> None:
    broken = unreadable(files)
    if broken:
        first = list(broken.items())[:3]
        named = " ".join(f"Cannot read {file}: {reason}" for file, reason in first)
        more = f" Nor {len(broken) - len(first)} more." if len(broken) > len(first) else ""
        raise InputError(f"{named}{more} Replace or remove each, or add --skip_unreadable.")
