"""The reader of CSV manifests."""

import posixpath
from pathlib import Path
from typing import Any

import pandas as pd

from tffair.data import tables
from tffair.data.index import MAX_AGE, SPLITS, Index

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


def read_manifest(source: Path | Any, labels_only: bool = False) -> Index:
    """`source` is a file, a DataFrame or a mapping of columns. `labels_only` needs no images and no paths."""
    is_file = isinstance(source, Path)
    name, root = (str(source), source.parent) if is_file else ("the data table", Path())
    table = tables.table_of(source, name, required=("identity",) if labels_only else ("path", "identity"))
    for column in table.filter(["path", "identity"]):
        tables.refuse_rows(name, table[column], table[column] == "", "is empty; every row needs one")

    if "path" in table:
        table["path"] = files = clean_paths(table["path"])
        tables.refuse_rows(name, files, files.duplicated(), "is listed twice; keep one row for each image")
    else:
        table["path"] = ""
    if not labels_only:
        absent = ~table["path"].map(lambda file: (root / file).is_file())
        folder = "the manifest's folder" if is_file else "the working folder"
        tables.refuse_rows(name, table["path"], absent, f"is not a file; paths are relative to {folder}")

    if "age" in table:
        table["age"] = clean_ages(name, table["age"])

    if "group" in table:
        tables.refuse_twins(name, table["group"])

    if "split" in table and (table["split"] != "").any():
        table["split"] = splits = clean_splits(name, table["split"])
        first = splits.groupby(table["identity"]).transform("first")
        problem = "is in two splits; all of a person's images belong in one"
        tables.refuse_rows(name, table["identity"], splits != first, problem)

    return Index(table, root, source=name, layout="CSV manifest" if is_file else "table")
