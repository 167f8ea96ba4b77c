"""Scores every pair of the fitting people with a copy of the remedy that left both out.

Those scores settle the remedy's shift, and then its thresholds.
"""

import dataclasses

import numpy as np

from tffair.debiasing.comparisons import FEWEST_IN_A_GROUP, Comparisons, Plan, share_for
from tffair.debiasing.cross_fitting import CrossFit, Finish
from tffair.debiasing.enrolments import draw_sets, ranks_within
from tffair.debiasing.equalising import Gallery, equalising_shift, followed_by, tail_scale
from tffair.debiasing.folds import Rounds
from tffair.debiasing.sample import Sample
from tffair.debiasing.thresholds import PairThresholds
from tffair.matching.remedies.shifts import MOST_POOLED, KnownShift

_SETS_OF_EACH = 3
_MOST_PEOPLE_FOR_SETS = 1000
_FACES_FOR_COMMON_RATES = 400
_LARGE_SHIFT = 2  # In the scale of the impostors' tail.


class HeldOut:
    """Its faces are the `sample`'s, and then sets of a person's photographs, each pooled into one.

    A set has the labels of its first photograph. Rates are kept up to the `highest_fmr`.

    Attributes:
        counts: Of photographs, from 1, for which enough people of every class have sets.
    """

    def __init__(self, sample: Sample, chain: tuple[str, ...], highest_fmr: float, seed: int) -> None:
        self._sample = sample
        self._share = share_for(highest_fmr)
        self._rng = np.random.default_rng(seed)
        self._fits = CrossFit(sample.faces, sample.labels, Rounds.of_all_pairs(sample.labels, seed))

        people = sample.labels.people
        self._takes_part = self._people_for_sets()
        sets = [np.c_[: len(people)]]
        for count in range(2, MOST_POOLED + 1):
            drawn = draw_sets(people, count, _SETS_OF_EACH, self._rng)
            drawn = drawn[self._takes_part[people[drawn[:, 0]]]]
            if not self._is_everyone_among(drawn[:, 0]):
                break
            sets.append(drawn)
        self.counts = range(1, len(sets) + 1)
        self._photographs = np.concatenate([np.full(len(each), each.shape[1]) for each in sets])
        firsts = np.concatenate([each[:, 0] for each in sets])
        self._people = people[firsts]
        self._sets_threshold = sample.sets_threshold[firsts]
        self.holding = sample.holding.take(firsts)
        pooled = [sample.plain.pool(sample.embeddings[each]) for each in sets[1:]]
        faces = sample.plain.faces(np.vstack([sample.embeddings, *pooled]), sample.told[firsts])
        self._faces = self._fits.held_out(chain, faces, self._people)
        self._plans: dict[tuple[int, bytes], Plan] = {}

    def _people_for_sets(self) -> np.ndarray:
        """Marks some people, first those with enough photographs."""
        sizes = np.minimum(np.bincount(self._sample.labels.people), MOST_POOLED)
        return np.lexsort([self._rng.random(len(sizes)), -sizes]).argsort() < _MOST_PEOPLE_FOR_SETS

    def _is_everyone_among(self, rows: np.ndarray) -> bool:
        rows = rows[self._sample.sets_threshold[rows]]
        people = self._sample.labels.people
        sizes = [len(np.unique(people[rows]))]
        for held in self._sample.holding.divisions:
            names = np.array([*held.classes.names, ""], object)[held.classes.codes[rows]]
            sizes += [len(np.unique(people[rows][np.isin(names, pool)])) for pool in held.pools.values()]
        return min(sizes) >= FEWEST_IN_A_GROUP

    def _plan(self, count: int, among: np.ndarray) -> Plan:
        """Single photographs against faces that pool `count`, of the faces that `among` marks."""
        key = (count, among.tobytes())
        if key not in self._plans:
            probes = among & (self._photographs == 1)
            enrolled = None
            if count > 1:
                probes &= self._takes_part[self._people]
                enrolled = np.flatnonzero(among & (self._photographs == count))
            blocks = self._fits.rounds.blocks(self._people, np.flatnonzero(probes), enrolled)
            self._plans[key] = Plan(self._people, self.holding.classes, blocks)
        return self._plans[key]

    def compare(self, finish: Finish, count: int = 1) -> Comparisons:
        plan = self._plan(count, np.full(len(self._people), True))
        return self._faces.compare(plan, finish, self._share, count)

    def settled(self, finish: Finish, shift: str, fmr: float, gallery: Gallery | None) -> Finish:
        """With a shift of that kind, which evens out the FMRs for each count of photographs."""
        self._faces = self._faces.with_memberships(self._fits.shifts(shift))
        memberships = self._faces.mean_memberships()
        margins = self.holding.margins
        solved = KnownShift.fit(self._sample.faces, self._sample.labels)
        # A large shift brings other pairs near the threshold, so the pairs are then collected again.
        for _ in range(2):
            comparisons = self.compare(finish._replace(shift=solved))
            sizes, stretches = equalising_shift(comparisons, memberships, margins, fmr, gallery)
            solved = followed_by(solved, sizes, stretches)
            if np.ptp(sizes) <= _LARGE_SHIFT * tail_scale(comparisons, fmr):
                break

        of_counts = solved.sizes.copy()
        of_sets = memberships * (self._photographs > 1)[:, None]
        for count in self.counts[1:]:
            comparisons = self.compare(finish._replace(shift=solved), count)
            of_counts[:, count - 1] += equalising_shift(comparisons, of_sets, margins, fmr)[0]
        return finish._replace(shift=dataclasses.replace(solved, sizes=of_counts))

    def of_setters(self, finish: Finish, count: int) -> Comparisons:
        return self._faces.compare(self._plan(count, self._sets_threshold), finish, self._share, count)

    def common_thresholds(self, finish: Finish, count: int, confidence: float) -> PairThresholds:
        """For high FMRs, from every pair of a few faces of each person."""
        kinds = self._people * MOST_POOLED + self._photographs
        rng = np.random.default_rng(count)
        ranks = ranks_within(kinds, rng)
        setters = np.unique(self._people[self._sets_threshold])
        has_sets = np.isin(setters, self._people[self._photographs == count])
        chosen = setters[np.lexsort([rng.random(len(setters)), ~has_sets])[:_FACES_FOR_COMMON_RATES]]
        among = np.isin(self._people, chosen) & (ranks < _FACES_FOR_COMMON_RATES // len(chosen))
        comparisons = self._faces.compare(self._plan(count, among), finish, 1, count)
        return PairThresholds(comparisons, self.holding.divisions, confidence)
