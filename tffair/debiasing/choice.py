"""Chooses the remedy that rejects the clusters and groups least, and harms none of them."""

from collections.abc import Collection, Iterable

import numpy as np

from tffair.debiasing import shift_sizes
from tffair.debiasing.candidates import Candidate, CandidateTrial, in_order
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.remedies.cohort import CohortNormalisation
from tffair.matching.remedies.geometry import LocalCentring
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import InferredShift, KnownShift, LocalShift

_SLIGHT = 0.01  # In FNMR.


def choose(
    trial: CandidateTrial, allowed: Collection[str], search_rates: np.ndarray | None, settings: DebiasSettings
) -> Candidate:
    """The original stays unless a candidate is significantly better.

    It is enough to cost no more, if even FMRs were asked for or the candidate has a cohort. A cohort keeps a
    minority's FMR nearer to what was measured.
    """
    chosen = _with_group_shift(trial, _without_groups(trial, allowed), allowed, search_rates, settings)
    evens_out = settings.max_ratio is not None or search_rates is not None
    evens_out |= CohortNormalisation.NAME in chosen.parts
    if chosen.beats(trial.original) or (evens_out and chosen.cost <= trial.original.cost + _SLIGHT):
        return chosen
    return trial.original


def without_genuine_pairs(allowed: Collection[str]) -> tuple[str, ...]:
    """No FNMR can judge a remedy then. These parts even out the clusters, and cost an even encoder little."""
    return in_order([name for name in (LocalCentring.NAME, LocalShift.NAME) if name in allowed])


def _of_stage(allowed: Collection[str], stage: str) -> list[str]:
    return [name for name in PARTS if name in allowed and stage == PARTS[name].STAGE]


def _without_groups(trial: CandidateTrial, allowed: Collection[str]) -> Candidate:
    """It settles one stage after another. Each candidate has the clusters' shift, if that is allowed."""

    def best(options: Iterable[Iterable[str]]) -> Candidate:
        tried = [trial.candidate(list(filter(None, names))) for names in options]
        return min(tried, key=lambda each: (each.harms(trial.original), each.cost))

    shift = [name for name in allowed if name == LocalShift.NAME]
    chosen = best([*shift, name] for name in ["", *_of_stage(allowed, "origin")])
    chosen = best([*chosen.parts, name] for name in ["", *_of_stage(allowed, "directions")])
    plain = chosen
    chosen = best([*plain.parts, name] for name in ["", *_of_stage(allowed, "scores")])
    if chosen is plain and CohortNormalisation.NAME in allowed:
        with_cohort = trial.candidate([*plain.parts, CohortNormalisation.NAME])
        if not plain.beats(with_cohort) and with_cohort.harms(trial.original) <= plain.harms(trial.original):
            chosen = with_cohort
    if LengthOffset.NAME in allowed and trial.can_use_lengths():
        chosen = best([chosen.parts, [*chosen.parts, LengthOffset.NAME]])
    return trial.original if chosen.harms(trial.original) else chosen


def _with_group_shift(
    trial: CandidateTrial,
    plain: Candidate,
    allowed: Collection[str],
    search_rates: np.ndarray | None,
    settings: DebiasSettings,
) -> Candidate:
    """One is added for a significant gap, if it costs little. Being told the groups must beat that."""
    groups = plain.scores.groups
    has_gap = shift_sizes.has_gap(groups, trial.target, None, settings.limit)
    if search_rates is not None:
        has_gap |= shift_sizes.has_gap(groups, trial.target, search_rates, settings.limit)
    chosen = plain
    for name in (name for name in (InferredShift.NAME, KnownShift.NAME) if name in allowed):
        rival = trial.candidate([*plain.parts, name])
        earns_its_place = has_gap and rival.cost <= plain.cost + _SLIGHT
        if (earns_its_place if chosen is plain else rival.beats(chosen)) and not rival.harms(trial.original):
            chosen = rival
    return chosen
