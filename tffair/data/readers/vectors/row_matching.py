"""Matches the rows of saved embeddings to a data set's images: by path, by id or by position."""

import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.labels.columns import clean_paths
from tffair.data.vectors import RowIds, Vectors
from tffair.errors import InputError
from tffair.notes import Note

_OF_VECTORS = re.compile(r"(faiss|vector|embedding|face|index)[ _-]?id")
_OF_ROWS = ("row", "position", "idx")


def can_hold_labels(embeddings: Any) -> bool:
    return isinstance(embeddings, Path) and embeddings.suffix.lower() != ".npy"


def labels_for(embeddings: Any, data: Any) -> Any:
    """`data`, or else the file or folder of `embeddings`, which may hold the identities too."""
    if data is None and not can_hold_labels(embeddings):
        raise InputError("--embeddings needs --data, which says who each image shows.")
    return embeddings if data is None else data


def numbered(index: Index) -> Index:
    """With a column of row numbers, by which any part of it can be found in the whole."""
    return index.assign(**{Index.ROW: np.arange(len(index))})


class Matches(NamedTuple):
    """Each image's row among saved vectors. Where its reason is not empty, it has none."""

    rows: np.ndarray
    reasons: np.ndarray
    notes: list[str]


def match_rows(stored: Vectors, index: Index, names_matter: bool = False) -> Matches:
    """By path or by id if both sides have those, and otherwise by place.

    `names_matter` when images are also looked up by name, as for a pair list.
    """
    rows = None
    if stored.paths is not None and (index.table["path"] != "").any():
        rows = _by_path(stored, index)
    elif stored.ids is not None and index.source != stored.name:
        rows = _by_id(stored.name, stored.ids, index)
    if rows is None:
        if len(stored.rows) != len(index):
            raise InputError(
                f"The embeddings of {stored.name} do not match {index.source}: there are {len(stored.rows)} "
                f"of them, for {len(index)} images. Without paths, they must have a row for each image, in "
                "the same order. A row of the table with no value at all does not count as an image."
            )
        if index.in_folder_order:
            _require_one_order(stored.name, index, names_matter)
        rows = np.arange(len(index))
    reasons = np.array([*[""] * len(stored.rows), *stored.refused.values()], object)[rows]
    notes: list[str] = []
    spare = len(stored.rows) - np.sum(reasons == "")
    if spare > 0:
        text = f"{spare} embeddings of {stored.name} match no image of {index.source}, and are left out."
        notes.append(Note("spare_embeddings", text))
    return Matches(np.where(reasons == "", rows, 0), reasons, notes)


def _by_path(stored: Vectors, index: Index) -> np.ndarray:
    """The refused images are numbered after the others."""
    assert stored.paths is not None
    paths = pd.Index(clean_paths(pd.Series([*stored.paths, *stored.refused])))
    wanted = index.column("path")
    if np.array_equal(paths, wanted):
        return np.arange(len(index))
    if not paths.is_unique:
        raise InputError(f"{stored.name} has the path {paths[paths.duplicated()][0]!r} twice. Keep one.")
    rows = paths.get_indexer(wanted)
    if (rows < 0).all():  # They may start from a folder above the data's.
        shared_folders = posixpath.commonprefix(list(paths)).split("/")[:-1]
        for depth in range(1, len(shared_folders) + 1):
            shorter = paths.str[len("/".join(shared_folders[:depth])) + 1 :]
            rows = max(rows, shorter.get_indexer(wanted), key=lambda found: np.sum(found >= 0))
    if (rows < 0).any():
        raise InputError(
            f"The embeddings of {stored.name} do not match {index.source}: {np.sum(rows < 0)} of its "
            f"{len(index)} images have no embedding, such as {wanted[rows.argmin()]!r}. The embeddings' "
            f"paths look like {paths[0]!r}. Give the --data that they were made from."
        )
    return rows


def _natural(path: str) -> list[list[Any]]:
    """Sorts 2.jpg before 10.jpg."""
    parts = [re.split(r"(\d+)", part) for part in path.split("/")]
    return [[int(piece) if n % 2 else piece for n, piece in enumerate(part)] for part in parts]


def _require_one_order(name: str, index: Index, names_matter: bool) -> None:
    """Refuses a folder if the usual ways of sorting it would give the rows of `name` different labels."""
    paths = index.table["path"].tolist()
    people = pd.factorize(index.table["identity"])[0]
    ignored = ["identity", Index.ROW] if names_matter else ["identity", Index.ROW, "path"]
    labels = pd.util.hash_pandas_object(index.table.drop(columns=ignored, errors="ignore"), index=False)
    for key in (lambda path: path.split("/"), lambda path: path.casefold().split("/"), _natural):
        order = sorted(range(len(paths)), key=lambda row: key(paths[row]))
        same_people = np.array_equal(pd.factorize(people[order])[0], people)
        if not (same_people and np.array_equal(labels.iloc[order], labels)):
            raise InputError(
                f"{name} has no paths, and tools sort {index.source} in different ways, so its rows cannot "
                "be matched to the images. Save the paths in an .npz beside the embeddings, or give --data "
                "the labels in the rows' order."
            )


def _by_id(name: str, ids: RowIds, index: Index) -> np.ndarray | None:
    """The vector of each row of the table. None if both are simply in one order."""
    numbers = pd.Index(ids.numbers.astype(str))
    if not numbers.is_unique:
        raise InputError(
            f"Several vectors of {name} share an id, so no table can be matched to them. If each id is a "
            "person, give no table."
        )
    columns = [each for each in index.table if _OF_VECTORS.fullmatch(each)]
    columns = columns or [each for each in index.table if each == "id" or each in _OF_ROWS][:1]
    are_places = ids.added_in_order and np.array_equal(ids.numbers, np.arange(len(numbers)))
    people = index.table["identity"]
    if not columns and not are_places and people.is_unique and people.isin(numbers).all():
        columns = ["identity"]
    found = [numbers.get_indexer(index.table[each]) for each in columns]
    if len(found) == 1 and (found[0] >= 0).all() and len(set(found[0])) == len(index):
        return found[0]
    if are_places or (ids.added_in_order and not columns):
        return None
    raise InputError(
        f"The vectors of {name} have ids of their own, such as {numbers[-1]}, and it is unclear which row of "
        f"{index.source} belongs to each. Give it a column faiss_id with each row's id, and only rows that "
        "the index has."
    )


def refuse_other_order(name: str, index: Index) -> None:
    """For vectors that are matched by their places, beside a table that may number them otherwise."""
    places = np.arange(len(index)).astype(str).tolist()
    for column in index.table:
        if column == "id" or column in _OF_ROWS or _OF_VECTORS.fullmatch(column):
            cells = index.table[column].tolist()
            if cells != places and set(cells) == set(places):
                raise InputError(
                    f"The column {column} of {index.source} numbers its rows from 0, in another order than "
                    f"they stand. If it numbers the vectors of {name}, sort the table by it. If the rows are "
                    "in the vectors' order already, remove it."
                )
