"""Chooses and fits a remedy, and sets its thresholds. It is given the fitting people alone."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.measures.inequality import bounded, worst_ratio
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds import tails
from tffair.console import say
from tffair.data.index import Index
from tffair.data.report_schema import CandidateFigures
from tffair.debiasing import shift_sizes
from tffair.debiasing.candidates import Candidate, CandidateTrial, chain_of, length_offset, offsets_by
from tffair.debiasing.choice import choose, without_genuine_pairs
from tffair.debiasing.conditions import ClearPairs, fit_discount, threshold_for_conditions
from tffair.debiasing.cross_fitting import THIRDS, Fits, HeldOut
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.debiasing.promises import Promises, enrolled_sets
from tffair.debiasing.sample import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.shift_sizes import ShiftCopies, shifted
from tffair.debiasing.thresholds import search_rates
from tffair.matching.remedies.base import Part
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.matching.remedies.geometry import NuisanceRemoval
from tffair.matching.remedies.quality import Quality
from tffair.matching.remedies.remedy import PARTS, Remedy, fit_parts
from tffair.matching.remedies.shifts import MOST_POOLED, InferredShift, KnownShift, LocalShift

_IMAGES_OF_A_CLUSTER = 400
_IMAGES_OF_A_GROUP = 1000


class Fitted(NamedTuple):
    """A remedy with what it promises, its `held_out` copies, and the `candidates` that it was chosen from."""

    remedy: Remedy
    promises: Promises
    held_out: HeldOut
    candidates: list[CandidateFigures]
    chosen: list[str]


def fit_remedy(
    sample: FittingSet,
    entries: pd.Series,
    settings: DebiasSettings,
    conditions: DegradedCopies | ConditionDiscount | None = None,
) -> Fitted:
    """`entries` has the groups of the gallery that searches are held for.

    `conditions` are the copies to learn them from, or what an earlier run learnt.
    """
    allowed = _usable_parts(sample, settings)
    fits = Fits(sample)
    shifts = {name: ShiftCopies.fit(name, sample) for name in allowed if PARTS[name].STAGE == "shift"}
    rates = search_rates(sample.holding.evened.names, entries, settings.fpir[0]) if settings.fpir else None
    parts, length_slope, candidates = without_genuine_pairs(allowed), 0.0, []
    if sample.has_genuine_pairs:
        say(f"Cross-validating the remedies on {sample.labels.people.max() + 1:,} people.")
        trial = CandidateTrial(sample, fits, shifts, settings.fmr[0], settings.confidence)
        chosen = choose(trial, allowed, rates, settings)
        parts, length_slope = chosen.parts, chosen.length_slope
        candidates = [_described(each, trial, settings.limit) for each in trial.tried.values()]

    say("Setting the thresholds.")
    ending = Ending(HeldOut(sample, fits.chains(chain_of(parts))), settings)
    if length_slope:
        ending.add_length(length_slope)
    if LocalShift.NAME in parts:
        ending.add_cluster_shift(shifts[LocalShift.NAME])
    if conditions is not None:
        ending.add_discount(conditions)
    for name in {InferredShift.NAME, KnownShift.NAME}.intersection(parts):
        ending.add_group_shift(shifts[name], rates)

    promises = Promises.of(ending.held_out, entries, settings)
    if isinstance(conditions, DegradedCopies):
        ending.record_shortfall(conditions, promises.thresholds[0]["threshold"])
    remedy = dataclasses.replace(
        sample.plain,
        parts=[*fit_parts(chain_of(parts), sample.faces, sample.labels), *ending.parts],
        quality=_quality(sample, ending.genuine) if sample.has_genuine_pairs else None,
    )
    return Fitted(remedy, promises, ending.held_out, candidates, list(parts))


class Ending:
    """The last `parts` of a remedy, whose sizes are set on the pairs that its chain's copies held out."""

    def __init__(self, held_out: HeldOut, settings: DebiasSettings) -> None:
        self.held_out = held_out
        self._undiscounted = held_out  # A shift is set on these, or it would give a discount back.
        self.parts: list[Part] = []
        self._sample = held_out.sample
        self._settings = settings
        self._target = settings.fmr[0]
        self._share = max(tails.KEPT_SHARE, 2 * self._target)
        pairs = self._pairs()
        clusters = without_suspects(pairs, self._sample.clusters)
        self._clusters = pairs.within(clusters, self._share, _IMAGES_OF_A_CLUSTER)
        self.genuine = pairs.of_one_identity

    def _pairs(self) -> AllPairs:
        return self._sample.pairs(*self._undiscounted.scored(np.c_[: len(self._sample.shares)]))

    def _add(self, part: Part, of_thirds: Sequence[Part]) -> None:
        self.parts.append(part)
        self.held_out = self.held_out.followed_by(of_thirds)
        if not isinstance(part, ConditionDiscount):
            self._undiscounted = self._undiscounted.followed_by(of_thirds)

    def _lower(self, offsets: np.ndarray) -> None:
        first, second, scores = self.genuine
        self._clusters = shifted(self._clusters, offsets)
        self.genuine = ScoredPairs(first, second, scores - (offsets[first] + offsets[second]) / 2)

    def add_length(self, slope: float) -> None:
        part = length_offset(self._sample, slope * tails.ClassTails(self._clusters).scale(self._target))
        self._add(part, [part] * THIRDS)
        self._lower(offsets_by(part, self._sample))

    def add_cluster_shift(self, shift: ShiftCopies) -> None:
        memberships = shift.memberships(self._sample)
        sizes = shift_sizes.of_clusters(self._clusters, memberships, self._target, self._settings.confidence)
        self._add(*shift.sized(sizes))
        self._lower(memberships @ sizes)

    def add_discount(self, conditions: DegradedCopies | ConditionDiscount) -> None:
        if isinstance(conditions, ConditionDiscount):
            part = conditions.for_scores(tails.ClassTails(self._clusters).scale(self._target))
            self._add(part, [part] * THIRDS)
            return
        part = self.fit_discount(conditions, only_lowers=False)
        self._add(part, [part.member(third) for third in range(THIRDS)])

    def fit_discount(self, copies: DegradedCopies, only_lowers: bool) -> ConditionDiscount:
        genuine = self.genuine if self._sample.has_genuine_pairs else self.genuine.take(np.arange(0))
        clear = ClearPairs(self._clusters, genuine)
        return fit_discount(
            self.held_out, clear, copies, self._target, self._settings.confidence, only_lowers
        )

    def record_shortfall(self, copies: DegradedCopies, threshold: float) -> None:
        """Tells the discount how far the served `threshold` is from holding every condition."""
        needed = threshold_for_conditions(self.held_out, copies, self._target, self._settings.confidence)
        self.parts = [
            part.with_shortfall(needed - threshold) if isinstance(part, ConditionDiscount) else part
            for part in self.parts
        ]

    def add_group_shift(self, shift: ShiftCopies, rates: np.ndarray | None) -> None:
        """It evens out the groups for each number of enrolled photographs, and at their search `rates`."""
        holding = self._sample.holding
        memberships = shift.memberships(self._sample)

        def solved(pairs: AllPairs, groups: Classes, members: np.ndarray) -> np.ndarray:
            own = pairs.within(groups, self._share, _IMAGES_OF_A_GROUP)
            return shift_sizes.of_groups(own, members, holding.margins, self._target)

        pairs = self._pairs()
        sizes = solved(pairs, holding.evened, memberships)
        stretches = np.zeros(len(sizes))
        if rates is not None:
            groups = shifted(
                pairs.within(holding.evened, self._share, _IMAGES_OF_A_GROUP), memberships @ sizes
            )
            stretches, meeting = shift_sizes.stretches_for(groups, self._target, rates)
            sizes = sizes * (1 + stretches) + stretches * meeting

        of_counts = np.tile(sizes[:, None], MOST_POOLED)
        for_single = self._undiscounted.followed_by(shift.sized(sizes, stretches).thirds)
        for count, (pairs, like) in enrolled_sets(for_single, self._settings.seed):
            of_sets = memberships[like] * pairs.images[[Index.SIDE]].to_numpy()
            of_counts[:, count - 1] += solved(pairs, holding.evened.take(like), of_sets)
        self._add(*shift.sized(of_counts, stretches))


