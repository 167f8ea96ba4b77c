"""The faces that `search` is given: images or stored vectors, pooled into templates if asked."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.data.index import Index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.evaluation.saved import metric_of
from tffair.evaluation.templates import Templates, TemplateSettings
from tffair.images.faces import Aligner, as_crops
from tffair.io.embeddings import Embeddings, Origin, holds_vectors, read_embeddings
from tffair.io.saved_embeddings import match_rows, numbered, require_same_origin
from tffair.io.sources import ReadSettings, load_index
from tffair.matching.metrics import DOT, Metric, uneven_lengths
from tffair.serving.embedder import Embedder


class FaceSet(NamedTuple):
    """`vectors` are for the `metric`, but need not be prepared. Without `names`, rows go by their numbers."""

    vectors: np.ndarray
    metric: Metric
    origin: Origin | None
    names: np.ndarray | None
    notes: list[str]
    knows_metric: bool = True
    identities: np.ndarray | None = None
    groups: np.ndarray | None = None

    def people(self) -> np.ndarray:
        """A number for each row's person. Without identities, every row is another."""
        return np.arange(len(self.vectors)) if self.identities is None else pd.factorize(self.identities)[0]

    def classes(self) -> Classes:
        if self.groups is None:
            return Classes(np.full(len(self.vectors), -1), [])
        return Classes.of(pd.Series(self.groups))

    def named(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.names is None else self.names[rows]


def is_stored(source: Any) -> bool:
    """Whether it holds vectors, and not images."""
    if isinstance(source, str | os.PathLike):
        return holds_vectors(Path(source).expanduser())
    return not (len(source) and _are_paths(source))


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
    if is_stored(source):
        stored = read_embeddings(
            source, str(source) if isinstance(source, Path) else f"the {flag}", flags.get("array")
        )
        found, index = _of_stored(stored, labels, model, flags)
        if index is None:
            found = found._replace(identities=stored.identities)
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
    if index is not None and index.names("identity"):
        found = found._replace(identities=index.column("identity"))
    if index is not None and index.names("group"):
        found = found._replace(groups=index.column("group"))
    return found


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
        raise InputError(f"--{flag} holds images, so --model is needed.")
    from tffair.pipeline.checks import skip_unreadable  # Only images need TensorFlow.

    index, notes = _index(source, flags, labels_only=False), list[str]()
    if flags.get("skip_unreadable"):
        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
    with as_crops(index.files(), Aligner(flags.get("align"))) as files:
        vectors = model.unscaled(files, model.needed_groups(index))
    return FaceSet(vectors, model.metric, model.origin, index.column("path"), notes), index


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
    if model is None:
        named = flags.get("metric")
        knows_metric = bool(named or stored.metric)
        notes += filter(None, [None if knows_metric else uneven_lengths(stored.vectors)])
        metric = metric_of(stored, named)
        return FaceSet(stored.vectors, metric, stored.origin, stored.paths, notes, knows_metric), index
    takes_embeddings = model.metric is DOT or not model.takes_images
    has_passed = stored.metric == DOT.name or (stored.origin is not None and stored.origin == model.origin)
    if takes_embeddings and not has_passed:
        model.require_its_input(stored)
        vectors = model.of_embeddings(stored.vectors, None if index is None else model.needed_groups(index))
        return FaceSet(vectors, model.metric, model.origin, stored.paths, notes), index
    require_same_origin("--model", model.origin, stored.name, stored.origin)
    if stored.metric not in (None, model.metric.name) and not flags.get("metric"):
        raise InputError(
            f"{stored.name} was written for the {stored.metric} metric, but --model is scored by "
            f"{model.metric.name}. Embed it with that model, or say which is meant with --metric."
        )
    metric = DOT if stored.metric == DOT.name else model.metric
    return FaceSet(stored.vectors, metric, stored.origin, stored.paths, notes), index
