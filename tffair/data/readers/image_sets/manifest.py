"""Manifests, which are tables with a row for each image, and plain lists of images without identities."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.image_paths import IMAGE_NAME, holder
from tffair.data.index import Index
from tffair.data.readers.image_sets import file_names
from tffair.data.readers.image_sets.folders import find_images
from tffair.data.readers.labels.columns import clean_labels, clean_paths, refuse_two_splits
from tffair.data.readers.tabular import numpy_files
from tffair.data.readers.tabular.cells import refuse_empty, refuse_rows, refuse_total_row
from tffair.data.readers.tabular.delimited_text import HEAD_LINES, read_text
from tffair.data.readers.tabular.tables import Columns, read_table
from tffair.errors import InputError
from tffair.notes import Note, say_notes

_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", "")
_SEPARATORS = "\t,;"


def _guess(rows: pd.DataFrame) -> Sequence[str] | None:
    """An image and its person in either order, the images alone, or the people's numbers alone."""
    is_image = [rows[n].str.fullmatch(IMAGE_NAME).all() for n in rows]
    if sorted(is_image) == [False, True]:
        return ["path" if each else "identity" for each in is_image]
    if is_image == [True]:
        return ["path"]
    return ["identity"] if rows.shape[1] == 1 and rows[0].str.isdecimal().all() else None


def _identities(array: Any, name: str) -> np.ndarray:
    labels = np.atleast_1d(np.squeeze(np.asarray(array)))
    if labels.ndim != 1:
        raise InputError(f"{name} must have one identity for each image, but has the shape {labels.shape}.")
    return labels.astype(str) if labels.dtype.kind == "S" else labels


def _of_archive(archive: numpy_files.Archive, name: str) -> dict[str, np.ndarray]:
    """Its identities, and every other array with an entry for each image."""
    key = archive.first_of(numpy_files.LABEL_NAMES)
    if key is None:
        raise InputError(f"{name} has no array of identities, such as identity or labels. Give --data.")
    people = _identities(archive[key], name)
    columns = archive.columns(len(people))
    columns.pop(key, None)
    columns["identity"] = people
    for plural, singular in numpy_files.COLUMN_NAMES.items():
        if plural in columns and singular not in columns:
            columns[singular] = columns.pop(plural)
    if archive.is_joined and pd.Series(columns["split"]).groupby(people).nunique().max() > 1:
        text = f"The splits of {name} divide images, not people. So they are joined, and not used as splits."
        say_notes([Note("splits_of_images", text)])
        del columns["split"]
    return columns


def _label_array(source: Any, name: str) -> Any:
    """Turns an array of identities into a table, and leaves anything else as it is."""
    if isinstance(source, Path) and source.suffix.lower() in numpy_files.SUFFIXES:
        with numpy_files.reading(name):
            source = np.load(source)
            if not isinstance(source, np.ndarray):
                return _of_archive(numpy_files.Archive(source), name)
    is_flat = isinstance(source, list | tuple) and source and np.isscalar(source[0])
    is_array = isinstance(source, np.ndarray | pd.Series) and not getattr(source.dtype, "names", None)
    return {"identity": _identities(source, name)} if is_flat or is_array else source


def _with_checked_paths(table: pd.DataFrame, root: Path, name: str, may_lack: bool) -> pd.DataFrame:
    has_path = table["path"] != ""
    files = clean_paths(table["path"]).where(has_path, "")
    repeated = table.filter(["template"]).assign(path=files).duplicated()  # Templates may share an image.
    refuse_rows(name, files, repeated & has_path, "is listed twice; keep one row for each image")
    if not may_lack:
        folder = "the working folder" if root == Path() else "the manifest's folder"
        start = str(root)
        exists = functools.lru_cache(1)(os.path.isfile)  # The images of a RecordIO set share one file.
        absent = pd.Series([not exists(os.path.join(start, holder(file))) for file in files.tolist()])
        refuse_rows(name, files, absent, f"is not a file; paths are relative to {folder}")
    return table.assign(path=files)


