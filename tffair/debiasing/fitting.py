"""Chooses and fits a remedy, and sets its thresholds. It is given the fitting people alone."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.inequality import bounded
from tffair.audit.safe_thresholds import as_served
from tffair.audit.sections import CandidateFigures, Threshold
from tffair.console import say
from tffair.cores import side_by_side
from tffair.debiasing.candidates import CrossValidation, of_stage
from tffair.debiasing.choice import Candidate, choose, earns_its_place, least_burden
from tffair.debiasing.class_rates import at_equal_security, noise
from tffair.debiasing.comparisons import Comparisons
from tffair.debiasing.cross_fitting import Finish
from tffair.debiasing.equalising import Gallery, has_gap_in_searches
from tffair.debiasing.held_out import HeldOut
from tffair.debiasing.sample import Sample
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.thresholds import PairThresholds, curve_of, for_searches
from tffair.inference.face_model import HELD_OUT_PAIRS
from tffair.matching.metrics import DOT
from tffair.matching.remedies.geometry import NuisanceRemoval
from tffair.matching.remedies.local import LocalGeometry
from tffair.matching.remedies.quality import Quality
from tffair.matching.remedies.remedy import PARTS, Remedy, fit_parts
from tffair.matching.remedies.shifts import InferredShift, KnownShift, LocalShift
from tffair.matching.score_curves import ScoreCurve


class Fitted(NamedTuple):
    """A remedy with its thresholds, and how it was chosen.

    Attributes:
        thresholds: Those for pairs, and then those for searches.
        curves: By the number of enrolled photographs.
        held_out: The comparisons that set the thresholds for single photographs.
        chosen: The winner of the cross-validation. A shift may have been added since.
        unjudged: The classes that were too small to take part in the choice.
    """

    remedy: Remedy
    thresholds: list[Threshold]
    curves: dict[int, ScoreCurve]
    held_out: Comparisons
    candidates: list[CandidateFigures]
    chosen: list[str]
    repeats: int
    unjudged: list[str]


def fit_remedy(sample: Sample, chances: np.ndarray, settings: DebiasSettings) -> Fitted:
    """`chances` has how many of the stated gallery's entries each face stands for."""
    fmr = settings.fmr[0]
    confidence = settings.confidence
    allowed = _usable_parts(sample, settings)
    few = sample.for_choice()
    say(f"Cross-validating the remedies on {few.labels.people.max() + 1:,} people.")
    validation = CrossValidation(few.faces, few.labels, few.holding, fmr, settings.seed)
    candidates = validation.candidates(allowed)
    chosen = choose(candidates, settings.max_ratio)

    say("Setting the thresholds.")
    held_out, finish, shift = _settle(sample, chosen, allowed, chances, settings)
    if shift is not None and not chosen.parts:
        # The encoder's scores will not stay as they are, so the other parts now cost no further margin.
        chosen = least_burden(candidates, settings.max_ratio)
        held_out, finish, shift = _settle(sample, chosen, allowed, chances, settings)

    divisions = held_out.holding.divisions
    comparisons = {count: held_out.of_setters(finish, count) for count in held_out.counts}
    rare = {count: PairThresholds(each, divisions, confidence) for count, each in comparisons.items()}

    def curve(count: int) -> ScoreCurve:
        return curve_of(held_out.common_thresholds(finish, count, confidence), rare[count], settings.fmr)

    curves = dict(zip(held_out.counts, side_by_side(curve, held_out.counts), strict=True))
    facts = Threshold(confidence=confidence, threshold_from=HELD_OUT_PAIRS)
    thresholds = [as_served(rare[1].safe(each), DOT, {"target_fmr": each, **facts}) for each in settings.fmr]
    for gallery in _galleries(held_out, chances, settings):
        safe = for_searches(comparisons[1], divisions, gallery, confidence)
        thresholds.append(as_served(safe, DOT, {"target_fpir": gallery.fpir, **facts}))

    names = validation.plan.classes.names
    judged = [names[code] for code in np.flatnonzero(validation.plan.judged(fmr))]
    return Fitted(
        _on_everyone(sample, chosen.chain, finish, shift, comparisons[1]),
        thresholds,
        curves,
        comparisons[1],
        [_described(each, candidates[0], names, settings.limit) for each in candidates],
        chosen.parts,
        validation.repeats,
        [name for name in sample.holding.classes.names if name not in judged],
    )


