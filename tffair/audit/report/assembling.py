"""Puts the measures together as the sections of `report.json`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, cast

import numpy as np

from tffair.audit.measures import differences, geometry, identification, open_set, rates, warnings
from tffair.audit.measures.verification import pair_accuracy
from tffair.audit.scoring.all_pairs import AllPairs, require_few_genuine_pairs
from tffair.audit.scoring.pairs import ListedPairs, Pairs, ScoredPairs
from tffair.audit.scoring.searches import Searches
from tffair.audit.settings import AuditSettings
from tffair.audit.statistics.classes import Classes, intersections
from tffair.audit.thresholds import safe_thresholds
from tffair.data.galleries import are_separate_trials
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.report_schema import (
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
        scores = metric.of_pairs(embeddings, pairs.first, pairs.second)
        listed = ListedPairs(
            pairs.images.table,
            ScoredPairs(pairs.first, pairs.second, scores),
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
    return people if people.is_known.all() else people.take(people.is_known)


def check(protocol: Protocol, settings: AuditSettings, metric: Metric = COSINE) -> None:
    """Raises what an audit of embeddings would, before any are computed."""
    for threshold in settings.threshold:
        metric.require_on_scale(threshold)
    Classes.of(protocol.rated.table["group"])
    for index in (protocol.people, protocol.validation):
        if index is not None:
            require_few_genuine_pairs(index.table, index.source)
    if protocol.people is not None:
        open_set.check(protocol.people.table, protocol.people.source, settings)
    elif settings.fpir:
        raise InputError("--fpir needs --data, with people to enrol and to search for.")
    intersections(protocol.rated.table, settings.attributes, protocol.rated.source)


def thresholds_to_serve(scored_set: ScoredSet, settings: AuditSettings, confidence: float) -> list[Threshold]:
    """They are set on the val people, or else on the scored ones. Those that the user gave come last.

    A pair list sets them only where there are no people to pair, since its impostors are few and chosen.
    """
    setters = scored_set.validation or scored_set.people or scored_set.scored
    held = safe_thresholds.held_by_default(setters, settings.first_target)
    found = safe_thresholds.for_pairs(setters, settings.targets, confidence, held)
    served = []
    for target, safe in zip(settings.targets, found, strict=True):
        facts = Threshold(target_fmr=target, confidence=confidence, threshold_from=setters.description)
        served.append(safe_thresholds.as_served(safe, setters.metric, facts))
    return [*served, *settings.given_thresholds]


def audit(
    scored_set: ScoredSet,
    settings: AuditSettings,
    distractors: np.ndarray | None = None,
    served: Sequence[Threshold] = (),
) -> Report:
    """The operating points are at the `served` thresholds, or else at the pooled ones.

    Those give the target FMR over all pairs of the val people, or else over the scored pairs. Served
    thresholds with a target FPIR are those of the searches.
    """
    for_searches = [each for each in served if "target_fpir" in each]
    served = [each for each in served if "target_fpir" not in each]
    scored = scored_set.scored
    validation = scored_set.validation
    shown = scored.metric.shown
    targets = [each["target_fmr"] for each in served if "target_fmr" in each] if served else settings.targets
    attributes = intersections(scored.images, settings.attributes, "the data")
    report = Report(metric=scored.metric.name, weight=settings.weight)
    notes = list(warnings.of_scores(scored))
    copies, of_copies = warnings.count_duplicates(scored)
    notes += of_copies
    if copies:
        report["duplicate_images"] = copies
    if isinstance(scored, ListedPairs):
        report["pairs"] = pair_accuracy(scored, settings.std_ddof, notes)
        if by_fold := rates.of_folds(scored, targets):
            report["folds"] = by_fold

    setters = validation or scored
    cuts = validation.survey(targets).cuts if validation and targets else []
    given = [shown(each["threshold"]) for each in served or settings.given_thresholds]
    survey = scored.survey(() if validation else targets, [*(cut.threshold for cut in cuts), *given])
    pooled = []
    for cut, target in zip(cuts or survey.cuts, targets, strict=True):
        if not served:
            notes += warnings.of_ties(cut, target, setters)
        pooled.append(
            Threshold(threshold=shown(cut.threshold), target_fmr=target, threshold_from=setters.description)
        )
    report["operating_points"] = _points(scored, served or [*pooled, *settings.given_thresholds], attributes)
    if served and pooled:
        report["all_pairs_points"] = _points(scored, pooled, {})
    first = report["operating_points"][0]
    report["intervals"] = {"level": 0.95, "allow_for_shared_people": scored.identified}

    if (people := scored_set.people) is not None:
        _require_same_size(people, distractors)
        if not are_separate_trials(people.images):
            scored_set.rivals = (survey if people is scored else people.survey()).rivals
            if search := identification.rank1(people, scored_set.rivals, distractors):
                report["identification"] = search
            if people.metric.is_geometric:
                report.update(geometry.diagnose(people))
        val_people = validation if isinstance(validation, AllPairs) else None
        pair_threshold = shown(first["threshold"])
        scored_set.searches, sections = open_set.search(
            people, val_people, distractors, settings, pair_threshold, first.get("confidence"), for_searches
        )
        report.update(sections)
        if report["searching"]["asked_for"]:
            notes += report["searching"]["notes"]

    has_groups = len(scored.groups.names) > 1
    if settings.fits_baselines and scored.metric.is_geometric and validation and targets and has_groups:
        from tffair.audit.measures.post_hoc import baselines  # scikit-learn is slow to import.

        if section := baselines(scored, validation, first, settings.faircal_clusters, notes):
            report["post_hoc"] = section
    report["distributions"] = _distributions(scored, survey.histograms)
    return {**report, "notes": [*notes, *warnings.of(report, setters.impostors)]}


def _require_same_size(people: AllPairs, distractors: np.ndarray | None) -> None:
    if distractors is not None and distractors.shape[1] != people.embeddings.shape[1]:
        raise InputError(
            f"The distractors have {distractors.shape[1]} dimensions, and the scored embeddings "
            f"{people.embeddings.shape[1]}. Embed both with one model."
        )


def _points(
    scored: Pairs, thresholds: Sequence[Threshold], attributes: Mapping[str, Classes]
) -> list[OperatingPoint]:
    scores = [scored.metric.shown(each["threshold"]) for each in thresholds]
    points = rates.operating_points(scored, scores, attributes)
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

    def thresholds(key: Literal["operating_points", "open_set"]) -> Iterator[tuple[float, float]]:
        for ours, theirs in zip(its_report[key], their_report[key], strict=True):
            yield one.scored.metric.shown(ours["threshold"]), other.scored.metric.shown(theirs["threshold"])

    section = ComparedSystem()
    section["operating_points"] = [
        differences.of_rates(one.scored, ours, other.scored, theirs)
        for ours, theirs in thresholds("operating_points")
    ]
    if one.searches is not None and other.searches is not None:
        section["open_set"] = [
            differences.of_searches(one.searches, ours, other.searches, theirs)
            for ours, theirs in thresholds("open_set")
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