def read_manifest(
    source: Path | Any,
    labels_only: bool = False,
    renames: Mapping[str, str] = {},
    may_lack: bool = False,
    anonymous: bool = False,
    keeps_unknown: bool = False,
) -> Index:
    """`source` is a file, a DataFrame, a mapping of columns or an array of identities.

    With `labels_only` it needs no images and no paths, and with `may_lack` some images may be missing.
    With `anonymous` it needs no identities. With that or with `keeps_unknown`, some may be empty.
    """
    is_file = isinstance(source, Path)
    name, root = (str(source), source.parent) if is_file else ("the data table", Path())
    required = ("identity",) if labels_only else ("path",) if anonymous else ("path", "identity")
    others = [("path",), ("group",)] if labels_only and anonymous and keeps_unknown else []
    columns = Columns([required, *others], renames, guess=_guess)
    table = read_table(_label_array(source, name), name, columns)
    refuse_total_row(name, table)
    table = clean_labels(name, table)
    # In a log, an attempt may lack its account, and a refused one its path.
    if "path" in table and not (keeps_unknown and labels_only and "reason" in table):
        refuse_empty(name, table["path"])
    if "identity" in table and not (keeps_unknown or anonymous):
        problem = "is empty; every row needs one, except for debias, embed and prepare"
        refuse_rows(name, table["identity"], table["identity"] == "", problem)

    if "path" in table:
        table = _with_checked_paths(table, root, name, labels_only or may_lack)
    else:
        table["path"] = ""

    layout = "CSV manifest" if is_file else "table"
    if "identity" not in table:
        return Index(table.assign(identity=""), root, name, f"{layout}, without identities")
    if "split" in table:
        refuse_two_splits(name, table)
    return Index(table, root, source=name, layout=layout)


def read_unlabelled(source: Any, may_lack: bool) -> Index | None:
    """One image, a flat folder or a list of paths, with empty identities. None for any other source."""

    def index(paths: pd.Series, root: Path, name: str, layout: str) -> Index:
        table = paths.astype(object).rename_axis(paths.index.name or "item").to_frame("path")
        table = _with_checked_paths(table, root, name, may_lack)
        return Index(table.assign(identity=""), root, name, f"{layout}, without identities")

    is_sequence = isinstance(source, list | tuple) and len(source) > 0
    if is_sequence and all(isinstance(each, str | os.PathLike) for each in source):
        return index(pd.Series(map(os.fspath, source)), Path(), "the list of images", "list of paths")
    if not isinstance(source, Path):
        return None
    if source.is_dir():
        images = find_images(source)
        if any(len(image.parts) > 1 for image in images) or file_names.labels_in_names(images):
            return None
        table = pd.DataFrame({"path": map(str, images), "identity": ""})
        return Index(table, source, str(source), "flat folder, without identities", in_folder_order=True)
    if re.fullmatch(IMAGE_NAME, source.name):
        return index(pd.Series([source.name]), source.parent, str(source), "one image")
    if source.suffix.lower() in _LISTS and _is_list(source):
        return index(_lines(source), source.parent, str(source), "list of paths")
    return None


def _lines(file: Path, most: int | None = None) -> pd.Series:
    """By their numbers, from the first that names an image. A title or a header may stand above it."""
    lines = pd.Series(read_text(file, most).split("\n"), dtype=object).str.rstrip(" \t,;").str.strip('" ')
    lines.index = pd.RangeIndex(1, len(lines) + 1, name="line")
    return lines[lines.str.fullmatch(IMAGE_NAME).cummax() & (lines != "")]


def _is_list(file: Path) -> bool:
    """A path may hold any separator, so it is a list if some whole line is a file.

    In a table, that is a row without labels. A header with several names stands above it.
    """
    lines = _lines(file, HEAD_LINES)
    if not any(os.path.isfile(file.parent / line.replace("\\", "/")) for line in lines):
        return False
    *above, first = read_text(file, HEAD_LINES).split("\n")[: lines.index[0]]
    padding = first.rstrip(" \r")[-1]
    return padding not in _SEPARATORS or not any(padding in line.strip(f" \r{padding}") for line in above)