def _usable_parts(sample: FittingSet, settings: DebiasSettings) -> set[str]:
    lacking = {ConditionDiscount.NAME}  # It is not chosen by FNMR.
    if not sample.holding.are_groups:
        lacking |= {InferredShift.NAME, KnownShift.NAME}
    if not sample.labels.nuisance.shape[1]:
        lacking.add(NuisanceRemoval.NAME)
    if len(sample.clusters.names) < 2:
        lacking.add(LocalShift.NAME)
    return settings.allowed_parts - lacking


def _quality(sample: FittingSet, genuine: ScoredPairs) -> Quality:
    rows = np.r_[genuine.first, genuine.second]
    count = len(sample.embeddings)
    own_scores = pd.Series(np.tile(genuine.scores, 2), dtype=float).groupby(rows).mean()
    own_scores = own_scores.reindex(range(count)).to_numpy()
    return Quality.fit(sample.faces, sample.labels, own_scores)


def _described(candidate: Candidate, trial: CandidateTrial, limit: float) -> CandidateFigures:
    """Its figures by class are the groups', or the clusters' if too few people have a group."""
    sample = trial.sample
    classes, scores = (sample.clusters, candidate.scores.clusters)
    if sample.holding.are_groups:
        classes, scores = (sample.holding.evened, candidate.scores.groups)
    fmrs = {
        name: float(own.weights[own.highest.accepted(candidate.threshold)].sum())
        for name, own in zip(classes.names, scores, strict=True)
        if own.people >= tails.FEWEST_PEOPLE
    }
    fnmrs = dict(zip(candidate.rejections.names, candidate.fnmrs.tolist(), strict=True))
    ratio = worst_ratio(list(fmrs.values()), np.ones(len(fmrs))) if len(fmrs) > 1 else None
    figures = CandidateFigures(
        parts=list(candidate.parts),
        fnmr=float(candidate.fnmrs.mean()),
        worst_fnmr=float(candidate.fnmrs.max()),
        standard_error=candidate.noise(trial.original, np.eye(len(fnmrs))[candidate.fnmrs.argmax()]),
        group_fmrs=fmrs,
        group_fnmrs={name: fnmrs[name] for name in classes.names if name in fnmrs},
        harms=candidate.harms(trial.original),
        meets_limit=(ratio or 1) <= limit,
    )
    if ratio is not None:
        figures["ratio"] = bounded(ratio)
    return figures
