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
from tffair.data.readers.saved_embeddings import match_rows, refuse_remedied
from tffair.errors import InputError
from tffair.evaluation.systems import System, name_systems
from tffair.evaluation.templates import Templates
from tffair.matching.metrics import DOT, Metric, uneven_lengths
from tffair.serving.embedder import Embedder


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
        rows, notes = match_rows(stored, index, "pairs" in system.flags)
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
        rows, notes = match_rows(stored, index, names_matter)
        return cls(stored, rows, model.metric, notes, model)

    @property
    def splits(self) -> np.ndarray | None:
        return None if self.stored.splits is None else self.stored.splits[self.rows]

    def embed(self, part: Index) -> np.ndarray:
        return self.metric.prepare(self._unscaled(part)) if self.model is None else self._unscaled(part)

    def pool(self, templates: Templates, part: Index) -> np.ndarray:
        """For a `part` of the templates' index. Both it and their images are `numbered`."""
        return templates.pool(
            part.column(Index.ROW), lambda rows: self._unscaled(templates.images.take(rows)), self.metric
        )

    def _unscaled(self, part: Index) -> np.ndarray:
        vectors = self.stored.vectors[self.rows[part.column(Index.ROW)]]
        return (
            vectors
            if self.model is None
            else self.model.of_embeddings(vectors, self.model.needed_groups(part))
        )
