"""The evaluators of systems that embed a data set's images: models, and their saved embeddings."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tffair.audit.report import ScoredSet, audit, check
from tffair.audit.sections import ModelFacts
from tffair.audit.settings import AuditSettings
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.readers.embeddings import Embeddings, read_embeddings
from tffair.data.readers.folders import find_images
from tffair.data.readers.sources import ReadSettings, SourceSettings, label_doubts
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.evaluation import splits
from tffair.evaluation.evaluator import Audited, Evaluator
from tffair.evaluation.folder_order import match_folder
from tffair.evaluation.measure import RobustnessSettings, assemble, measure, robustness
from tffair.evaluation.systems import System, name_systems
from tffair.matching.metrics import Metric, uneven_lengths
from tffair.serving.settings import ForeignSettings, FusionSettings
from tffair.settings import Settings, setting

PEOPLE = (SourceSettings, ReadSettings, splits.EvaluationSplitSettings, SyntheticSettings)


class _ImageEvaluator(Evaluator):
    ALSO = ("distractors",)

    def check(self, protocol: Protocol, metrics: Sequence[Metric]) -> None:
        self.check_thresholds(metrics)
        for system, metric in zip(self.systems, metrics, strict=True):
            check(protocol, AuditSettings.from_flags(system.flags), metric)
        self.check_gate(protocol.rated)

    def data_notes(self, index: Index | None) -> list[str]:
        if index is None:
            return []
        source, reading = SourceSettings.from_flags(self.flags), ReadSettings.from_flags(self.flags)
        return [*index.notes, *label_doubts(index, source, reading, self.flags.get("attributes", ()))]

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
        if len(given) != len(self.systems) or any(path.is_dir() for path in paths):
            raise InputError(
                "--distractors must be one folder of images, or a file of embeddings for each model."
            )
        return [read_embeddings(each.source, each.name).vectors for each in given]


class ModelEvaluator(_ImageEvaluator):
    """The first model settles who is scored."""

    KIND = "model"
    SETTINGS = (*PEOPLE, FusionSettings, ForeignSettings, RobustnessSettings, PluginSettings)
    EACH = (FusionSettings, ForeignSettings)

    def audit_each(self) -> Iterator[Audited]:
        from tffair.data.pipeline.checks import alignment_notes
        from tffair.evaluation.models import open_model, seen_by_name  # Only models need TensorFlow.

        if self.data is None and "pairs" not in self.flags:
            raise InputError("There is nothing to score. Give --data, --pairs or both.")
        models = [open_model(system.source, system.flags) for system in self.systems]
        trained_on = models[0].trained_on
        index = None if self.data is None else splits.open_data(self.data, self.flags, trained_on)
        own_splits = functools.cache(lambda model: splits.own_splits(index, model.trained_on))
        protocol = splits.find_protocol(index, self.flags, own_splits(models[0]), trained_on)
        self.check(protocol, [model.metric for model in models])
        shared = [*self.data_notes(index), *protocol.notes, *alignment_notes(protocol.rated)]
        for system, model, crowd in zip(self.systems, models, self.open_distractors(protocol), strict=True):
            seen = seen_by_name(system.source, model, protocol)
            if own_splits(model) is not None or not seen:
                seen = splits.seen_in_training(index, protocol, own_splits(model))
            if isinstance(crowd, Path):
                crowd = model.embed([str(crowd / image) for image in find_images(crowd)])
            scored, report = measure(
                model, protocol, AuditSettings.from_flags(system.flags), [*shared, *seen], crowd
            )
            threshold = model.metric.shown(report["operating_points"][0]["threshold"])
            if section := robustness(
                model, protocol, scored, threshold, RobustnessSettings.from_flags(self.flags)
            ):
                report["robustness"] = section
            yield Audited(scored, report)


@dataclasses.dataclass(frozen=True)
class ArraySettings(Settings):
    array: str | None = setting(
        None, "The array that holds the embeddings, if an .npz has several that could."
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Matched:
    """Saved embeddings, with the row that each image of the data has in them."""

    stored: Embeddings
    rows: np.ndarray
    metric: Metric
    notes: list[str]

    @classmethod
    def of(cls, system: System, index: Index) -> "_Matched":
        stored = read_embeddings(system.source, system.name, system.flags.get("array"))
        rows, notes = stored.rows_for(index), list[str]()
        if index.in_folder_order and not stored.has_paths_of(index):
            rows, notes = match_folder(stored, index, names_matter="pairs" in system.flags)
        if spare := len(stored.vectors) - len(rows):
            notes.append(
                f"{spare} embeddings of {stored.name} match no image of {index.source}, and are left out."
            )
        if not (system.flags["metric"] or stored.metric):
            notes += filter(None, [uneven_lengths(stored.vectors)])
        return cls(stored, rows, system.metric(stored.metric), notes)

    @property
    def splits(self) -> np.ndarray | None:
        return None if self.stored.splits is None else self.stored.splits[self.rows]

    def embed(self, part: Index) -> np.ndarray:
        return self.metric.prepare(self.stored.vectors[self.rows[part.column(Index.ROW)]])


class EmbeddingsEvaluator(_ImageEvaluator):
    KIND = "embeddings"
    SETTINGS = (*PEOPLE, ArraySettings)
    EACH = (ArraySettings,)
    BUT = ("pair_images", "skip_unreadable")

    def audit_each(self) -> Iterator[Audited]:
        data, first = self.data, self.systems[0].source
        if data is None and isinstance(first, Path) and first.suffix.lower() != ".npy":
            data = first  # It may hold the identities too.
        if data is None:
            raise InputError("--embeddings needs --data, which says who each image shows.")
        index = splits.open_data(data, self.flags, None, labels_only=True)
        matched = [_Matched.of(system, index) for system in self.systems]
        numbered = dataclasses.replace(index, table=index.table.assign(**{Index.ROW: np.arange(len(index))}))
        protocol = splits.find_protocol(numbered, self.flags, matched[0].splits)
        if not protocol.rated.identified:
            raise InputError("A pack's images are not in --data, so it needs --model, not --embeddings.")
        self.check(protocol, [each.metric for each in matched])
        shared = self.data_notes(index)
        for system, each, crowd in zip(self.systems, matched, self.open_distractors(protocol), strict=True):
            if isinstance(crowd, Path):
                raise InputError("With --embeddings, --distractors must be a file of embeddings too.")
            settings = AuditSettings.from_flags(system.flags)
            notes = [*shared, *splits.seen_in_training(index, protocol, each.splits), *each.notes]
            scored = ScoredSet.of(protocol, each.embed, each.metric, settings.by_people)
            facts = ModelFacts(kind="embeddings", dimensions=each.stored.vectors.shape[1])
            yield Audited(scored, assemble(facts, protocol.describe(), audit(scored, settings, crowd), notes))
