"""Reads lists of pairs of templates: two names a row, and perhaps whether they show one person."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.pairs import USUAL_FOLDS, PairList, pair_list
from tffair.data.readers.tabular.cells import are_genuine, refuse_rows, to_flags
from tffair.data.readers.tabular.tables import Columns, read_table
from tffair.errors import InputError

SIDES = ["template_a", "template_b"]


def _alias(name: str) -> str:
    if found := re.fullmatch(r"(?:template(?:[ _]?id)?|t)[ _.-]?([12ab])", name):
        return SIDES[0] if found[1] in "1a" else SIDES[1]
    return "same" if name in ("label", "genuine", "is_same") else name


def _guess(rows: pd.DataFrame) -> Sequence[str] | None:
    is_labelled = rows.shape[1] == 3 and (to_flags(rows[2]) >= 0).all()
    return [*SIDES, "same"] if is_labelled else SIDES if rows.shape[1] == 2 else None


def read_list(file: Path) -> pd.DataFrame:
    """Its columns are categorical."""
    columns = Columns([SIDES], {}, lambda names: list(map(_alias, names)), _guess, {*SIDES, "same"})
    return read_table(file, str(file), columns, compact=True)


def split_name(folder: Path) -> str:
    """What precedes the names of an IJB-A split's templates, whose numbers recur in the other splits."""
    return f"{folder.parent.name.split('_')[1]}-{folder.name}/"


def read_template_pairs(path: Path, templates: Index) -> PairList:
    """`path` is one list, or IJB-A's folder, whose splits become the folds."""
    if path.is_dir():
        lists = "split*/verify_comparisons_*.csv"
        files = sorted([*path.glob(lists), *path.glob(f"IJB-A_11_sets/{lists}")])
        if not files:
            raise InputError(f"{path} is a folder without IJB-A's splits. Name the list of template pairs.")
        parts = [_read(file, templates, split_name(file.resolve().parent)) for file in files]
    else:
        parts = [_read(path, templates, "")]
    if len(parts) == 1:
        rows, same = parts[0]
        return pair_list(path, templates, rows, same, min(USUAL_FOLDS, len(same)))
    folds = np.repeat(np.arange(len(parts), dtype=np.int16), [len(same) for _, same in parts])
    rows, same = map(np.concatenate, zip(*parts, strict=True))
    return pair_list(path, templates, rows, same, folds)


def _read(file: Path, templates: Index, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    table = read_list(file)
    names = pd.Index(templates.column("path"))
    rows = np.empty((len(table), 2), np.int32)
    for side, column in enumerate(SIDES):
        cells = table[column].rename("template")
        rows[:, side] = names.get_indexer(prefix + cells.cat.categories).astype(np.int32)[cells.cat.codes]
        refuse_rows(file, cells, pd.Series(rows[:, side] < 0), f"is not in {templates.source}")
    refuse_rows(file, cells, pd.Series(rows[:, 0] == rows[:, 1]), "is paired with itself")
    people = pd.factorize(templates.table["identity"])[0].astype(np.int32)
    same = people[rows[:, 0]] == people[rows[:, 1]]
    if "same" in table:
        labels = table["same"].rename("label")
        contradicts = are_genuine(file, labels) != same
        refuse_rows(file, labels, contradicts, f"contradicts the identities in {templates.source}")
    return rows, same
