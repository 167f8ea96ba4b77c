"""Tests a remedy and its original on the test people, and puts the report together."""

import dataclasses

import numpy as np

from tffair.audit.report import compare
from tffair.audit.sections import Debiasing, EqualSecurity, Lever, Reach, Report, Suspects
from tffair.audit.settings import AuditSettings
from tffair.audit.warnings import NOT_TRIED_ELSEWHERE, listing, of_absent_groups
from tffair.cores import both, one_blas_thread
from tffair.data.index import Index
from tffair.debiasing.baseline import Baseline
from tffair.debiasing.equal_security import Tested, compare_rows, equal_security
from tffair.debiasing.folds import FOLDS
from tffair.debiasing.levers import measure_levers
from tffair.debiasing.original import Original
from tffair.debiasing.sample import at_most
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.system import System
from tffair.debiasing.verdict import judge_all
from tffair.debiasing.wrong_labels import suspects_of
from tffair.evaluation.audit_model import Audited, at, audit_model
from tffair.evaluation.sources import Remedied
from tffair.evaluation.splits import data_notes, seen_before
from tffair.evaluation.trial import Trial
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.face_model import FaceModel
from tffair.notes import Note

_MOST_OF_ONE = 50


@dataclasses.dataclass(eq=False)
class Testing:
    """The remedy is tested as it was read back from the `run`. Its `system` may have a fine-tuned encoder."""

    original: Original
    run: DebiasRun
    system: System
    baseline: Baseline
    settings: DebiasSettings
    auditing: AuditSettings

    def report(self) -> Report:
        trial = self._trial()
        with one_blas_thread():
            original, (remedied, compared) = both(
                lambda: self._audit_original(trial),
                lambda: (self._audit_remedied(trial), self._at_equal_security(trial)),
            )
        was, before = original
        now, after = remedied
        equal, levers, suspects = compared
        comparison = compare(was, before, now, after)
        after["debias"] = Debiasing(
            parts=self.run.metadata["remedy"]["parts"],
            group_use=self.run.remedy.group_use,
            max_ratio=self.settings.limit,
            fitted_on=self.system.division.fitting.counts(),
            fitted_by="groups" if self.system.sample.holding.are_groups else "neighbourhoods",
            folds=FOLDS,
            repeats=self.system.fitted.repeats,
            candidates=self.system.fitted.candidates,
            cross_validated_parts=self.system.fitted.chosen,
            gap=judge_all(before, after, comparison, self.settings.limit),
            equal_security=equal,
            levers=levers,
            suspects=suspects,
            reach=[
                Reach(photographs=count, lowest_fmr=curve.reach, highest_fmr=curve.rates[0])
                for count, curve in self.system.fitted.curves.items()
                if curve.reach <= curve.rates[0]
            ],
            operating_points=comparison["operating_points"],
            open_set=comparison["open_set"],
        )
        return {**after, "before": before}

    def _trial(self) -> Trial:
        original = self.original
        test = self.system.division.test
        known_data = None if original.splits is None else original.index
        notes = [
            *data_notes(original.index, original.reading, self.settings.attributes),
            *self.system.division.notes,
            *seen_before(original.model, known_data, test, original.splits),
        ]
        files = test.files() if original.reads_images else ()
        sources = list(dict.fromkeys([original.source, self.system.source]))
        return Trial.of(test, sources, original.index, notes, files)

    def _audit_original(self, trial: Trial) -> Audited:
        scores, report = audit_model(self.original.source, trial, self.auditing, at(self.baseline.thresholds))
        report["model"] = {"name": self.original.model.name, **report["model"]}
        if self.settings.post_hoc and len(scores.scored.groups.names) > 1:
            report["post_hoc"] = self.baseline.published_remedies(scores.scored, report)
        return Audited(scores, report)

    def _audit_remedied(self, trial: Trial) -> Audited:
        source = Remedied(self.run.model, self.system.source, _own_groups)
        served = [*self.run.model.thresholds, *self.run.metadata["search_thresholds"]]
        return audit_model(source, trial, self.auditing, at(served), self._notes_on_remedy())

    def _at_equal_security(self, trial: Trial) -> tuple[EqualSecurity, list[Lever], Suspects]:
        fmr = self.settings.fmr[0]
        metric = self.original.model.metric
        people = at_most(trial.protocol.rated, _MOST_OF_ONE)
        tested = Tested.of(people, self.system.source.rows(people), self.system.sample, self.run.remedy, fmr)
        old_threshold = metric.shown(self.baseline.thresholds[0]["threshold"])
        thresholds = {
            count: own.thresholds[own.rates.index(fmr)] for count, own in self.system.fitted.curves.items()
        }
        old_rows = metric.prepare(np.asarray(self.original.source.rows(people), np.float32))
        old = compare_rows(tested.plan, old_rows, metric, fmr, old_threshold)
        new = tested.compare_remedied(fmr, thresholds[1])
        return (
            equal_security(tested.by, old, new, fmr, (old_threshold, thresholds[1])),
            measure_levers(tested, self.run.remedy, fmr, thresholds),
            suspects_of(
                (people, old, new),
                (self.system.division.fitting, self.system.fitted.held_out),
                fmr,
                thresholds[1],
            ),
        )

    def _notes_on_remedy(self) -> list[str]:
        notes = list(self.system.sample.holding.notes)
        if self.system.sample.holding.are_groups:
            setters = self.system.division.fitting.take(self.system.division.sets_threshold)
            notes += of_absent_groups(self.system.division.test.rated.names("group"), setters.names("group"))
        if self.system.fitted.unjudged:
            text = (
                f"The fitting people are too few to measure an FMR of {self.settings.fmr[0]:g} in: "
                f"{listing(self.system.fitted.unjudged)}. They took no part in the choice of the remedy. Add "
                "people, or try a higher --fmr."
            )
            notes.append(Note("groups_unjudged", text))
        tried = {part for candidate in self.system.fitted.candidates for part in candidate["parts"]}
        untried = [part for part in self.settings.remedies if part not in tried]
        if untried:
            text = (
                f"These --remedies could not be tried: {', '.join(untried)}. A shift needs two classes of "
                "its kind that can be judged, local needs two neighbourhoods, and length needs embeddings "
                "that are longer for better photographs."
            )
            notes.append(Note("remedies_not_tried", text))
        if self.original.model.takes_images and not self.run.model.takes_images:
            text = "A model in memory cannot be stored, so the run takes its embeddings in place of images."
            notes.append(Note("model_not_stored", text))
        if self.system.source is not self.original.source:
            notes.append(NOT_TRIED_ELSEWHERE)
        return notes


def _own_groups(_: FaceModel, part: Index) -> list[str]:
    return part.column("group").tolist()
