"""Measures candidate remedies on held-out pairs, each at the threshold that holds every cluster and group."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from tffair.audit.scoring.pairs import ClassPairs, ScoredPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds import tails
from tffair.audit.thresholds.tails import ClassTails
from tffair.debiasing import shift_sizes
from tffair.debiasing.cross_fitting import Fits, HeldOut
from tffair.debiasing.sample import FittingSet, rows_to_fit
from tffair.debiasing.shift_sizes import ShiftCopies, shifted
from tffair.matching.remedies.base import STAGES
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import LocalShift

_MOST_IMAGES = 4000
_IMAGES_OF_A_CLUSTER = 200
_IMAGES_OF_A_GROUP = 600
_LEAST_CORRELATION = 0.15
_LENGTH_SLOPES = (0.4, 0.8)  # In the scale of the impostors' tail.
_THRESHOLD_NOISE = 0.2  # Of the difference between two candidates' thresholds, in that scale.
_TAIL = 0.025


class Scores(NamedTuple):
    """One system's highest impostor pairs in each cluster and group, and its genuine pairs."""

    clusters: Sequence[ClassPairs]
    groups: Sequence[ClassPairs]
    genuine: ScoredPairs

    def less(self, offsets: np.ndarray) -> "Scores":
        """`offsets` has each face's."""
        first, second, scores = self.genuine
        genuine = ScoredPairs(first, second, scores - (offsets[first] + offsets[second]) / 2)
        return Scores(shifted(self.clusters, offsets), shifted(self.groups, offsets), genuine)


class Rejections:
    """Counts the FNMR of each class that has enough people with `genuine` pairs. Every person counts equally.

    A member is a person within a class.
    """

    def __init__(self, people: np.ndarray, genuine: ScoredPairs, divisions: Sequence[Classes]) -> None:
        tables = []
        for classes in divisions:
            codes = classes.of_pairs(genuine.first, genuine.second)
            table = pd.DataFrame(
                {"name": np.array([*classes.names, ""])[codes], "person": people[genuine.first]}
            )
            tables.append(table[codes >= 0])
        pairs = pd.concat(tables)
        is_rated = pairs.groupby("name")["person"].transform("nunique") >= tails.FEWEST_PEOPLE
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

    def noise(self, changes: np.ndarray, weights: np.ndarray) -> float:
        """The standard error of a weighted sum of the classes' means of their members' `changes`."""
        residuals = (changes - self.of_classes(changes)[self._classes]) * (weights / self._sizes)[
            self._classes
        ]
        half_a_person = 0.5 * np.linalg.norm(weights / self._sizes)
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

    def noise(self, other: "Candidate", weights: np.ndarray) -> float:
        """The standard error of a weighted sum of its FNMRs, less the `other`'s."""
        by_threshold = _THRESHOLD_NOISE * weights @ (self.slopes + other.slopes) / 2
        return float(np.hypot(self.rejections.noise(self.rejected - other.rejected, weights), by_threshold))

    def beats(self, other: "Candidate") -> bool:
        """Whether the classes' mean FNMR is significantly lower, or that of the `other`'s worst class."""
        count = len(self.fnmrs)
        sums = (np.full(count, 1 / count), np.eye(count)[other.fnmrs.argmax()])
        significant = special.ndtri(1 - _TAIL)
        gains = any(
            each @ (other.fnmrs - self.fnmrs) > significant * self.noise(other, each) for each in sums
        )
        return gains and self.cost < other.cost

    def harms(self, other: "Candidate") -> bool:
        """Whether any class's FNMR is significantly higher, allowing for their number."""
        significant = special.ndtri(1 - _TAIL / len(self.fnmrs))
        rises = self.fnmrs - other.fnmrs
        each_alone = np.eye(len(rises))
        return any(
            rises[n] > significant * self.noise(other, each_alone[n]) for n in np.flatnonzero(rises > 0)
        )


