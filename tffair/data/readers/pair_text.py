"""Parses pair lists: LFW's, which RFW shares; CALFW's; CFP's; and those that name two images a line."""

import itertools
import math
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tffair.data.readers.cells import IMAGE_NAME, IMAGE_SUFFIXES, refuse_rows, to_flags
from tffair.data.readers.delimited_text import Grid, read_text
from tffair.data.readers.tables import widest
from tffair.errors import InputError

_LFW_FORMS = "'name i j' for one person or 'name1 i name2 j' for two"
_SUFFIX = re.compile(rf"\.(?:{'|'.join(IMAGE_SUFFIXES)})(?=$|[\s,;|\"])", re.IGNORECASE)
_CALFW_LINE = re.compile(rf'[\s"]*({IMAGE_NAME})["\s;,]+(\d+)["\s;,]*')
_LABEL_NAMES = ("same", "label", "issame", "is_same", "genuine", "match", "mated", "decision", "target")
_CFP_KINDS = ("FP", "FF")


class Entry(NamedTuple):
    """Two images, by their paths or their names alone. `same` is None if the list does not say."""

    file: Path
    line: int
    first: str
    second: str
    same: bool | None


class ParsedPairs(NamedTuple):
    """The pairs in the order of their folds, and the number of folds."""

    entries: list[Entry]
    folds: int


def parse(path: Path) -> ParsedPairs:
    if path.suffix.lower() in (".xlsx", ".parquet"):
        return _by_name(path)
    lines = {n: text for n, text in enumerate(read_text(path).split("\n"), start=1) if text.strip(" \t;,")}
    images = [len(_SUFFIX.findall(text)) for text in list(lines.values())[:20]]
    if max(images, default=0) > 1:
        return _by_name(path)
    # A title may name one image, but a list of CALFW's form does so on most lines.
    return _calfw(path, lines) if 2 * sum(images) > len(images) else _lfw(path, lines)


def _by_name(path: Path) -> ParsedPairs:
    grid = Grid(path)
    head, start, rows = widest(grid.heads())
    is_image = rows.apply(lambda cells: cells.str.fullmatch(IMAGE_NAME))
    header = [] if is_image.iloc[0].any() else rows.iloc[0].str.lower().tolist()
    images = [n for n in rows if is_image[n].iloc[-1]]
    if len(images) != 2:
        raise InputError(
            f"{path} must name two images in each row, in a column each. Quote a name that has spaces."
        )
    table = grid.body(head, start + bool(header), rows.shape[1], list(rows))
    for n in images:
        refuse_rows(path, table[n].rename("image"), table[n] == "", "is empty")
    others = [n for n in table if n not in images]
    labels = [n for n in others if header and header[n] in _LABEL_NAMES] or (
        others
        if len(others) == 1 and not header
        else [n for n in others if set(to_flags(table[n])) == {0, 1}]
    )
    same: list[bool | None] = [None] * len(table)
    if len(labels) == 1:
        flags = to_flags(table[labels[0]])
        refuse_rows(path, table[labels[0]].rename("label"), flags < 0, "is not 1 (genuine) or 0 (impostor)")
        same = (flags == 1).tolist()
    entries = [
        Entry(path, *row) for row in zip(table.index, table[images[0]], table[images[1]], same, strict=True)
    ]
    if "fold" in header and 1 < (folds := table[header.index("fold")]).nunique() <= 100:
        return ParsedPairs(
            [entries[n] for n in pd.factorize(folds)[0].argsort(kind="stable")], folds.nunique()
        )
    return ParsedPairs(entries, 10)


