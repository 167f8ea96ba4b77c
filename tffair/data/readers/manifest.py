"""The reader of manifests: tables with a row for each image."""

import functools
import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.image_paths import holder
from tffair.data.index import MAX_AGE, SPLITS, Index
from tffair.data.readers import archives
from tffair.data.readers.cells import (
    IMAGE_NAME,
    each_distinct,
    is_blank_number,
    refuse_rows,
    refuse_twins,
    to_numbers,
)
from tffair.data.readers.tables import Columns, read_table
from tffair.data.spelling import in_one_spelling
from tffair.errors import InputError
from tffair.notes import Note, say_notes

SPLIT_NAMES = {
    **{name: name for name in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"},
}


def clean_paths(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace("\\", "/", regex=False).map(posixpath.normpath)


def clean_ages(table: pd.DataFrame) -> pd.DataFrame:
    """Ages are used only if every one is a number of years. If not, their text waits until someone asks for
    it.
    """
    ages = to_numbers(table["age"])
    if (ages.between(0, MAX_AGE) | is_blank_number(table["age"])).all():
        return table.assign(age=ages)
    return table.assign(**{Index.AGE_TEXT: table["age"], "age": np.nan})


def clean_splits(source: str, cells: pd.Series) -> pd.Series:
    """0, 1 and 2 are train, val and test, as in CelebA. Fewer or other numbers could mean anything."""

    def parse(text: pd.Series) -> pd.Series:
        numbers = to_numbers(text)
        return (
            numbers.map(dict(enumerate(SPLITS)))
            if set(numbers) == {0, 1, 2}
            else text.str.lower().map(SPLIT_NAMES)
        )

    splits = each_distinct(cells, parse)
    refuse_rows(
        source,
        cells,
        splits.isna(),
        "is not train, val or test; numbers are read only if they are 0, 1 and 2",
    )
    return splits


def clean_labels(source: str, table: pd.DataFrame) -> pd.DataFrame:
    if "identity" in table:
        table["identity"] = in_one_spelling(table["identity"])
        refuse_twins(source, table["identity"], any_case=False)
    if "split" in table and (table["split"] != "").any():
        table["split"] = clean_splits(source, table["split"])
    return clean_ages(table) if "age" in table else table


def refuse_two_splits(source: str, table: pd.DataFrame) -> None:
    table = table[table["identity"] != ""]
    first = table["split"].groupby(table["identity"]).transform("first")
    problem = "is in two splits; all of a person's images belong in one, or else leave the column split out"
    refuse_rows(source, table["identity"], table["split"] != first, problem)


def _absent(root: Path, paths: pd.Series) -> pd.Series:
    exists = functools.lru_cache(1)(os.path.isfile)
    folder = str(root)
    return pd.Series([not exists(os.path.join(folder, holder(p))) for p in paths.tolist()], paths.index)


def _guess(rows: pd.DataFrame) -> Sequence[str] | None:
    """An image and its person in either order, the images alone, or the people's numbers alone."""
    is_image = [rows[n].str.fullmatch(IMAGE_NAME).all() for n in rows]
    if sorted(is_image) == [False, True]:
        return ["path" if each else "identity" for each in is_image]
    if is_image == [True]:
        return ["path"]
    return ["identity"] if rows.shape[1] == 1 and rows[0].str.isdecimal().all() else None


def _of_archive(archive: archives.Archive, name: str) -> dict[str, np.ndarray]:
    """Its identities, and every other array with an entry for each image."""
    key = archive.first_of(archives.LABEL_NAMES)
    if key is None:
        raise InputError(
            f"{name} has no array of identities, such as one named identity or labels. Give --data."
        )
    columns = archive.columns(archive[key].size)
    if key not in columns:
        raise InputError(
            f"{name} must have one identity for each image, not an array of shape {archive[key].shape}."
        )
    columns["identity"] = columns.pop(key)
    for plural, singular in archives.COLUMN_NAMES.items():
        if plural in columns and singular not in columns:
            columns[singular] = columns.pop(plural)
    if archive.is_joined and pd.Series(columns["split"]).groupby(columns["identity"]).nunique().max() > 1:
        text = f"The splits of {name} divide images, not people. So they are joined, and not used as splits."
        say_notes([Note("splits_of_images", text)])
        del columns["split"]
    return columns


def _label_array(source: Any, name: str) -> Any:
    """Turns an array of identities into a table, and leaves anything else as it is."""
    if isinstance(source, Path) and source.suffix.lower() in archives.SUFFIXES:
        with archives.reading(name):
            source = np.load(source)
            if not isinstance(source, np.ndarray):
                return _of_archive(archives.Archive(source), name)
    is_flat = isinstance(source, list | tuple) and source and np.isscalar(source[0])
    if is_flat or (isinstance(source, np.ndarray | pd.Series) and not getattr(source.dtype, "names", None)):
        if np.ndim(labels := np.atleast_1d(np.squeeze(np.asarray(source)))) != 1:
            raise InputError(
                f"{name} must have one identity for each image, not an array of shape {labels.shape}."
            )
        return {"identity": labels.astype(str) if labels.dtype.kind == "S" else labels}
    return source


def with_checked_paths(table: pd.DataFrame, root: Path, name: str, may_lack: bool) -> pd.DataFrame:
    has_path = table["path"] != ""
    files = clean_paths(table["path"]).where(has_path, "")
    repeated = table.filter(["template"]).assign(path=files).duplicated()  # Templates may share an image.
    refuse_rows(name, files, repeated & has_path, "is listed twice; keep one row for each image")
    if not may_lack:
        folder = "the working folder" if root == Path() else "the manifest's folder"
        refuse_rows(name, files, _absent(root, files), f"is not a file; paths are relative to {folder}")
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
    With `anonymous` it needs no identities, and with `keeps_unknown` some may be empty.
    """
    is_file = isinstance(source, Path)
    name, root = (str(source), source.parent) if is_file else ("the data table", Path())
    required = ("identity",) if labels_only else ("path",) if anonymous else ("path", "identity")
    others = [("path",), ("group",)] if labels_only and anonymous and keeps_unknown else []
    columns = Columns([required, *others], renames, guess=_guess)
    table = clean_labels(name, read_table(_label_array(source, name), name, columns))
    # In a log, an attempt may lack its account, and a refused one its path.
    may_be_empty = {"path": keeps_unknown and labels_only and "reason" in table, "identity": keeps_unknown}
    for column in table.filter([each for each, may in may_be_empty.items() if not may]):
        refuse_rows(name, table[column], table[column] == "", "is empty; every row needs one")

    if "path" in table:
        table = with_checked_paths(table, root, name, labels_only or may_lack)
    else:
        table["path"] = ""

    layout = "CSV manifest" if is_file else "table"
    if "identity" not in table:
        return Index(table.assign(identity=""), root, name, f"{layout}, without identities")
    if "split" in table:
        refuse_two_splits(name, table)
    return Index(table, root, source=name, layout=layout)
