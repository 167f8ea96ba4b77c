"""Ties saved embeddings to the images of a data set."""

import dataclasses
import posixpath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.folder_order import require_one_order
from tffair.data.readers.manifest import clean_paths
from tffair.data.readers.row_ids import rows_by_id
from tffair.data.vectors import Vectors
from tffair.errors import InputError
from tffair.notes import Note


def can_hold_labels(embeddings: Any) -> bool:
    return isinstance(embeddings, Path) and embeddings.suffix.lower() != ".npy"


def labels_for(embeddings: Any, data: Any) -> Any:
    """`data`, or else the file or folder of `embeddings`, which may hold the identities too."""
    if data is None and not can_hold_labels(embeddings):
        raise InputError("--embeddings needs --data, which says who each image shows.")
    return embeddings if data is None else data


def numbered(index: Index) -> Index:
    """Each of its parts then knows which rows of the whole it has."""
    return dataclasses.replace(index, table=index.table.assign(**{Index.ROW: np.arange(len(index))}))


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
        rows = rows_by_id(stored.name, stored.ids, index)
    if rows is None:
        if len(stored.rows) != len(index):
            raise InputError(
                f"The embeddings of {stored.name} do not match {index.source}: there are {len(stored.rows)} "
                f"of them, for {len(index)} images. Without paths, they must have a row for each image, in "
                "the same order. A row of the table with no value at all does not count as an image."
            )
        if index.in_folder_order:
            require_one_order(stored.name, index, names_matter)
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
