"""The evaluator of score files."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tffair.audit.pairs import ListedPairs, Scored
from tffair.audit.report import ScoredSet, audit
from tffair.data.index import Index
from tffair.data.protocol import ScoredData
from tffair.data.readers.grouping import regroup
from tffair.data.readers.scores import ScoreTable, read_scores
from tffair.data.readers.sources import ReadSettings
from tffair.errors import InputError
from tffair.evaluation.evaluator import Audited, Evaluator
from tffair.evaluation.measure import assemble
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ScoreSettings(Settings):
    distances: bool = setting(False, "The scores are distances: lower means more alike.")


class ScoresEvaluator(Evaluator):
    KIND = "scores"
    SETTINGS = (ScoreSettings,)
    ALSO = ("group_by", "columns")

    def audit_each(self) -> Iterator[Audited]:
        settings, distances = self.settings, ScoreSettings.from_flags(self.flags).distances
        renames = ReadSettings.from_flags(self.flags).renames
        first, *others = tables = [
            read_scores(system.source, system.name, distances, renames) for system in self.systems
        ]
        for other in others:
            _require_same_pairs(first, other)
        images, val, notes = regroup(first.images, self.flags.get("group_by", ())), first.val, []
        self.check_gate(images.take(np.tile(~val, 2)))
        if distances:
            settings = dataclasses.replace(settings, threshold=tuple(-each for each in settings.threshold))
            notes.append("The scores are distances, so this report shows them and its thresholds negated.")
        people = [set(images.take(np.tile(rows, 2)).column("identity")) for rows in (~val, val)]
        if shared := people[0] & people[1]:
            notes.append(
                f"{len(shared)} scored people are also in the val pairs, so the figures may be too good."
            )
        described = ScoredData(source=images.source, synthetic=False, pairs=int(np.sum(~val)))
        if first.identified:
            described["people"] = len(people[0])
        for table in (each._replace(identified=first.identified) for each in tables):
            validation = _listed(table, images, val, "the val pairs") if val.any() else None
            scored = ScoredSet(_listed(table, images, ~val, "the scored pairs"), validation)
            yield Audited(scored, assemble({"kind": "scores"}, described, audit(scored, settings), notes))


def _listed(table: ScoreTable, images: Index, rows: np.ndarray, description: str) -> ListedPairs:
    count = int(rows.sum())
    pairs = Scored(np.arange(count), count + np.arange(count), table.scores[rows])
    own = images.take(np.tile(rows, 2)).table
    return ListedPairs(own, pairs, table.same[rows], description, identified=table.identified)


def _require_same_pairs(one: ScoreTable, other: ScoreTable) -> None:
    problem = f"it has {len(other.same)} pairs, not {len(one.same)}"
    if len(one.same) == len(other.same):
        columns = ["group", *(["identity"] if one.identified and other.identified else [])]
        relabelled = (one.images.table[columns] != other.images.table[columns]).any(axis=1).to_numpy()
        differs = (one.same != other.same) | (one.val != other.val) | relabelled.reshape(2, -1).any(axis=0)
        if not differs.any():
            return
        problem = f"pair {differs.argmax() + 1} has other labels"
    raise InputError(
        f"{other.images.source} cannot be compared with {one.images.source}: {problem}. "
        "Both must score the same pairs in the same order."
    )
