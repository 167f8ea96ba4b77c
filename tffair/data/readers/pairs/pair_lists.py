"""Reads pair lists and verification packs, and finds their images."""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from tffair.data.image_paths import IMAGE_NAME, PACK
from tffair.data.index import Index
from tffair.data.pairs import USUAL_FOLDS, PairList, pair_list
from tffair.data.readers.image_sets.containers import container
from tffair.data.readers.image_sets.folders import aligned_part, find_images
from tffair.data.readers.pairs import list_formats
from tffair.data.readers.pairs.list_formats import Entry
from tffair.errors import InputError

_RFW_LIST = "_pairs.txt"


def read_pairs(path: Path, index: Index | None, folder: Path | None = None) -> PairList:
    """Reads a pack, a list, a folder of RFW's lists or CFP's protocol.

    A list's images are sought under `folder` if given, else in `index`, else under the list's own folder.
    """
    if path.suffix.lower() == PACK:
        images = container(str(path)).index()
        rows = np.arange(len(images)).reshape(-1, 2)
        one, other = images.column("identity")[rows.T]
        return pair_list(path, images, rows, one == other, USUAL_FOLDS, is_outside=True)
    home = path.parent
    if cfp := list_formats.find_cfp(path.absolute()):
        entries, folds = list_formats.parse_cfp(cfp)
        home = cfp.parents[2] / "Data"
    else:
        files = sorted(path.rglob(f"*{_RFW_LIST}")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} has no lists named GROUP{_RFW_LIST}. Name the pair list itself.")
        lists = [list_formats.parse(file) for file in files]
        entries = [entry for each in lists for entry in each.entries]
        folds = lists[0].folds

    is_outside = folder is not None or index is None
    if folder is not None or index is None:
        home = aligned_part(folder or home)
        table = pd.DataFrame({"path": list(map(str, find_images(home))), "identity": ""})
        index = Index(table, home, str(home), "folder of images")
    rows = _find_rows(index, entries)
    if is_outside:
        index = _identify(index, entries, rows)
        if len({entry.file for entry in entries}) > 1 and not cfp:
            index = _grouped_by_list(index, entries, rows)
    return pair_list(path, index, rows, _checked_labels(index, entries, rows), folds, is_outside)


def _grouped_by_list(index: Index, entries: Sequence[Entry], rows: np.ndarray) -> Index:
    """RFW's lists are named after their groups. Lists that share an image are not of that kind."""
    names = np.array([[entry.file.name.removesuffix(_RFW_LIST)] for entry in entries], object)
    groups = np.full(len(index), "", object)
    groups[rows] = names
    return index.assign(group=groups) if (groups[rows] == names).all() else index


def _find_rows(index: Index, entries: Sequence[Entry]) -> np.ndarray:
    """Finds each image by its name, whatever its extension. Among several, the longest shared ending wins."""
    parts = [path.split("/") for path in index.table["path"].tolist()]
    rows_by_stem = collections.defaultdict(list)
    for row, own in enumerate(parts):
        rows_by_stem[_stem(own[-1])].append(row)

    @functools.cache
    def candidates(name: str, list_name: str) -> list[int]:
        *folders, file = name.replace("\\", "/").split("/")
        rows = rows_by_stem.get(_stem(file), [])
        for depth, wanted in enumerate(reversed(folders), start=2):
            if matching := [row for row in rows if parts[row][-depth:][:1] == [wanted]]:
                rows = matching
            elif depth == 2 and not re.search(r"[^\W\d_].*_\d+$", _stem(file)):
                # A name such as 01.jpg says nothing without its folder, so another folder's will not do.
                rows = [row for row in rows if len(parts[row]) == 1]
        rows = [row for row in rows if parts[row][-1] == file] or rows
        # Some of RFW's names recur across groups, and its lists are named after theirs.
        return [row for row in rows if list_name.removesuffix(_RFW_LIST) in parts[row]] or rows

    def find(entry: Entry, name: str) -> int:
        rows = candidates(name, entry.file.name)
        if len(rows) != 1:
            found = f"{len(rows)} images" if rows else "no image"
            raise InputError(
                f"{entry.file}, line {entry.line}: {index.source} has {found} named {name}. "
                "Correct the line, or give the data that holds the list's images."
            )
        return rows[0]

    return np.array([(find(entry, entry.first), find(entry, entry.second)) for entry in entries])


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if re.fullmatch(IMAGE_NAME, name) else name


def _identify(index: Index, entries: Sequence[Entry], rows: np.ndarray) -> Index:
    """Without data, the people come from the images' names or folders, if one of those fits every label."""
    paths = [PurePosixPath(path) for path in index.table["path"].tolist()]
    labels = np.array([entry.same for entry in entries])
    if None in labels:
        raise InputError(f"{entries[0].file} does not say which pairs are genuine. Give --data too.")
    by_name = [path.stem.rpartition("_")[0] for path in paths]
    by_folder = [str(path.parent) for path in paths]
    by_outer_folder = [str(path.parent.parent) for path in paths]
    for people in (by_name, by_folder, by_outer_folder):
        one, other = np.array(people)[rows.T]
        if ((one == other) == labels).all():
            return index.assign(identity=people)
    return dataclasses.replace(index.assign(identity=index.table["path"]), identified=False)


def _checked_labels(index: Index, entries: Sequence[Entry], rows: np.ndarray) -> np.ndarray:
    """A list that contradicts the data is wrong, or has been misread."""
    if not index.identified:
        return np.array([entry.same for entry in entries], bool)
    one, other = index.column("identity")[rows.T]
    wrong = [n for n, entry in enumerate(entries) if entry.same not in (None, one[n] == other[n])]
    if wrong:
        n = wrong[0]
        entry = entries[n]
        theirs = f"of {one[n]!r} and {other[n]!r}" if entry.same else f"both of {one[n]!r}"
        raise InputError(
            f"{entry.file}, line {entry.line}: the pair is listed as "
            f"{'genuine' if entry.same else 'an impostor pair'}, but in "
            f"{index.source} its images are {theirs}. {len(wrong)} of the {len(entries)} pairs disagree with "
            "the data. Correct the list or the identities."
        )
    return one == other
