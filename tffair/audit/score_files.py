"""Audits scores that another program computed."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.audit_model import Audited, require_comparable, require_groups
from tffair.audit.inputs import provenance
from tffair.audit.inputs.splits import DataSettings, data_notes
from tffair.audit.measures.refusals import add_rejections, count_listed
from tffair.audit.measures.warnings import area_under_roc
from tffair.audit.report.assembling import ScoredSet, audit
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.audit.statistics.classes import refuse_many_groups
from tffair.console import say
from tffair.data.readers.labels.grouping import Attribute, regroup, without_markers
from tffair.data.readers.pairs.failed_comparisons import refuse_unstated_marks
from tffair.data.readers.pairs.scores import ScoreTable, read_scores
from tffair.data.report_schema import ScoredData
from tffair.data.splits import choose_val_people
from tffair.errors import InputError
from tffair.inference.settings import ModelSettings
from tffair.matching.metrics import DISTANCE, SIMILARITY, Metric
from tffair.notes import Note
from tffair.settings import Settings, setting

_REVERSED = 0.45  # An area under the ROC curve. A choice, clear of the 0.5 that guessing gives.
_MANY_PAIRS = 1_000_000  # So many take long enough to be announced.


@dataclasses.dataclass(frozen=True)
class ScoreSettings(Settings):
    failed: tuple[str, ...] | None = setting(
        None, "What stands in place of a score where a comparison failed, such as -1 or nan."
    )


class ScoreFile(NamedTuple):
    """`marks` stand for comparisons that failed. They are None if the user has not said."""

    name: str
    source: Any
    metric: Metric
    marks: Sequence[str] | None
    audit: AuditSettings


def metric_of_scores(settings: ModelSettings) -> Metric:
    if settings.metric is None:
        return DISTANCE if settings.distances else SIMILARITY
    assert settings.named_metric is not None
    return settings.named_metric


def audit_score_files(
    files: Sequence[ScoreFile], reading: DataSettings, limits: GateSettings
) -> Iterator[Audited]:
    """All must score the same pairs. A pair that any could not compare is left out for all."""
    require_comparable([file.audit for file in files], [file.metric for file in files])
    shared = files[0].audit
    tables = [_read(file, reading) for file in files]
    for other in tables[1:]:
        _require_same_pairs(tables[0], other)
    notes = data_notes(tables[0].images, reading, shared.attributes)
    pairs = tables[0]._replace(images=regroup(tables[0].images, reading.group_by))
    test, val = _divide(pairs, reading.val_share, notes)
    require_groups(limits, pairs.images, shared)

    failed = np.any([np.isnan(table.scores) for table in tables], axis=0)
    attempted = None
    if failed.any():
        genuine = test & pairs.same
        attempted = count_listed(pairs.images.table, pairs.first[genuine], pairs.second[genuine])
        notes.append(_note_on_failures(pairs, failed))
        test, val = test & ~failed, val & ~failed
    _require_both_kinds(pairs, test, val)
    described = _describe(pairs, test, val, shared, notes)
    labels = provenance.of_scored_pairs(pairs.images, pairs.first, pairs.second, pairs.same)
    if len(test) >= _MANY_PAIRS:
        say(f"Auditing {len(test):,} pairs.")

    for file, table in zip(files, tables, strict=True):
        own = pairs._replace(scores=table.scores)
        validation = _listed(own, val, "the val pairs", file.metric, file.audit) if val.any() else None
        scored = ScoredSet(_listed(own, test, "the scored pairs", file.metric, file.audit), validation)
        found = audit(scored, file.audit)
        if attempted is not None:
            add_rejections(found["operating_points"], scored.scored, attempted)
        about = provenance.about(provenance.of_arrays(table.scores), labels, file.audit.intended_use)
        yield Audited(scored, provenance.assemble({"kind": "scores"}, described, found, notes, about))


def _read(file: ScoreFile, reading: DataSettings) -> ScoreTable:
    """With scores that are higher for faces that are more alike."""
    asked = [Attribute.parse(each).column for each in (*reading.group_by, *file.audit.attributes)]

    def watch(chunk: pd.DataFrame) -> None:
        if not reading.group_by:
            for column in chunk.filter(["group", "group_a", "group_b"]):
                refuse_many_groups(chunk[column].nunique() - 1)  # One of them may be the empty cell.

    name = str(file.source) if isinstance(file.source, Path) else file.name
    table = read_scores(file.source, name, reading.renames, asked, watch, file.marks)
    if reading.missing:
        table = table._replace(images=without_markers(table.images, reading.missing))
    is_scored = ~np.isnan(table.scores)
    if file.marks != ():
        refuse_unstated_marks(name, table.scores[is_scored], file.metric.is_distance)
    if file.metric.is_distance and table.scores[is_scored].min(initial=0) >= 0:
        for threshold in file.audit.threshold:
            DISTANCE.require_on_scale(threshold)
    table = table._replace(scores=file.metric.shown(table.scores))
    _refuse_reversed(table, is_scored, file.metric.is_distance)
    return table


def _note_on_failures(pairs: ScoreTable, failed: np.ndarray) -> str:
    groups = pairs.images.column("group")
    within = pd.Series(groups[pairs.first]).where(groups[pairs.first] == groups[pairs.second], "")
    counts = pd.Series(failed).groupby(within.astype(object)).agg(["sum", "size"]).drop("", errors="ignore")
    by_group = "".join(
        f"; {lost:,} of {total:,} in group {name}" for name, lost, total in counts.itertuples()
    )
    text = f"{failed.sum():,} comparisons failed, and are left out of the FMR and the FNMR{by_group}."
    return Note("failed_comparisons", text)


def _describe(
    pairs: ScoreTable, test: np.ndarray, val: np.ndarray, settings: AuditSettings, notes: list[str]
) -> ScoredData:
    images = pairs.images
    described = ScoredData(source=images.source, synthetic=False, pairs=int(test.sum()))
    if images.identified:
        scored_people = _people(pairs, test)
        described["people"] = len(scored_people)
        shared = scored_people & _people(pairs, val)
        if shared:
            text = f"{len(shared)} scored people are also in the val pairs, so the figures may be too good."
            notes.append(Note("perhaps_seen", text))
    elif settings.by_people:
        raise InputError(
            f"--weight=people needs the columns identity_a and identity_b, which {images.source} lacks."
        )
    return described


def _divide(table: ScoreTable, share: float | None, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Marks the pairs to score, and those that set thresholds."""
    images, val = table.images, table.val
    test = ~val
    if share:
        if val.any() or not images.identified:
            raise InputError(
                "--val_share needs a score file with identity_a and identity_b and no val pairs, unlike "
                f"{images.source}."
            )
        named = dataclasses.replace(images, table=images.table[["identity", "group"]].astype(object))
        is_val = named.table["identity"].isin(choose_val_people(named, share)).to_numpy()
        val = is_val[table.first] & is_val[table.second]
        test = ~is_val[table.first] & ~is_val[table.second]
        if not val.any():
            raise InputError(
                f"--val_share={share:g} leaves no pair of val people in {images.source}. Raise it."
            )
        text = f"{np.sum(~val & ~test):,} pairs join a val person and a scored person, and are left out."
        notes.append(Note("pairs_across_splits", text))
    return test, val


