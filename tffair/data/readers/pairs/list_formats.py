"""Parses pair lists: LFW's, which RFW shares; CALFW's; CFP's; and those that name two images a line."""

import itertools
import math
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tffair.data.image_paths import IMAGE_NAME, IMAGE_SUFFIX
from tffair.data.pairs import MOST_FOLDS, USUAL_FOLDS
from tffair.data.readers.tabular.cells import SAME_NAMES, are_genuine, refuse_rows, to_flags
from tffair.data.readers.tabular.delimited_text import HEAD_LINES, first_lines, numbered_lines, read_rows
from tffair.data.readers.tabular.tables import widest
from tffair.errors import InputError

_LFW_FORMS = "'name i j' for one person or 'name1 i name2 j' for two"
_SUFFIX = re.compile(rf'{IMAGE_SUFFIX}(?=$|[\s,;|"])')
_CALFW_LINE = re.compile(rf'[\s"]*({IMAGE_NAME})["\s;,]+(\d+)["\s;,]*')
_LABEL_NAMES = ("same", *SAME_NAMES, "decision", "target")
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
    folds: int = USUAL_FOLDS


def parse(path: Path) -> ParsedPairs:
    if path.suffix.lower() in (".xlsx", ".parquet"):
        return _by_name(path)
    lines = {n: text for n, text in numbered_lines(path).items() if text.strip(" \t;,")}
    images = [len(_SUFFIX.findall(text)) for text in list(lines.values())[:HEAD_LINES]]
    if max(images, default=0) > 1:
        return _by_name(path)
    # A title may name one image, but a list of CALFW's form does so on most lines.
    return _calfw(path, lines) if 2 * sum(images) > len(images) else _lfw(path, lines)


def _faulty(path: Path, line: int, text: str, expected: str) -> InputError:
    return InputError(f"{path}, line {line}: {text.strip()[:80]!r} is not {expected}.")


def _by_name(path: Path) -> ParsedPairs:
    head, start, rows = widest(first_lines(path))
    is_image = rows.apply(lambda cells: cells.str.fullmatch(IMAGE_NAME))
    header = [] if is_image.iloc[0].any() else rows.iloc[0].str.lower().tolist()
    images = [n for n in rows if is_image[n].iloc[-1]]
    if len(images) != 2:
        raise InputError(f"{path} must name two images in each row, in a column each. Quote any with spaces.")
    table = read_rows(head, start + bool(header), rows.shape[1], list(rows))
    for n in images:
        refuse_rows(path, table[n].rename("image"), table[n] == "", "is empty")
    label = _label_column(table.drop(columns=images), header)
    same = [None] * len(table) if label is None else are_genuine(path, table[label].rename("label")).tolist()
    columns = (table.index, table[images[0]], table[images[1]], same)
    entries = [Entry(path, *row) for row in zip(*columns, strict=True)]
    if "fold" in header:
        folds, names = pd.factorize(table[header.index("fold")])
        if 1 < len(names) <= MOST_FOLDS:
            return ParsedPairs([entries[n] for n in folds.argsort(kind="stable")], len(names))
    return ParsedPairs(entries)


def _label_column(others: pd.DataFrame, header: list[str]) -> int | None:
    """The one that is headed as a label, or that alone stands beside the images, or that alone has flags."""
    if not header and others.shape[1] == 1:
        return others.columns[0]
    named = [n for n in others if header and header[n] in _LABEL_NAMES]
    found = named or [n for n in others if set(to_flags(others[n])) == {0, 1}]
    return found[0] if len(found) == 1 else None


def _lfw(path: Path, lines: dict[int, str]) -> ParsedPairs:
    entries: list[Entry] = []
    header: list[int] = []
    for line, text in lines.items():
        separator = next((mark for mark in "\t;," if mark in text.strip()), None)
        fields = [field for part in text.split(separator) if (field := part.strip().strip('"'))]
        if len(fields) == 3:  # A genuine pair names its person once.
            fields.insert(2, fields[0])
        if len(fields) == 4 and fields[1].isdecimal() and fields[3].isdecimal():
            one, i, other, j = fields
            entries.append(Entry(path, line, f"{one}_{int(i):04d}", f"{other}_{int(j):04d}", one == other))
        elif not entries and len(fields) in (1, 2) and all(field.isdecimal() for field in fields):
            header = [int(field) for field in fields]
        elif fields and (entries or re.search(r"[\t;,] *\d+\s*([\t;,]|$)", text)):
            raise _faulty(path, line, text, f"a pair. Write {_LFW_FORMS}")
    if not entries:
        raise InputError(f"{path} holds no pairs. Each line must name two image files, or be {_LFW_FORMS}.")
    promised = 2 * math.prod(header)
    if header and promised != len(entries):
        raise InputError(
            f"{path} has {len(entries)} pairs, but its header promises {promised}. "
            "Restore the list, or remove the header to score it in 10 folds."
        )
    return ParsedPairs(entries, header[0] if len(header) == 2 and header[0] > 1 else USUAL_FOLDS)


def _calfw(path: Path, lines: dict[int, str]) -> ParsedPairs:
    """Two lines make a pair. A genuine pair's number is its fold. Impostors have 0, and are shared out."""
    halves = []
    for line, text in lines.items():
        if len(_SUFFIX.findall(text)) == 1 and (match := _CALFW_LINE.fullmatch(text)):
            halves.append((line, match[1], int(match[2])))
        elif halves or _SUFFIX.search(text):
            raise _faulty(path, line, text, "an image's name and a number")
    by_fold: dict[int, list[Entry]] = {}
    partners = [*halves[1::2], (0, "", -1)]  # The last stands in if the number of lines is odd.
    for (line, one, fold), (_, other, again) in zip(halves[::2], partners, strict=False):
        if fold != again:
            raise InputError(f"{path}, line {line}: the next line must be its partner, with the same number.")
        by_fold.setdefault(fold, []).append(Entry(path, line, one, other, fold > 0))
    impostors = by_fold.pop(0, [])
    genuine = [entry for fold in sorted(by_fold) for entry in by_fold[fold]]
    # A list that only flags its genuine pairs with 1 gets the usual ten folds.
    folds = len(by_fold) if len(by_fold) > 1 else USUAL_FOLDS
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
    """Each fold has same.txt and diff.txt, whose rows number two images in the files Pair_list_F and _P."""

    def images_by_number(kind: str) -> dict[str, str]:
        lines = numbered_lines(split.parents[1] / f"Pair_list_{kind}.txt").values()
        rows = [text.strip().replace("\\", "/").split(None, 1) for text in lines]
        return {row[0]: posixpath.normpath(row[1]) for row in rows if len(row) == 2}

    firsts, seconds = map(images_by_number, split.name)
    folds = [file.parent for file in sorted(split.glob("*/same.txt"))]
    entries = []
    for fold, name in itertools.product(folds, ("same.txt", "diff.txt")):
        for line, text in numbered_lines(fold / name).items():
            match re.findall(r"[^\s,]+", text):
                case [one, other] if one in firsts and other in seconds:
                    entries.append(Entry(fold / name, line, firsts[one], seconds[other], name == "same.txt"))
                case [_, *_]:
                    raise _faulty(fold / name, line, text, "two numbers from CFP's Pair_list files")
    return ParsedPairs(entries, len(folds) if len(folds) > 1 else USUAL_FOLDS)
