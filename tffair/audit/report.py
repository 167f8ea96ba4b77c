"""Puts the measures together as the sections of `report.json`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit import differences, geometry, identification, open_set, rates, warnings
from tffair.audit.all_pairs import AllPairs, images_of_each
from tffair.audit.crossings import crossings
from tffair.audit.duplicates import count_duplicates
from tffair.audit.pairs import ListedPairs, Pairs, Scored
from tffair.audit.searches import Searches
from tffair.audit.sections import Comparison, Distributions, Histograms, OperatingPoint, Report
from tffair.audit.settings import AuditSettings
from tffair.audit.statistics.classes import Classes
from tffair.audit.verification import pair_accuracy
from tffair.data.galleries import are_separate_trials
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, Metric

Embed = Callable[[Index], np.ndarray]
_SCORED, _VALIDATION = "all pairs of the scored people", "all pairs of the val people"


@dataclasses.dataclass(eq=False)
class ScoredSet:
    """One system's scores: the pairs to rate, those that set thresholds, and the people to search among.

    An audit leaves its open-set `searches` here, for comparisons.
    """

    scored: Pairs
    validation: Pairs | None = None
    people: AllPairs | None = None
    searches: Searches | None = None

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
            return cls(people, validation, people)
        embeddings = embed(pairs.images)
        scores = Scored(pairs.first, pairs.second, metric.of_pairs(embeddings, pairs.first, pairs.second))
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


class Calibration(NamedTuple):
    """A threshold, as a score, for each target FMR. They were set on `impostors` pairs of the `source`."""

    targets: Sequence[float]
    thresholds: Sequence[float]
    source: str
    impostors: int


def check(protocol: Protocol, settings: AuditSettings, metric: Metric = COSINE) -> None:
    """Raises what an audit of embeddings would, before any are computed."""
    for threshold in settings.threshold:
        if metric is COSINE and abs(threshold) > 1.001:
            raise InputError(
                f"--threshold is a cosine, from -1 to 1, not {threshold:g}. For a distance, set "
                "--metric=euclidean."
            )
        if metric.is_distance and threshold < -0.001:
            raise InputError(f"--threshold is a distance, which cannot be {threshold:g}.")
    Classes.of(protocol.rated.table["group"])
    for index in (protocol.people, protocol.validation):
        if index is not None:
            images_of_each(index.table, index.source)
    if protocol.people is not None:
        open_set.check(protocol.people.table, protocol.people.source, settings)
    elif settings.fpir:
        raise InputError("--fpir needs --data, with people to enrol and to search for.")
    crossings(protocol.rated.table, settings.attributes, protocol.rated.source)


def audit(
    scored_set: ScoredSet,
    settings: AuditSettings,
    distractors: np.ndarray | None = None,
    calibration: Calibration | None = None,
) -> Report:
    """Without a `calibration`, thresholds are set on the validation pairs, or else on the scored ones."""
    scored, validation, people = scored_set.scored, scored_set.validation, scored_set.people
    targets = () if calibration else settings.targets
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

    cuts, setters = validation.survey(targets).cuts if validation and targets else [], validation or scored
    known = [*(cut.threshold for cut in cuts), *map(scored.metric.shown, settings.threshold)]
    survey = scored.survey(
        () if validation else targets, [*known, *(calibration.thresholds if calibration else ())]
    )
    cuts = cuts or survey.cuts
    for cut, target in zip(cuts, targets, strict=True):
        notes += warnings.of_ties(cut, target, setters)
    calibration = calibration or Calibration(
        targets, [cut.threshold for cut in cuts], setters.description, setters.impostors
    )
    fitted = calibration.thresholds
    origins: list[OperatingPoint] = [
        {"target_fmr": target, "threshold_from": calibration.source} for target in calibration.targets
    ]
    origins += [OperatingPoint(threshold_from="the user")] * len(settings.threshold)
    thresholds = [*fitted, *map(scored.metric.shown, settings.threshold)]
    points = rates.operating_points(scored, thresholds, crossed)
    report["operating_points"] = [
        {**origin, "scored": scored.description, **point}
        for origin, point in zip(origins, points, strict=True)
    ]
    report["intervals"] = {"level": 0.95, "allow_for_shared_people": scored.identified}

    if people is not None and not are_separate_trials(people.images):
        rivals = (survey if people is scored else people.survey()).rivals
        if search := identification.leave_one_out(people, rivals):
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
            people, strangers, distractors, settings, thresholds[0]
        )
        report.update(sections)
        notes += report["searching"]["notes"] * report["searching"]["asked_for"]
    if (
        settings.post_hoc
        and scored.metric.is_geometric
        and validation
        and targets
        and len(scored.groups.names) > 1
    ):
        from tffair.audit.post_hoc import baselines  # scikit-learn is slow to import.

        if section := baselines(scored, validation, targets[0], fitted[0], settings.faircal_clusters, notes):
            report["post_hoc"] = section
    report["distributions"] = _distributions(scored, survey.histograms)
    return {**report, "notes": [*notes, *warnings.of(report, calibration.impostors)]}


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


def compare(one: ScoredSet, its_report: Report, other: ScoredSet, their_report: Report) -> Comparison:
    """Paired differences, `other` less `one`, in the shape of a report."""
    section: Comparison = {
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
    if "pairs" in its_report:
        assert isinstance(one.scored, ListedPairs) and isinstance(other.scored, ListedPairs)
        section["pairs"] = differences.of_accuracy(one.scored, other.scored)
    return section
