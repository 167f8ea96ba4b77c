"""What operators can do besides changing the scores, measured on the test people at equal security.

Each person's photographs are divided at random into five that they could enrol, and others to present. Every
lever is tried on the same divisions, and its threshold holds the FMR of a whole attempt.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.sections import Lever
from tffair.audit.statistics.classes import Classes
from tffair.debiasing.class_rates import at_equal_security, at_threshold
from tffair.debiasing.comparisons import FEWEST_IN_A_GROUP, Block, Comparisons, Plan, share_for
from tffair.debiasing.enrolments import first_faces, ranks_within
from tffair.debiasing.equal_security import Tested, by_class
from tffair.matching.metrics import sides
from tffair.matching.remedies.remedy import Remedy
from tffair.matching.remedies.shifts import MOST_POOLED

RETAKEN_SHARE = 0.1
_COUNTS = (2, 3, 5)
_DIVISIONS = 3
_MOST_PROBES_OF_ONE = 8
_MOST_PEOPLE = 400  # Of each class.


class _Division(NamedTuple):
    """Rows of faces: `enrolled` [people, photographs], and the `probes` of those and of other people."""

    enrolled: np.ndarray
    probes: np.ndarray

    def sets(self, count: int) -> np.ndarray:
        """Runs of so many of each person's enrolled photographs."""
        most = self.enrolled.shape[1]
        starts = np.arange(1 if count == most else most)
        return self.enrolled[:, (starts[:, None] + np.arange(count)) % most].reshape(-1, count)


@dataclasses.dataclass(frozen=True, eq=False)
class _Trial:
    tested: Tested
    remedy: Remedy
    target: float
    divisions: list[_Division]

    def compare(
        self,
        attempts: Callable[[_Division], np.ndarray],
        sets: Callable[[_Division], np.ndarray],
        lowest: float = np.inf,
    ) -> Comparisons:
        """An attempt is a row of probes, of which the best counts. A set is a row of faces to pool."""
        tested = self.tested
        attempted = [attempts(division) for division in self.divisions]
        enrolled = [sets(division) for division in self.divisions]
        # The plan has an entry for each attempt and each set. Its first face says whose it is.
        first_faces: list[int] = []
        attempt_entries: list[np.ndarray] = []
        set_entries: list[np.ndarray] = []
        for own_attempts, own_sets in zip(attempted, enrolled, strict=True):
            for rows, entries in ((own_attempts, attempt_entries), (own_sets, set_entries)):
                entries.append(len(first_faces) + np.arange(len(rows)))
                first_faces += rows[:, 0].tolist()
        firsts = np.array(first_faces, int)
        codes = tested.classes.codes[firsts]
        blocks = [
            Block(first[codes[first] == code], second[codes[second] == code], number)
            for number, (first, second) in enumerate(zip(attempt_entries, set_entries, strict=True))
            for code in range(len(tested.classes.names))
        ]

        def score(block: Block) -> np.ndarray:
            own_attempts = attempted[block.fit][block.first - attempt_entries[block.fit][0]]
            own_sets = enrolled[block.fit][block.second - set_entries[block.fit][0]]
            galleries = sides(self._pooled(own_sets))[1]
            probes = sides(tested.remedied)[0]
            return np.max([probes[rows] @ galleries.T for rows in own_attempts.T], axis=0)

        plan = Plan(tested.people[firsts], tested.classes.take(firsts), blocks)
        return plan.compare(score, share_for(self.target), lowest)

    def _pooled(self, sets: np.ndarray) -> np.ndarray:
        if sets.shape[1] == 1:
            return self.tested.remedied[sets[:, 0]]
        pooled = self.remedy.pool(self.tested.embeddings[sets])
        return self.remedy.for_pooled(sets.shape[1]).rows(pooled, self.tested.told[sets[:, 0]].tolist())

    def lever(self, comparisons: Comparisons, facts: Lever) -> Lever:
        rates = at_equal_security(comparisons, self.target)
        return {**facts, "worst_fnmr": float(rates.worst[0]), "groups": by_class(rates, comparisons.plan)}


def measure_levers(
    tested: Tested, remedy: Remedy, target: float, thresholds: Mapping[int, float]
) -> list[Lever]:
    """`thresholds` are the run's, by the number of enrolled photographs. The first lever is to use none."""
    most = _most_enrolled(tested.people, tested.classes)
    if not most:
        return []
    rng = np.random.default_rng(0)
    trial = _Trial(tested, remedy, target, [_divide(tested, most, rng) for _ in range(_DIVISIONS)])
    return [
        *_of_enrolment(trial, most, thresholds),
        *_of_second_attempt(trial),
        *_of_retakes(trial, thresholds[1]),
    ]


