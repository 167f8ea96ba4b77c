"""Measures what else lowers the FNMR: more enrolled photographs, a second attempt, or retaking poor ones.

Each person's photographs are divided at random into five that they could enrol, and others to present. Every
lever is tried on the same division, at the threshold that holds the worst class's FMR for a whole attempt.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.index import Index
from tffair.data.report_schema import Lever
from tffair.debiasing.class_rates import ClassRates, WithinClassPairs
from tffair.debiasing.cross_fitting import RowsAndMetric
from tffair.debiasing.enrolments import enrolment_pairs, first_faces
from tffair.debiasing.fitting_set import ranks_within
from tffair.debiasing.testing import Tested
from tffair.matching.metrics import Metric
from tffair.matching.remedies.remedy import Remedy
from tffair.matching.remedies.shifts import MOST_POOLED
from tffair.matching.score_curves import ScoreCurve

# These are choices: two settings that an operator might try, and two limits on the time.
_RETAKEN_SHARE = 0.1
_ENROLLED_COUNTS = (1, 2, 3, 5)
_MOST_PROBES_OF_ONE = 8
_MOST_PEOPLE = 200  # Of each class.


class _BetterOfTwo(Metric):
    """A row is two of another metric's side by side: two attempts, or one enrolled face twice."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric.name)
        self._metric = metric

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.maximum(*map(self._metric.matrix, np.hsplit(rows, 2), np.hsplit(columns, 2)))


@dataclasses.dataclass(frozen=True, eq=False)
class _LeverTrial:
    """Rows of the `tested` faces: `enrolled` [people, photographs], and `probes` of anyone."""

    tested: Tested
    classes: Classes
    target: float
    enrolled: np.ndarray
    probes: np.ndarray

    def sets(self, count: int) -> np.ndarray:
        """Runs of so many of each person's enrolled photographs."""
        most = self.enrolled.shape[1]
        starts = np.arange(1 if count == most else most)
        return self.enrolled[:, (starts[:, None] + np.arange(count)) % most].reshape(-1, count)

    def compare(
        self, probes: np.ndarray, sets: np.ndarray, lowest: float, scored: RowsAndMetric | None = None
    ) -> WithinClassPairs:
        scored = scored or self.tested.scored(probes[:, None], sets)
        pairs, like = enrolment_pairs(self.tested.images.table, probes, sets, scored)
        return WithinClassPairs.of(pairs, self.classes.take(like), self.target, lowest)

    def has_genuine_pairs(self, probes: np.ndarray, sets: np.ndarray) -> bool:
        """Whether enough people have both, within one class."""
        codes = self.classes.codes
        members = np.where(codes >= 0, self.tested.pairs.people * len(self.classes.names) + codes, -1)
        return np.sum(np.intersect1d(members[probes], members[sets[:, 0]]) >= 0) >= FEWEST_PEOPLE

    def measured(self, probes: np.ndarray, sets: np.ndarray, served: float) -> Lever:
        """It also has the rates at the `served` threshold, if that is finite."""
        compared = self.compare(probes, sets, served)
        rates = ClassRates.of(compared)
        lever = Lever(worst_fnmr=float(rates.worst[0]), groups=rates.by_class())
        if served < np.inf:
            lever["served"] = compared.at(served)
        return lever

    def second_attempt(self) -> Iterator[Lever]:
        people = self.tested.pairs.people
        attempts = np.c_[self.probes[:-1], self.probes[1:]]
        firsts, seconds = attempts[people[attempts[:, 0]] == people[attempts[:, 1]]].T
        sets = self.sets(1)
        if not self.has_genuine_pairs(firsts, sets):
            return
        rows, metric = self.tested.pairs.embeddings, self.tested.pairs.metric
        one, other = (rows[np.r_[each, sets[:, 0]]] for each in (firsts, seconds))
        both_attempts = np.hstack([one, other]), _BetterOfTwo(metric)
        rates = ClassRates.of(self.compare(firsts, sets, np.inf, both_attempts))
        threshold, groups = float(rates.thresholds[0]), rates.by_class()
        refused = self.compare(firsts, sets, threshold, (one, metric)).at(threshold)
        asked = {name: refused[name]["fnmr"] for name in groups if "fnmr" in refused[name]}
        yield Lever(lever="second_attempt", worst_fnmr=float(rates.worst[0]), groups=groups, asked=asked)

    def retakes(self, is_poor: np.ndarray, served: float) -> Iterator[Lever]:
        """A poor photograph is replaced, at enrolment too, by another of that person's."""
        probes = self.probes[~is_poor[self.probes]]
        sets = self.sets(1)
        sets = sets[~is_poor[sets[:, 0]]]
        if is_poor.mean() > 0.5 or not self.has_genuine_pairs(probes, sets):
            return
        lever = self.measured(probes, sets, served)
        of_members = pd.Series(is_poor).groupby([self.classes.codes, self.tested.pairs.people]).mean()
        shares = of_members.groupby(level=0).mean()
        asked = {name: float(shares[self.classes.names.index(name)]) for name in lever["groups"]}
        yield {"lever": "retake", "share": _RETAKEN_SHARE, **lever, "asked": asked}


