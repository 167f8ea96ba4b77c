"""Saved embeddings, matched to the images of a data set."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.embeddings import Embeddings, read_embeddings
from tffair.data.readers.manifest import clean_paths
from tffair.errors import InputError
from tffair.evaluation.folder_order import match_folder
from tffair.evaluation.systems import System, name_systems
from tffair.matching.metrics import DOT, Metric, uneven_lengths
from tffair.serving.embedder import Embedder
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ArraySettings(Settings):
    array: str | None = setting(
        None, "The array that holds the embeddings, if an .npz has several that could."
    )


def labels_for(embeddings: Any, data: Any) -> Any:
    """`data`, or else the file of `embeddings`, which may hold the identities too."""
    if data is None and not (isinstance(embeddings, Path) and embeddings.suffix.lower() != ".npy"):
        raise InputError("--embeddings needs --data, which says who each image shows.")
    return embeddings if data is None else data


def numbered(index: Index) -> Index:
    """Its parts can be given to `Matched.embed`."""
    return dataclasses.replace(index, table=index.table.assign(**{Index.ROW: np.arange(len(index))}))


def refuse_remedied(stored: Embeddings) -> None:
    if stored.metric == DOT.name:
        raise InputError(
            f"{stored.name} holds a remedy's vectors already. Give the encoder's own embeddings."
        )


def read_one(embeddings: Any, array: str | None) -> Embeddings:
    """An encoder's own embeddings."""
    system, *more = name_systems(embeddings, "embeddings")
    if more:
        raise InputError("--embeddings takes one file here.")
    refuse_remedied(stored := read_embeddings(system.source, system.name, array))
    return stored


def look_up(embeddings: Any, paths: Sequence[str], array: str | None) -> list[np.ndarray]:
    stored = read_one(embeddings, array)
    if stored.paths is None:
        raise InputError(f"{stored.name} has no paths, so no image can be looked up in it.")
    wanted = Index(clean_paths(pd.Series(paths)).to_frame("path"), Path(), "the pair", "")
    return list(stored.vectors[stored.rows_for(wanted)])


@dataclasses.dataclass(frozen=True, eq=False)
class Matched:
    """Saved embeddings, with the row that each image has in them. They may pass through a `model`."""

    stored: Embeddings
    rows: np.ndarray
    metric: Metric
    notes: list[str]
    model: Embedder | None = None

    @classmethod
    def of(cls, system: System, index: Index, model: Embedder | None = None) -> "Matched":
        stored = read_embeddings(system.source, system.name, system.flags.get("array"))
        if model is not None:
            return cls.through(model, stored, index, "pairs" in system.flags)
        rows, notes = _match(stored, index, "pairs" in system.flags)
        if stored.metric == DOT.name:
            if system.flags["metric"]:
                raise InputError(f"--metric does not apply to {stored.name}, which holds a remedy's vectors.")
            return cls(stored, rows, DOT, notes)
        if not (system.flags["metric"] or stored.metric):
            notes += filter(None, [uneven_lengths(stored.vectors)])
        return cls(stored, rows, system.metric(stored.metric), notes)

    @classmethod
    def through(
        cls, model: Embedder, stored: Embeddings, index: Index, names_matter: bool = False
    ) -> "Matched":
        refuse_remedied(stored)
        rows, notes = _match(stored, index, names_matter)
        return cls(stored, rows, model.metric, notes, model)

    @property
    def splits(self) -> np.ndarray | None:
        return None if self.stored.splits is None else self.stored.splits[self.rows]

    def embed(self, part: Index) -> np.ndarray:
        vectors = self.stored.vectors[self.rows[part.column(Index.ROW)]]
        if self.model is None:
            return self.metric.prepare(vectors)
        return self.model.of_embeddings(vectors, self.model.needed_groups(part))


def _match(stored: Embeddings, index: Index, names_matter: bool) -> tuple[np.ndarray, list[str]]:
    rows, notes = stored.rows_for(index), list[str]()
    if index.in_folder_order and not stored.has_paths_of(index):
        rows, notes = match_folder(stored, index, names_matter=names_matter)
    if spare := len(stored.vectors) - len(rows):
        notes.append(
            f"{spare} embeddings of {stored.name} match no image of {index.source}, and are left out."
        )
    return rows, notes
