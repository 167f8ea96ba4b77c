"""Audits models, or saved vectors, on the same labelled faces. The first system settles who is scored."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from tffair.audit.audit_model import Audited, at, audit_model, require_comparable, require_groups
from tffair.audit.inputs import splits
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.opening import SavedFile, photographs_of, read_saved, saved_rows_of, splits_of
from tffair.audit.inputs.sources import Pooled, Remedied, Saved, Source
from tffair.audit.inputs.splits import DataSettings
from tffair.audit.inputs.systems import name_systems
from tffair.audit.inputs.templates import Templates
from tffair.audit.report.assembling import check
from tffair.audit.robustness import RobustnessSettings, add_robustness
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.readers.image_sets.folders import find_images
from tffair.data.readers.vectors.embeddings import holds_vectors
from tffair.data.readers.vectors.row_matching import labels_for, numbered
from tffair.data.vectors import require_same_origin
from tffair.errors import InputError
from tffair.images.crops_or_photographs import settle_for_set
from tffair.images.faces import FaceSettings
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import Metric
from tffair.notes import Note


class Subject(NamedTuple):
    """A system under audit: a model, saved vectors, or both. `named_metric` is the user's."""

    model: FaceModel | None
    saved: SavedFile | None
    named_metric: Metric | None
    audit: AuditSettings