def measure_levers(
    tested: Tested, classes: Classes, remedy: Remedy, target: float, curves: Mapping[int, ScoreCurve]
) -> list[Lever]:
    """`curves` are the run's, by the number of enrolled photographs. The first lever changes nothing."""
    is_known = tested.pairs.is_known
    classes = Classes(np.where(is_known, classes.codes, -1), classes.names)
    rows = np.flatnonzero(is_known)
    people = pd.factorize(tested.pairs.people[rows])[0]
    most = _most_enrolled(people, classes.take(rows))
    if not most or Index.SIDE in tested.images.table:
        return []
    enrolled, probes = _divide(people, classes.take(rows), most)
    trial = _LeverTrial(tested, classes, target, rows[enrolled], rows[probes])
    if not trial.has_genuine_pairs(trial.probes, trial.sets(most)):
        return []

    served = {count: own.thresholds[own.rates.index(target)] for count, own in curves.items()}
    levers: list[Lever] = []
    for count in (each for each in _ENROLLED_COUNTS if each <= most):
        lever = trial.measured(trial.probes, trial.sets(count), served.get(count, np.inf))
        levers.append({"lever": "enrol", "photographs": count, **lever})
    levers += trial.second_attempt()
    if remedy.quality is not None:
        levers += trial.retakes(remedy.are_poor(tested.embeddings, _RETAKEN_SHARE), served[1])
    return levers


def _most_enrolled(people: np.ndarray, classes: Classes) -> int:
    """How many photographs enough people of every large class can enrol, with one to spare."""
    faces = pd.DataFrame({"code": classes.codes, "person": people, "images": np.bincount(people)[people]})
    members = faces[faces["code"] >= 0].drop_duplicates()
    large = members.groupby("code").filter(lambda own: np.sum(own["images"] > 1) >= FEWEST_PEOPLE)
    for count in range(MOST_POOLED, 0, -1):
        if len(large) and (large["images"] > count).groupby(large["code"]).sum().min() >= FEWEST_PEOPLE:
            return count
    return 0


def _divide(people: np.ndarray, classes: Classes, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The enrolled faces [people, most], and the probes. People with too few to enrol are only impostors."""
    rng = np.random.default_rng(0)
    sizes = np.bincount(people)
    usual_class = pd.Series(classes.codes).groupby(people).first().to_numpy()
    preference = pd.Series(rng.random(len(sizes)) + (sizes <= most))
    takes_part = (preference.groupby(usual_class).rank() <= _MOST_PEOPLE).to_numpy()[people]

    ranks = ranks_within(people, rng)
    enrolled = first_faces(people, ranks, most + 1)[:, :most]
    ranks = ranks - most * (sizes[people] > most)
    probes = np.flatnonzero(takes_part & (ranks >= 0) & (ranks < _MOST_PROBES_OF_ONE))
    return enrolled[takes_part[enrolled[:, 0]]], probes[np.lexsort([ranks[probes], people[probes]])]
