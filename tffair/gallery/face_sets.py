"""Reads the faces of a gallery, its probes or its impostors, from images or from stored vectors."""

import dataclasses
import os
from collections.abc import Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Photographs, Pooled, Remedied, Saved, Source, groups_for, model_of
from tffair.audit.inputs.templates import Templates, TemplateSettings
from tffair.audit.statistics.classes import Classes, people_of
from tffair.data.index import Index
from tffair.data.readers.image_sets.file_names import people_in_names
from tffair.data.readers.labels.grouping import regroup, without_markers
from tffair.data.readers.labels.identities import (
    KEY,
    RivalColumnsError,
    UnknownPeopleError,
    placeholders,
    without_placeholders,
)
from tffair.data.readers.sources import ReadSettings, index_of_vectors, load_index
from tffair.data.readers.vectors.embeddings import holds_vectors, read_embeddings
from tffair.data.readers.vectors.row_matching import match_rows, numbered, refuse_other_order
from tffair.data.readers.vectors.vector_tables import has_vectors
from tffair.data.spelling import spelled_alike
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.data.vectors import Origin, Vectors, require_same_origin
from tffair.errors import InputError
from tffair.gallery.stores.base import Store
from tffair.images.faces import FaceSettings
from tffair.images.given import Channels, is_in_memory
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.face_model import FaceModel
from tffair.inference.given_faces import GivenFaces
from tffair.inference.settings import ArraySettings
from tffair.matching.metrics import DOT, Metric, uneven_lengths
from tffair.notes import Note

NAMED_BY_FILES = "named_by_files"
_UNNAMED_FLAGS = ("probes", "strangers")  # Their faces need no names.
_PURPOSES = {"probes": "search for", "data": "enrol", "faces": "enrol", "embeddings": "enrol"}
_NPY_HEADER_BYTES = 128  # What NumPy writes before a plain array.


@dataclasses.dataclass(frozen=True)
class FaceSetSettings(FaceSettings, TemplateSettings, ArraySettings, ReadSettings):
    """The flags on labels describe the gallery, and not the probes or the impostors."""


