"""Where a model's rows for a data set come from: its photographs, or saved vectors."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tffair import storage
from tffair.audit.inputs import provenance
from tffair.audit.inputs.templates import Templates
from tffair.data.index import Index
from tffair.data.readers.labels.grouping import regroup
from tffair.data.readers.vectors.row_matching import Matches
from tffair.data.report_schema import ModelFacts
from tffair.data.vectors import Vectors
from tffair.errors import InputError
from tffair.images.decoding import UnreadableError
from tffair.images.faces import Change, DegradedFace, FaceReader
from tffair.inference.face_model import Embedded, FaceModel
from tffair.matching.metrics import COSINE, Metric, metric_of_vectors, uneven_lengths


class Source:
    """Gives the `model`'s rows for any part of one data set. The set is `numbered`, unless it has images."""

    model: FaceModel

    def reasons(self, part: Index) -> np.ndarray:
        """For each image, why it has no row, or ""."""
        raise NotImplementedError

    def rows(self, part: Index) -> np.ndarray:
        """For images that all have one. They keep the lengths that the model gave them."""
        raise NotImplementedError

    def prepared(self, part: Index) -> np.ndarray:
        return self.model.metric.prepare(self.rows(part))

    def notes(self) -> list[str]:
        """On what it has given so far."""
        raise NotImplementedError

    def digest(self) -> str | None:
        """What identifies the system."""
        return self.model.sha256

    def runtime(self) -> str | None:
        """What ran the encoder, and in which precision, if that is known."""
        return None

    def varied(self, change: Change | None = None, tells_groups: bool = False) -> "Source | None":
        """The same, with a `change` to each face, or telling the model the groups. It needs pixels."""
        return None


def groups_for(model: FaceModel, part: Index) -> list[str] | None:
    """The images' groups, if the model is told them."""
    if not model.needed_groups:
        return None
    group_by = model.metadata["trained_on"]["group_by"]
    has_its_groups = set(part.names("group")) & set(model.needed_groups)
    if not has_its_groups:
        with contextlib.suppress(InputError):  # Without those columns, the groups are unknown.
            part = regroup(part, group_by)
    return part.column("group").tolist()


class Photographs(Source):
    """Each is embedded once."""

    def __init__(
        self, model: FaceModel, reader: FaceReader, change: Change | None = None, tells_groups: bool = False
    ) -> None:
        self.model = model
        self._reader = reader
        self._change = change
        self._tells_groups = tells_groups
        self._found: dict[tuple[str, str], np.ndarray | str] = {}  # A row or a reason, by file and group.

    def _look_up(self, part: Index) -> list[np.ndarray | str]:
        groups = groups_for(self.model, part)
        if self._tells_groups:
            groups = [group if group in self.model.optional_groups else "" for group in part.column("group")]
        keys = list(zip(part.files(), groups or [""] * len(part), strict=True))
        missing = [key for key in dict.fromkeys(keys) if key not in self._found]
        if missing:
            files = [file for file, _ in missing]
            told = None if groups is None else [group for _, group in missing]
            try:
                embedded = self.model.embed(files, self._reader, told, self._change)
            except UnreadableError as error:
                raise InputError(f"{error} Replace or remove it, or add --skip_unreadable.") from None
            rows = iter(embedded.rows)
            for key, reason in zip(missing, embedded.reasons, strict=True):
                self._found[key] = reason or next(rows)
        return [self._found[key] for key in keys]

    def reasons(self, part: Index) -> np.ndarray:
        return np.array([each if isinstance(each, str) else "" for each in self._look_up(part)], object)

    def rows(self, part: Index) -> np.ndarray:
        return np.array(self._look_up(part))

    def notes(self) -> list[str]:
        rows = [each for each in self._found.values() if not isinstance(each, str)]
        if self.model.knows_metric or not rows:
            return self._reader.notes
        return [*self._reader.notes, *uneven_lengths(np.array(rows[:10_000]))]  # Enough to judge by.

    def runtime(self) -> str | None:
        return self.model.encoder.runtime

    def pixels(self, files: Sequence[str]) -> list[np.ndarray]:
        """The aligned faces of those that can be used."""
        return [face for batch in copy.copy(self._reader).batches(files) for face in batch.pixels]

    def through(self, model: FaceModel) -> "Photographs":
        """The same faces, for another `model`."""
        return Photographs(model, copy.copy(self._reader))

    def degraded(self, copies: Sequence[DegradedFace]) -> Embedded:
        """They are read in the order of their files, so that each face is found only once."""
        order = np.argsort([each.path for each in copies], kind="stable")
        reader = copy.copy(self._reader)  # Its notes have counted these files.
        rows, reasons = self.model.embed([copies[place] for place in order], reader)
        return Embedded(rows[order[reasons == ""].argsort()], reasons[order.argsort()])

    def varied(self, change: Change | None = None, tells_groups: bool = False) -> Source:
        return Photographs(self.model, self._reader, change, tells_groups)


