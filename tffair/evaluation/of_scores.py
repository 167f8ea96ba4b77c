"""The evaluator of score files."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit.pairs import ListedPairs, Scored
from tffair.audit.report import ScoredSet, audit
from tffair.audit.settings import AuditSettings, SearchSettings
from tffair.audit.statistics.classes import refuse_many_groups
from tffair.audit.warnings import area_under_roc
from tffair.console import say
from tffair.data.counts import ScoredData
from tffair.data.index import Index
from tffair.data.splits import choose_val_people
from tffair.errors import InputError
from tffair.evaluation import provenance
from tffair.evaluation.evaluator import Audited, Evaluator
from tffair.evaluation.measure import assemble
from tffair.evaluation.systems import System
from tffair.io.grouping import Attribute, regroup, without_markers
from tffair.io.scores import ScoreTable, read_scores
from tffair.io.sources import ReadSettings, SourceSettings, label_doubts
from tffair.matching.metrics import METRICS, Metric
from tffair.settings import Settings, options_of, setting

_SIMILARITY, _NEGATED = Metric("similarity"), Metric("negated distance")
_REVERSED = 0.45  # An area under the ROC curve below this is no longer guessing.
_MANY_PAIRS = 1_000_000


@dataclasses.dataclass(frozen=True)
class ScoreSettings(Settings):
    distances: bool = setting(
        False,
        "The scores are distances, which the report shows negated. For embeddings, it is --metric=euclidean.",
    )


class ScoresEvaluator(Evaluator):
    KIND = "scores"
    SETTINGS = (ScoreSettings,)
    EACH = (ScoreSettings,)
    ALSO = ("group_by", "columns", "missing", "val_share")
    BUT = (*options_of([SearchSettings]), "max_fpir", "max_fnir")

    def audit_each(self) -> Iterator[Audited]:
        metrics = [_metric(system) for system in self.systems]
        self.check_thresholds(metrics)
        first, *others = tables = [
            self._read(system, metric) for system, metric in zip(self.systems, metrics, strict=True)
        ]
        for other in others:
            _require_same_pairs(first, other)
        source, reading = SourceSettings.from_flags(self.flags), ReadSettings.from_flags(self.flags)
        notes = label_doubts(first.images, source, reading, self.flags.get("attributes", ()))
        images = regroup(first.images, source.group_by)
        test, val = self._divide(first, images, notes)
        self.check_gate(images)
        described = ScoredData(source=images.source, synthetic=False, pairs=int(test.sum()))
        if images.identified:
            scored_people, val_people = (_people(images, first, rows) for rows in (test, val))
            described["people"] = len(scored_people)
            if shared := scored_people & val_people:
                notes.append(
                    f"{len(shared)} scored people are also in the val pairs, so the figures may be too good."
                )
        elif self.flags.get("weight") == "people":
            raise InputError(
                f"--weight=people needs the columns identity_a and identity_b, which {images.source} lacks."
            )
        labels = provenance.of_scored_pairs(images, first.first, first.second, first.same)
        if len(test) >= _MANY_PAIRS:
            say(f"Auditing {len(test):,} pairs.")

        for system, table, metric in zip(self.systems, tables, metrics, strict=True):
            settings, own = AuditSettings.from_flags(system.flags), list(notes)
            if metric is _NEGATED:
                # No distance is negative, so a negative threshold is one that a report showed.
                negated = [
                    each if each < 0 and table.scores.max() <= 0 else -each for each in settings.threshold
                ]
                settings = dataclasses.replace(settings, threshold=tuple(negated))
                own.append(
                    "The distances and thresholds are shown negated. --metric=euclidean in place of "
                    "--distances shows them as they are."
                )
            labelled = first._replace(images=images, scores=table.scores)
            scored = ScoredSet(
                _listed(labelled, test, "the scored pairs", metric, settings),
                _listed(labelled, val, "the val pairs", metric, settings) if val.any() else None,
            )
            report = assemble({"kind": "scores"}, described, audit(scored, settings), own)
            provenance.stamp(report, provenance.of_arrays(table.scores), labels, settings.intended_use)
            yield Audited(scored, report)

    def _read(self, system: System, metric: Metric) -> ScoreTable:
        reading, group_by = ReadSettings.from_flags(self.flags), self.flags.get("group_by", ())
        asked = [Attribute.parse(each).column for each in (*group_by, *self.flags.get("attributes", ()))]

        def watch(chunk: pd.DataFrame) -> None:
            for column in () if group_by else chunk.filter(["group", "group_a", "group_b"]):
                refuse_many_groups(chunk[column].nunique() - 1)  # One of them may be the empty cell.

        name = str(system.source) if hasattr(system.source, "suffix") else system.name
        table = read_scores(system.source, name, reading.renames, asked, watch)
        if reading.missing:
            table = table._replace(images=without_markers(table.images, reading.missing))
        is_distance = metric.is_distance or metric is _NEGATED
        table = table._replace(scores=-table.scores) if is_distance else table
        if table.same.any() and not table.same.all():
            _refuse_reversed(table, is_distance)
        return table

    def _divide(self, table: ScoreTable, images: Index, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Marks the pairs to score, and those that set thresholds."""
        test, val = ~table.val, table.val
        if share := self.flags.get("val_share"):
            if val.any() or not images.identified:
                raise InputError(
                    "--val_share needs a score file with identity_a and identity_b and no val pairs, unlike "
                    f"{images.source}."
                )
            named = dataclasses.replace(images, table=images.table[["identity", "group"]].astype(object))
            is_val = named.table["identity"].isin(choose_val_people(named, share)).to_numpy()
            val, test = (
                is_val[table.first] & is_val[table.second],
                ~is_val[table.first] & ~is_val[table.second],
            )
            if not val.any():
                raise InputError(
                    f"--val_share={share:g} leaves no pair of val people in {images.source}. Raise it."
                )
            notes.append(
                f"{np.sum(~val & ~test):,} pairs join a val person and a scored person, and are left out."
            )
        for part, rows in {"val pairs": val, "pairs to score": test}.items():
            if (genuine := np.sum(table.same & rows)) in (0, rows.sum()) and (rows.any() or rows is test):
                raise InputError(
                    f"{images.source} has a single class: all {rows.sum()} {part} are "
                    f"{'genuine' if genuine else 'impostor'} pairs. Error rates need both genuine (same = 1) "
                    "and impostor (same = 0) pairs."
                )
        return test, val


