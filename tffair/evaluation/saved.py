"""Saved embeddings, matched to the images of a data set."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.evaluation.splits import own_splits
from tffair.evaluation.systems import System, name_systems
from tffair.evaluation.templates import Templates
from tffair.io.embeddings import Embeddings, read_embeddings
from tffair.io.manifest import clean_paths
from tffair.io.saved_embeddings import match_rows
from tffair.matching.metrics import DOT, METRICS, Metric, uneven_lengths
from tffair.serving.embedder import Embedder


def read_for(model: Embedder, embeddings: Any, array: str | None) -> Embeddings:
    """An encoder's own embeddings, which are to pass through the `model`."""
    system, *more = name_systems(embeddings, "embeddings")
    if more:
        raise InputError("--embeddings takes one file here.")
    stored = read_embeddings(system.source, system.name, array)
    model.require_its_input(stored)
    return stored


def metric_of(stored: Embeddings, named: str | None) -> Metric:
    """That which `--metric` has `named`, or else the file's own, or else the cosine."""
    if stored.origin is not None and stored.metric is None and named and METRICS[named].is_distance:
        raise InputError(
            f"{stored.name} was embedded for the cosine, so its rows have lost their lengths. "
            f"Embed the images again with --metric={named}, or leave that flag out here."
        )
    if stored.metric != DOT.name:
        return METRICS[named or stored.metric or "cosine"]
    if named:
        raise InputError(f"--metric does not apply to {stored.name}, which holds a remedy's vectors.")
    return DOT


def look_up(stored: Embeddings, paths: Sequence[str]) -> list[np.ndarray]:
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
    splits: np.ndarray | None
    model: Embedder | None = None

    @classmethod
    def of(cls, system: System, index: Index, model: Embedder | None = None) -> "Matched":
        stored = read_embeddings(system.source, system.name, system.flags.get("array"))
        if model is not None:
            model.require_its_input(stored)
            return cls.through(model, stored, index, "pairs" in system.flags)
        rows, notes = match_rows(stored, index, "pairs" in system.flags)
        if not (system.flags["metric"] or stored.metric):
            notes += filter(None, [uneven_lengths(stored.vectors)])
        return cls(
            stored, rows, metric_of(stored, system.flags["metric"]), notes, _splits(stored, rows, index)
        )

    @classmethod
    def through(
        cls, model: Embedder, stored: Embeddings, index: Index, names_matter: bool = False
    ) -> "Matched":
        rows, notes = match_rows(stored, index, names_matter)
        splits = own_splits(index, model.trained_on)
        return cls(
            stored,
            rows,
            model.metric,
            notes,
            _splits(stored, rows, index) if splits is None else splits,
            model,
        )

    def embed(self, part: Index) -> np.ndarray:
        return self.metric.prepare(self.unscaled(part)) if self.model is None else self.unscaled(part)

    def pool(self, templates: Templates, part: Index) -> np.ndarray:
        """For a `part` of the templates' index. Both it and their images are `numbered`."""
        return templates.pool(
            part.column(Index.ROW), lambda rows: self.unscaled(templates.images.take(rows)), self.metric
        )

    def unscaled(self, part: Index) -> np.ndarray:
        vectors = self.stored.vectors[self.rows[part.column(Index.ROW)]]
        return (
            vectors
            if self.model is None
            else self.model.of_embeddings(vectors, self.model.needed_groups(part))
        )


def _splits(stored: Embeddings, rows: np.ndarray, index: Index) -> np.ndarray | None:
    """How the model that made the embeddings divided these images, if it did."""
    splits = own_splits(index, stored.trained_on)
    return stored.splits[rows] if splits is None and stored.splits is not None else splits