@dataclasses.dataclass(eq=False)
class Saved(Source):
    """Vectors that are the `model`'s rows as they are. `file` is the one that holds them."""

    model: FaceModel
    stored: Vectors
    matches: Matches
    file: Path | None = None

    def reasons(self, part: Index) -> np.ndarray:
        return self.matches.reasons[part.column(Index.ROW)]

    def rows(self, part: Index) -> np.ndarray:
        return self.stored.rows[self.matches.rows[part.column(Index.ROW)]]

    def notes(self) -> list[str]:
        return [*self.matches.notes, *([] if self.model.knows_metric else uneven_lengths(self.stored.rows))]

    def digest(self) -> str | None:
        if self.file is None or not self.file.is_file():
            return provenance.of_arrays(self.stored.rows)
        return storage.digest([self.file])


def model_of(stored: Vectors, named: Metric | None) -> FaceModel:
    """Stands for the unknown one that made them."""
    facts = ModelFacts(kind="embeddings", dimensions=stored.rows.shape[1])
    metric = metric_of_vectors(stored, named)
    return FaceModel(stored.name, metric, facts, knows_metric=named is not None or metric is not COSINE)


@dataclasses.dataclass(eq=False)
class Remedied(Source):
    """The rows of the source `encoders`, after they have passed through the `model`."""

    model: FaceModel
    encoders: Source
    groups_of: Callable[[FaceModel, Index], Sequence[str] | None] = groups_for

    def reasons(self, part: Index) -> np.ndarray:
        return self.encoders.reasons(part)

    def rows(self, part: Index) -> np.ndarray:
        return self.model.of_vectors(self.encoders.rows(part), self.groups_of(self.model, part))

    def notes(self) -> list[str]:
        return self.encoders.notes()

    def runtime(self) -> str | None:
        return self.encoders.runtime()


class Pooled(Source):
    """It takes parts of the templates' index, which is `numbered`. A template needs one usable image."""

    def __init__(self, images: Source, templates: Templates) -> None:
        self.model = images.model
        self._images = images
        self._templates = templates

    def _images_of(self, part: Index) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the images in use, and their templates' places in `part`."""
        entries = self._templates.weights[part.column(Index.ROW)].tocoo()
        return entries.col, entries.row

    def _labelled_images(self, part: Index) -> Index:
        """All the images. Those of this `part` take their template's group, which may have been made anew."""
        images = self._templates.images
        rows, places = self._images_of(part)
        groups = images.column("group").copy()
        groups[rows] = part.column("group")[places]
        return images.assign(group=groups)

    def _usable(self, part: Index) -> tuple[Templates, np.ndarray]:
        """The templates without their refused images, and each image's reason."""
        rows = np.unique(self._images_of(part)[0])
        reasons = np.full(len(self._templates.images), "", object)
        reasons[rows] = self._images.reasons(self._labelled_images(part).take(rows))
        refused = reasons != ""
        return (self._templates.without(refused) if refused.any() else self._templates), reasons

    def reasons(self, part: Index) -> np.ndarray:
        usable, reasons = self._usable(part)
        rows = part.column(Index.ROW)
        is_empty = np.diff(usable.weights.indptr)[rows] == 0
        return np.where(is_empty, reasons[self._templates.first_images()[rows]], "")

    def rows(self, part: Index) -> np.ndarray:
        images = self._labelled_images(part)
        return self._usable(part)[0].pool(
            part.column(Index.ROW), lambda rows: self._images.rows(images.take(rows)), self.model.metric
        )

    def notes(self) -> list[str]:
        return self._images.notes()

    def digest(self) -> str | None:
        return self._images.digest()

    def runtime(self) -> str | None:
        return self._images.runtime()

    def varied(self, change: Change | None = None, tells_groups: bool = False) -> Source | None:
        images = self._images.varied(change, tells_groups)
        return None if images is None else Pooled(images, self._templates)
