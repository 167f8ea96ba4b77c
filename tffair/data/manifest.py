"""The reader of CSV manifests."""

import posixpath
from pathlib import Path

from tffair.data import tables
from tffair.data.index import MAX_AGE, SPLITS, Index

_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def read_manifest(path: Path) -> Index:
    table = tables.read_table(path, required=("path", "identity"))
    for name in ("path", "identity"):
        tables.refuse_rows(path, table[name], table[name] == "", "is empty; every row needs one")

    table["path"] = table["path"].str.replace("\\", "/", regex=False).map(posixpath.normpath)
    files = table["path"]
    tables.refuse_rows(path, files, files.duplicated(), "is listed twice; keep one row for each image")
    absent = ~files.map(lambda file: (path.parent / file).is_file())
    tables.refuse_rows(path, files, absent, "is not a file; paths are relative to the manifest's folder")

    if "age" in table:
        ages = tables.to_numbers(table["age"])
        wrong = ~ages.between(0, MAX_AGE) & ~tables.is_blank_number(table["age"])
        problem = f"is not a number of years from 0 to {MAX_AGE}; leave an unknown age empty"
        tables.refuse_rows(path, table["age"], wrong, problem)
        table["age"] = ages

    if "group" in table:
        tables.refuse_twins(path, table["group"])

    if "split" in table and (table["split"] != "").any():
        splits = table["split"].str.lower().replace(_SPLIT_NAMES)
        tables.refuse_rows(path, table["split"], ~splits.isin(SPLITS), "is not train, val or test")
        table["split"] = splits
        first = splits.groupby(table["identity"]).transform("first")
        problem = "is in two splits; all of a person's images belong in one"
        tables.refuse_rows(path, table["identity"], splits != first, problem)

    return Index(table, path.parent, source=str(path), layout="CSV manifest")
