"""Parses pair lists in LFW's form, which RFW shares, and in CALFW's."""

import math
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tffair.data.pairs import FORMS
from tffair.data.readers.tables import read_text
from tffair.errors import InputError

_CALFW_LINE = re.compile(r'[\s"]*(.+?\.(?:jpe?g|png))["\s;,]+(\d+)["\s;,]*', re.IGNORECASE)


class Entry(NamedTuple):
    """Two images, by their names without an extension."""

    line: int
    first: str
    second: str
    same: bool


def parse(path: Path) -> tuple[list[Entry], int]:
    """Returns the pairs in the order of their folds, and the number of folds."""
    lines = {n: text for n, text in enumerate(read_text(path).split("\n"), start=1) if text.strip(" \t;,")}
    is_calfw = any(_CALFW_LINE.fullmatch(text) for text in list(lines.values())[:20])
    return (_calfw if is_calfw else _lfw)(path, lines)


def _lfw(path: Path, lines: dict[int, str]) -> tuple[list[Entry], int]:
    entries: list[Entry] = []
    header: list[int] = []
    for line, text in lines.items():
        separator = next((mark for mark in "\t;," if mark in text.strip()), None)
        fields = [field for part in text.split(separator) if (field := part.strip().strip('"'))]
        if len(fields) == 3:
            fields.insert(2, fields[0])
        if len(fields) == 4 and fields[1].isdecimal() and fields[3].isdecimal():
            one, i, other, j = fields
            entries.append(Entry(line, f"{one}_{int(i):04d}", f"{other}_{int(j):04d}", one == other))
        elif not entries and len(fields) in (1, 2) and all(field.isdecimal() for field in fields):
            header = [int(field) for field in fields]
        elif fields and (entries or re.search(r"[\t;,] *\d+\s*([\t;,]|$)", text)):
            raise InputError(f"{path}, line {line}: {text.strip()[:80]!r} is not a pair. Write {FORMS}.")
    if not entries:
        raise InputError(f"{path} holds no pairs. Each line must be {FORMS}.")
    promised = 2 * math.prod(header)
    if header and promised != len(entries):
        raise InputError(
            f"{path} has {len(entries)} pairs, but its header promises {promised}. "
            "Restore the list, or remove the header to score it in 10 folds."
        )
    return entries, header[0] if len(header) == 2 and header[0] > 1 else 10


def _calfw(path: Path, lines: dict[int, str]) -> tuple[list[Entry], int]:
    """Two lines make a pair. A genuine pair's number is its fold. Impostors have 0, and are shared out."""
    halves = []
    for line, text in lines.items():
        if match := _CALFW_LINE.fullmatch(text):
            halves.append((line, PurePosixPath(match[1].replace("\\", "/")).stem, int(match[2])))
        elif halves:
            raise InputError(
                f"{path}, line {line}: {text.strip()[:80]!r} is not an image's name and a number."
            )
    by_fold: dict[int, list[Entry]] = {}
    for (line, one, fold), (_, other, again) in zip(halves[::2], [*halves[1::2], (0, "", -1)], strict=False):
        if fold != again:
            raise InputError(f"{path}, line {line}: the next line must be its partner, with the same number.")
        by_fold.setdefault(fold, []).append(Entry(line, one, other, fold > 0))
    impostors = by_fold.pop(0, [])
    kinds = [genuine := [entry for fold in sorted(by_fold) for entry in by_fold[fold]], impostors]
    # A list that only flags its genuine pairs with 1 gets the usual ten folds.
    folds = len(by_fold) if len(by_fold) > 1 and genuine else 10
    shares = (
        kind[len(kind) * n // folds : len(kind) * (n + 1) // folds] for n in range(folds) for kind in kinds
    )
    return [entry for share in shares for entry in share], folds
