"""The faces that `search` is given: images or stored vectors, pooled into templates if asked."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.embeddings import Embeddings, read_embeddings
from tffair.data.readers.saved_embeddings import match_rows, numbered
from tffair.data.readers.sources import ReadSettings, load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.evaluation.templates import Templates, TemplateSettings
from tffair.matching.metrics import DOT, METRICS, Metric, uneven_lengths
from tffair.serving.embedder import Embedder

_STORED = (".npz", ".npy")


class FaceSet(NamedTuple):
    """`vectors` are for the `metric`, but need not be prepared. Without `names`, rows go by their numbers."""

    vectors: np.ndarray
    metric: Metric
    names: np.ndarray | None
    identities: np.ndarray | None
    notes: list[str]


def open_face_set(
    flag: str, source: Any, labels: Any, model: Embedder | None, flags: Mapping[str, Any]
) -> FaceSet:
    """`labels` is a manifest for stored vectors."""
    source = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"--{flag}={source} does not exist.")
    if _is_empty(source):
        raise InputError(
            f"--{flag} is empty, so there is nothing to search {'for' if flag == 'probes' else 'in'}."
        )
    is_stored = source.suffix.lower() in _STORED if isinstance(source, Path) else not _are_paths(source)
    if is_stored:
        stored = read_embeddings(
            source, str(source) if isinstance(source, Path) else f"the {flag}", flags.get("array")
        )
        found, index = _of_stored(stored, labels, model, flags)
    elif labels is not None:
        raise InputError(f"--{flag}_labels is for stored vectors. For images, give the manifest as --{flag}.")
    else:
        found, index = _of_images(flag, source, model, flags)
    settings = TemplateSettings.from_flags(flags)
    if index is not None and settings.templates and "template" in index.table:
        templates = Templates.of(index, settings.quality)
        pooled = templates.pool(np.arange(len(templates.index)), found.vectors.__getitem__, found.metric)
        found, index = found._replace(vectors=pooled, names=templates.index.column("path")), templates.index
    elif settings.templates:
        found.notes.append(f"--{flag} has no column named template, so each of its images stands alone.")
    return (
        found._replace(identities=index.column("identity"))
        if index is not None and index.names("identity")
        else found
    )


def _are_paths(source: Any) -> bool:
    return isinstance(source, pd.DataFrame) or (
        isinstance(source, list | tuple) and isinstance(source[0], str | os.PathLike)
    )


def _is_empty(source: Any) -> bool:
    if not isinstance(source, Path):
        return not len(source)
    if source.suffix.lower() == ".npy" and source.stat().st_size <= 128:  # The size of a header.
        return True
    return source.is_dir() and not any(each.is_file() for each in source.rglob("[!.]*"))


def _index(data: Any, flags: Mapping[str, Any], labels_only: bool) -> Index:
    reading = ReadSettings(skip_unreadable=bool(flags.get("skip_unreadable")))
    if labels_only and not (isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()):
        return load_index(data, SyntheticSettings(), labels_only=True, reading=reading)
    return load_index(data, SyntheticSettings(), reading=reading, anonymous=True)


def _of_images(
    flag: str, source: Any, model: Embedder | None, flags: Mapping[str, Any]
) -> tuple[FaceSet, Index]:
    if model is None:
        raise InputError(
            f"--{flag} holds images, so --model is needed. Stored vectors are an .npz or an .npy."
        )
    from tffair.data.pipeline.checks import alignment_notes, skip_unreadable  # Only images need TensorFlow.

    index, notes = _index(source, flags, labels_only=False), list[str]()
    if flags.get("skip_unreadable"):
        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
    vectors = model.unscaled(index.files(), model.needed_groups(index))
    return FaceSet(vectors, model.metric, index.column("path"), None, notes + alignment_notes(index)), index


def _of_stored(
    stored: Embeddings, labels: Any, model: Embedder | None, flags: Mapping[str, Any]
) -> tuple[FaceSet, Index | None]:
    index, notes = None, list[str]()
    if labels is not None:
        index = numbered(_index(labels, flags, labels_only=True))
        rows, notes = match_rows(stored, index, names_matter=True)
        paths = index.column("path") if index.names("path") else stored.paths
        vectors = (
            stored.vectors if np.array_equal(rows, np.arange(len(stored.vectors))) else stored.vectors[rows]
        )
        stored = dataclasses.replace(stored, vectors=vectors, paths=paths)
    if stored.metric == DOT.name:
        return FaceSet(stored.vectors, DOT, stored.paths, None, notes), index
    if model is not None and (model.metric is DOT or not model.takes_images):
        vectors = model.of_embeddings(stored.vectors, None if index is None else model.needed_groups(index))
        return FaceSet(vectors, model.metric, stored.paths, None, notes), index
    named = stored.metric or flags.get("metric") or (model and model.metric.name)
    notes += filter(None, [None if named else uneven_lengths(stored.vectors)])
    return FaceSet(stored.vectors, METRICS[named or "cosine"], stored.paths, None, notes), index
