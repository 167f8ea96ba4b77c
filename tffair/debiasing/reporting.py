"""Audits a remedy and its original on the same people, and puts the report together."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit.audit_model import Audited, at, audit_model
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.sources import Remedied, Source
from tffair.audit.inputs.splits import data_notes, seen_before
from tffair.audit.measures import warnings
from tffair.audit.report.assembling import compare
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.cores import both, one_blas_thread
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.report_schema import BY_CLUSTERS, Condition, Debiasing, Reach, Report, Threshold
from tffair.debiasing import testing
from tffair.debiasing.class_rates import WithinClassPairs
from tffair.debiasing.cross_fitting import Batch
from tffair.debiasing.fitting import RemediedSystem
from tffair.debiasing.fitting_set import FOLDS
from tffair.debiasing.inputs import Original
from tffair.debiasing.levers import measure_levers
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.splitting import PeopleSplit
from tffair.debiasing.thresholds import Calibration
from tffair.debiasing.verdict import judge_all
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.face_model import FaceModel
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.notes import Note, code_of


def _own_groups(model: FaceModel, part: Index) -> list[str]:
    return part.column("group").tolist()


@dataclasses.dataclass(eq=False, kw_only=True)
class _CrossFittedSource(Remedied):
    """Its `model` has the cross-fitted metric, whose rows are places among the `scored` faces."""

    scored: Index

    def rows(self, part: Index) -> np.ndarray:
        places = pd.Index(self.scored.column(Index.ROW)).get_indexer(part.column(Index.ROW))
        return places[:, None].astype(np.float32)


@dataclasses.dataclass(eq=False)
class DebiasReport:
    """With test people, the remedy is tested as it was read back from the `run`. Without, its copies are.

    The `baseline` has the original's thresholds. The `system` may have another encoder than the original.
    """

    original: Original
    baseline: Calibration
    system: RemediedSystem
    run: DebiasRun
    split: PeopleSplit
    settings: DebiasSettings

    def build(self) -> Report:
        system, limit = self.system, self.settings.limit
        faces = self._audit_set()
        conditions = self._conditions()
        with one_blas_thread():
            (original, remedied), compared = both(
                lambda: (self._audit_original(faces), self._audit_remedied(faces, conditions)),
                lambda: self._compare(faces),
            )
        before, after = original.report, remedied.report
        duplicates = [note for note in before["notes"] if code_of(note) == "duplicate_images"]
        after["notes"] = list(dict.fromkeys([*after["notes"], *duplicates]))
        comparison = compare(*original, *remedied)
        after["debias"] = Debiasing(
            parts=self.run.metadata["remedy"]["parts"],
            group_use=self.run.remedy.group_use,
            max_ratio=limit,
            fitted_on=system.sample.index.counts(),
            fitted_by="groups" if system.sample.groups.are_used else BY_CLUSTERS,
            has_test_people=self.split.has_test_people,
            folds=FOLDS,
            repeats=1,
            candidates=system.candidates,
            cross_validated_parts=system.chosen,
            gap=judge_all(before, after, comparison, limit, self.split.has_test_people),
            conditions=conditions,
            reach=[
                Reach(photographs=count, lowest_fmr=curve.reach, highest_fmr=curve.rates[0])
                for count, curve in system.calibration.curves.items()
                if curve.reach <= curve.rates[0]
            ],
            operating_points=comparison["operating_points"],
            open_set=comparison.get("open_set", []),
            **compared,  # type: ignore[typeddict-item]
        )
        if (logged_by := self.original.logged_by) is not None:
            after["debias"]["own_account"] = testing.cost_of_refitting(logged_by, system.calibration)
        return {**after, "before": before}

    def _audit_set(self) -> AuditSet:
        original, tested = self.original, self.split.tested
        if not self.split.has_test_people:
            scored = self.system.calibration.sample.index
            table = pd.concat([scored.table, self.split.refused], ignore_index=True)
            tested = Protocol("all", dataclasses.replace(scored, table=table), None, None)
        known_data = None if original.splits is None else original.index
        notes = [
            *data_notes(original.index, original.reading, self.settings.attributes),
            *self.split.notes,
            *seen_before(original.model, known_data, tested, original.splits),
        ]
        files = tested.files() if original.reads_images else ()
        sources = list(dict.fromkeys([original.source, self.system.source]))
        return AuditSet.of(tested, sources, original.index, notes, files)

    def _before(self) -> tuple[Source, list[Threshold]]:
        """The system without the new remedy. For a log that is the run which wrote it, as it was served."""
        earlier = self.original.logged_by
        if earlier is None:
            return self.original.source, self.baseline.thresholds
        in_service = {each["target_fmr"]: each for each in earlier.thresholds}
        thresholds = []
        for fmr in self.settings.fmr:
            served = in_service.get(fmr, earlier.thresholds[0])
            thresholds.append(served | {"target_fmr": fmr})
        return Remedied(earlier, self.original.source, _own_groups), thresholds

    def _audit_original(self, faces: AuditSet) -> Audited:
        baseline, settings = self.baseline, self.settings
        source, thresholds = self._before()
        scores, report = audit_model(source, faces, settings.for_audit, at(thresholds))
        report["model"] = {"name": source.model.name, **report["model"]}
        pairs = scores.scored
        is_wanted = settings.post_hoc and self.split.has_test_people
        if is_wanted and len(pairs.groups.names) > 1 and len(pairs.genuine.scores):
            from tffair.audit.measures.post_hoc import baselines  # scikit-learn is slow to import.

            point = report["operating_points"][0]
            report["post_hoc"] = baselines(pairs, baseline.pairs, point, None, report["notes"], baseline.held)
        return Audited(scores, report)

    def _audit_remedied(self, faces: AuditSet, conditions: dict[str, Condition]) -> Audited:
        model, calibration = self.run.model, self.system.calibration
        source: Source = Remedied(model, self.system.source, _own_groups)
        if not self.split.has_test_people:
            copies = dataclasses.replace(model, metric=calibration.pairs.metric)
            source = _CrossFittedSource(copies, self.system.source, scored=calibration.sample.index)
        served = [*model.thresholds, *self.run.metadata["search_thresholds"]]
        notes = [*self.system.sample.groups.notes, *self._notes_on_conditions(conditions), *self._notes()]
        return audit_model(source, faces, self.settings.for_audit, at(served), notes)

    def _conditions(self) -> dict[str, Condition]:
        """The original has no rates if the degraded copies were embedded by another encoder."""
        copies = self.system.degraded
        if copies is None:
            return {}
        cross_fitted = self.system.held_out.metric(Batch(copies.embeddings, copies.of))
        after = copies.fmrs(cross_fitted.rows, cross_fitted, self.system.calibration.threshold)
        before = {}
        if self.system.source is self.original.source:
            metric = self.original.model.metric
            before = copies.fmrs(metric.prepare(copies.embeddings), metric, self.baseline.threshold)
        return {name: Condition(before=before.get(name, {}), after=own) for name, own in after.items()}

    def _compare(self, faces: AuditSet) -> dict[str, Any]:
        """The sections that an ordinary audit lacks."""
        fmr, calibration = self.settings.fmr[0], self.system.calibration
        tested = testing.Tested.cross_fitted(self.system)
        if self.split.has_test_people:
            tested = testing.Tested.of_test_people(faces.protocol.rated, self.system.source, self.run.remedy)
        source, thresholds = self._before()
        metric = source.model.metric
        before = AllPairs(tested.images.table, source.prepared(tested.images), metric=metric, by_people=True)
        served = metric.shown(thresholds[0]["threshold"]), calibration.threshold
        clusters = testing.by_cluster(tested, before, fmr, calibration.sample.room.max(), served)
        found: dict[str, Any] = {"clusters": clusters, "levers": []}

        compared = None
        if len(before.genuine.scores):
            by, new = tested.within_classes(fmr, calibration.threshold)
            old = WithinClassPairs.of(before, new.classes, fmr, served[0])
            compared = (old, new) if self.split.has_test_people else None
            classes = new.classes if by == "groups" else tested.pairs.whole
            found["equal_security"] = testing.at_equal_worst_fmr(by, old, new, served)
            found["levers"] = measure_levers(tested, classes, self.run.remedy, fmr, calibration.curves)
        return {**found, "suspects": testing.suspected_labels(compared, calibration)}

    def _notes(self) -> Iterator[str]:
        system, settings = self.system, self.settings
        if self.split.has_test_people and system.sample.groups.are_used:
            known = system.calibration.sample.index.names("group")
            yield from warnings.of_absent_groups(self.split.tested.rated.names("group"), known)
        if settings.pairs_across:
            text = (
                f"Only pairs across the two values of {settings.pairs_across} were counted. The threshold "
                "may miss its target for two images of one kind."
            )
            yield Note("pairs_across", text)
        tried = {part for candidate in system.candidates for part in candidate["parts"]}
        tried.update(self.run.model.facts["remedy"])
        if untried := [part for part in settings.remedies if part not in tried]:
            text = (
                f"These --remedies could not be tried: {', '.join(untried)}. A shift needs at least two "
                "clusters or groups. length needs embeddings that are longer for better photographs. "
                "condition needs the encoder and the photographs. Without genuine pairs, only local and "
                "local_shift are fitted."
            )
            yield Note("remedies_not_tried", text)
        if self.original.model.takes_images and not self.run.model.takes_images:
            text = "A model in memory cannot be stored, so the run takes its embeddings in place of images."
            yield Note("model_not_stored", text)
        if system.source is not self.original.source:
            text = "The encoder is now in int8, so every gallery must be enrolled again."
            yield Note("quantised", text) if settings.int8 else warnings.NOT_TRIED_ELSEWHERE

    def _notes_on_conditions(self, conditions: dict[str, Condition]) -> Iterator[str]:
        if ConditionDiscount.NAME not in self.run.model.facts["remedy"]:
            advice = "Give debias the encoder as --model and the photographs as --data."
            if ConditionDiscount.NAME not in self.settings.allowed_parts:
                advice = "Add condition to --remedies."
            elif self.original.photographs is not None:
                advice = "The guards refused too many of the degraded copies to learn from."
            yield warnings.of_uncovered_conditions(advice)
        elif not conditions:
            text = "The earlier run's discount for covered and degraded faces was kept, but not tested again."
            yield Note("conditions_carried_over", text)
        yield from warnings.of_conditions_above(conditions, self.settings.fmr[0])
