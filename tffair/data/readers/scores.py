"""The reader of score files: one row for each pair."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from tffair.data.index import Index
from tffair.data.readers import tables
from tffair.data.readers.manifest import clean_ages, clean_splits
from tffair.errors import InputError

_GENUINE = ("true", "t", "yes", "y", "same", "genuine", "mated")
_IMPOSTOR = ("false", "f", "no", "n", "different", "impostor", "imposter", "non-mated")
_REVERSED = 0.45  # An area under the ROC curve below this is no longer guessing.
_SIDES = ("_a", "_b")


class ScoreTable(NamedTuple):
    """Of N pairs, pair n joins the rows n and N + n of `images`. `val` marks those that set thresholds."""

    images: Index
    scores: np.ndarray
    same: np.ndarray
    val: np.ndarray
    identified: bool


def read_scores(
    source: Path | Any, name: str, distances: bool = False, renames: Mapping[str, str] = {}
) -> ScoreTable:
    """`source` is a file, a DataFrame or a mapping of columns. `distances` are negated."""
    table = tables.table_of(source, name, ("score", "same"), renames)
    table.columns = table.columns.str.replace(r"[ .-]([ab])$", r"_\1", regex=True)
    tables.refuse_repeats(name, list(table))
    table = table.loc[:, (table != "").any() | table.columns.isin(["score", "same"])]
    scores = tables.to_numbers(table["score"])
    problem = "is not a finite number; score the pair again, or remove its row"
    tables.refuse_rows(name, table["score"], ~np.isfinite(scores), problem)

    words, numbers = table["same"].str.lower(), tables.to_numbers(table["same"])
    same = words.isin(_GENUINE) | (numbers == 1)
    unclear = ~(same | words.isin(_IMPOSTOR) | numbers.isin([0, -1]))
    tables.refuse_rows(
        name, table["same"].rename("value of same"), unclear, "is not 1 (genuine) or 0 (impostor)"
    )

    val = pd.Series(False, table.index)
    if "split" in table:
        splits = clean_splits(name, table["split"])
        tables.refuse_rows(name, table["split"], splits == "train", "is not val or test")
        val = (splits == "val") & (splits == "test").any()
    for part, rows in {"val pairs": val, "pairs to score": ~val}.items():
        if same[rows].nunique() == 1:
            kind = "genuine" if same[rows].all() else "impostor"
            raise InputError(
                f"{name} has a single class: all {rows.sum()} {part} are {kind} pairs. Error rates need both "
                "genuine (same = 1) and impostor (same = 0) pairs."
            )
    signed = (-scores if distances else scores).to_numpy()
    _refuse_reversed(name, signed, same.to_numpy(), distances)
    images = Index(_images(name, table, same), Path(), name, "score file")
    return ScoreTable(images, signed, same.to_numpy(), val.to_numpy(), "identity_a" in table)


def _refuse_reversed(name: str, scores: np.ndarray, same: np.ndarray, distances: bool) -> None:
    area = (stats.rankdata(scores)[same].mean() - (same.sum() + 1) / 2) / np.sum(~same)
    if area < _REVERSED:
        side, kind, remedy = (
            ("higher", "similarities", "Leave out") if distances else ("lower", "distances", "Add")
        )
        raise InputError(
            f"In {name}, a genuine pair scores {side} than an impostor {1 - area:.0%} of the time, "
            f"so the scores look like {kind}. {remedy} --distances, or check the column same."
        )


def _images(name: str, table: pd.DataFrame, same: pd.Series) -> pd.DataFrame:
    """A column `x` holds for both images of a pair; `x_a` and `x_b` hold for one each."""
    sided = {column[:-2] for column in table if column.endswith(_SIDES)}
    for column in sided & {"identity", "group", "age"}:
        if absent := [column + side for side in _SIDES if column + side not in table]:
            raise InputError(
                f"{name} has one of the columns {column}_a and {column}_b. Fill in {absent[0]} too."
            )
    shared = [column for column in table if column not in ("score", "same", "split", "identity")]
    columns = {column: pd.concat([table[column]] * 2) for column in shared if not column.endswith(_SIDES)}
    for column in sorted(sided):
        if all(column + side in table for side in _SIDES):
            columns[column] = pd.concat([table[column + side] for side in _SIDES]).rename(column)
    if "identity" in columns:
        one, other = (table["identity" + side] for side in _SIDES)
        for cells in (one, other):
            tables.refuse_rows(
                name, cells, cells == "", "is empty; give every identity, or leave out both columns"
            )
        problem = (
            "contradicts identity_a and identity_b, which must be equal for genuine pairs and only for them"
        )
        tables.refuse_rows(name, table["same"].rename("value of same"), same != (one == other), problem)
    else:
        rows = np.arange(len(table))
        columns["identity"] = pd.Series(np.r_[rows, np.where(same, rows, rows + len(rows))])
    if "group" in columns:
        tables.refuse_twins(name, columns["group"])
    if "age" in columns:
        columns["age"] = clean_ages(name, columns["age"])
    return pd.DataFrame({column: cells.reset_index(drop=True) for column, cells in columns.items()})
