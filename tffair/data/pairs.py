"""The reader of LFW-style pair lists."""

import collections
import dataclasses
import re
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from tffair.data.folders import find_images
from tffair.data.index import Index
from tffair.data.tables import read_text
from tffair.errors import InputError

_FORMS = "'name i j' for one person or 'name1 i name2 j' for two"


@dataclasses.dataclass(frozen=True, eq=False)
class PairList:
    """Pair n joins the rows `first[n]` and `second[n]` of `images`, which holds only the images in use."""

    path: Path
    images: Index
    first: np.ndarray
    second: np.ndarray
    same: np.ndarray
    folds: int


def read_pairs(path: Path, index: Index | None, folder: Path | None = None) -> PairList:
    """Reads a list whose entry `name i` means the image named `name_000i`.

    The images are sought under `folder` if given, else in `index`, else under the list's own folder.
    """
    entries, folds = _parse(path)
    if folder is not None or index is None:
        index = _loose_images(folder or path.parent)
    rows_by_stem = collections.defaultdict(list)
    for row, file in enumerate(index.column("path")):
        rows_by_stem[PurePosixPath(file).stem].append(row)

    def find(line: int, name: str, number: str) -> int:
        stem = f"{name}_{int(number):04d}"
        rows = rows_by_stem[stem]
        if len(rows) != 1:
            found = f"{len(rows)} images" if rows else "no image"
            raise InputError(
                f"{path}, line {line}: {index.source} has {found} named {stem}. "
                "Correct the line, or name the folder of the list's images with --pair_images."
            )
        return rows[0]

    rows = [(find(line, *entry[:2]), find(line, *entry[2:])) for line, entry in entries.items()]
    same = np.array([entry[0] == entry[2] for entry in entries.values()])
    if same.all() or not same.any():
        raise InputError(f"{path} needs both kinds of pair: {_FORMS}.")
    if len(same) < folds:
        raise InputError(f"{path} has {len(same)} pairs, too few for {folds} folds.")
    used, positions = np.unique(np.ravel(rows), return_inverse=True)
    return PairList(path, index.take(used), positions[::2], positions[1::2], same, folds)


def _loose_images(folder: Path) -> Index:
    images = find_images(folder)
    people = [image.stem.rpartition("_")[0] for image in images]
    table = pd.DataFrame({"path": [str(image) for image in images], "identity": people})
    return Index(table, folder, str(folder), "folder of images")


def _parse(path: Path) -> tuple[dict[int, list[str]], int]:
    """Returns `[name1, i, name2, j]` by line number, and the number of folds."""
    entries: dict[int, list[str]] = {}
    header: list[int] = []
    for line, text in enumerate(read_text(path).split("\n"), start=1):
        separator = next((mark for mark in "\t;," if mark in text.strip()), None)
        fields = [field for part in text.split(separator) if (field := part.strip().strip('"'))]
        if len(fields) == 3:
            fields.insert(2, fields[0])
        if len(fields) == 4 and fields[1].isdecimal() and fields[3].isdecimal():
            entries[line] = fields
        elif not entries and len(fields) in (1, 2) and all(field.isdecimal() for field in fields):
            header = [int(field) for field in fields]
        elif fields and (entries or re.search(r"[\t;,] *\d+\s*([\t;,]|$)", text)):
            raise InputError(f"{path}, line {line}: {text.strip()[:80]!r} is not a pair. Write {_FORMS}.")
    if not entries:
        raise InputError(f"{path} holds no pairs. Each line must be {_FORMS}.")
    promised = 2 * int(np.prod(header))
    if header and promised != len(entries):
        raise InputError(
            f"{path} has {len(entries)} pairs, but its header promises {promised}. "
            "Restore the list, or remove the header to score it in 10 folds."
        )
    return entries, header[0] if len(header) == 2 and header[0] > 1 else 10