def _metric(system: System) -> Metric:
    named, distances = system.flags["metric"], system.flags.get("distances")
    if distances and named == "cosine":
        raise InputError("--distances contradicts --metric=cosine. Leave one out.")
    return METRICS[named] if named else _NEGATED if distances else _SIMILARITY


def _refuse_reversed(table: ScoreTable, is_distance: bool) -> None:
    genuine, impostor = (table.scores[rows] for rows in (table.same, ~table.same))
    area = area_under_roc(*(scores[:: len(scores) // 100_000 + 1] for scores in (genuine, impostor)))
    if area < _REVERSED:
        side, kind = ("higher", "similarities") if is_distance else ("lower", "distances")
        remedy = (
            "Leave out --distances and --metric" if is_distance else "Add --distances or --metric=euclidean"
        )
        raise InputError(
            f"In {table.images.source}, a genuine pair scores {side} than an impostor {1 - area:.0%} of the "
            f"time, so the scores look like {kind}. {remedy}, or check which pairs are marked genuine."
        )


def _people(images: Index, table: ScoreTable, rows: np.ndarray) -> set[str]:
    used = np.zeros(len(images), bool)
    used[table.first[rows]] = used[table.second[rows]] = True
    return set(images.table["identity"][used].unique())


def _listed(
    table: ScoreTable, rows: np.ndarray, description: str, metric: Metric, settings: AuditSettings
) -> ListedPairs:
    taken: Any = slice(None) if rows.all() else rows  # A slice copies nothing.
    return ListedPairs(
        table.images.table,
        Scored(table.first[taken], table.second[taken], table.scores[taken]),
        table.same[taken],
        description,
        folds=10 if table.folds is None else pd.factorize(table.folds[taken])[0].astype(np.int16),
        identified=table.images.identified,
        metric=metric,
        by_people=settings.by_people,
    )


def _require_same_pairs(one: ScoreTable, other: ScoreTable) -> None:
    problem = f"it has {len(other.same)} pairs, not {len(one.same)}"
    if len(one.same) == len(other.same):
        differs = (one.same != other.same) | (one.val != other.val)
        for column in ("group", *(["identity"] if one.images.identified and other.images.identified else [])):
            codes = pd.factorize(np.r_[one.images.column(column), other.images.column(column)])[0]
            ours, theirs = np.split(codes, [len(one.images)])
            differs |= (ours[one.first] != theirs[other.first]) | (ours[one.second] != theirs[other.second])
        if not differs.any():
            return
        problem = f"pair {differs.argmax() + 1} has other labels"
    raise InputError(
        f"{other.images.source} cannot be compared with {one.images.source}: {problem}. "
        "Both must score the same pairs in the same order."
    )
