"""Reads pair lists and verification packs, and finds their images."""

import collections
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from tffair.data.index import PACK, Index
from tffair.data.pairs import PairList
from tffair.data.readers import pair_text
from tffair.data.readers.containers import read_pack
from tffair.data.readers.folders import find_images
from tffair.errors import InputError

_RFW_LIST = "_pairs.txt"


def read_pairs(path: Path, index: Index | None, folder: Path | None = None) -> PairList:
    """Reads a pack, a list, or a folder of RFW's lists.

    A list's images are sought under `folder` if given, else in `index`, else under the list's own folder.
    """
    if not path.exists():
        raise InputError(f"Cannot read {path}: it does not exist.")
    if path.suffix.lower() == PACK:
        images, same = read_pack(path)
        return PairList.of(path, images, np.arange(len(images)), same, 10)
    lists = sorted(path.rglob(f"*{_RFW_LIST}")) if path.is_dir() else [path]
    if not lists:
        raise InputError(
            f"{path} is a folder without lists named GROUP{_RFW_LIST}. Name the pair list itself."
        )
    parsed = {file: pair_text.parse(file) for file in lists}
    if folder is not None or index is None:
        index = _loose_images(folder or path.parent)
    paths, rows_by_stem = index.column("path"), collections.defaultdict(list)
    for row, file in enumerate(paths):
        rows_by_stem[PurePosixPath(file).stem].append(row)

    def find(file: Path, line: int, stem: str) -> int:
        rows, group = rows_by_stem[stem], file.name.removesuffix(_RFW_LIST)
        if len(rows) > 1:  # Some of RFW's names recur across groups, and its lists are named after theirs.
            rows = [row for row in rows if group in paths[row].split("/")] or rows
        if len(rows) != 1:
            found = f"{len(rows)} images" if rows else "no image"
            raise InputError(
                f"{file}, line {line}: {index.source} has {found} named {stem}. "
                "Correct the line, or name the folder of the list's images with --pair_images."
            )
        return rows[0]

    rows, flags = [], []
    for file, (entries, _) in parsed.items():
        rows += [(find(file, each.line, each.first), find(file, each.line, each.second)) for each in entries]
        flags += [each.same for each in entries]
    return PairList.of(path, index, np.array(rows), np.array(flags), parsed[lists[0]][1])


def _loose_images(folder: Path) -> Index:
    images = find_images(folder)
    people = [image.stem.rpartition("_")[0] for image in images]
    table = pd.DataFrame({"path": [str(image) for image in images], "identity": people})
    return Index(table, folder, str(folder), "folder of images")
