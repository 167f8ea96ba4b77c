"""The evaluators of systems that embed a data set's images: models, and their saved embeddings."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tffair.audit.report import Calibration, ScoredSet, audit, check
from tffair.audit.sections import ModelFacts
from tffair.audit.settings import AuditSettings
from tffair.data.protocol import Protocol
from tffair.data.readers.embeddings import read_embeddings
from tffair.data.readers.folders import find_images
from tffair.data.readers.saved_embeddings import ArraySettings, labels_for, numbered
from tffair.data.readers.sources import ReadSettings, SourceSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.evaluation import splits
from tffair.evaluation.evaluator import Audited, Evaluator
from tffair.evaluation.measure import RobustnessSettings, assemble, measure, robustness
from tffair.evaluation.models import open_model, seen_before
from tffair.evaluation.saved import Matched
from tffair.evaluation.systems import System, name_systems
from tffair.matching.metrics import Metric
from tffair.serving.embedder import Embedder
from tffair.serving.remedied.system import Remedied
from tffair.serving.settings import ForeignSettings, FusionSettings

PEOPLE = (SourceSettings, ReadSettings, splits.EvaluationSplitSettings, SyntheticSettings)


class _ImageEvaluator(Evaluator):
    ALSO = ("distractors",)

    def check(self, protocol: Protocol, metrics: Sequence[Metric]) -> None:
        self.check_thresholds(metrics)
        for system, metric in zip(self.systems, metrics, strict=True):
            check(protocol, AuditSettings.from_flags(system.flags), metric)
        self.check_gate(protocol.rated)

    def as_served(self, system: System, model: Embedder | None) -> tuple[AuditSettings, Calibration | None]:
        """A remedy on its own is audited as it was fitted: by people, and at its own thresholds."""
        if model is None or model.calibration is None or len(self.systems) > 1:
            return AuditSettings.from_flags(system.flags), None
        settings = AuditSettings.from_flags({"weight": "people", **system.flags})
        return settings, None if settings.fmr or settings.threshold else model.calibration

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
        from tffair.data.pipeline.checks import alignment_notes  # Only images need TensorFlow.

        if self.data is None and "pairs" not in self.flags:
            raise InputError("There is nothing to score. Give --data, --pairs or both.")
        models = [open_model(system.source, system.flags) for system in self.systems]
        trained_on = models[0].trained_on
        index = None if self.data is None else splits.open_data(self.data, self.flags, trained_on)
        own_splits = functools.cache(lambda model: splits.own_splits(index, model.trained_on))
        protocol = splits.find_protocol(index, self.flags, own_splits(models[0]), trained_on)
        self.check(protocol, [model.metric for model in models])
        shared = [*splits.data_notes(index, self.flags), *protocol.notes, *alignment_notes(protocol.rated)]
        for system, model, crowd in zip(self.systems, models, self.open_distractors(protocol), strict=True):
            seen = seen_before(system.source, model, index, protocol, own_splits(model))
            if isinstance(crowd, Path):
                files = [str(crowd / image) for image in find_images(crowd)]
                crowd = model.embed(files, [""] * len(files) if isinstance(model, Remedied) else None)
            settings, calibration = self.as_served(system, model)
            scored, report = measure(model, protocol, settings, [*shared, *seen], crowd, calibration)
            threshold = model.metric.shown(report["operating_points"][0]["threshold"])
            if section := robustness(
                model, protocol, scored, threshold, RobustnessSettings.from_flags(self.flags)
            ):
                report["robustness"] = section
            yield Audited(scored, report)


class EmbeddingsEvaluator(_ImageEvaluator):
    KIND = "embeddings"
    SETTINGS = (*PEOPLE, ArraySettings)
    EACH = (ArraySettings,)
    BUT = ("pair_images", "skip_unreadable")

    model: Embedder | None = None  # A remedy that the embeddings pass through.

    def audit_each(self) -> Iterator[Audited]:
        trained_on = None if self.model is None else self.model.trained_on
        data = labels_for(self.systems[0].source, self.data)
        index = splits.open_data(data, self.flags, trained_on, labels_only=True)
        matched = [Matched.of(system, index, self.model) for system in self.systems]
        own = splits.own_splits(index, trained_on)
        divisions = [each.splits if own is None else own for each in matched]
        protocol = splits.find_protocol(numbered(index), self.flags, divisions[0], trained_on)
        if not protocol.rated.identified:
            raise InputError("A pack's images are not in --data, so it needs --model, not --embeddings.")
        self.check(protocol, [each.metric for each in matched])
        shared, crowds = splits.data_notes(index, self.flags), self.open_distractors(protocol)
        for system, each, division, crowd in zip(self.systems, matched, divisions, crowds, strict=True):
            if isinstance(crowd, Path):
                raise InputError("With --embeddings, --distractors must be a file of embeddings too.")
            facts = ModelFacts(kind="embeddings", dimensions=each.stored.vectors.shape[1])
            if self.model is not None:
                facts = self.model.facts
                crowd = None if crowd is None else self.model.of_embeddings(crowd, [""] * len(crowd))
            settings, calibration = self.as_served(system, self.model)
            notes = [*shared, *seen_before(None, self.model, index, protocol, division), *each.notes]
            scored = ScoredSet.of(protocol, each.embed, each.metric, settings.by_people)
            found = audit(scored, settings, crowd, calibration)
            yield Audited(scored, assemble(facts, protocol.describe(), found, notes))
