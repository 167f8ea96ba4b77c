"""The reader of CSV manifests."""

import functools
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tffair.data.index import MAX_AGE, SPLITS, Index, holder
from tffair.data.readers import tables

_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def clean_paths(cells: pd.Series) -> pd.Series:
    return cells.str.replace("\\", "/", regex=False).map(posixpath.normpath)


def clean_ages(source: str, cells: pd.Series) -> pd.Series:
    ages = tables.to_numbers(cells)
    wrong = ~ages.between(0, MAX_AGE) & ~tables.is_blank_number(cells)
    problem = f"is not a number of years from 0 to {MAX_AGE}; leave an unknown age empty"
    tables.refuse_rows(source, cells, wrong, problem)
    return ages


def clean_splits(source: str, cells: pd.Series) -> pd.Series:
    splits = cells.str.lower().replace(_SPLIT_NAMES)
    tables.refuse_rows(source, cells, ~splits.isin(SPLITS), "is not train, val or test")
    return splits


def clean_labels(source: str, table: pd.DataFrame) -> pd.DataFrame:
    if "age" in table:
        table["age"] = clean_ages(source, table["age"])
    if "group" in table:
        tables.refuse_twins(source, table["group"])
    if "split" in table and (table["split"] != "").any():
        table["split"] = clean_splits(source, table["split"])
    return table


def refuse_two_splits(source: str, table: pd.DataFrame) -> None:
    first = table["split"].groupby(table["identity"]).transform("first")
    problem = "is in two splits; all of a person's images belong in one"
    tables.refuse_rows(source, table["identity"], table["split"] != first, problem)


def _absent(root: Path, paths: pd.Series) -> pd.Series:
    exists, folder = functools.lru_cache(1)(os.path.isfile), str(root)
    return pd.Series([not exists(os.path.join(folder, holder(p))) for p in paths.tolist()], paths.index)


def read_manifest(
    source: Path | Any, labels_only: bool = False, renames: Mapping[str, str] = {}, may_lack: bool = False
) -> Index:
    """`source` is a file, a DataFrame or a mapping of columns.

    With `labels_only` it needs no images and no paths, and with `may_lack` some images may be missing.
    """
    is_file = isinstance(source, Path)
    name, root = (str(source), source.parent) if is_file else ("the data table", Path())
    table = tables.table_of(source, name, ("identity",) if labels_only else ("path", "identity"), renames)
    for column in table.filter(["path", "identity"]):
        tables.refuse_rows(name, table[column], table[column] == "", "is empty; every row needs one")

    if "path" in table:
        table["path"] = files = clean_paths(table["path"])
        tables.refuse_rows(name, files, files.duplicated(), "is listed twice; keep one row for each image")
    else:
        table["path"] = ""
    if not (labels_only or may_lack):
        folder = "the manifest's folder" if is_file else "the working folder"
        problem = f"is not a file; paths are relative to {folder}"
        tables.refuse_rows(name, table["path"], _absent(root, table["path"]), problem)

    table = clean_labels(name, table)
    if "split" in table:
        refuse_two_splits(name, table)
    return Index(table, root, source=name, layout="CSV manifest" if is_file else "table")
