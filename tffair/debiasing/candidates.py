"""Cross-validates the candidate remedies."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator

import numpy as np

from tffair.debiasing.choice import Candidate, best_of
from tffair.debiasing.class_rates import at_equal_security, plan_to_judge
from tffair.debiasing.comparisons import Comparisons, share_for
from tffair.debiasing.cross_fitting import CrossFit, Finish, HeldOutFaces
from tffair.debiasing.equalising import equalising_shift, followed_by, tail_scale
from tffair.debiasing.folds import Rounds
from tffair.debiasing.holding import Holding
from tffair.matching.remedies.base import STAGES, Faces, Labels
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import KnownShift

_FACES_IN_ALL_REPEATS = 8000
_REPEATS = (2, 4)
_LEAST_CORRELATION = 0.15
_LENGTH_SLOPES = (0.4, 0.8)  # In the scale of the impostors' tail.


def of_stage(allowed: Collection[str], stage: str) -> list[str]:
    return [name for name in PARTS if name in allowed and stage == PARTS[name].STAGE]


class CrossValidation:
    """`labels` has the `holding`'s classes as its groups."""

    def __init__(self, faces: Faces, labels: Labels, holding: Holding, target: float, seed: int) -> None:
        self.repeats = int(np.clip(_FACES_IN_ALL_REPEATS // len(labels.people), *_REPEATS))
        self._faces = faces
        self._labels = labels
        self._holding = holding
        self._target = target
        rounds = Rounds.of_folds(labels, self.repeats, seed)
        self._fits = CrossFit(faces, labels, rounds)
        blocks = rounds.blocks(labels.people, np.arange(len(labels.people)))
        self.plan = plan_to_judge(labels.people, holding.classes, blocks, target)

    def candidates(self, allowed: Collection[str]) -> list[Candidate]:
        """The first is to do nothing. The lengths are tried only with the best chain."""
        shifts = of_stage(allowed, "shift") if self.plan.judged(self._target).sum() > 1 else []
        options = [["", *of_stage(allowed, stage)] for stage in STAGES]
        found: list[Candidate] = []
        for names in itertools.product(*options):
            chain = tuple(filter(None, names))
            held_out = self._fits.held_out(chain, self._faces, self._labels.people)
            found += self._with_each_shift(chain, held_out, Finish(), shifts)
        length = LengthOffset.fit(self._faces, self._labels)
        if LengthOffset.NAME in allowed and length.frame[1]:
            found += self._with_length(best_of(found).chain, length, shifts)
        return found

    def _compare(self, held_out: HeldOutFaces, finish: Finish) -> Comparisons:
        return held_out.compare(self.plan, finish, share_for(self._target))

    def _with_each_shift(
        self, chain: tuple[str, ...], held_out: HeldOutFaces, finish: Finish, shifts: list[str]
    ) -> Iterator[Candidate]:
        plain = self._compare(held_out, finish)
        unshifted = Candidate(chain, finish, None, at_equal_security(plain, self._target))
        yield unshifted
        for name in shifts:
            members = held_out.with_memberships(self._fits.shifts(name))
            change = equalising_shift(plain, members.mean_memberships(), self._holding.margins, self._target)
            shifted = finish._replace(shift=followed_by(KnownShift.fit(self._faces, self._labels), *change))
            rates = at_equal_security(self._compare(members, shifted), self._target)
            yield Candidate(chain, shifted, name, rates, unshifted)

    def _with_length(
        self, chain: tuple[str, ...], length: LengthOffset, shifts: list[str]
    ) -> list[Candidate]:
        """Nothing, unless longer embeddings match their own person better."""
        held_out = self._fits.held_out(chain, self._faces, self._labels.people)
        plain = self._compare(held_out, Finish())
        first, second, scores = plain.genuine
        assert self._faces.length is not None
        lengths = self._faces.length[first, 0] + self._faces.length[second, 0]
        if scores.std() == 0 or np.corrcoef(lengths, scores)[0, 1] < _LEAST_CORRELATION:
            return []
        scale = tail_scale(plain, self._target)
        parts = [dataclasses.replace(length, slope=np.array([each * scale])) for each in _LENGTH_SLOPES]
        tried = [list(self._with_each_shift(chain, held_out, Finish(part), shifts)) for part in parts]
        return [best_of(rivals) for rivals in zip(*tried, strict=True)]
