"""Opens what a command is given, a model or its saved vectors or both, together with a data set."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Photographs, Remedied, Saved, Source, model_of
from tffair.audit.inputs.splits import own_splits
from tffair.audit.inputs.systems import name_systems
from tffair.data.image_paths import holder
from tffair.data.index import Index
from tffair.data.readers.labels.columns import clean_paths
from tffair.data.readers.vectors.embeddings import read_embeddings
from tffair.data.readers.vectors.row_matching import Matches, match_rows, numbered
from tffair.data.splits import sample_rows
from tffair.data.vectors import Vectors
from tffair.errors import InputError
from tffair.images.crops_or_photographs import settle_for_set
from tffair.images.faces import FaceSettings
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import Metric, metric_of_vectors, unit_rows

_CHECKED_IMAGES = 8  # A choice: enough to measure the variance between faces, and quick.
# The squared error, as a share of the variance between faces. Another JPEG decoder gives far less.
_MOST_DISAGREEMENT = 0.1


class SavedFile(NamedTuple):
    """`source` is what the user gave for the `vectors`."""

    vectors: Vectors
    source: Any


def read_saved(
    given: Any, array: str | None, flag: str = "embeddings", keeps_failures: bool = False
) -> SavedFile:
    system, *more = name_systems(given, flag)
    if more:
        raise InputError(f"--{flag} takes one file here, not {1 + len(more)}.")
    return SavedFile(read_embeddings(system.source, system.name, array, keeps_failures), system.source)


def look_up(stored: Vectors, paths: Sequence[str]) -> Matches:
    if stored.paths is None:
        raise InputError(f"{stored.name} has no paths, so no image can be looked up in it.")
    return match_rows(stored, Index(clean_paths(pd.Series(paths)).to_frame("path"), Path(), "the pair", ""))


def photographs_of(model: FaceModel, index: Index, faces: FaceSettings) -> Photographs:
    return Photographs(model, settle_for_set(model.reader(faces), index))


def saved_rows_of(
    model: FaceModel | None, saved: SavedFile, index: Index, named: Metric | None, names_matter: bool = False
) -> Source:
    """With a `model`, the vectors must be its encoder's. If it has a remedy, they pass through that."""
    stored = saved.vectors
    matches = match_rows(stored, index, names_matter)
    file = saved.source if isinstance(saved.source, Path) else None
    if model is None:
        return Saved(model_of(stored, named), stored, matches, file)
    model.require_its_encoders(stored)
    if model.remedy is not None:
        encoders = dataclasses.replace(model_of(stored, None), knows_metric=True)
        return Remedied(model, Saved(encoders, stored, matches, file))
    source = Saved(model, stored, matches, file)
    if stored.origin is None or model.origin is None:
        _require_agreement(source, index)
    metric = model.metric.plain
    if metric_of_vectors(stored, metric if model.knows_metric else None) is not metric:
        raise InputError(
            f"{stored.name} was written for the {stored.metric} metric. Add --metric={stored.metric}."
        )
    return source


def _require_agreement(saved: Saved, index: Index) -> None:
    """Vectors that name no model are held to what this one gives for a few of their images."""
    model = saved.model
    name = saved.stored.name
    some = sample_rows(numbered(index), 4 * _CHECKED_IMAGES)
    some = some.take(np.array([os.path.isfile(holder(file)) for file in some.files()]))  # noqa: PTH113
    some = some.take(np.flatnonzero(saved.reasons(some) == "")[:_CHECKED_IMAGES])
    if len(some) > 1:
        photographs = photographs_of(model, some, FaceSettings())
        some = some.take(photographs.reasons(some) == "")
    if len(some) < 2:
        raise InputError(
            f"{name} does not say which model made it. To check that {model.name} did, tffair needs some of "
            f"the images that {index.source} names. Give --data with the images, or leave out --model."
        )
    ours = photographs.rows(some)
    theirs = saved.rows(some).astype(np.float32)
    if not model.metric.keeps_lengths:
        ours, theirs = unit_rows(ours), unit_rows(theirs)
    if ours.shape != theirs.shape or np.mean((ours - theirs) ** 2) > _MOST_DISAGREEMENT * ours.var(0).mean():
        raise InputError(
            f"{model.name} gives other vectors for these images than {name} has. Check its --input_mean, "
            "--input_std, --input_order, --mirror and --metric, or leave out --embeddings."
        )


def splits_of(index: Index | None, model: FaceModel | None, source: Source | None) -> np.ndarray | None:
    """How the run behind the `model`, or behind the saved vectors, divided these images, if it did."""
    splits = None if model is None else own_splits(index, model.trained_on)
    saved = source.encoders if isinstance(source, Remedied) else source
    if splits is None and isinstance(saved, Saved):
        splits = own_splits(index, saved.stored.trained_on)
        if splits is None and saved.stored.splits is not None:
            splits = saved.stored.splits[saved.matches.rows]
    return splits
