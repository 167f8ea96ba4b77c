"""Vectors as a file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair import formats, outputs
from tffair.data.readers import archives, vector_containers, vector_tables
from tffair.data.readers.archives import LABEL_NAMES, Archive
from tffair.data.readers.vector_tables import PATH_NAMES, VECTOR_NAMES, Rows
from tffair.data.vectors import REMEDY_METRIC, Origin, Vectors
from tffair.errors import InputError


def read_embeddings(
    source: Path | Any, name: str, array: str | None = None, keeps_failures: bool = False
) -> Vectors:
    """Reads a file or a folder of vectors, or their like in memory. `array` picks among several.

    An .npy is mapped, not loaded.
    """
    found = _read_other_than_arrays(source, name, array)
    if found is not None:
        return Vectors(
            name,
            found.vectors,
            found.paths,
            labels=found.labels,
            ids=found.ids,
            keeps_failures=keeps_failures,
        )
    with archives.reading(name):
        stored = np.load(source, mmap_mode="r") if isinstance(source, Path) else source
        if not hasattr(stored, "keys"):
            return Vectors(name, np.atleast_2d(stored), keeps_failures=keeps_failures)
        return _of_archive(Archive(stored), name, array, keeps_failures)


def holds_vectors(path: Path) -> bool:
    """Whether it has vectors, and not images or a list of them."""
    if path.suffix.lower() in archives.SUFFIXES or vector_containers.reader_for(path) is not None:
        return True
    return path.is_file() and vector_tables.holds_vectors(path)


def _read_other_than_arrays(source: Any, name: str, array: str | None) -> Rows | None:
    if isinstance(source, pd.DataFrame):
        return vector_tables.of_table(source, name, array)
    if not isinstance(source, Path) or source.suffix.lower() in archives.SUFFIXES:
        return None
    read = vector_containers.reader_for(source)
    if read is not None:
        return read(source, array)
    return vector_tables.of_table(vector_tables.read(source), name, array)


def _of_archive(archive: Archive, name: str, array: str | None, keeps_failures: bool) -> Vectors:
    if "format" in archive:
        formats.EMBEDDINGS.check(archive["format"].tolist(), Path(name))
    metric = str(archive["metric"]) if "metric" in archive else None
    if metric == REMEDY_METRIC:
        if array:
            raise InputError(
                f"{name} holds a remedy's vectors, which are scored together. Leave --array out."
            )
        rows = np.hstack([archive["probe"], archive["gallery"]])
    else:
        rows = _matrix(archive, name, array)
    labels = _labels(archive, len(rows)) if rows.ndim and archive.first_of(LABEL_NAMES) else None
    origin = None
    if "model_digest" in archive:
        stage = str(archive["stage"]) if "stage" in archive else "encoder"  # A server's vectors are those.
        origin = Origin(str(archive["model_digest"].item()), stage)
    refused = {}
    if "refused" in archive:
        refused = dict(zip(archive["refused"].tolist(), archive["reason"].tolist(), strict=True))
    return Vectors(
        name,
        rows,
        paths=archive.text(archive.first_of(PATH_NAMES)),
        # Beside identities, the splits are the user's labels. `embed` writes those of the model's own run.
        splits=archive.text("split") if labels is None else None,
        metric=metric,
        origin=origin,
        trained_on=json.loads(str(archive["trained_on"])) if "trained_on" in archive else None,
        labels=labels,
        refused=refused,
        keeps_failures=keeps_failures,
    )


def _labels(archive: Archive, rows: int) -> pd.DataFrame | None:
    """Its arrays with an entry for each row, under the names that a table would have."""
    arrays = archive.columns(rows)
    columns: dict[str, pd.Series] = {}
    for name in [*(each for each in LABEL_NAMES if each in arrays), *arrays]:
        column = archives.COLUMN_NAMES.get(name, name)
        if column not in columns:
            columns[column] = vector_tables.as_labels(pd.Series(arrays[name]))
    return pd.DataFrame(columns) if columns else None


def _matrix(archive: Archive, name: str, array: str | None) -> np.ndarray:
    found = [archive[key] for key in ([array.lower()] if array else VECTOR_NAMES) if key in archive]
    if not found and not array:
        found = [each for each in archive.values() if each.ndim == 2 and each.dtype.kind == "f"]
    if len(found) != 1:
        advice = (
            "Name the one with the embeddings with --array."
            if found or array
            else "None is a matrix of floats."
        )
        raise InputError(f"{name} has the arrays {', '.join(archive)}. {advice}")
    return found[0]


def write_embeddings(file: Path, arrays: Mapping[str, np.ndarray], synthetic: bool) -> None:
    """Gives the file the oldest format that can hold it, so that older releases read what they can."""
    with outputs.written(file) as partial, partial.open("wb") as opened:
        np.savez(opened, format=1 + ("metric" in arrays) + ("probe" in arrays), synthetic=synthetic, **arrays)
