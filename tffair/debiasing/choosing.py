"""Chooses the remedy with the lowest FNMRs in the clusters and groups, among those that harm none of them.

Each candidate is measured on cross-fitted pairs, at the threshold that holds every cluster's and group's FMR.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from tffair.audit.measures.inequality import bounded, worst_ratio
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.intervals import critical_value
from tffair.audit.thresholds.tails import FEWEST_PEOPLE, ClassTails, highest_within
from tffair.data.report_schema import CandidateFigures
from tffair.debiasing import shift_sizes
from tffair.debiasing.cross_fitting import ChainFits, HeldOut
from tffair.debiasing.fitting_set import FittingSet, rows_to_fit
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.shift_sizes import Scores, ShiftCopies
from tffair.matching.remedies.base import STAGES
from tffair.matching.remedies.cohort import CohortNormalisation
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import InferredShift, KnownShift, LocalShift

# These are choices. The first three bound the time, since every candidate scores these images' pairs.
_MOST_IMAGES = 4000
_IMAGES_OF_A_CLUSTER = 200
_IMAGES_OF_A_GROUP = 600
_LEAST_CORRELATION = 0.15  # Of embeddings' lengths with genuine scores. Below it, length says too little.
_LENGTH_SLOPES = (0.4, 0.8)  # A mild and a strong one, in the scale of the impostors' tail.
_THRESHOLD_ERROR = 0.2  # The assumed standard error between two candidates' thresholds, in that scale.
_SLIGHT_COST = 0.01  # One point of FNMR, which more even FMRs are taken to be worth.


class Rejections:
    """Counts the FNMR of each class that has enough people with `genuine` pairs. Every person counts equally.

    A member is a person within a class.
    """

    def __init__(self, people: np.ndarray, genuine: ScoredPairs, divisions: Sequence[Classes]) -> None:
        tables = []
        for classes in divisions:
            codes = classes.of_pairs(genuine.first, genuine.second)
            labels = np.array([*classes.names, ""])[codes]
            tables.append(pd.DataFrame({"name": labels, "person": people[genuine.first]})[codes >= 0])
        pairs = pd.concat(tables)
        is_rated = pairs.groupby("name")["person"].transform("nunique") >= FEWEST_PEOPLE
        pairs = pairs[is_rated] if is_rated.any() else tables[0].assign(name="everyone")
        classes_of_pairs, names = pd.factorize(pairs["name"], sort=True)
        members, keys = pd.factorize(pairs["person"] * len(names) + classes_of_pairs)
        self.names: list[str] = names.tolist()
        self._people, self._classes = np.divmod(keys.to_numpy(), len(names))
        self._sizes = np.bincount(self._classes)
        places = (members, pairs.index.to_numpy())
        shape = (len(keys), len(genuine.scores))
        self._averaging = sparse.csr_array((1 / np.bincount(members)[members], places), shape=shape)

    def of_members(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        return self._averaging @ (scores < threshold)

    def of_classes(self, of_members: np.ndarray) -> np.ndarray:
        return np.bincount(self._classes, of_members) / self._sizes

    def standard_error(self, changes: np.ndarray, weights: np.ndarray) -> float:
        """That of a weighted sum of the classes' means of their members' `changes`."""
        of_a_member = weights / self._sizes
        residuals = (changes - self.of_classes(changes)[self._classes]) * of_a_member[self._classes]
        half_a_person = 0.5 * np.linalg.norm(of_a_member)  # So that a few equal changes are not certain.
        return float(np.hypot(np.linalg.norm(np.bincount(self._people, residuals)), half_a_person))


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """Some `parts`, with their `scores`.

    Attributes:
        length_slope: That of the part length, in the scale of the impostors' tail.
        rejected: Each member's FNMR.
        fnmrs, slopes: Each class's FNMR, and its rise if the threshold rose by that scale.
    """

    parts: tuple[str, ...]
    length_slope: float
    scores: Scores
    threshold: float
    rejections: Rejections
    rejected: np.ndarray
    fnmrs: np.ndarray
    slopes: np.ndarray

    @property
    def cost(self) -> float:
        """The worst class counts as much as all the classes together."""
        return float(self.fnmrs.max() + self.fnmrs.mean()) / 2

    def standard_error(self, other: "Candidate", weights: np.ndarray) -> float:
        """That of a weighted sum of its FNMRs, less the `other`'s."""
        by_threshold = _THRESHOLD_ERROR * weights @ (self.slopes + other.slopes) / 2
        by_people = self.rejections.standard_error(self.rejected - other.rejected, weights)
        return float(np.hypot(by_people, by_threshold))

    def is_worse(self, other: "Candidate", weights: np.ndarray, comparisons: int = 1) -> bool:
        """Whether a weighted sum of its FNMRs is significantly higher, allowing for so many `comparisons`."""
        rise = weights @ (self.fnmrs - other.fnmrs)
        return bool(rise > 0 and rise > critical_value(comparisons) * self.standard_error(other, weights))

    def beats(self, other: "Candidate") -> bool:
        """Whether the classes' mean FNMR is significantly lower, or that of the `other`'s worst class."""
        count = len(self.fnmrs)
        mean, worst = np.full(count, 1 / count), np.eye(count)[other.fnmrs.argmax()]
        return self.cost < other.cost and (other.is_worse(self, mean) or other.is_worse(self, worst))

    def harms(self, other: "Candidate") -> bool:
        """Whether any class's FNMR is significantly higher."""
        count = len(self.fnmrs)
        return any(self.is_worse(other, one_class, count) for one_class in np.eye(count))


