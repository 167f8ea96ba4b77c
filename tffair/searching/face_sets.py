"""The faces that `search` is given: images or stored vectors, pooled into templates if asked."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.data.index import Index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.evaluation.sources import Photographs, Pooled, Remedied, Saved, Source, model_of
from tffair.evaluation.templates import Templates, TemplateSettings
from tffair.images.faces import FaceSettings
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.face_model import FaceModel
from tffair.inference.settings import ArraySettings
from tffair.io.embeddings import holds_vectors, read_embeddings
from tffair.io.grouping import regroup
from tffair.io.saved_embeddings import match_rows, numbered
from tffair.io.sources import ReadSettings, load_index
from tffair.matching.metrics import DOT, Metric, uneven_lengths
from tffair.matching.vectors import Origin, Vectors, require_same_origin
from tffair.notes import Note
from tffair.settings import setting


@dataclasses.dataclass(frozen=True)
class FaceSetSettings(FaceSettings, TemplateSettings, ArraySettings):
    skip_unreadable: bool = setting(False, "Skip and count the images that cannot be read.")


class FaceSet(NamedTuple):
    """`vectors` are for the `metric`, but need not be prepared. Without `names`, rows go by their numbers.

    `refused` has the `name` and the `reason` of each face that has no vector, by its place among all of them.
    """

    vectors: np.ndarray
    metric: Metric
    origin: Origin | None
    names: np.ndarray | None
    notes: list[str]
    knows_metric: bool = True
    identities: np.ndarray | None = None
    groups: np.ndarray | None = None
    refused: pd.DataFrame | None = None

    def people(self) -> np.ndarray:
        """A number for each row's person. Without identities, every row is another."""
        return np.arange(len(self.vectors)) if self.identities is None else pd.factorize(self.identities)[0]

    def classes(self) -> Classes:
        if self.groups is None:
            return Classes(np.full(len(self.vectors), -1), [])
        return Classes.of(pd.Series(self.groups))

    def part(self, rows: slice) -> "FaceSet":
        """Those vectors and their groups alone."""
        groups = None if self.groups is None else self.groups[rows]
        return FaceSet(self.vectors[rows], self.metric, self.origin, None, [], groups=groups)

    def named(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.names is None else self.names[rows]


def is_stored(source: Any) -> bool:
    """Whether it holds vectors, and not images."""
    if isinstance(source, str | os.PathLike):
        return holds_vectors(Path(source).expanduser())
    return not (len(source) and _are_paths(source))


def open_face_set(
    flag: str,
    given: Any,
    labels: Any,
    model: FaceModel | None,
    named: Metric | None,
    settings: FaceSetSettings,
    before_remedy: bool = False,
) -> FaceSet:
    """`labels` is a manifest for stored vectors. `named` is the user's metric."""
    whole = model
    if before_remedy and model is not None:
        model = model.before_remedy
    given = Path(given).expanduser() if isinstance(given, str | os.PathLike) else given
    if isinstance(given, Path) and not given.exists():
        raise InputError(f"--{flag}={given} does not exist.")
    if _is_empty(given):
        purpose = {"probes": "search for", "data": "enrol", "embeddings": "enrol"}.get(flag, "search in")
        raise InputError(f"--{flag} is empty, so there is nothing to {purpose}.")
    if is_stored(given):
        stored = read_embeddings(
            given, str(given) if isinstance(given, Path) else f"the {flag}", settings.array
        )
        if before_remedy:
            stored.refuse_remedy()
        if before_remedy and whole is not None:
            whole.require_its_encoders(stored)
            whole.require_like_its_encoders(stored.rows)
        return _of_stored(flag, stored, labels, model, named, settings)
    if labels is not None:
        raise InputError(f"--{flag}_labels is for stored vectors. For images, give the manifest as --{flag}.")
    if model is None:
        raise InputError(f"--{flag} holds images, so --model is needed.")
    index = _index(given, settings, labels_only=False)
    if settings.skip_unreadable:
        index, skipped = readable(index)
        index = dataclasses.replace(index, notes=(*index.notes, *skipped))
    return _gather(flag, Photographs(model, model.reader(settings)), index, model.origin, settings)


def _of_stored(
    flag: str,
    stored: Vectors,
    labels: Any,
    model: FaceModel | None,
    named: Metric | None,
    settings: FaceSetSettings,
) -> FaceSet:
    has_passed = stored.have_remedy or (model is not None and stored.origin and stored.origin == model.origin)
    remedy = model if model is not None and model.remedy is not None and not has_passed else None
    if remedy is not None:
        remedy.require_its_encoders(stored)
        own = dataclasses.replace(model_of(stored, None), knows_metric=True)
    else:
        own = model_of(stored, named) if model is None else _as_its_rows(model, stored, named)
    origin = stored.origin if remedy is None else remedy.origin

    if labels is None:  # A large gallery stays in its file.
        rows = stored.rows if remedy is None else remedy.of_vectors(stored.rows)
        notes = [] if own.knows_metric else uneven_lengths(stored.rows)
        notes += _without_templates(flag, settings)
        refused = None
        if stored.refused:
            places = len(rows) + np.arange(len(stored.refused))
            refused = pd.DataFrame({"name": stored.refused.keys(), "reason": stored.refused.values()}, places)
        scorer = remedy or own
        return FaceSet(
            rows,
            scorer.metric,
            origin,
            stored.paths,
            notes,
            scorer.knows_metric,
            stored.identities,
            None,
            refused,
        )
    index = _index(labels, settings, labels_only=True)
    source: Source = Saved(own, stored, match_rows(stored, index, names_matter=True))
    if not index.names("path") and stored.paths is not None:
        index = dataclasses.replace(index, table=index.table.assign(path=stored.paths))
    return _gather(flag, source if remedy is None else Remedied(remedy, source), index, origin, settings)


def _as_its_rows(model: FaceModel, stored: Vectors, named: Metric | None) -> FaceModel:
    """The model by which vectors are scored, if they are what `model` gives."""
    require_same_origin("--model", model.origin, stored.name, stored.origin)
    if stored.metric not in (None, model.metric.name) and named is None:
        raise InputError(
            f"{stored.name} was written for the {stored.metric} metric, but --model is scored by "
            f"{model.metric.name}. Embed it with that model, or say which is meant with --metric."
        )
    return dataclasses.replace(model, metric=DOT if stored.have_remedy else model.metric)


def _without_templates(flag: str, settings: TemplateSettings) -> list[str]:
    text = f"--{flag} has no column named template, so each of its images stands alone."
    return [Note("no_templates", text)] if settings.templates else []


def _gather(
    flag: str, source: Source, index: Index, origin: Origin | None, settings: TemplateSettings
) -> FaceSet:
    notes = list(index.notes)
    index = regroup(numbered(index), ())
    if settings.templates and "template" in index.table:
        templates = Templates.of(index, settings.quality)
        source = Pooled(source, templates)
        index = numbered(templates.index)
    else:
        notes += _without_templates(flag, settings)
    reasons = source.reasons(index)
    usable = index.take(reasons == "")
    refused = pd.DataFrame({"name": index.column("path"), "reason": reasons})[reasons != ""]
    if len(refused):
        if not len(usable) and flag != "probes":
            raise InputError(f"No face of --{flag} can be used: {describe_reasons(reasons)}.")
        text = (
            f"{len(refused):,} of --{flag} cannot be used, such as {refused['name'].iloc[0]}, and match "
            f"nobody: {describe_reasons(reasons)}."
        )
        notes.append(Note("refused_faces", text))
    return FaceSet(
        source.rows(usable) if len(usable) else np.empty((0, 0), np.float32),
        source.model.metric,
        origin,
        names=usable.column("path") if index.names("path") else None,
        notes=[*notes, *source.notes()],
        knows_metric=source.model.knows_metric,
        identities=usable.column("identity") if usable.names("identity") else None,
        groups=usable.column("group") if usable.names("group") else None,
        refused=refused,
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


def _index(data: Any, settings: FaceSetSettings, labels_only: bool) -> Index:
    reading = ReadSettings(skip_unreadable=settings.skip_unreadable)
    if labels_only and not (isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()):
        return load_index(data, SyntheticSettings(), labels_only=True, reading=reading)
    return load_index(data, SyntheticSettings(), reading=reading, anonymous=True)