def _require_both_kinds(table: ScoreTable, test: np.ndarray, val: np.ndarray) -> None:
    images = table.images
    for part, rows in {"val pairs": val, "pairs to score": test}.items():
        genuine = np.sum(table.same & rows)
        if genuine in (0, rows.sum()) and (rows.any() or rows is test):
            raise InputError(
                f"{images.source} has a single class: all {rows.sum()} {part} are "
                f"{'genuine' if genuine else 'impostor'} pairs. Error rates need both genuine (same = 1) "
                "and impostor (same = 0) pairs."
            )


def _refuse_reversed(table: ScoreTable, is_scored: np.ndarray, is_distance: bool) -> None:
    genuine = table.scores[table.same & is_scored]
    impostor = table.scores[~table.same & is_scored]
    if not (len(genuine) and len(impostor)):
        return
    area = area_under_roc(*(scores[:: len(scores) // 100_000 + 1] for scores in (genuine, impostor)))
    if area < _REVERSED:
        side, kind = ("higher", "similarities") if is_distance else ("lower", "distances")
        fix = "Leave out --distances and --metric" if is_distance else "Add --distances or --metric=euclidean"
        raise InputError(
            f"In {table.images.source}, a genuine pair scores {side} than an impostor {1 - area:.0%} of the "
            f"time, so the scores look like {kind}. {fix}, or check which pairs are marked genuine."
        )


def _people(table: ScoreTable, rows: np.ndarray) -> set[str]:
    used = np.zeros(len(table.images), bool)
    used[table.first[rows]] = used[table.second[rows]] = True
    return set(table.images.table["identity"][used].unique())


def _listed(
    table: ScoreTable, rows: np.ndarray, description: str, metric: Metric, settings: AuditSettings
) -> ListedPairs:
    taken: Any = slice(None) if rows.all() else rows  # A slice copies nothing.
    return ListedPairs(
        table.images.table,
        ScoredPairs(table.first[taken], table.second[taken], table.scores[taken]),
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
        are_identified = one.images.identified and other.images.identified
        for column in ("group", "identity") if are_identified else ("group",):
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