def _galleries(held_out: HeldOut, chances: np.ndarray, settings: DebiasSettings) -> list[Gallery]:
    """The sets of several photographs stand for no entries."""
    chances = np.pad(chances, (0, len(held_out.holding.classes.codes) - len(chances)))
    return [Gallery(fpir, chances) for fpir in settings.fpir]


def _settle(
    sample: Sample, chosen: Candidate, allowed: set[str], chances: np.ndarray, settings: DebiasSettings
) -> tuple[HeldOut, Finish, str | None]:
    held_out = HeldOut(sample, chosen.chain, max(settings.fmr), settings.seed)
    gallery = next(iter(_galleries(held_out, chances, settings)), None)
    return held_out, *_finish(held_out, chosen, of_stage(allowed, "shift"), gallery, settings)


def _finish(
    held_out: HeldOut,
    chosen: Candidate,
    shifts: Sequence[str],
    gallery: Gallery | None,
    settings: DebiasSettings,
) -> tuple[Finish, str | None]:
    """All the pairs can show a gap that the folds' few could not, so a shift has a second chance here."""
    fmr = settings.fmr[0]
    finish = Finish(chosen.finish.length)
    if chosen.shift is not None:
        return held_out.settled(finish, chosen.shift, fmr, gallery), chosen.shift
    if not shifts:
        return finish, None
    comparisons = held_out.compare(finish)
    if comparisons.plan.judged(fmr).sum() < 2:
        return finish, None
    plain = dataclasses.replace(chosen, rates=at_equal_security(comparisons, fmr))
    has_search_gap = gallery is not None and has_gap_in_searches(comparisons, gallery, settings.limit)
    if not (plain.has_sure_gap or has_search_gap):
        return finish, None
    shifted = held_out.settled(finish, shifts[0], fmr, gallery)
    rates = at_equal_security(held_out.compare(shifted), fmr)
    rival = Candidate(chosen.chain, shifted, shifts[0], rates, plain)
    evens_searches = has_search_gap and not rival.harmed(plain).any()
    if evens_searches or earns_its_place(rival, plain, settings.max_ratio):
        return shifted, shifts[0]
    return finish, None


def _usable_parts(sample: Sample, settings: DebiasSettings) -> set[str]:
    lacking = {LocalShift.NAME} if sample.holding.are_groups else {InferredShift.NAME, KnownShift.NAME}
    if not sample.labels.nuisance.shape[1]:
        lacking.add(NuisanceRemoval.NAME)
    if not sample.labels.neighbourhoods.any():
        lacking.add(LocalGeometry.NAME)
    return settings.allowed_parts - lacking


def _on_everyone(
    sample: Sample, chain: Sequence[str], finish: Finish, shift: str | None, held_out: Comparisons
) -> Remedy:
    parts = fit_parts(chain, sample.faces, sample.labels)
    if finish.length is not None:
        parts.append(finish.length)
    if shift is not None and finish.shift is not None:
        parts.append(
            dataclasses.replace(PARTS[shift].fit(sample.faces, sample.labels), **finish.shift.arrays())
        )

    first, second, scores = held_out.genuine
    rows = np.r_[first, second]
    count = len(sample.embeddings)
    with np.errstate(invalid="ignore"):
        own_scores = np.bincount(rows, np.tile(scores, 2), count) / np.bincount(rows, minlength=count)
    quality = Quality.fit(sample.faces, sample.labels, own_scores) if len(scores) else None
    return dataclasses.replace(sample.plain, parts=parts, quality=quality)


def _described(
    candidate: Candidate, original: Candidate, names: Sequence[str], limit: float
) -> CandidateFigures:
    rates = candidate.rates
    figures = CandidateFigures(
        parts=candidate.parts,
        fnmr=float(rates.mean[0]),
        worst_fnmr=float(rates.worst[0]),
        standard_error=float(noise(rates.worst - original.rates.worst, rates.resolution)),
        group_fmrs={names[code]: float(rates.fmrs[0, code]) for code in np.flatnonzero(rates.judged)},
        group_fnmrs={names[code]: float(rates.fnmrs[0, code]) for code in np.flatnonzero(rates.rated[:-1])},
        harms=bool(candidate.harmed(original).any()),
        meets_limit=(candidate.ratio or 1) <= limit,
    )
    if candidate.ratio is not None:
        figures["ratio"] = bounded(candidate.ratio)
    return figures
