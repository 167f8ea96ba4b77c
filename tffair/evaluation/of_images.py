"""The evaluators of systems that embed a data set's images: models, and their saved embeddings."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tffair.audit.report import Embed, ScoredSet, audit, check
from tffair.audit.sections import BY_THE_USER, ModelFacts, Report, Threshold
from tffair.audit.settings import AuditSettings
from tffair.data.protocol import Protocol
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.evaluation import provenance, splits
from tffair.evaluation.evaluator import Audited, Evaluator
from tffair.evaluation.measure import RobustnessSettings, ThresholdRule, assemble, measure, robustness
from tffair.evaluation.models import open_among_others, require_obeyed, seen_before
from tffair.evaluation.pooled import Pooled
from tffair.evaluation.saved import Matched
from tffair.evaluation.systems import System, name_systems
from tffair.evaluation.templates import TemplateSettings
from tffair.images.faces import require_crops
from tffair.io.embeddings import Embeddings, read_embeddings
from tffair.io.folders import find_images
from tffair.io.saved_embeddings import ArraySettings, labels_for, numbered, require_same_origin
from tffair.io.sources import ReadSettings, SourceSettings
from tffair.matching.metrics import Metric, require_plausible_cosine
from tffair.serving.embedder import Embedder
from tffair.serving.remedied.system import Remedied
from tffair.serving.settings import ForeignSettings, FusionSettings

PEOPLE = (SourceSettings, ReadSettings, splits.EvaluationSplitSettings, SyntheticSettings, TemplateSettings)


def _always(served: Sequence[Threshold]) -> ThresholdRule:
    return lambda scores: served


def _require_cosines(report: Report) -> None:
    """For a system whose metric was only assumed."""
    for point in report["operating_points"]:
        if point["threshold_from"] == BY_THE_USER:
            require_plausible_cosine(point["threshold"], point["fmr"])


class _ImageEvaluator(Evaluator):
    ALSO = ("distractors",)

    def check(self, protocol: Protocol, metrics: Sequence[Metric]) -> None:
        self.check_thresholds(metrics)
        for system, metric in zip(self.systems, metrics, strict=True):
            check(protocol, AuditSettings.from_flags(system.flags), metric)
        self.check_gate(protocol.rated)

    def as_served(
        self, system: System, model: Embedder | None, protocol: Protocol
    ) -> tuple[AuditSettings, Sequence[Threshold]]:
        """One of our models alone is audited at the thresholds that it serves, and a remedy by people."""
        if model is None or len(self.systems) > 1 or protocol.rated.of_templates:
            return AuditSettings.from_flags(system.flags), ()
        weight = {"weight": "people"} if isinstance(model, Remedied) else {}
        settings = AuditSettings.from_flags({**weight, **system.flags})
        return settings, () if settings.fmr or settings.threshold else model.thresholds

    def open_distractors(self, protocol: Protocol) -> Sequence[Embeddings | Path | None]:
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
        return [read_embeddings(each.source, each.name) for each in given]


class ModelEvaluator(_ImageEvaluator):
    """The first model settles who is scored."""

    KIND = "model"
    SETTINGS = (*PEOPLE, FusionSettings, ForeignSettings, RobustnessSettings, PluginSettings)
    EACH = (FusionSettings, ForeignSettings)

    def audit_each(self) -> Iterator[Audited]:
        if self.data is None and "pairs" not in self.flags:
            raise InputError("There is nothing to score. Give --data, --pairs or both.")
        models = [open_among_others(system.source, system.flags) for system in self.systems]
        require_obeyed(models, self.flags)
        for system, model in zip(self.systems, models, strict=True):
            require_obeyed(
                [model], {flag: each for flag, each in system.flags.items() if flag not in self.flags}
            )
        trained_on = models[0].trained_on
        index = None if self.data is None else splits.open_data(self.data, self.flags, trained_on)
        own_splits = functools.cache(lambda model: splits.own_splits(index, model.trained_on))
        templates, division, skipped = splits.as_templates(index, self.flags, own_splits(models[0]))
        protocol = splits.find_protocol(
            templates.index if templates else index, self.flags, division, trained_on
        )
        self.check(protocol, [model.metric for model in models])
        shared = [*splits.data_notes(index, self.flags), *skipped, *protocol.notes]
        require_crops(templates.images if templates else protocol.rated, ReadSettings.from_flags(self.flags))
        data = provenance.of_data(protocol, templates.images.files() if templates else protocol.files())
        for system, model, given in zip(self.systems, models, self.open_distractors(protocol), strict=True):
            seen = seen_before(system.source, model, index, protocol, own_splits(model))
            crowd = None
            if isinstance(given, Path):
                files = [str(given / image) for image in find_images(given)]
                crowd = model.embed(files, [""] * len(files) if isinstance(model, Remedied) else None)
            elif given is not None:
                require_same_origin("--model", model.origin, given.name, given.origin)
                crowd = given.vectors
            settings, served = self.as_served(system, model, protocol)
            digest = provenance.of_files(model.contents())
            knows_metric = model.knows_metric
            model = Pooled(model, templates) if templates else model
            scored, report = measure(model, protocol, settings, [*shared, *seen], crowd, _always(served))
            if not knows_metric:
                _require_cosines(report)
            threshold = model.metric.shown(report["operating_points"][0]["threshold"])
            if section := robustness(
                model, protocol, scored, threshold, RobustnessSettings.from_flags(self.flags)
            ):
                report["robustness"] = section
            provenance.stamp(report, digest, data, settings.intended_use)
            provenance.add_enrolment(report, index)
            yield Audited(scored, report)


class EmbeddingsEvaluator(_ImageEvaluator):
    KIND = "embeddings"
    SETTINGS = (*PEOPLE, ArraySettings)
    EACH = (ArraySettings,)
    BUT = ("pair_images", "skip_unreadable", "aligned")

    model: Embedder | None = None  # A remedy that the embeddings pass through.

    def audit_each(self) -> Iterator[Audited]:
        trained_on = None if self.model is None else self.model.trained_on
        data = labels_for(self.systems[0].source, self.data)
        index = splits.open_data(data, self.flags, trained_on, labels_only=True)
        matched = [Matched.of(system, index, self.model) for system in self.systems]
        divisions = [each.splits for each in matched]
        templates, first, _ = splits.as_templates(index, self.flags, divisions[0])
        protocol = splits.find_protocol(
            numbered(templates.index if templates else index),
            self.flags,
            first,
            trained_on or matched[0].stored.trained_on,
        )
        labels = provenance.of_data(protocol)
        if not protocol.rated.identified:
            raise InputError("A pack's images are not in --data, so it needs --model, not --embeddings.")
        self.check(protocol, [each.metric for each in matched])
        shared, crowds = splits.data_notes(index, self.flags), self.open_distractors(protocol)
        for system, each, division, given in zip(self.systems, matched, divisions, crowds, strict=True):
            if isinstance(given, Path):
                raise InputError("With --embeddings, --distractors must be a file of embeddings too.")
            crowd = None
            if given is not None:
                require_same_origin(each.stored.name, each.stored.origin, given.name, given.origin)
                crowd = given.vectors
            facts = ModelFacts(kind="embeddings", dimensions=each.stored.vectors.shape[1])
            if self.model is not None:
                facts = self.model.facts
                if given is not None:
                    self.model.require_its_input(given)
                    crowd = self.model.of_embeddings(given.vectors, [""] * len(given.vectors))
            settings, served = self.as_served(system, self.model, protocol)
            notes = [*shared, *seen_before(None, self.model, index, protocol, division), *each.notes]
            embed: Embed = each.embed
            if templates:
                embed = functools.partial(each.pool, templates)
            scored = ScoredSet.of(protocol, embed, each.metric, settings.by_people)
            found = audit(scored, settings, crowd, served)
            if not (self.model or system.flags["metric"] or each.stored.metric):
                _require_cosines(found)
            report = assemble(facts, protocol.describe(), found, notes)
            files: list[Path | bytes] = [system.source] if isinstance(system.source, Path) else []
            files += self.model.contents() if self.model and files else []
            digest = provenance.of_files(files) or provenance.of_arrays(each.stored.vectors)
            provenance.stamp(report, digest, labels, settings.intended_use)
            provenance.add_enrolment(report, index)
            yield Audited(scored, report)