def _lfw(path: Path, lines: dict[int, str]) -> ParsedPairs:
    entries: list[Entry] = []
    header: list[int] = []
    for line, text in lines.items():
        separator = next((mark for mark in "\t;," if mark in text.strip()), None)
        fields = [field for part in text.split(separator) if (field := part.strip().strip('"'))]
        if len(fields) == 3:
            fields.insert(2, fields[0])
        if len(fields) == 4 and fields[1].isdecimal() and fields[3].isdecimal():
            one, i, other, j = fields
            entries.append(Entry(path, line, f"{one}_{int(i):04d}", f"{other}_{int(j):04d}", one == other))
        elif not entries and len(fields) in (1, 2) and all(field.isdecimal() for field in fields):
            header = [int(field) for field in fields]
        elif fields and (entries or re.search(r"[\t;,] *\d+\s*([\t;,]|$)", text)):
            raise InputError(f"{path}, line {line}: {text.strip()[:80]!r} is not a pair. Write {_LFW_FORMS}.")
    if not entries:
        raise InputError(f"{path} holds no pairs. Each line must name two image files, or be {_LFW_FORMS}.")
    promised = 2 * math.prod(header)
    if header and promised != len(entries):
        raise InputError(
            f"{path} has {len(entries)} pairs, but its header promises {promised}. "
            "Restore the list, or remove the header to score it in 10 folds."
        )
    return ParsedPairs(entries, header[0] if len(header) == 2 and header[0] > 1 else 10)


def _calfw(path: Path, lines: dict[int, str]) -> ParsedPairs:
    """Two lines make a pair. A genuine pair's number is its fold. Impostors have 0, and are shared out."""
    halves = []
    for line, text in lines.items():
        if len(_SUFFIX.findall(text)) == 1 and (match := _CALFW_LINE.fullmatch(text)):
            halves.append((line, match[1], int(match[2])))
        elif halves or _SUFFIX.search(text):
            raise InputError(
                f"{path}, line {line}: {text.strip()[:80]!r} is not an image's name and a number."
            )
    by_fold: dict[int, list[Entry]] = {}
    no_partner = (0, "", -1)
    for half, partner in itertools.zip_longest(halves[::2], halves[1::2], fillvalue=no_partner):
        line, one, fold = half
        _, other, again = partner
        if fold != again:
            raise InputError(f"{path}, line {line}: the next line must be its partner, with the same number.")
        by_fold.setdefault(fold, []).append(Entry(path, line, one, other, fold > 0))
    impostors = by_fold.pop(0, [])
    genuine = [entry for fold in sorted(by_fold) for entry in by_fold[fold]]
    # A list that only flags its genuine pairs with 1 gets the usual ten folds.
    folds = len(by_fold) if len(by_fold) > 1 and genuine else 10
    entries = []
    for fold in range(folds):
        for kind in (genuine, impostors):
            entries += kind[len(kind) * fold // folds : len(kind) * (fold + 1) // folds]
    return ParsedPairs(entries, folds)


def find_cfp(folder: Path) -> Path | None:
    """The folder of CFP's folds that `folder` is or holds. Frontal against profile is the usual one."""
    for base in (folder, folder / "FP", folder / "Split/FP", folder / "Protocol/Split/FP"):
        if base.name in _CFP_KINDS and any(base.glob("*/same.txt")):
            return base
    return None


def parse_cfp(split: Path) -> ParsedPairs:
    """Each fold has same.txt and diff.txt, whose rows are two numbers from the lists of frontals and
    profiles.
    """

    def numbered(kind: str) -> dict[str, str]:
        lines = read_text(split.parents[1] / f"Pair_list_{kind}.txt").replace("\\", "/").splitlines()
        return {
            parts[0]: posixpath.normpath(parts[1].strip())
            for text in lines
            if len(parts := text.split(None, 1)) == 2
        }

    lists = [numbered(kind) for kind in split.name]
    folds = sorted(split.glob("*/same.txt"))
    entries = []
    for file, same in (
        (fold.with_name(name), name == "same.txt") for fold in folds for name in ("same.txt", "diff.txt")
    ):
        for line, text in enumerate(read_text(file).split("\n"), start=1):
            if numbers := re.findall(r"[^\s,]+", text):
                if len(numbers) != 2 or numbers[0] not in lists[0] or numbers[1] not in lists[1]:
                    raise InputError(
                        f"{file}, line {line}: {text.strip()[:80]!r} is not two numbers from CFP's Pair_list "
                        "files."
                    )
                entries.append(Entry(file, line, lists[0][numbers[0]], lists[1][numbers[1]], same))
    return ParsedPairs(entries, len(folds) if len(folds) > 1 else 10)