class CandidateTrial:
    """Measures every candidate on the same pairs. The first one `tried` is the `original`, with no parts."""

    def __init__(
        self, sample: FittingSet, fits: ChainFits, shifts: dict[str, ShiftCopies], settings: DebiasSettings
    ) -> None:
        sample = sample.take(rows_to_fit(sample.labels.people, _MOST_IMAGES))
        self._sample = sample
        self._settings = settings
        self._target = settings.fmr[0]
        self._fits = fits
        self._memberships = {name: shift.memberships(sample) for name, shift in shifts.items()}
        plain = sample.plain_pairs()
        self._clusters = without_suspects(plain, sample.clusters)
        divisions = [sample.clusters, sample.groups.used]
        self._rejections = Rejections(plain.people, plain.of_one_identity, divisions)
        self._of_chain = functools.cache(self._scores)
        self.tried: dict[tuple[str, ...], Candidate] = {}
        self.original = self.candidate(())

    def _scores(self, chain: tuple[str, ...]) -> Scores:
        pairs = HeldOut(self._sample, self._fits.chains(chain)).pairs()
        return Scores(
            highest_within(pairs, self._clusters, self._target, _IMAGES_OF_A_CLUSTER),
            highest_within(pairs, self._sample.groups.used, self._target, _IMAGES_OF_A_GROUP),
            pairs.of_one_identity,
        )

    def can_use_lengths(self) -> bool:
        """Only if longer embeddings match their own person better."""
        first, second, scores = self.original.scores.genuine
        lengths = np.asarray(self._sample.faces.length)
        if not LengthOffset.fit(self._sample.faces, self._sample.labels).frame[1] or scores.std() == 0:
            return False
        return bool(np.corrcoef(lengths[first, 0] + lengths[second, 0], scores)[0, 1] >= _LEAST_CORRELATION)

    def candidate(self, names: Iterable[str]) -> Candidate:
        parts = in_order(names)
        if parts not in self.tried:
            slopes = _LENGTH_SLOPES if LengthOffset.NAME in parts else (0.0,)
            measured = [self._measured(parts, slope) for slope in slopes]
            self.tried[parts] = min(measured, key=lambda each: each.cost)
        return self.tried[parts]

    def _measured(self, parts: tuple[str, ...], length_slope: float) -> Candidate:
        sample, target, confidence = self._sample, self._target, self._settings.confidence
        scores = self._of_chain(chain_of(parts))
        if length_slope:
            _, scores = scores.with_length(sample, length_slope, target)
        for name in (name for name in parts if name in self._memberships):
            memberships = self._memberships[name]
            if name == LocalShift.NAME:
                sizes = shift_sizes.of_clusters(scores, memberships, self._settings)
            else:
                sizes = shift_sizes.of_groups(scores.groups, memberships, sample.groups.marginals, target)
            scores = scores.less(memberships @ sizes)

        of_clusters = ClassTails(scores.clusters)
        for_groups = ClassTails(scores.groups).threshold(target, confidence)
        threshold = max(of_clusters.threshold(target, confidence, sample.room), for_groups)
        rejections = self._rejections
        rejected = rejections.of_members(scores.genuine.scores, threshold)
        if_stricter = rejections.of_members(scores.genuine.scores, threshold + of_clusters.scale(target))
        fnmrs, slopes = rejections.of_classes(rejected), rejections.of_classes(if_stricter - rejected)
        return Candidate(parts, length_slope, scores, threshold, rejections, rejected, fnmrs, slopes)

    def figures(self, candidate: Candidate) -> CandidateFigures:
        """For the report. They are by group, or by cluster if too few people have a group."""
        classes, scores = self._sample.clusters, candidate.scores.clusters
        if self._sample.groups.are_used:
            classes, scores = self._sample.groups.used, candidate.scores.groups
        fmrs = {
            name: float(own.weights[own.highest.accepted(candidate.threshold)].sum())
            for name, own in zip(classes.names, scores, strict=True)
            if own.people >= FEWEST_PEOPLE
        }
        fnmrs = dict(zip(self._rejections.names, candidate.fnmrs.tolist(), strict=True))
        figures = CandidateFigures(
            parts=list(candidate.parts),
            fnmr=float(candidate.fnmrs.mean()),
            worst_fnmr=float(candidate.fnmrs.max()),
            standard_error=candidate.standard_error(
                self.original, np.eye(len(fnmrs))[candidate.fnmrs.argmax()]
            ),
            group_fmrs=fmrs,
            group_fnmrs={name: fnmrs[name] for name in classes.names if name in fnmrs},
            harms=candidate.harms(self.original),
            meets_limit=True,
        )
        if len(fmrs) > 1:
            ratio = worst_ratio(list(fmrs.values()), np.ones(len(fmrs)))
            figures["meets_limit"] = ratio <= self._settings.limit
            figures["ratio"] = bounded(ratio)
        return figures


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The order in which parts are applied."""
    stages = [*STAGES, "length", "condition", "shift"]
    return tuple(sorted(names, key=lambda name: (stages.index(PARTS[name].STAGE), name != LocalShift.NAME)))


def chain_of(parts: Sequence[str]) -> tuple[str, ...]:
    """The first parts, which are fitted on faces alone. The others are set on cross-fitted scores."""
    return tuple(name for name in parts if PARTS[name].STAGE in STAGES)


def choose(
    trial: CandidateTrial, allowed: Collection[str], search_rates: np.ndarray | None, settings: DebiasSettings
) -> Candidate:
    """The original stays unless a candidate is significantly better.

    It is enough to cost little, if even FMRs were asked for or the candidate has a cohort. A cohort keeps a
    minority's FMR nearer to what was measured.
    """
    original = trial.original
    chosen = plain = _without_groups(trial, allowed)

    # A shift by group must close a significant gap at little cost. Being told the groups must then beat it.
    groups, target = plain.scores.groups, settings.fmr[0]
    has_gap = shift_sizes.has_gap(groups, target, None, settings.limit)
    if search_rates is not None:
        has_gap |= shift_sizes.has_gap(groups, target, search_rates, settings.limit)
    for name in (name for name in (InferredShift.NAME, KnownShift.NAME) if name in allowed):
        rival = trial.candidate([*plain.parts, name])
        is_worth_it = has_gap and rival.cost <= plain.cost + _SLIGHT_COST
        if (is_worth_it if chosen is plain else rival.beats(chosen)) and not rival.harms(original):
            chosen = rival

    evens_out = settings.max_ratio is not None or search_rates is not None
    evens_out |= CohortNormalisation.NAME in chosen.parts
    if chosen.beats(original) or (evens_out and chosen.cost <= original.cost + _SLIGHT_COST):
        return chosen
    return original


def _without_groups(trial: CandidateTrial, allowed: Collection[str]) -> Candidate:
    """A greedy search, stage by stage. Each candidate has the clusters' shift, if that is allowed."""
    original = trial.original

    def best_with(earlier: Candidate, stage: str) -> Candidate:
        names = [name for name in PARTS if name in allowed and stage == PARTS[name].STAGE]
        options = [earlier, *(trial.candidate([*earlier.parts, name]) for name in names)]
        return min(options, key=lambda each: (each.harms(original), each.cost))

    plain = trial.candidate({LocalShift.NAME}.intersection(allowed))
    plain = best_with(plain, "origin")
    plain = best_with(plain, "directions")
    chosen = best_with(plain, "scores")
    if chosen is plain and CohortNormalisation.NAME in allowed:
        with_cohort = trial.candidate([*plain.parts, CohortNormalisation.NAME])
        if not plain.beats(with_cohort) and with_cohort.harms(original) <= plain.harms(original):
            chosen = with_cohort
    if LengthOffset.NAME in allowed and trial.can_use_lengths():
        chosen = best_with(chosen, "length")
    return original if chosen.harms(original) else chosen