@dataclasses.dataclass(frozen=True)
class FaceAudit:
    """What the systems share. `is_weight_given` says whether the user chose how pairs are weighed."""

    data: Any
    distractors: Any
    reading: DataSettings
    faces: FaceSettings
    robustness: RobustnessSettings
    limits: GateSettings
    is_weight_given: bool

    def audit_each(self, subjects: Sequence[Subject]) -> Iterator[Audited]:
        """Every input is checked before the first is scored."""
        first = subjects[0]
        index = self._open_data(first)
        by_name = self.reading.pairs is not None  # A pair list finds its images by their names.
        saved_sources = [
            None if saved is None or index is None else saved_rows_of(model, saved, index, named, by_name)
            for model, saved, named, _ in subjects
        ]
        divisions = [
            splits_of(index, subject.model, source)
            for subject, source in zip(subjects, saved_sources, strict=True)
        ]
        protocol, templates, notes = self._find_protocol(first, index, divisions[0])

        images = templates.images if templates else protocol.rated
        sources = [
            source or photographs_of(cast(FaceModel, subject.model), images, self.faces)
            for subject, source in zip(subjects, saved_sources, strict=True)
        ]
        metrics = [source.model.metric for source in sources]
        require_comparable([subject.audit for subject in subjects], metrics)
        for subject, metric in zip(subjects, metrics, strict=True):
            check(protocol, subject.audit, metric)
        require_groups(self.limits, protocol.rated, first.audit)
        distractors = self._open_distractors(protocol, len(subjects))

        scored_sources = [Pooled(source, templates) if templates else source for source in sources]
        files: Sequence[str] = []
        if not first.saved:
            files = templates.images.files() if templates else protocol.files()
        trial = AuditSet.of(protocol, scored_sources, index, notes, files)
        for number, (subject, source) in enumerate(zip(subjects, scored_sources, strict=True)):
            model = source.model
            settings = subject.audit
            # One of our models alone is audited at the thresholds that it serves, and a remedy by people.
            is_as_served = len(subjects) == 1 and templates is None
            if is_as_served and model.stage == "remedy" and subject.model and not self.is_weight_given:
                settings = dataclasses.replace(settings, weight="people")
            served = model.thresholds if is_as_served and not (settings.fmr or settings.threshold) else ()
            seen = splits.seen_before(model, index, protocol, divisions[number])
            found_earlier = _of_its_own_report(model) if served else []
            rows = self._distractor_rows(distractors[number], sources[number])
            audited = audit_model(source, trial, settings, at(served), [*seen, *found_earlier], rows)
            add_robustness(audited, source, trial.protocol, self.robustness)
            yield audited

    def check_data(self, audit: AuditSettings) -> Protocol:
        """Raises what an audit of a model that has not seen the data would, and returns who is scored."""
        subject = Subject(None, None, None, audit)
        protocol, _, _ = self._find_protocol(subject, self._open_data(subject), None)
        check(protocol, audit)
        require_groups(self.limits, protocol.rated, audit)
        self._open_distractors(protocol, 1)
        return protocol

    def _open_data(self, first: Subject) -> Index | None:
        trained_on = None if first.model is None else first.model.trained_on
        if first.saved is not None:
            labels = labels_for(first.saved.source, self.data)
            return splits.open_data(labels, self.reading, trained_on, labels_only=True)
        if self.data is None and self.reading.pairs is None:
            raise InputError("There is nothing to score. Give --data, --pairs or both.")
        return None if self.data is None else splits.open_data(self.data, self.reading, trained_on)

    def _find_protocol(
        self, first: Subject, index: Index | None, division: np.ndarray | None
    ) -> tuple[Protocol, Templates | None, list[str]]:
        """It is of templates, if they are asked for. `division` has each image's split in the model's run."""
        if index is None and self.reading.templates:
            raise InputError("--templates needs --data, with a column named template.")
        notes = splits.data_notes(index, self.reading, first.audit.attributes)
        scored = index
        templates = None
        if index is not None and self.reading.apply_to(index):
            images = numbered(index)
            if self.reading.skip_unreadable:
                images, skipped = readable(images)
                notes += skipped
            templates = Templates.of(images, self.reading.quality)
            scored = templates.index
            if division is not None:
                division = division[images.column(Index.ROW)[templates.first_images()]]
        if scored is not None and (templates or first.saved):
            scored = numbered(scored)
        trained_on = first.model.trained_on if first.model else None
        if not trained_on and first.saved:
            trained_on = first.saved.vectors.trained_on
        protocol = splits.find_protocol(scored, self.reading, division, trained_on)
        if first.saved and not protocol.rated.identified:
            raise InputError("A pack's images are not in --data, so it needs --model, not --embeddings.")
        if protocol.pairs is not None and protocol.pairs.is_outside:
            notes += protocol.pairs.images.notes
        return protocol, templates, [*notes, *protocol.notes]

    def _open_distractors(self, protocol: Protocol, count: int) -> Sequence[SavedFile | Path | None]:
        """For each system: its distractors' embeddings, or the folder of their images."""
        if self.distractors is None:
            return [None] * count
        if protocol.people is None or len(protocol.people) == protocol.people.counts()["people"]:
            raise InputError("--distractors needs --data, with two images of some scored person.")
        given = [each.source for each in name_systems(self.distractors, "distractors")]
        folders = [
            each for each in given if isinstance(each, Path) and each.is_dir() and not holds_vectors(each)
        ]
        if len(given) == len(folders) == 1:
            return folders * count
        if len(given) != count or folders:
            raise InputError(
                "--distractors must be one folder of images, or a file of embeddings for each model."
            )
        return [read_saved(each, None, "distractors") for each in given]

    def _distractor_rows(self, given: SavedFile | Path | None, source: Source) -> np.ndarray | None:
        model = source.model
        if given is None:
            return None
        if isinstance(given, Path):
            if isinstance(source, Saved | Remedied):
                raise InputError("With --embeddings, --distractors must be a file of embeddings too.")
            paths = pd.DataFrame({"path": map(str, find_images(given)), "identity": ""})
            images = Index(paths, given, str(given), "folder")
            reader = settle_for_set(model.reader(self.faces), images)
            unknown = [""] * len(images) if model.needed_groups else None
            embedded = model.embed(images.files(), reader, unknown)
            if not len(embedded.rows):
                raise InputError(f"No face in {given} can be used: {describe_reasons(embedded.reasons)}.")
            return embedded.rows
        stored = given.vectors
        if isinstance(source, Remedied):
            model.require_its_encoders(stored)
            return model.of_vectors(stored.rows, [""] * len(stored.rows))
        if isinstance(source, Saved):
            require_same_origin(source.stored.name, source.stored.origin, stored.name, stored.origin)
        else:
            require_same_origin("--model", model.origin, stored.name, stored.origin)
        return stored.rows


def _of_its_own_report(model: FaceModel) -> list[str]:
    """An audit on other faces may not show these again."""
    notes: list[str] = []
    if model.objections:
        text = f"The run's own report says: Do not deploy it. {' '.join(model.objections)}"
        notes.append(Note("run_not_deployable", text))
    if model.missed_conditions:
        text = (
            "The run's own report found its FMR significantly above the target where both faces share one of "
            f"these conditions: {', '.join(model.missed_conditions)}."
        )
        notes.append(Note("run_misses_conditions", text))
    return notes
