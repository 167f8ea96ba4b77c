"""What operators can do besides changing the scores, measured at equal security.

Each person's photographs are divided at random into five that they could enrol, and others to present. Every
lever is tried on the same division, and its threshold holds the FMR of a whole attempt.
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
from tffair.debiasing.enrolments import Rows, enrolment_pairs, first_faces, ranks_within
from tffair.debiasing.tested import Tested
from tffair.matching.metrics import Metric
from tffair.matching.remedies.remedy import Remedy
from tffair.matching.remedies.shifts import MOST_POOLED

RETAKEN_SHARE = 0.1
_COUNTS = (2, 3, 5)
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
class _EnrolledFaces:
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
        self, probes: np.ndarray, sets: np.ndarray, lowest: float, scored: Rows | None = None
    ) -> WithinClassPairs:
        scored = scored or self.tested.scored(probes[:, None], sets)
        pairs, like = enrolment_pairs(self.tested.images.table, probes, sets, scored)
        return WithinClassPairs.of(pairs, self.classes.take(like), self.target, lowest)


def _lever(rates: ClassRates, facts: Lever) -> Lever:
    return {**facts, "worst_fnmr": float(rates.worst[0]), "groups": rates.by_class()}


def measure_levers(
    tested: Tested, classes: Classes, remedy: Remedy, target: float, thresholds: Mapping[int, float]
) -> list[Lever]:
    """`thresholds` are the run's, by the number of enrolled photographs. The first lever is to use none."""
    table = tested.images.table
    is_known = ~table.get(Index.LIKELY, pd.Series(False, table.index)).to_numpy(bool)
    classes = Classes(np.where(is_known, classes.codes, -1), classes.names)
    rows = np.flatnonzero(is_known)
    people = pd.factorize(tested.pairs.people[rows])[0]
    most = _most_enrolled(people, classes.take(rows))
    if not most or Index.SIDE in table:
        return []
    enrolled, probes = _divide(people, classes.take(rows), most)
    trial = _EnrolledFaces(tested, classes, target, rows[enrolled], rows[probes])
    if not _have_genuine_pairs(trial, trial.probes, trial.sets(most)):
        return []
    return [
        *_of_enrolment(trial, most, thresholds),
        *_of_second_attempt(trial),
        *_of_retakes(trial, remedy, thresholds[1]),
    ]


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


def _have_genuine_pairs(trial: _EnrolledFaces, probes: np.ndarray, sets: np.ndarray) -> bool:
    """Whether enough people have both, within one class."""
    codes = trial.classes.codes
    members = np.where(codes >= 0, trial.tested.pairs.people * len(trial.classes.names) + codes, -1)
    return np.sum(np.intersect1d(members[probes], members[sets[:, 0]]) >= 0) >= FEWEST_PEOPLE


def _of_enrolment(trial: _EnrolledFaces, most: int, thresholds: Mapping[int, float]) -> Iterator[Lever]:
    for count in (each for each in (1, *_COUNTS) if each <= most):
        served = thresholds.get(count, np.inf)
        compared = trial.compare(trial.probes, trial.sets(count), served)
        lever = _lever(ClassRates.of(compared), Lever(lever="enrol", photographs=count))
        if count in thresholds:
            lever["served"] = compared.at(served)
        yield lever


def _of_second_attempt(trial: _EnrolledFaces) -> Iterator[Lever]:
    people = trial.tested.pairs.people
    attempts = np.c_[trial.probes[:-1], trial.probes[1:]]
    firsts, seconds = attempts[people[attempts[:, 0]] == people[attempts[:, 1]]].T
    sets = trial.sets(1)
    if not _have_genuine_pairs(trial, firsts, sets):
        return
    rows, metric = trial.tested.pairs.embeddings, trial.tested.pairs.metric
    one, other = (rows[np.r_[each, sets[:, 0]]] for each in (firsts, seconds))
    rates = ClassRates.of(
        trial.compare(firsts, sets, np.inf, (np.hstack([one, other]), _BetterOfTwo(metric)))
    )
    threshold = float(rates.thresholds[0])
    refused = trial.compare(firsts, sets, threshold, (one, metric)).at(threshold)
    lever = _lever(rates, Lever(lever="second_attempt"))
    lever["asked"] = {name: refused[name]["fnmr"] for name in lever["groups"] if "fnmr" in refused[name]}
    yield lever


def _of_retakes(trial: _EnrolledFaces, remedy: Remedy, served: float) -> Iterator[Lever]:
    """A poor photograph is replaced, at enrolment too, by another of that person's."""
    if remedy.quality is None:
        return
    is_poor = remedy.are_poor(trial.tested.embeddings, RETAKEN_SHARE)
    probes = trial.probes[~is_poor[trial.probes]]
    sets = trial.sets(1)
    sets = sets[~is_poor[sets[:, 0]]]
    if is_poor.mean() > 0.5 or not _have_genuine_pairs(trial, probes, sets):
        return
    compared = trial.compare(probes, sets, served)
    lever = _lever(ClassRates.of(compared), Lever(lever="retake", share=RETAKEN_SHARE))
    lever["served"] = compared.at(served)
    of_members = pd.Series(is_poor).groupby([trial.classes.codes, trial.tested.pairs.people]).mean()
    shares = of_members.groupby(level=0).mean()
    lever["asked"] = {name: float(shares[trial.classes.names.index(name)]) for name in lever["groups"]}
    yield lever
