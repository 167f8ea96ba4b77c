"""Each class's error rates: at a given threshold, or at the lowest that holds every class's FMR to a target.

The second's intervals come from a Bayesian bootstrap over people, which sets that threshold again in every
resample. Every system gets the same resamples, so differences between two systems are paired.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.measures.rates import entry_of
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ClassPairs, ScoredPairs
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import ErrorCount, quotient
from tffair.audit.statistics.intervals import TAIL, change_with
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.report_schema import FMR, FNMR, Change, Rates

# These are choices.
FEWEST_ERRORS = 5  # The usual rule of thumb for an expected count. A class with fewer is not judged.
_RESAMPLES = 200  # They give a standard error to about 5%.
_REACH = 4  # No resample should need more than so many times the target's share of a class's impostors.
_MOST_RESAMPLED_PAIRS = 3000  # It bounds the memory. Beyond it, pairs with adjacent scores count as one.


class WithinClassPairs(NamedTuple):
    """The `pairs` within some `classes`: each one's `highest` impostors, enough for the `target`."""

    pairs: AllPairs
    classes: Classes
    highest: Sequence[ClassPairs]
    target: float

    @classmethod
    def of(
        cls, pairs: AllPairs, classes: Classes, target: float, lowest: float = np.inf
    ) -> "WithinClassPairs":
        """It also keeps every impostor pair from the score `lowest` up."""
        return cls(pairs, classes, pairs.within(classes, _REACH * target, lowest=lowest), target)

    @property
    def judged(self) -> np.ndarray:
        """Marks the classes that have enough people and pairs for their FMRs to mean something."""
        people = np.array([each.people for each in self.highest])
        pairs = np.array([each.pairs for each in self.highest])
        return (people >= FEWEST_PEOPLE) & (self.target * pairs >= FEWEST_ERRORS)

    def without(self, identity_pairs: np.ndarray) -> "WithinClassPairs":
        """As if those pairs of identities made no false match."""
        numbers = self.pairs.identity_pairs
        highest = [each.take(~np.isin(numbers(each.highest), identity_pairs)) for each in self.highest]
        return self._replace(highest=highest)

    def false_matches(self, threshold: float) -> dict[str, ErrorCount]:
        wrong = ScoredPairs.joined([each.highest.reaching(threshold) for each in self.highest])
        return self.pairs.count_impostors(self.classes, wrong)

    def at(self, threshold: float) -> dict[str, Rates]:
        """Counted as in an audit."""
        impostors = self.false_matches(threshold)
        genuine = self.pairs.count_genuine(self.classes, ~self.pairs.genuine.accepted(threshold))
        return {
            name: entry_of({FMR: own, FNMR: genuine[name]}) for name, own in impostors.items() if own.pairs
        }


class ClassRates(NamedTuple):
    """At the threshold that gives the worst class the target FMR. Row 0 is observed, and the rest resampled.

    Attributes:
        fmrs, fnmrs: [rows, classes]. NaN is for no pairs.
        judged: Marks the classes that set the threshold.
        rated: Marks those whose FNMRs rest on enough people.
        resolution: Half a person's share in an FNMR. The resamples cannot show the noise of so few errors.
    """

    compared: WithinClassPairs
    thresholds: np.ndarray
    fmrs: np.ndarray
    fnmrs: np.ndarray
    judged: np.ndarray
    rated: np.ndarray
    resolution: float

    @classmethod
    def of(cls, compared: WithinClassPairs) -> "ClassRates":
        """There must be genuine pairs within a class."""
        pairs = compared.pairs
        judged = compared.judged
        if not judged.any():
            judged = np.array([each.pairs > 0 for each in compared.highest])
        by_name = pd.factorize(pairs.images["identity"], sort=True)[0]
        counts = np.random.default_rng(0).exponential(size=(1 + _RESAMPLES, by_name.max() + 1))
        counts[0] = 1
        counts = counts.astype(np.float32)

        tails = []
        for code, own in enumerate(compared.highest):
            members = np.unique(by_name[compared.classes.codes == code])
            scaled = counts / counts[:, members].mean(axis=1, keepdims=True) if len(members) else counts
            tails.append(_Tail(own, by_name, scaled, compared.target))
        thresholds = np.max([tails[code].cuts(compared.target) for code in np.flatnonzero(judged)], axis=0)
        fnmrs, people = _fnmrs(pairs.genuine, compared.classes, by_name, counts, thresholds)
        rated = judged & (people >= min(FEWEST_PEOPLE, max(people.max(), 1)))
        if not rated.any():
            rated = people > 0
        fmrs = np.column_stack([tail.rates(thresholds) for tail in tails])
        return cls(compared, thresholds, fmrs, fnmrs, judged, rated, 0.5 / people[rated].min())

    @property
    def worst(self) -> np.ndarray:
        """The highest FNMR of a class."""
        return self.fnmrs[:, self.rated].max(axis=1)

    def by_class(self) -> dict[str, Rates]:
        """For the classes that can be judged."""
        found = {}
        for code in np.flatnonzero(self.judged):
            entry = Rates(people=self.compared.highest[code].people)
            for kind, figures in ((FMR, self.fmrs[:, code]), (FNMR, self.fnmrs[:, code])):
                if kind is FMR or self.rated[code]:
                    entry[kind.rate] = float(figures[0])
                    entry[kind.interval] = np.quantile(figures, [TAIL, 1 - TAIL]).tolist()
            found[self.compared.classes.names[code]] = entry
        return found

    def changes_from(self, earlier: "ClassRates") -> dict[str, Change]:
        """Of each rated class's FNMR."""
        rated = np.flatnonzero(self.rated & self.judged)
        differences = self.fnmrs - earlier.fnmrs
        names = self.compared.classes.names
        return {names[code]: self._change(differences[:, code], len(rated)) for code in rated}

    def worst_change_from(self, earlier: "ClassRates") -> Change:
        return self._change(self.worst - earlier.worst, 1)

    def _change(self, differences: np.ndarray, comparisons: int) -> Change:
        error = float(np.hypot(differences[1:].std(), self.resolution))
        return change_with(float(differences[0]), error, comparisons)