class FaceSet(NamedTuple):
    """`vectors` are for the `metric`, but need not be prepared. Without `names`, rows go by their numbers.

    `refused` has the `name` and the `reason` of each face that has no vector, by its place among all of them.
    An identity is empty where it is unknown. If there are none at all, `question` says how to give them.
    The names are paths from the folder `root`, if that is known. Entries of a store have their `numbers`.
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
    question: str = ""
    root: Path | None = None
    numbers: np.ndarray | None = None

    def people(self) -> np.ndarray:
        return np.arange(len(self.vectors)) if self.identities is None else people_of(self.identities)

    def classes(self) -> Classes:
        if self.groups is None:
            return Classes(np.full(len(self.vectors), -1), [])
        return Classes.of(pd.Series(self.groups))

    def part(self, rows: slice | np.ndarray) -> "FaceSet":
        """Those vectors and their groups alone."""
        groups = None if self.groups is None else self.groups[rows]
        return FaceSet(self.vectors[rows], self.metric, self.origin, None, [], groups=groups)

    def named(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.names is None else self.names[rows]


def is_stored(source: Any) -> bool:
    """Whether it holds vectors, and not images."""
    if is_in_memory(source):
        return False
    if isinstance(source, str | os.PathLike):
        return holds_vectors(Path(source).expanduser())
    if isinstance(source, pd.DataFrame):
        return source.empty or has_vectors(source)
    are_paths = len(source) and isinstance(source, list | tuple) and isinstance(source[0], str | os.PathLike)
    return not are_paths


class Reading(NamedTuple):
    """How every set of faces in a search is read. `named` is the user's metric.

    A store keeps the encoder's own vectors, so its faces are read `before_remedy`.
    """

    model: FaceModel | None
    named: Metric | None
    settings: FaceSetSettings
    before_remedy: bool
    channels: Channels = "rgb"

    def as_stored_in(self, store: Store) -> "Reading":
        """Bare vectors are taken to have the metric that the store was given."""
        is_told = self.model is not None or self.named is not None
        if is_told or store.about is None or not store.about["knows_metric"]:
            return self
        return self._replace(named=store.metric)

    @property
    def _scorer(self) -> FaceModel | None:
        return self.model.before_remedy if self.before_remedy and self.model is not None else self.model

    def faces(self, flag: str, given: Any, labels: Any = None) -> FaceSet:
        """`flag` is what the user gave them as. `labels` is a manifest for stored vectors."""
        settings = self.settings
        if flag in _UNNAMED_FLAGS:
            settings = dataclasses.replace(settings, labels=None, columns=(), layout=None, missing=())
        if not is_in_memory(given):
            given = _checked(flag, given)
            if flag == "embeddings" or is_stored(given):
                return self._of_vectors(flag, given, labels, settings)
        if labels is not None:
            raise InputError(
                f"--{flag}_labels is for stored vectors. For images, give the manifest as --{flag}."
            )
        if (model := self._scorer) is None:
            raise InputError(f"No vectors were found in --{flag}. If it holds images, --model is needed.")
        if is_in_memory(given):
            return self._in_memory(flag, given, model)
        return _of_files(flag, given, model, settings)

    def _in_memory(self, flag: str, given: Any, scorer: FaceModel) -> FaceSet:
        """They have no paths. As probes, they go by their places."""
        assert self.model is not None
        through = GivenFaces(self.model, self.settings, self.channels)
        if self.before_remedy:
            rows, reasons = through.encoded(through.parsed(given), keeps_batch=True)
        else:
            rows, reasons = through.embedded(through.parsed(given), None, keeps_batch=True)
        places = np.arange(len(reasons))
        refused, notes = _refused(flag, places, reasons)
        faces = FaceSet(
            rows, scorer.metric, scorer.origin, None, [*through.notes, *notes], scorer.knows_metric
        )
        if flag in ("probes", "gallery"):
            return faces._replace(names=places[reasons == ""], refused=refused)
        return faces

    def _of_vectors(self, flag: str, given: Any, labels: Any, settings: FaceSetSettings) -> FaceSet:
        file = given if isinstance(given, Path) else None
        stored = read_embeddings(given, str(file or f"the {flag}"), settings.array)
        if self.before_remedy:
            stored.refuse_remedy()
            if self.model is not None:
                self.model.require_its_encoders(stored)
                self.model.require_like_its_encoders(stored.rows)
        own, remedy = _models_for(stored, self._scorer, self.named)
        origin = stored.origin if remedy is None else remedy.origin

        if labels is None:  # A large gallery stays in its file.
            faces = _as_they_are(flag, stored, file is not None and file.is_dir(), settings)
            has_keys = stored.labels is not None and KEY in stored.labels
            if file is not None and (file.is_dir() or stored.paths is None or has_keys):
                faces = faces._replace(root=file)  # Its rows have names only within it.
            scorer = remedy or own
            groups = None if faces.groups is None or not scorer.needed_groups else list(faces.groups)
            return faces._replace(
                vectors=stored.rows if remedy is None else remedy.of_vectors(stored.rows, groups),
                metric=scorer.metric,
                origin=origin,
                notes=[*([] if own.knows_metric else uneven_lengths(stored.rows)), *faces.notes],
                knows_metric=scorer.knows_metric,
            )
        index = _index(labels, settings, labels_only=True)
        if stored.paths is None and stored.ids is None and flag not in _UNNAMED_FLAGS:
            refuse_other_order(stored.name, index)
        source: Source = Saved(own, stored, match_rows(stored, index, names_matter=True))
        if not index.names("path") and stored.paths is not None:
            index = index.assign(path=stored.paths)
        return _gather(flag, source if remedy is None else Remedied(remedy, source), index, origin, settings)


def _checked(flag: str, given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        given = Path(given).expanduser()
        if not given.exists():
            raise InputError(f"--{flag}={given} does not exist.")
    elif not isinstance(given, Sized):
        raise InputError(f"--{flag} takes images or vectors, and not {type(given).__name__}.")
    if _is_empty(given):
        raise InputError(f"--{flag} is empty, so there is nothing to {_PURPOSES.get(flag, 'search in')}.")
    return given


def _of_files(flag: str, given: Any, model: FaceModel, settings: FaceSetSettings) -> FaceSet:
    index = _index(given, settings, labels_only=False)
    question = f"--{flag} does not say who each face is. Give a manifest with the column identity."
    is_flat_folder = index.in_folder_order and not index.names("identity") and settings.layout is None
    if is_flat_folder and flag not in _UNNAMED_FLAGS and "/" not in index.column("path")[0]:
        try:
            index = _named_by_files(index, settings)
        except UnknownPeopleError as error:
            question = str(error)
    if settings.skip_unreadable:
        index, skipped = readable(index)
        index = dataclasses.replace(index, notes=(*index.notes, *skipped))
    faces = _gather(flag, Photographs(model, model.reader(settings)), index, model.origin, settings)
    return faces._replace(question=question, root=index.root)


def _named_by_files(index: Index, settings: ReadSettings) -> Index:
    people = people_in_names(index.source, index.column("path"), None)
    text = f"Each file's name is taken for its person's, such as {people[0]!r}."
    notes = (*index.notes, Note(NAMED_BY_FILES, text))
    named = dataclasses.replace(index, table=index.table.assign(identity=people), notes=notes)
    return without_placeholders(named, settings.missing, keeps_unknown=True)


def _models_for(
    stored: Vectors, model: FaceModel | None, named: Metric | None
) -> tuple[FaceModel, FaceModel | None]:
    """The model whose rows these vectors are, and the one whose remedy they have yet to pass through."""
    if model is None:
        return model_of(stored, named), None
    has_passed = stored.have_remedy or (stored.origin and stored.origin == model.origin)
    if model.remedy is not None and not has_passed:
        model.require_its_encoders(stored)
        return dataclasses.replace(model_of(stored, None), knows_metric=True), model
    require_same_origin("--model", model.origin, stored.name, stored.origin)
    if stored.metric not in (None, model.metric.name) and named is None:
        raise InputError(
            f"{stored.name} was written for the {stored.metric} metric, but --model is scored by "
            f"{model.metric.name}. Embed it with that model, or say which is meant with --metric."
        )
    return dataclasses.replace(model, metric=DOT if stored.have_remedy else model.metric), None


def _as_they_are(flag: str, stored: Vectors, is_folder: bool, settings: FaceSetSettings) -> FaceSet:
    """The vectors with the labels of their own file, before any model."""
    if settings.labels is not None:
        raise InputError("--labels adds columns to a manifest or to images. Give these vectors a manifest.")
    names = stored.paths if stored.ids is None else stored.ids.numbers
    faces = FaceSet(stored.rows, DOT, stored.origin, names, _without_templates(flag, settings))
    if stored.refused:
        places = len(stored.rows) + np.arange(len(stored.refused))
        refused = pd.DataFrame({"name": stored.refused.keys(), "reason": stored.refused.values()}, places)
        faces = faces._replace(refused=refused)
    if stored.labels is None and stored.paths is None and flag in _UNNAMED_FLAGS:
        return faces
    table = pd.DataFrame() if stored.labels is None else stored.labels
    if "split" in table:  # A search has no use for it, and it may well say gallery or probe.
        stored = dataclasses.replace(stored, labels=table.drop(columns="split"))
    try:
        index = index_of_vectors(stored, settings.renames, settings.layout, is_folder, keeps_unknown=True)
    except UnknownPeopleError as error:
        if isinstance(error, RivalColumnsError) and flag not in _UNNAMED_FLAGS:
            raise
        groups = spelled_alike(stored.name, table["group"]).to_numpy() if "group" in table else None
        if names is None and "id" in table and flag == "gallery":
            names = table["id"].to_numpy()
        return faces._replace(question=str(error), groups=groups, names=names)
    index = without_placeholders(index, settings.missing, keeps_unknown=True)
    index = regroup(without_markers(index, settings.missing) if settings.missing else index, ())
    groups = index.column("group") if index.names("group") else None
    if names is None and flag == "embeddings" and "id" in table and table["id"].is_unique:
        names = table["id"].to_numpy()  # By these, a corrected export replaces what it corrects.
    return faces._replace(identities=_identities(flag, index), groups=groups, names=names)


def _identities(flag: str, index: Index) -> np.ndarray | None:
    """Impostors who are all called Unknown are as many people as they have faces."""
    names = index.table["identity"]
    if flag in _UNNAMED_FLAGS:
        names = names.mask(names.isin(placeholders(names)), "")
    return names.to_numpy() if (names != "").any() else None


def _without_templates(flag: str, settings: TemplateSettings) -> list[str]:
    text = f"--{flag} has no column named template, so its images are not pooled into templates."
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
    refused, on_refused = _refused(flag, index.column("path"), reasons)
    if told := groups_for(source.model, usable):
        usable = usable.assign(group=told)
    return FaceSet(
        source.rows(usable) if len(usable) else np.empty((0, 0), np.float32),
        source.model.metric,
        origin,
        names=usable.column("path") if index.names("path") else None,
        notes=[*notes, *on_refused, *source.notes()],
        knows_metric=source.model.knows_metric,
        identities=_identities(flag, usable),
        groups=usable.column("group") if usable.names("group") else None,
        refused=refused,
    )


def _refused(flag: str, names: np.ndarray, reasons: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
    """The faces that have a reason, and a note on them."""
    refused = pd.DataFrame({"name": names, "reason": reasons})[reasons != ""]
    if refused.empty:
        return refused, []
    if len(refused) == len(reasons) and flag != "probes":
        raise InputError(f"No face of --{flag} can be used: {describe_reasons(reasons)}.")
    first = refused["name"].iloc[0]
    example = first if isinstance(first, str) else f"face {refused.index[0] + 1}"
    text = f"{len(refused):,} of --{flag} cannot be used, such as {example}, and match nobody"
    return refused, [Note("refused_faces", f"{text}: {describe_reasons(reasons)}.")]


def _is_empty(source: Any) -> bool:
    if not isinstance(source, Path):
        return not len(source)
    if source.suffix.lower() == ".npy" and source.stat().st_size <= _NPY_HEADER_BYTES:
        return True
    return source.is_dir() and not any(each.is_file() for each in source.rglob("[!.]*"))


def _index(data: Any, settings: FaceSetSettings, labels_only: bool) -> Index:
    is_folder = isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()
    labels_only = labels_only and not is_folder
    return load_index(data, SyntheticSettings(), labels_only, settings, not labels_only, keeps_unknown=True)