def _most_enrolled(people: np.ndarray, classes: Classes) -> int:
    """How many photographs enough people of every large class can enrol, with one to spare."""
    faces = pd.DataFrame({"code": classes.codes, "person": people, "images": np.bincount(people)[people]})
    members = faces[faces["code"] >= 0].drop_duplicates()
    large = members.groupby("code").filter(lambda own: np.sum(own["images"] > 1) >= FEWEST_IN_A_GROUP)
    for count in range(MOST_POOLED, 0, -1):
        if len(large) and (large["images"] > count).groupby(large["code"]).sum().min() >= FEWEST_IN_A_GROUP:
            return count
    return 0


def _divide(tested: Tested, most: int, rng: np.random.Generator) -> _Division:
    people = tested.people
    sizes = np.bincount(people)
    usual_class = pd.Series(tested.classes.codes).groupby(people).first().to_numpy()
    preference = pd.Series(rng.random(len(sizes)) + (sizes <= most))
    takes_part = (preference.groupby(usual_class).rank() <= _MOST_PEOPLE).to_numpy()[people]

    ranks = ranks_within(people, rng)
    enrolled = first_faces(people, ranks, most + 1)[:, :most]
    ranks = ranks - most * (sizes[people] > most)
    probes = np.flatnonzero(takes_part & (ranks >= 0) & (ranks < _MOST_PROBES_OF_ONE))
    return _Division(
        enrolled[takes_part[enrolled[:, 0]]], probes[np.lexsort([ranks[probes], people[probes]])]
    )


def _one_attempt(division: _Division) -> np.ndarray:
    return division.probes[:, None]


def _one_photograph(division: _Division) -> np.ndarray:
    return division.sets(1)


def _of_enrolment(trial: _Trial, most: int, thresholds: Mapping[int, float]) -> Iterator[Lever]:
    for count in (each for each in (1, *_COUNTS) if each <= most):
        served = thresholds.get(count, np.inf)
        comparisons = trial.compare(_one_attempt, functools.partial(_Division.sets, count=count), served)
        lever = trial.lever(comparisons, Lever(lever="enrol", photographs=count))
        if count in thresholds:
            lever["served"] = by_class(at_threshold(comparisons, trial.target, served), comparisons.plan)
        yield lever


def _of_second_attempt(trial: _Trial) -> Iterator[Lever]:
    people = trial.tested.people

    def two_attempts(division: _Division) -> np.ndarray:
        attempts = np.c_[division.probes[:-1], division.probes[1:]]
        return attempts[people[attempts[:, 0]] == people[attempts[:, 1]]]

    division = trial.divisions[0]
    if len(np.intersect1d(people[two_attempts(division)], people[division.enrolled])) < FEWEST_IN_A_GROUP:
        return
    comparisons = trial.compare(two_attempts, _one_photograph)
    lever = trial.lever(comparisons, Lever(lever="second_attempt"))
    threshold = float(at_equal_security(comparisons, trial.target).thresholds[0])
    first = trial.compare(lambda division: two_attempts(division)[:, :1], _one_photograph, threshold)
    refused = by_class(at_threshold(first, trial.target, threshold), first.plan)
    lever["asked"] = {name: rates["fnmr"] for name, rates in refused.items() if "fnmr" in rates}
    yield lever


def _of_retakes(trial: _Trial, served: float) -> Iterator[Lever]:
    """A poor photograph is replaced, at enrolment too, by another of that person's."""
    tested = trial.tested
    if trial.remedy.quality is None:
        return
    is_poor = trial.remedy.are_poor(tested.embeddings, RETAKEN_SHARE)
    if is_poor.mean() > 0.5:
        return

    def good(rows: np.ndarray) -> np.ndarray:
        return rows[~is_poor[rows[:, 0]]]

    comparisons = trial.compare(
        lambda division: good(_one_attempt(division)),
        lambda division: good(_one_photograph(division)),
        served,
    )
    lever = trial.lever(comparisons, Lever(lever="retake", share=RETAKEN_SHARE))
    lever["served"] = by_class(at_threshold(comparisons, trial.target, served), comparisons.plan)
    of_members = pd.Series(is_poor).groupby([tested.classes.codes, tested.people]).mean()
    shares = of_members.groupby(level=0).mean()
    names = tested.classes.names
    lever["asked"] = {name: float(shares[names.index(name)]) for name in lever["groups"]}
    yield lever
