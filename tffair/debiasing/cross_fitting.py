"""Fits a copy of a remedy for each round, and scores the people whom that copy left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tffair.cores import side_by_side
from tffair.debiasing.comparisons import Block, Comparisons, Plan
from tffair.debiasing.folds import Rounds
from tffair.matching.remedies.base import Faces, Labels, Part
from tffair.matching.remedies.remedy import PARTS, apply_parts, for_pooled
from tffair.matching.remedies.shifts import KnownShift, Shift


class Finish(NamedTuple):
    """The last parts of a remedy, whose figures are set on held-out pairs, and so are the same in every copy.

    The `shift` stands for any kind, since each copy's memberships are given to it as the faces' groups.
    """

    length: Part | None = None
    shift: KnownShift | None = None

    @property
    def parts(self) -> list[Part]:
        return [part for part in self if part is not None]


class HeldOutFaces(NamedTuple):
    """For each fit: the `rows` that it left out, and those `faces` after it."""

    rows: Sequence[np.ndarray]
    faces: Sequence[Faces]

    def compare(self, plan: Plan, finish: Finish, share: float, pooled: int = 1) -> Comparisons:
        """The second face of each pair pools so many photographs."""

        def side(rows: np.ndarray, fit: int, parts: Sequence[Part]) -> Faces:
            faces = self.faces[fit].take(np.searchsorted(self.rows[fit], rows))
            return apply_parts(parts, faces)

        def score(block: Block) -> np.ndarray:
            probes = side(block.first, block.fit, finish.parts)
            return probes.scores(side(block.second, block.fit, for_pooled(finish.parts, pooled)))

        return plan.compare(score, share)

    def with_memberships(self, shifts: Sequence[Shift]) -> "HeldOutFaces":
        own = zip(self.faces, shifts, strict=True)
        return self._replace(faces=[faces._replace(group=shift.memberships(faces)) for faces, shift in own])

    def mean_memberships(self) -> np.ndarray:
        """Each face's, over the fits that left it out."""
        rows = np.concatenate(self.rows)
        memberships = np.vstack([np.asarray(faces.group) for faces in self.faces])
        sums = np.column_stack([np.bincount(rows, column) for column in memberships.T])
        return sums / np.bincount(rows)[:, None]


class CrossFit:
    """`labels` has as its groups the classes that a shift evens out."""

    def __init__(self, faces: Faces, labels: Labels, rounds: Rounds) -> None:
        self.rounds = rounds
        self._faces = faces
        self._labels = labels
        self._left_out = rounds.left_out()
        self._fitted: dict[tuple[str, ...], list[Part]] = {}

    def last_parts(self, names: tuple[str, ...]) -> list[Part]:
        """Each fit's copy of the last part of a chain."""

        def fit(left_out: np.ndarray, earlier: list[Part]) -> Part:
            rows = np.flatnonzero(~left_out[self._labels.people])
            return PARTS[names[-1]].fit(apply_parts(earlier, self._faces.take(rows)), self._labels.take(rows))

        if names not in self._fitted:
            self._fitted[names] = side_by_side(fit, self._left_out, self.chains(names[:-1]))
        return self._fitted[names]

    def chains(self, names: tuple[str, ...]) -> list[list[Part]]:
        steps = [self.last_parts(names[: end + 1]) for end in range(len(names))]
        return [[step[fit] for step in steps] for fit in range(len(self._left_out))]

    def shifts(self, name: str) -> list[Shift]:
        return [part for part in self.last_parts((name,)) if isinstance(part, Shift)]

    def held_out(self, names: tuple[str, ...], faces: Faces, people: np.ndarray) -> HeldOutFaces:
        """For any `faces` of the fitting people."""
        rows = [np.flatnonzero(left_out[people]) for left_out in self._left_out]
        return HeldOutFaces(rows, side_by_side(apply_parts, self.chains(names), map(faces.take, rows)))
