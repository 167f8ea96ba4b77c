"""The columns that every table of labels may have: path, identity, age and split."""

import posixpath

import numpy as np
import pandas as pd

from tffair.data.index import MAX_AGE, SPLITS, Index
from tffair.data.readers.tabular.cells import each_distinct, is_blank_number, refuse_rows, to_numbers
from tffair.data.spelling import in_one_spelling, refuse_near_spellings

SPLIT_NAMES = {
    **{name: name for name in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"},
}


def clean_paths(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace("\\", "/", regex=False).map(posixpath.normpath)


def clean_ages(table: pd.DataFrame) -> pd.DataFrame:
    """Ages are used only if every one is a number of years. Otherwise their text is kept in `AGE_TEXT`."""
    if "age" not in table:
        return table
    ages = to_numbers(table["age"])
    if (ages.between(0, MAX_AGE) | is_blank_number(table["age"])).all():
        return table.assign(age=ages)
    return table.assign(**{Index.AGE_TEXT: table["age"], "age": np.nan})


def clean_splits(source: str, cells: pd.Series) -> pd.Series:
    """0, 1 and 2 are train, val and test, as in CelebA. Fewer or other numbers could mean anything."""

    def parse(text: pd.Series) -> pd.Series:
        numbers = to_numbers(text)
        is_numbered = set(numbers) == {0, 1, 2}
        return numbers.map(dict(enumerate(SPLITS))) if is_numbered else text.str.lower().map(SPLIT_NAMES)

    splits = each_distinct(cells, parse)
    problem = "is not train, val or test; numbers are read only if they are 0, 1 and 2"
    refuse_rows(source, cells, splits.isna(), problem)
    return splits


def clean_labels(source: str, table: pd.DataFrame) -> pd.DataFrame:
    if "identity" in table:
        table["identity"] = in_one_spelling(table["identity"])
        refuse_near_spellings(source, table["identity"], any_case=False)
    if "split" in table and (table["split"] != "").any():
        table["split"] = clean_splits(source, table["split"])
    return clean_ages(table)


def refuse_two_splits(source: str, table: pd.DataFrame) -> None:
    table = table[table["identity"] != ""]
    first = table["split"].groupby(table["identity"]).transform("first")
    problem = "is in two splits; all of a person's images belong in one, or else leave the column split out"
    refuse_rows(source, table["identity"], table["split"] != first, problem)
