"""Ties saved embeddings to the images of a data set."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.io.embeddings import Embeddings, Origin
from tffair.io.folder_order import match_folder
from tffair.matching.metrics import DOT
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ArraySettings(Settings):
    array: str | None = setting(
        None, "The array or the column that holds the embeddings, if a file has several that could."
    )


def labels_for(embeddings: Any, data: Any) -> Any:
    """`data`, or else the file of `embeddings`, which may hold the identities too."""
    if data is None and not (isinstance(embeddings, Path) and embeddings.suffix.lower() != ".npy"):
        raise InputError("--embeddings needs --data, which says who each image shows.")
    return embeddings if data is None else data


def numbered(index: Index) -> Index:
    """Each of its parts then knows which rows of the whole it has."""
    return dataclasses.replace(index, table=index.table.assign(**{Index.ROW: np.arange(len(index))}))


def refuse_remedied(stored: Embeddings) -> None:
    if stored.metric == DOT.name:
        raise InputError(
            f"{stored.name} holds a remedy's vectors already. Give the encoder's own embeddings."
        )


def require_same_origin(name: str, origin: Origin | None, other_name: str, other: Origin | None) -> None:
    """Vectors can be compared only if one model made them. An origin that is unknown passes."""
    if origin is not None and other is not None and origin != other:
        raise InputError(
            f"The vectors of {other_name} were made by {other.describe()}, and those of {name} by "
            f"{origin.describe()}, so they cannot be compared. Embed both with one model."
        )


def match_rows(stored: Embeddings, index: Index, names_matter: bool) -> tuple[np.ndarray, list[str]]:
    rows, notes = stored.rows_for(index), list[str]()
    if index.in_folder_order and not stored.has_paths_of(index):
        rows, notes = match_folder(stored, index, names_matter=names_matter)
    if spare := len(stored.vectors) - len(rows):
        notes.append(
            f"{spare} embeddings of {stored.name} match no image of {index.source}, and are left out."
        )
    return rows, notes