class _Tail:
    """A class's FMR at each of its highest scores. For the resamples, neighbouring pairs count as one."""

    def __init__(self, own: ClassPairs, people: np.ndarray, counts: np.ndarray, target: float) -> None:
        order = np.argsort(-own.highest.scores)
        needed = np.searchsorted(np.cumsum(own.weights[order]), _REACH * target) + 1
        pairs, weights, *_ = own.take(order[:needed])
        lowest = pairs.scores[-1] if len(weights) else -np.inf
        self._scores = np.r_[pairs.scores.astype(float), lowest]
        self._fmrs = np.r_[0, np.cumsum(weights)]

        starts = np.arange(0, len(weights), len(weights) // _MOST_RESAMPLED_PAIRS + 1)
        self._coarse_scores = np.r_[self._scores[starts], lowest]
        coarse = np.diff(self._fmrs[np.r_[starts, len(weights)]]).astype(np.float32)
        one, other = people[pairs.first[starts]], people[pairs.second[starts]]
        resampled = counts[1:, one] * counts[1:, other] * coarse
        self._coarse_fmrs = np.pad(np.cumsum(resampled, axis=1), [(0, 0), (1, 0)])

    def cuts(self, target: float) -> np.ndarray:
        exact = self._scores[np.sum(self._fmrs[1:] <= target * (1 + 1e-9))]
        resampled = self._coarse_scores[np.sum(self._coarse_fmrs[:, 1:] <= target, axis=1)]
        return np.nextafter(np.r_[exact, resampled], np.inf)

    def rates(self, thresholds: np.ndarray) -> np.ndarray:
        exact = self._fmrs[np.sum(self._scores[:-1] >= thresholds[0])]
        accepted = np.searchsorted(-self._coarse_scores[:-1], -thresholds[1:], side="right")
        return np.r_[exact, self._coarse_fmrs[np.arange(len(accepted)), accepted]]


def _fnmrs(
    genuine: ScoredPairs, classes: Classes, people: np.ndarray, counts: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[thresholds, classes], and each class's number of people with genuine pairs."""
    width = len(classes.names)
    columns = classes.of_pairs(genuine.first, genuine.second)
    genuine = genuine.take(columns >= 0)
    members, keys = pd.factorize(people[genuine.first] * width + columns[columns >= 0])
    person, column = np.divmod(keys, width)

    order = np.argsort(thresholds)
    steps = len(thresholds) + 1
    first_to_reject = np.searchsorted(thresholds[order], genuine.scores, side="right")
    table = np.bincount(members * steps + first_to_reject, minlength=len(keys) * steps).reshape(-1, steps)
    rejected = table.cumsum(axis=1)[:, np.argsort(order)] / table.sum(axis=1, keepdims=True)

    marks = column[:, None] == np.arange(width)
    return quotient((counts[:, person] * rejected.T) @ marks, counts[:, person] @ marks), marks.sum(axis=0)
