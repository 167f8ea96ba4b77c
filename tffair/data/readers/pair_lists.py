"""Reads pair lists and verification packs, and finds their images."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from tffair.data.image_paths import PACK
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.data.readers import pair_text
from tffair.data.readers.cells import IMAGE_NAME
from tffair.data.readers.containers import read_pack
from tffair.data.readers.folders import aligned_part, find_images
from tffair.errors import InputError

_RFW_LIST = "_pairs.txt"


def read_pairs(path: Path, index: Index | None, folder: Path | None = None) -> PairList:
    """Reads a pack, a list, a folder of RFW's lists or CFP's protocol.

    A list's images are sought under `folder` if given, else in `index`, else under the list's own folder.
    """
    if not path.exists():
        raise InputError(f"Cannot read {path}: it does not exist.")
    if path.suffix.lower() == PACK:
        images, same = read_pack(path)
        return PairList.of(path, images, np.arange(len(images)).reshape(-1, 2), same, 10, is_outside=True)
    home = path.parent
    if cfp := pair_text.find_cfp(path.absolute()):
        entries, folds = pair_text.parse_cfp(cfp)
        home = cfp.parents[2] / "Data"
    else:
        lists = [
            pair_text.parse(file)
            for file in (sorted(path.rglob(f"*{_RFW_LIST}")) if path.is_dir() else [path])
        ]
        if not lists:
            raise InputError(
                f"{path} is a folder without lists named GROUP{_RFW_LIST}. Name the pair list itself."
            )
        entries = [entry for each in lists for entry in each.entries]
        folds = lists[0].folds

    is_loose = folder is not None or index is None
    if folder is not None or index is None:
        home = aligned_part(folder or home)
        index = Index(
            pd.DataFrame({"path": list(map(str, find_images(home))), "identity": ""}),
            home,
            str(home),
            "folder of images",
        )
    find = _Finder(index)
    rows = np.array([(find(entry, entry.first), find(entry, entry.second)) for entry in entries])
    if is_loose:
        index = _identify(index, entries, rows)
        if len({entry.file for entry in entries}) > 1 and not cfp:
            index = _grouped_by_list(index, entries, rows)
    return PairList.of(path, index, rows, _checked_labels(index, entries, rows), folds, is_loose)


def _grouped_by_list(index: Index, entries: Sequence[pair_text.Entry], rows: np.ndarray) -> Index:
    """RFW's lists are named after their groups. Lists that share an image are not of that kind."""
    names = np.array([[entry.file.name.removesuffix(_RFW_LIST)] for entry in entries], object)
    groups = np.full(len(index), "", object)
    groups[rows] = names
    if (groups[rows] != names).any():
        return index
    return dataclasses.replace(index, table=index.table.assign(group=groups))


class _Finder:
    """Finds an image by its name, whatever its extension. Among namesakes, the longest shared ending wins."""

    def __init__(self, index: Index) -> None:
        self._source = index.source
        self._parts = [path.split("/") for path in index.table["path"].tolist()]
        self._rows_by_stem = collections.defaultdict(list)
        for row, parts in enumerate(self._parts):
            self._rows_by_stem[_stem(parts[-1])].append(row)
        self._found: dict[tuple[Path, str], int] = {}

    def __call__(self, entry: pair_text.Entry, name: str) -> int:
        if (entry.file, name) not in self._found:
            self._found[entry.file, name] = self._search(entry, name)
        return self._found[entry.file, name]

    def _search(self, entry: pair_text.Entry, name: str) -> int:
        *folders, file = name.replace("\\", "/").split("/")
        rows = self._rows_by_stem.get(_stem(file), [])
        for depth, wanted in enumerate(reversed(folders), start=2):
            if matching := [row for row in rows if self._parts[row][-depth:][:1] == [wanted]]:
                rows = matching
            elif depth == 2 and not re.search(r"[^\W\d_].*_\d+$", _stem(file)):
                # A name such as 01.jpg says nothing without its folder, so another folder's will not do.
                rows = [row for row in rows if len(self._parts[row]) == 1]
        for narrower in (
            lambda parts: parts[-1] == file,
            # Some of RFW's names recur across groups, and its lists are named after theirs.
            lambda parts: entry.file.name.removesuffix(_RFW_LIST) in parts,
        ):
            rows = [row for row in rows if narrower(self._parts[row])] or rows
        if len(rows) != 1:
            found = f"{len(rows)} images" if rows else "no image"
            raise InputError(
                f"{entry.file}, line {entry.line}: {self._source} has {found} named {name}. "
                "Correct the line, or give the data that holds the list's images."
            )
        return rows[0]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if re.fullmatch(IMAGE_NAME, name) else name


def _identify(index: Index, entries: Sequence[pair_text.Entry], rows: np.ndarray) -> Index:
    """Without data, the people come from the images' names or folders, if one of those fits every label."""
    paths = [PurePosixPath(path) for path in index.table["path"].tolist()]
    labels = np.array([entry.same for entry in entries])
    if None in labels:
        raise InputError(
            f"{entries[0].file} does not say which pairs are genuine, so it needs --data with the identities."
        )
    for people in (
        [path.stem.rpartition("_")[0] for path in paths],
        *([str(path.parents[min(n, len(path.parts) - 1)]) for path in paths] for n in (0, 1)),
    ):
        one, other = np.array(people)[rows.T]
        if ((one == other) == labels).all():
            return dataclasses.replace(index, table=index.table.assign(identity=people))
    return dataclasses.replace(
        index, table=index.table.assign(identity=index.table["path"]), identified=False
    )


def _checked_labels(index: Index, entries: Sequence[pair_text.Entry], rows: np.ndarray) -> np.ndarray:
    """A list that contradicts the data is wrong, or has been misread."""
    if not index.identified:
        return np.array([entry.same for entry in entries], bool)
    one, other = index.column("identity")[rows.T]
    wrong = [n for n, entry in enumerate(entries) if entry.same not in (None, one[n] == other[n])]
    if wrong:
        entry = entries[wrong[0]]
        n = wrong[0]
        theirs = f"of {one[n]!r} and {other[n]!r}" if entry.same else f"both of {one[n]!r}"
        raise InputError(
            f"{entry.file}, line {entry.line}: the pair is listed as "
            f"{'genuine' if entry.same else 'an impostor pair'}, but in "
            f"{index.source} its images are {theirs}. {len(wrong)} of the {len(entries)} pairs disagree with "
            "the data. Correct the list or the identities."
        )
    return one == other
