"""Cross-validates every candidate remedy, and chooses one."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.inequality import worst_ratio
from tffair.debiasing.equalising import equalising_shifts
from tffair.debiasing.folds import Figures, Folds, HeldOutScores
from tffair.matching.remedies.adapters import ADAPTERS
from tffair.matching.remedies.base import STAGES, Faces, Labels, Part
from tffair.matching.remedies.remedy import PARTS, apply_parts, fit_parts
from tffair.matching.remedies.shifts import InferredShift, KnownShift, Shift

_SHIFTS: tuple[type[InferredShift | KnownShift], ...] = (InferredShift, KnownShift)
_NEAR = 1.05  # If no candidate meets the limit, those within this factor of the lowest ratio compete.


class Candidate(NamedTuple):
    """`ratio` is the highest of a group's FMR over the others', if two groups can be judged."""

    parts: tuple[str, ...]
    figures: Figures
    ratio: float | None
    shifts: np.ndarray | None = None

    @property
    def fnmr(self) -> float:
        return float(self.figures.fnmrs.mean())

    @property
    def complexity(self) -> tuple[bool, bool, int, bool]:
        """The greatest burden is needing labels, then a network, then more parts, then estimating groups."""
        uses = {PARTS[name].GROUP_USE for name in self.parts}
        return "known" in uses, bool(ADAPTERS.keys() & self.parts), len(self.parts), "inferred" in uses

    def meets(self, limit: float) -> bool:
        return self.ratio is None or self.ratio <= limit

    def fit(self, faces: Faces, labels: Labels, trained: Callable[[str], Part] | None = None) -> list[Part]:
        return [
            dataclasses.replace(part, sizes=np.c_[self.shifts]) if isinstance(part, Shift) else part
            for part in fit_parts(self.parts, faces, labels, trained)
        ]


def cross_validate(
    faces: Faces,
    folds: Folds,
    allowed: Collection[str],
    target: float,
    trained: Callable[[np.ndarray, str], Part] | None = None,
) -> Iterator[Candidate]:
    """The first candidate is to do nothing. `trained` gives the adapter of a name for some of the rows."""
    comparable = folds.judged.sum() > 1
    trainings = [folds.training(fold) for fold in range(len(folds.rows))]
    divisions = [
        (rows, folds.labels.take(rows), held) for rows, held in zip(trainings, folds.rows, strict=True)
    ]
    memberships = {
        shift.NAME: np.vstack(
            [
                shift.fit(faces.take(rows), labels).memberships(faces.take(held))
                for rows, labels, held in divisions
            ]
        )
        for shift in _SHIFTS
        if comparable and shift.NAME in allowed
    }

    def candidate(parts: tuple[str, ...], figures: Figures, shifts: np.ndarray | None = None) -> Candidate:
        rates, pairs = figures.group_fmrs[folds.judged], folds.group_pairs[folds.judged]
        ratio = worst_ratio(rates, pairs) if comparable else None
        return Candidate(parts, figures, ratio, shifts)

    options = [
        ["", *(name for name in PARTS if name in allowed and stage == PARTS[name].STAGE)] for stage in STAGES
    ]
    for chosen in itertools.product(*options):
        names = tuple(filter(None, chosen))
        blocks = []
        for rows, labels, held in divisions:
            parts = fit_parts(names, faces.take(rows), labels, trained and functools.partial(trained, rows))
            remedied = apply_parts(parts, faces.take(held))
            blocks.append(remedied.scores(remedied))
        scores = HeldOutScores(folds, blocks, target)
        yield candidate(names, scores.figures(np.zeros(len(folds.people))))
        for name, members in memberships.items():
            shifts = equalising_shifts(scores, members)
            yield candidate((*names, name), scores.figures(members @ shifts), shifts)
        del scores


def standard_error(one: Candidate, other: Candidate) -> float:
    """That of the difference between their FNMRs, person by person."""
    differences = one.figures.fnmrs - other.figures.fnmrs
    return float(differences.std(ddof=1) / len(differences) ** 0.5)


def choose(candidates: Sequence[Candidate], limit: float) -> Candidate:
    """Among those that meet the limit, the simplest whose FNMR is within a standard error of the lowest."""
    if not any(each.meets(limit) for each in candidates):
        limit = _NEAR * min(each.ratio or 0 for each in candidates)
    eligible = [each for each in candidates if each.meets(limit)]
    best = min(eligible, key=lambda each: each.fnmr)
    alike = (each for each in eligible if each.fnmr - best.fnmr <= standard_error(each, best))
    return min(alike, key=lambda each: (each.complexity, each.fnmr))