class CandidateTrial:
    """Every candidate is measured on the same pairs, of some of the `sample`'s faces.

    Attributes:
        tried: The candidates so far. The first is to do nothing.
    """

    def __init__(
        self, sample: FittingSet, fits: Fits, shifts: dict[str, ShiftCopies], target: float, confidence: float
    ) -> None:
        self._confidence = confidence
        self.sample = sample.take(rows_to_fit(sample.labels.people, _MOST_IMAGES))
        self.target = target
        self._fits = fits
        self._memberships = {name: shift.memberships(self.sample) for name, shift in shifts.items()}
        plain = self.sample.plain_pairs()
        self._clusters = without_suspects(plain, self.sample.clusters)
        divisions = [self.sample.clusters, self.sample.holding.evened]
        self._rejections = Rejections(plain.people, plain.of_one_identity, divisions)
        self._of_chain = functools.cache(self._scores)
        self.tried: dict[tuple[str, ...], Candidate] = {}
        self.original = self.candidate(())

    def _scores(self, chain: tuple[str, ...]) -> Scores:
        held_out = HeldOut(self.sample, self._fits.chains(chain))
        pairs = self.sample.pairs(*held_out.scored(np.c_[: len(self.sample.shares)]))
        share = max(tails.KEPT_SHARE, 2 * self.target)
        return Scores(
            pairs.within(self._clusters, share, _IMAGES_OF_A_CLUSTER),
            pairs.within(self.sample.holding.evened, share, _IMAGES_OF_A_GROUP),
            pairs.of_one_identity,
        )

    def can_use_lengths(self) -> bool:
        """Only if longer embeddings match their own person better."""
        first, second, scores = self.original.scores.genuine
        lengths = self.sample.faces.length
        assert lengths is not None
        if not LengthOffset.fit(self.sample.faces, self.sample.labels).frame[1] or scores.std() == 0:
            return False
        return bool(np.corrcoef(lengths[first, 0] + lengths[second, 0], scores)[0, 1] >= _LEAST_CORRELATION)

    def candidate(self, names: Sequence[str]) -> Candidate:
        """The parts are put in their order."""
        parts = in_order(names)
        if parts not in self.tried:
            slopes = _LENGTH_SLOPES if LengthOffset.NAME in parts else (0.0,)
            self.tried[parts] = min(
                (self._measured(parts, each) for each in slopes), key=lambda each: each.cost
            )
        return self.tried[parts]

    def _measured(self, parts: tuple[str, ...], length_slope: float) -> Candidate:
        scores = self._of_chain(chain_of(parts))
        if length_slope:
            length = length_offset(self.sample, length_slope * ClassTails(scores.clusters).scale(self.target))
            scores = scores.less(offsets_by(length, self.sample))
        for name in (name for name in parts if name in self._memberships):
            memberships = self._memberships[name]
            if name == LocalShift.NAME:
                sizes = shift_sizes.of_clusters(scores.clusters, memberships, self.target, self._confidence)
            else:
                sizes = shift_sizes.of_groups(
                    scores.groups, memberships, self.sample.holding.margins, self.target
                )
            scores = scores.less(memberships @ sizes)

        of_clusters = ClassTails(scores.clusters)
        threshold = max(
            of_clusters.threshold(self.target, self._confidence, self.sample.room),
            ClassTails(scores.groups).threshold(self.target, self._confidence),
        )
        rejected, stricter = (
            self._rejections.of_members(scores.genuine.scores, each)
            for each in (threshold, threshold + of_clusters.scale(self.target))
        )
        fnmrs, slopes = (self._rejections.of_classes(each) for each in (rejected, stricter - rejected))
        return Candidate(parts, length_slope, scores, threshold, self._rejections, rejected, fnmrs, slopes)


def in_order(names: Sequence[str]) -> tuple[str, ...]:
    stages = [*STAGES, "length", "condition", "shift"]
    return tuple(sorted(names, key=lambda name: (stages.index(PARTS[name].STAGE), name != LocalShift.NAME)))


def chain_of(parts: Sequence[str]) -> tuple[str, ...]:
    """Those that are fitted on faces alone. The others are set on held-out pairs."""
    return tuple(name for name in parts if PARTS[name].STAGE in STAGES)


def offsets_by(part: LengthOffset, sample: FittingSet) -> np.ndarray:
    return np.asarray(part(sample.faces).offset).ravel()


def length_offset(sample: FittingSet, slope: float) -> LengthOffset:
    return dataclasses.replace(LengthOffset.fit(sample.faces, sample.labels), slope=np.array([slope]))
