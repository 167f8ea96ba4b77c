"""Tests a remedy and its original on people whom it was not fitted on, and puts the report together."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit.audit_model import Audited, at, audit_model
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.sources import Remedied, Source
from tffair.audit.inputs.splits import data_notes, seen_before
from tffair.audit.report.assembling import compare
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.settings import AuditSettings
from tffair.cores import both, one_blas_thread
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.report_schema import Condition, Debiasing, Reach, Report
from tffair.debiasing.baseline import Baseline
from tffair.debiasing.by_cluster import by_cluster
from tffair.debiasing.class_rates import WithinClassPairs
from tffair.debiasing.conditions import rates_by_condition
from tffair.debiasing.cross_fitting import Batch
from tffair.debiasing.levers import measure_levers
from tffair.debiasing.original import Original
from tffair.debiasing.refit_cost import rejected_by
from tffair.debiasing.run_notes import notes_on
from tffair.debiasing.sample import SHARES, at_most
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.system import RemediedSystem
from tffair.debiasing.tested import Tested, equal_security
from tffair.debiasing.verdict import judge_all
from tffair.debiasing.wrong_labels import suspects_of
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.face_model import FaceModel

_MOST_OF_ONE = 50


@dataclasses.dataclass(eq=False)
class _CrossFittedSource(Remedied):
    """Its `model` has the metric of the held-out pairs, whose rows are places among the `scored` faces."""

    scored: Index | None = None

    def rows(self, part: Index) -> np.ndarray:
        assert self.scored is not None
        places = pd.Index(self.scored.column(Index.ROW)).get_indexer(part.column(Index.ROW))
        return places[:, None].astype(np.float32)


@dataclasses.dataclass(eq=False)
class Testing:
    """With test people, the remedy is tested as it was read back from the `run`. Without, its copies are.

    Its `system` may have a fine-tuned encoder.
    """

    original: Original
    run: DebiasRun
    system: RemediedSystem
    baseline: Baseline
    settings: DebiasSettings
    auditing: AuditSettings

    @property
    def _has_test_people(self) -> bool:
        return self.system.division.test is not None

    def report(self) -> Report:
        trial = self._trial()
        conditions = self._conditions()
        with one_blas_thread():
            (original, remedied), compared = both(
                lambda: (self._audit_original(trial), self._audit_remedied(trial, conditions)),
                lambda: self._compare(trial),
            )
        was, before = original
        now, after = remedied
        after["notes"] += [
            note for note in before["notes"] if getattr(note, "code", "") == "duplicate_images"
        ]
        after["notes"] = list(dict.fromkeys(after["notes"]))
        comparison = compare(was, before, now, after)
        fitted = self.system.fitted
        after["debias"] = Debiasing(
            parts=self.run.metadata["remedy"]["parts"],
            group_use=self.run.remedy.group_use,
            max_ratio=self.settings.limit,
            fitted_on=self.system.division.fitting.counts(),
            fitted_by="groups" if self.system.sample.holding.are_groups else "neighbourhoods",
            has_test_people=self._has_test_people,
            folds=SHARES,
            repeats=1,
            candidates=fitted.candidates,
            cross_validated_parts=fitted.chosen,
            gap=judge_all(before, after, comparison, self.settings.limit, self._has_test_people),
            conditions=conditions,
            reach=[
                Reach(photographs=count, lowest_fmr=curve.reach, highest_fmr=curve.rates[0])
                for count, curve in fitted.promises.curves.items()
                if curve.reach <= curve.rates[0]
            ],
            operating_points=comparison["operating_points"],
            open_set=comparison.get("open_set", []),
            **compared,  # type: ignore[typeddict-item]
        )
        if self.original.is_log and self.original.earlier is not None:
            after["debias"]["own_account"] = rejected_by(self.original.earlier, fitted.promises)
        return {**after, "before": before}

    def _trial(self) -> AuditSet:
        original = self.original
        division = self.system.division
        test = division.test
        if test is None:
            scored = self.system.fitted.promises.setters.index
            table = pd.concat([scored.table, division.refused], ignore_index=True)
            test = Protocol("all", dataclasses.replace(scored, table=table), None, None)
        known_data = None if original.splits is None else original.index
        notes = [
            *data_notes(original.index, original.reading, self.settings.attributes),
            *division.notes,
            *seen_before(original.model, known_data, test, original.splits),
        ]
        files = test.files() if original.reads_images else ()
        sources = list(dict.fromkeys([original.source, self.system.source]))
        return AuditSet.of(test, sources, original.index, notes, files)

    def _audit_original(self, trial: AuditSet) -> Audited:
        scores, report = audit_model(self.original.source, trial, self.auditing, at(self.baseline.thresholds))
        report["model"] = {"name": self.original.model.name, **report["model"]}
        has_groups = len(scores.scored.groups.names) > 1
        if (
            self.settings.post_hoc
            and self._has_test_people
            and has_groups
            and len(scores.scored.genuine.scores)
        ):
            report["post_hoc"] = self.baseline.published_remedies(scores.scored, report)
        return Audited(scores, report)

    def _audit_remedied(self, trial: AuditSet, conditions: dict[str, Condition]) -> Audited:
        source: Source = Remedied(self.run.model, self.system.source, _own_groups)
        if not self._has_test_people:
            promises = self.system.fitted.promises
            copies = dataclasses.replace(self.run.model, metric=promises.pairs.metric)
            source = _CrossFittedSource(copies, self.system.source, scored=promises.setters.index)
        served = [*self.run.model.thresholds, *self.run.metadata["search_thresholds"]]
        notes = notes_on(self.original, self.system, self.run.model, conditions, self.settings)
        return audit_model(source, trial, self.auditing, at(served), notes)

    def _served(self) -> tuple[float, float]:
        """The original's first threshold and the remedy's, as scores."""
        old = self.original.model.metric.shown(self.baseline.thresholds[0]["threshold"])
        return old, self.system.fitted.promises.thresholds[0]["threshold"]

    def _conditions(self) -> dict[str, Condition]:
        """The original is left out if the copies are those of a fine-tuned encoder."""
        copies = self.system.copies
        if copies is None:
            return {}
        old, new = self._served()
        held_out = self.system.fitted.held_out.metric(Batch(copies.embeddings, copies.of))
        after = rates_by_condition(copies, held_out.rows, held_out, new)
        metric = self.original.model.metric
        before = {}
        if self.system.source is self.original.source:
            before = rates_by_condition(copies, metric.prepare(copies.embeddings), metric, old)
        return {name: Condition(before=before.get(name, {}), after=own) for name, own in after.items()}

    def _compare(self, trial: AuditSet) -> dict[str, Any]:
        """The sections that go by clusters, or by equal security."""
        fmr = self.settings.fmr[0]
        fitted = self.system.fitted
        tested = Tested.cross_fitted(fitted)
        if self._has_test_people:
            people = at_most(trial.protocol.rated, _MOST_OF_ONE)
            people = people.take(np.argsort(pd.factorize(people.column("identity"))[0], kind="stable"))
            tested = Tested.of_others(people, self.system.source.rows(people), self.run.remedy)
        metric = self.original.model.metric
        before = AllPairs(tested.images.table, self.original.source.prepared(tested.images), "", metric, True)
        served = self._served()
        found: dict[str, Any] = {
            "clusters": by_cluster(tested, before, fmr, fitted.promises.setters.room.max(), served),
            "levers": [],
        }

        compared = None
        if len(before.genuine.scores):
            by, new = tested.compared(fmr, served[1])
            old = WithinClassPairs.of(before, new.classes, fmr, served[0])
            compared = (old, new) if self._has_test_people else None
            curves = fitted.promises.curves
            thresholds = {count: own.thresholds[own.rates.index(fmr)] for count, own in curves.items()}
            classes = new.classes if by == "groups" else tested.pairs.whole
            found["equal_security"] = equal_security(by, old, new, served)
            found["levers"] = measure_levers(tested, classes, self.run.remedy, fmr, thresholds)
        return {**found, "suspects": suspects_of(compared, fitted.promises.pairs, served[1])}


def _own_groups(_: FaceModel, part: Index) -> list[str]:
    return part.column("group").tolist()
