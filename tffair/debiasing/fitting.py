"""Chooses a remedy, fits it and has its thresholds set. It sees the fitting people alone."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Source
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.thresholds.tails import highest_within
from tffair.console import say
from tffair.data.index import Index
from tffair.data.report_schema import CandidateFigures
from tffair.debiasing import shift_sizes
from tffair.debiasing.choosing import CandidateTrial, chain_of, choose, in_order
from tffair.debiasing.condition_discount import fit_discount, threshold_for_conditions
from tffair.debiasing.cross_fitting import THIRDS, ChainFits, HeldOut
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.debiasing.enrolments import pooled_enrolments
from tffair.debiasing.fitting_set import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.shift_sizes import Scores, ShiftCopies
from tffair.debiasing.thresholds import Calibration, calibrate
from tffair.matching.remedies.base import Part
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.matching.remedies.geometry import LocalCentring, NuisanceRemoval
from tffair.matching.remedies.quality import Quality
from tffair.matching.remedies.remedy import PARTS, Remedy, fit_parts
from tffair.matching.remedies.shifts import MOST_POOLED, InferredShift, KnownShift, LocalShift

# Choices that bound the time. They are about twice what a mere candidate is measured on.
_IMAGES_OF_A_CLUSTER = 400
_IMAGES_OF_A_GROUP = 1000
_SERVED_SHARE = 0.7  # An estimate of how much of its target FPIR a safe threshold uses. It only aims a shift.
_HIGHEST_SEARCH_RATE = 0.1  # A choice, which keeps a tiny gallery's FMR within the impostors' tail.


class RemediedSystem(NamedTuple):
    """An encoder's rows, with the remedy that was fitted to them.

    Attributes:
        held_out: The remedy's cross-fitted copies.
        degraded: The degraded copies of the photographs, if any were made.
        chosen: The parts of the best of the `candidates`.
    """

    source: Source
    remedy: Remedy
    calibration: Calibration
    held_out: HeldOut
    degraded: DegradedCopies | None
    candidates: list[CandidateFigures]
    chosen: list[str]

    @property
    def sample(self) -> FittingSet:
        return self.held_out.sample


def fit_system(
    source: Source,
    sample: FittingSet,
    settings: DebiasSettings,
    degraded: DegradedCopies | None = None,
    earlier_discount: ConditionDiscount | None = None,
) -> RemediedSystem:
    """Without `degraded` copies to learn conditions from, it keeps an `earlier_discount`."""
    allowed = _usable_parts(sample, settings)
    fits = ChainFits(sample)
    shifts = {name: ShiftCopies.fit(name, sample) for name in allowed if PARTS[name].STAGE == "shift"}
    rates = _search_rates(sample, settings.fpir[0]) if settings.fpir else None
    if sample.has_genuine_pairs:
        say(f"Cross-validating the remedies on {sample.labels.people.max() + 1:,} people.")
        trial = CandidateTrial(sample, fits, shifts, settings)
        chosen = choose(trial, allowed, rates, settings)
        names, length_slope = chosen.parts, chosen.length_slope
        candidates = [trial.figures(each) for each in trial.tried.values()]
    else:  # No FNMR can judge a remedy. These parts even out the clusters, and cost an even encoder little.
        names = in_order(allowed & {LocalCentring.NAME, LocalShift.NAME})
        length_slope, candidates = 0.0, []

    say("Setting the thresholds.")
    last = LastParts(HeldOut(sample, fits.chains(chain_of(names))), settings)
    if length_slope:
        last.add_length(length_slope)
    if LocalShift.NAME in names:
        last.add_cluster_shift(shifts[LocalShift.NAME])
    if degraded is not None:
        discount = fit_discount(last.held_out, last.scores, degraded, settings, only_lowers=False)
        last.add(discount, [discount.member(third) for third in range(THIRDS)])
    elif earlier_discount is not None and ConditionDiscount.NAME in settings.allowed_parts:
        moved = earlier_discount.moved_by(-sample.plain.subtracted)
        last.add(moved.for_scores(last.scores.scale(settings.fmr[0])))
    for name in {InferredShift.NAME, KnownShift.NAME}.intersection(names):
        last.add_group_shift(shifts[name], rates)

    calibration = calibrate(last.held_out, settings)
    if degraded is not None:
        shortfall = threshold_for_conditions(last.held_out, degraded, settings) - calibration.threshold
        last.parts[last.parts.index(discount)] = discount.with_shortfall(shortfall)
    remedy = dataclasses.replace(
        sample.plain,
        parts=[*fit_parts(chain_of(names), sample.faces, sample.labels), *last.parts],
        quality=_quality(sample, last.scores.genuine) if sample.has_genuine_pairs else None,
    )
    return RemediedSystem(source, remedy, calibration, last.held_out, degraded, candidates, list(names))


class LastParts:
    """The last `parts` of a remedy. Their sizes are set on the cross-fitted `scores` of its first parts."""

    def __init__(self, held_out: HeldOut, settings: DebiasSettings) -> None:
        self.held_out = held_out
        self._undiscounted = held_out  # A shift is set on these, or it would undo a discount.
        self.parts: list[Part] = []
        self._sample = held_out.sample
        self._settings = settings
        self._target = settings.fmr[0]
        pairs = held_out.pairs()
        clusters = without_suspects(pairs, self._sample.clusters)
        impostors = highest_within(pairs, clusters, self._target, _IMAGES_OF_A_CLUSTER)
        self.scores = Scores(impostors, [], pairs.of_one_identity)

    def add(self, part: Part, of_thirds: Sequence[Part] = ()) -> None:
        """`of_thirds` has its cross-fitted copies, if it needs any."""
        of_thirds = of_thirds or [part] * THIRDS
        self.parts.append(part)
        self.held_out = self.held_out.followed_by(of_thirds)
        if not isinstance(part, ConditionDiscount):
            self._undiscounted = self._undiscounted.followed_by(of_thirds)

    def add_length(self, slope: float) -> None:
        part, self.scores = self.scores.with_length(self._sample, slope, self._target)
        self.add(part)

    def add_cluster_shift(self, shift: ShiftCopies) -> None:
        memberships = shift.memberships(self._sample)
        sizes = shift_sizes.of_clusters(self.scores, memberships, self._settings)
        self.add(*shift.sized(sizes))
        self.scores = self.scores.less(memberships @ sizes)

    def add_group_shift(self, shift: ShiftCopies, rates: np.ndarray | None) -> None:
        """It evens out the groups for each number of enrolled photographs, and at their search `rates`."""
        groups, target = self._sample.groups, self._target
        memberships = shift.memberships(self._sample)
        impostors = highest_within(self._undiscounted.pairs(), groups.used, target, _IMAGES_OF_A_GROUP)
        sizes = shift_sizes.of_groups(impostors, memberships, groups.marginals, target)
        stretches = np.zeros(len(sizes))
        if rates is not None:
            evened = shift_sizes.shifted(impostors, memberships @ sizes)
            stretches, meeting = shift_sizes.stretches_for(evened, target, rates)
            sizes = sizes * (1 + stretches) + stretches * meeting

        of_counts = np.tile(sizes[:, None], MOST_POOLED)
        for_single = self._undiscounted.followed_by(shift.sized(sizes, stretches).thirds)
        for column, (pairs, like) in enumerate(pooled_enrolments(for_single, self._settings.seed), start=1):
            of_sets = memberships[like] * pairs.images[[Index.SIDE]].to_numpy()
            impostors = highest_within(pairs, groups.used.take(like), target, _IMAGES_OF_A_GROUP)
            of_counts[:, column] += shift_sizes.of_groups(impostors, of_sets, groups.marginals, target)
        self.add(*shift.sized(of_counts, stretches))


def _usable_parts(sample: FittingSet, settings: DebiasSettings) -> set[str]:
    lacking = {ConditionDiscount.NAME}  # It is not chosen by FNMR.
    if not sample.groups.are_used:
        lacking |= {InferredShift.NAME, KnownShift.NAME}
    if not sample.labels.nuisance.shape[1]:
        lacking.add(NuisanceRemoval.NAME)
    if len(sample.clusters.names) < 2:
        lacking.add(LocalShift.NAME)
    return settings.allowed_parts - lacking


def _search_rates(sample: FittingSet, fpir: float) -> np.ndarray:
    """The FMR that gives each group about this FPIR. Most false positives are of the probe's own group."""
    sizes = pd.Series(sample.gallery_groups).value_counts().reindex(sample.groups.used.names, fill_value=1)
    return np.minimum(_SERVED_SHARE * fpir / sizes.to_numpy(), _HIGHEST_SEARCH_RATE)


def _quality(sample: FittingSet, genuine: ScoredPairs) -> Quality:
    """It learns to predict each face's mean genuine score."""
    rows = np.r_[genuine.first, genuine.second]
    own_scores = pd.Series(np.tile(genuine.scores, 2), dtype=float).groupby(rows).mean()
    return Quality.fit(sample.faces, sample.labels, own_scores.reindex(range(len(sample))).to_numpy())
