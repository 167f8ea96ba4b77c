"""Puts the measures together as the sections of `report.json`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from tffair.audit.measures import differences, geometry, identification, open_set, rates, warnings
from tffair.audit.measures.verification import pair_accuracy
from tffair.audit.scoring.all_pairs import AllPairs, images_of_each
from tffair.audit.scoring.duplicates import count_duplicates
from tffair.audit.scoring.pairs import ListedPairs, Pairs, ScoredPairs
from tffair.audit.scoring.searches import Searches
from tffair.audit.settings import AuditSettings
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.intersections import crossings
from tffair.audit.thresholds import safe_thresholds
from tffair.data.galleries import are_separate_trials
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.report_schema import (
    BY_THE_USER,
    ComparedSystem,
    Distributions,
    Histograms,
    OperatingPoint,
    Report,
    Threshold,
)
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, Metric

Embed = Callable[[Index], np.ndarray]
_SCORED = "all pairs of the scored people"
_VALIDATION = "all pairs of the val people"


@dataclasses.dataclass(eq=False)
class ScoredSet:
    """One system's scores: the pairs to rate, those that set thresholds, and the people to search among.

    An audit leaves its open-set `searches` and the people's `rivals` here, for comparisons.
    """

    scored: Pairs
    validation: Pairs | None = None
    people: AllPairs | None = None
    searches: Searches | None = None
    rivals: np.ndarray | None = None

    @classmethod
    def of(
        cls, protocol: Protocol, embed: Embed, metric: Metric = COSINE, by_people: bool = False
    ) -> "ScoredSet":
        """The rates are the pair list's if there is one, and otherwise those of all pairs of the people.

        `embed` gives rows as the `metric` prepares them.
        """
        people, validation = (
            None if index is None else AllPairs(index.table, embed(index), description, metric, by_people)
            for index, description in ((protocol.people, _SCORED), (protocol.validation, _VALIDATION))
        )
        if (pairs := protocol.pairs) is None:
            assert people is not None
            return cls(people, validation, _truly_identified(people))
        embeddings = embed(pairs.images)
        scores = ScoredPairs(
            pairs.first, pairs.second, metric.of_pairs(embeddings, pairs.first, pairs.second)
        )
        listed = ListedPairs(
            pairs.images.table,
            scores,
            pairs.same,
            "the pair list",
            embeddings=embeddings,
            folds=pairs.folds,
            identified=pairs.images.identified,
            metric=metric,
            by_people=by_people,
        )
        return cls(listed, validation, people)


def _truly_identified(people: AllPairs) -> AllPairs | None:
    """Those among whom a search can be judged."""
    if not len(people.genuine.scores):
        return None
    if Index.LIKELY not in people.images:
        return people
    rows = ~people.images[Index.LIKELY].to_numpy(bool)
    return AllPairs(
        people.images[rows], people.embeddings[rows], people.description, people.metric, people.by_people
    )


def check(protocol: Protocol, settings: AuditSettings, metric: Metric = COSINE) -> None:
    """Raises what an audit of embeddings would, before any are computed."""
    for threshold in settings.threshold:
        metric.require_on_scale(threshold)
    Classes.of(protocol.rated.table["group"])
    for index in (protocol.people, protocol.validation):
        if index is not None:
            images_of_each(index.table, index.source)
    if protocol.people is not None:
        open_set.check(protocol.people.table, protocol.people.source, settings)
    elif settings.fpir:
        raise InputError("--fpir needs --data, with people to enrol and to search for.")
    crossings(protocol.rated.table, settings.attributes, protocol.rated.source)


def thresholds_to_serve(scored_set: ScoredSet, settings: AuditSettings, confidence: float) -> list[Threshold]:
    """They are set on the val people, or else on the scored ones. Those that the user gave come last.

    A pair list sets them only where there are no people to pair, since its impostors are few and chosen.
    """
    setters = scored_set.validation or scored_set.people or scored_set.scored
    held = safe_thresholds.held_by_default(setters, settings.first_target)
    served = safe_thresholds.served_thresholds(
        setters, settings.targets, confidence, setters.description, held
    )
    return [*served, *_given(settings)]


def _given(settings: AuditSettings) -> list[Threshold]:
    return [Threshold(threshold=each, threshold_from=BY_THE_USER) for each in settings.threshold]


def audit(
    scored_set: ScoredSet,
    settings: AuditSettings,
    distractors: np.ndarray | None = None,
    served: Sequence[Threshold] = (),
) -> Report:
    """The operating points are at the `served` thresholds, or else at the field's own.

    The field's give the target FMR over all pairs of the val people, or else over the scored pairs. Served
    thresholds with a target FPIR are those of the searches.
    """
    for_searches = [each for each in served if "target_fpir" in each]
    served = [each for each in served if "target_fpir" not in each]
    scored = scored_set.scored
    validation = scored_set.validation
    people = scored_set.people
    shown = scored.metric.shown
    targets = [each["target_fmr"] for each in served if "target_fmr" in each] if served else settings.targets
    crossed = crossings(scored.images, settings.attributes, "the data")
    report = Report(metric=scored.metric.name, weight=settings.weight)
    notes = list(warnings.of_scores(scored))
    if duplicates := count_duplicates(scored):
        report["duplicate_images"] = duplicates.copies
        notes.append(duplicates.describe())
    if isinstance(scored, ListedPairs):
        report["pairs"] = pair_accuracy(scored, settings.std_ddof, notes)
        if by_fold := rates.of_folds(scored, targets):
            report["folds"] = by_fold

    setters = validation or scored
    cuts = validation.survey(targets).cuts if validation and targets else []
    known = [cut.threshold for cut in cuts] + [
        shown(each["threshold"]) for each in served or _given(settings)
    ]
    survey = scored.survey(() if validation else targets, known)
    counted = []
    for cut, target in zip(cuts or survey.cuts, targets, strict=True):
        notes += [] if served else warnings.of_ties(cut, target, setters)
        counted.append(
            Threshold(threshold=shown(cut.threshold), target_fmr=target, threshold_from=setters.description)
        )
    report["operating_points"] = _points(scored, served or [*counted, *_given(settings)], crossed)
    if served and counted:
        report["all_pairs_points"] = _points(scored, counted, {})
    first = report["operating_points"][0]
    report["intervals"] = {"level": 0.95, "allow_for_shared_people": scored.identified}

    if people is not None and not are_separate_trials(people.images):
        scored_set.rivals = (survey if people is scored else people.survey()).rivals
        if search := identification.leave_one_out(people, scored_set.rivals):
            report["identification"] = search
            if across_ages := identification.youngest_against_oldest(people):
                search["youngest_against_oldest"] = across_ages
            if distractors is not None:
                search["among_distractors"] = identification.among_distractors(people, distractors)
        if people.metric.is_geometric:
            report.update(geometry.diagnose(people))
    if people is not None:
        identification.require_same_size(people, distractors)
        strangers = validation if isinstance(validation, AllPairs) else None
        scored_set.searches, sections = open_set.search(
            people,
            strangers,
            distractors,
            settings,
            shown(first["threshold"]),
            first.get("confidence"),
            for_searches,
        )
        report.update(sections)
        if report["searching"]["asked_for"]:
            notes += report["searching"]["notes"]
    if (
        settings.fits_baselines
        and scored.metric.is_geometric
        and validation
        and targets
        and len(scored.groups.names) > 1
    ):
        from tffair.audit.measures.post_hoc import baselines  # scikit-learn is slow to import.

        if section := baselines(scored, validation, first, settings.faircal_clusters, notes):
            report["post_hoc"] = section
    report["distributions"] = _distributions(scored, survey.histograms)
    return {**report, "notes": [*notes, *warnings.of(report, setters.impostors)]}


def _points(
    scored: Pairs, thresholds: Sequence[Threshold], crossed: Mapping[str, Classes]
) -> list[OperatingPoint]:
    scores = [scored.metric.shown(each["threshold"]) for each in thresholds]
    points = rates.operating_points(scored, scores, crossed)
    return [
        cast(OperatingPoint, {**origin, "scored": scored.description, **point})
        for origin, point in zip(thresholds, points, strict=True)
    ]


def _distributions(scored: Pairs, impostor: np.ndarray) -> Distributions:
    order = slice(None, None, -1 if scored.metric.is_distance else 1)  # The bins rise in what the user sees.
    overall, *groups = (
        Histograms(genuine=own[order].tolist(), impostor=others[order].tolist())
        for own, others in zip(scored.histograms(scored.genuine), impostor, strict=True)
    )
    section: Distributions = {"range": scored.metric.shown(scored.edges[[0, -1]])[order].tolist(), **overall}
    if groups:
        section["groups"] = dict(zip(scored.groups.names, groups, strict=True))
    return section


def compare(one: ScoredSet, its_report: Report, other: ScoredSet, their_report: Report) -> ComparedSystem:
    """Paired differences, `other` less `one`, in the shape of a report."""
    section: ComparedSystem = {
        "operating_points": [
            differences.of_rates(
                one.scored,
                one.scored.metric.shown(ours["threshold"]),
                other.scored,
                other.scored.metric.shown(theirs["threshold"]),
            )
            for ours, theirs in zip(
                its_report["operating_points"], their_report["operating_points"], strict=True
            )
        ]
    }
    if one.searches is not None and other.searches is not None:
        section["open_set"] = [
            differences.of_searches(
                one.searches,
                one.scored.metric.shown(ours["threshold"]),
                other.searches,
                other.scored.metric.shown(theirs["threshold"]),
            )
            for ours, theirs in zip(its_report["open_set"], their_report["open_set"], strict=True)
        ]
    if all("cross_age_rank1" in each.get("identification", {}) for each in (its_report, their_report)):
        assert one.people is not None and one.rivals is not None
        assert other.people is not None and other.rivals is not None
        gain = identification.cross_age_gain(one.people, one.rivals, other.people, other.rivals)
        section["cross_age_rank1"] = gain
    if "pairs" in its_report:
        assert isinstance(one.scored, ListedPairs) and isinstance(other.scored, ListedPairs)
        section["pairs"] = differences.of_accuracy(one.scored, other.scored)
    return section
