"""The evaluators of systems that embed a data set's images: models, and their saved embeddings."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tffair.audit.report import ScoredSet, audit, check
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.readers.embeddings import SUFFIXES, Embeddings, read_embeddings
from tffair.data.readers.folders import find_images
from tffair.data.readers.sources import ReadSettings, SourceSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.evaluation import splits
from tffair.evaluation.evaluator import Audited, Evaluator
from tffair.evaluation.measure import RobustnessSettings, assemble, measure, robustness
from tffair.evaluation.systems import name_systems
from tffair.matching.metrics import unit_rows
from tffair.serving.settings import ForeignSettings, FusionSettings

PEOPLE = (SourceSettings, ReadSettings, splits.EvaluationSplitSettings, SyntheticSettings)


class _ImageEvaluator(Evaluator):
    ALSO = ("distractors",)

    def check(self, protocol: Protocol) -> None:
        check(protocol, self.settings)
        self.check_gate(protocol.rated)

    def open_distractors(self, protocol: Protocol) -> Sequence[np.ndarray | Path | None]:
        """For each system: its distractors' embeddings, or the folder of their images."""
        if self.distractors is None:
            return [None] * len(self.systems)
        if protocol.people is None or len(protocol.people) == protocol.people.counts()["people"]:
            raise InputError("--distractors needs --data, with two images of some scored person.")
        given = name_systems(self.distractors, "distractors")
        paths = [each.source for each in given if isinstance(each.source, Path)]
        if len(given) == 1 and paths and paths[0].is_dir():
            return paths * len(self.systems)
        if len(given) != len(self.systems) or any(path.suffix.lower() not in SUFFIXES for path in paths):
            raise InputError(
                "--distractors must be one folder of images, or an .npz or .npy file for each model."
            )
        return [read_embeddings(each.source, each.name).vectors for each in given]


class ModelEvaluator(_ImageEvaluator):
    """The first model settles who is scored."""

    KIND = "model"
    SETTINGS = (*PEOPLE, FusionSettings, ForeignSettings, RobustnessSettings, PluginSettings)

    def audit_each(self) -> Iterator[Audited]:
        from tffair.evaluation.models import open_model, seen_by_name  # Only models need TensorFlow.

        if self.data is None and "pairs" not in self.flags:
            raise InputError("There is nothing to score. Give --data, --pairs or both.")
        models = [open_model(system.source, self.flags) for system in self.systems]
        trained_on = models[0].trained_on
        index = None if self.data is None else splits.open_data(self.data, self.flags, trained_on)
        own_splits = functools.cache(lambda model: splits.own_splits(index, model.trained_on))
        protocol = splits.find_protocol(index, self.flags, own_splits(models[0]), trained_on)
        self.check(protocol)
        for system, model, crowd in zip(self.systems, models, self.open_distractors(protocol), strict=True):
            seen = seen_by_name(system.source, model, protocol)
            if own_splits(model) is not None or not seen:
                seen = splits.seen_in_training(index, protocol, own_splits(model))
            if isinstance(crowd, Path):
                crowd = model.embed([str(crowd / image) for image in find_images(crowd)])
            notes = [*(index.notes if index else ()), *protocol.notes, *seen]
            scored, report = measure(model, protocol, self.settings, notes, crowd)
            threshold = report["operating_points"][0]["threshold"]
            if section := robustness(
                model, protocol, scored, threshold, RobustnessSettings.from_flags(self.flags)
            ):
                report["robustness"] = section
            yield Audited(scored, report)


@dataclasses.dataclass(frozen=True, eq=False)
class _Matched:
    """Saved embeddings, with the row that each image of the data has in them."""

    stored: Embeddings
    rows: np.ndarray

    @property
    def splits(self) -> np.ndarray | None:
        return None if self.stored.splits is None else self.stored.splits[self.rows]

    def embed(self, part: Index) -> np.ndarray:
        return unit_rows(
            self.stored.vectors[self.rows[part.column(Index.ROW)]].astype(np.float32, copy=False)
        )


class EmbeddingsEvaluator(_ImageEvaluator):
    KIND = "embeddings"
    SETTINGS = PEOPLE
    BUT = ("pair_images", "skip_unreadable")

    def audit_each(self) -> Iterator[Audited]:
        if self.data is None:
            raise InputError("--embeddings needs --data, which says who each image shows.")
        index = splits.open_data(self.data, self.flags, None, labels_only=True)
        stored = [read_embeddings(system.source, system.name) for system in self.systems]
        matched = [_Matched(each, each.rows_for(index)) for each in stored]
        numbered = dataclasses.replace(index, table=index.table.assign(**{Index.ROW: np.arange(len(index))}))
        protocol = splits.find_protocol(numbered, self.flags, matched[0].splits)
        if not protocol.rated.identified:
            raise InputError("A pack's images are not in --data, so it needs --model, not --embeddings.")
        self.check(protocol)
        for each, crowd in zip(matched, self.open_distractors(protocol), strict=True):
            if isinstance(crowd, Path):
                raise InputError(
                    "With --embeddings, --distractors must be embeddings too: an .npz or .npy file."
                )
            notes = [*index.notes, *splits.seen_in_training(index, protocol, each.splits)]
            count, dimensions = each.stored.vectors.shape
            if spare := count - len(each.rows):
                notes.append(
                    f"{spare} embeddings of {each.stored.name} match no image of {index.source}, "
                    "and are left out."
                )
            scored = ScoredSet.of(protocol, each.embed)
            found = audit(scored, self.settings, crowd)
            yield Audited(
                scored,
                assemble({"kind": "embeddings", "dimensions": dimensions}, protocol.describe(), found, notes),
            )
