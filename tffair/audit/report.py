"""Puts the measures together as the sections of `report.json`."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tffair.audit import differences, geometry, identification, rates, warnings
from tffair.audit.all_pairs import AllPairs, count_images
from tffair.audit.crossings import crossings
from tffair.audit.pairs import ListedPairs, Pairs, Scored
from tffair.audit.sections import Comparison, Distributions, Histograms, OperatingPoint, Report
from tffair.audit.settings import AuditSettings
from tffair.audit.verification import pair_accuracy
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.matching.metrics import cosines

Embed = Callable[[Index], np.ndarray]
_SCORED, _VALIDATION = "all pairs of the scored people", "all pairs of the val people"


@dataclasses.dataclass(frozen=True, eq=False)
class ScoredSet:
    """One system's scores: the pairs to rate, those that set thresholds, and the people to search among."""

    scored: Pairs
    validation: Pairs | None = None
    people: AllPairs | None = None

    @classmethod
    def of(cls, protocol: Protocol, embed: Embed) -> "ScoredSet":
        """The rates are the pair list's if there is one, and otherwise those of all pairs of the people."""
        people, validation = (
            None if index is None else AllPairs(index.table, embed(index), description)
            for index, description in ((protocol.people, _SCORED), (protocol.validation, _VALIDATION))
        )
        if (pairs := protocol.pairs) is None:
            assert people is not None
            return cls(people, validation, people)
        embeddings = embed(pairs.images)
        scores = Scored(pairs.first, pairs.second, cosines(embeddings, pairs.first, pairs.second))
        listed = ListedPairs(
            pairs.images.table,
            scores,
            pairs.same,
            "the pair list",
            embeddings=embeddings,
            folds=pairs.folds,
            identified=pairs.images.identified,
        )
        return cls(listed, validation, people)


def check(protocol: Protocol, settings: AuditSettings) -> None:
    """Raises what an audit of embeddings would, before any are computed."""
    for threshold in settings.threshold:
        if abs(threshold) > 1:
            raise InputError(f"--threshold is a cosine, from -1 to 1, not {threshold:g}.")
    for index in (protocol.people, protocol.validation):
        if index is not None:
            count_images(index.table, index.source)
    crossings(protocol.rated.table, settings.attributes, protocol.rated.source)


def audit(scored_set: ScoredSet, settings: AuditSettings, distractors: np.ndarray | None = None) -> Report:
    """Thresholds for target rates come from the validation pairs, or else from the scored ones."""
    scored, validation, people, targets = (
        scored_set.scored,
        scored_set.validation,
        scored_set.people,
        settings.targets,
    )
    crossed = crossings(scored.images, settings.attributes, "the data")
    report = Report()
    notes: list[str] = []
    if isinstance(scored, ListedPairs) and len(scored.same) >= scored.folds:
        report["pairs"] = pair_accuracy(scored, settings.std_ddof, notes)

    survey, calibration = scored.survey(() if validation else targets), validation or scored
    fitted = validation.survey(targets).thresholds if validation and targets else survey.thresholds
    origins: list[OperatingPoint] = [
        {"target_fmr": t, "threshold_from": calibration.description} for t in targets
    ]
    origins += [OperatingPoint(threshold_from="the user")] * len(settings.threshold)
    points = rates.operating_points(scored, [*fitted, *settings.threshold], crossed)
    report["operating_points"] = [
        {**origin, "scored": scored.description, **point}
        for origin, point in zip(origins, points, strict=True)
    ]
    report["intervals"] = {"level": 0.95, "allow_for_shared_people": scored.identified}

    if people is not None:
        rivals = (survey if people is scored else people.survey()).rivals
        if search := identification.leave_one_out(people, rivals):
            report["identification"] = search
            if across_ages := identification.youngest_against_oldest(people):
                search["youngest_against_oldest"] = across_ages
            if distractors is not None:
                search["among_distractors"] = identification.among_distractors(people, distractors)
        report.update(geometry.diagnose(people))
    if settings.post_hoc and validation and targets and len(scored.groups.names) > 1:
        from tffair.audit.post_hoc import baselines  # scikit-learn is slow to import.

        if section := baselines(scored, validation, targets[0], fitted[0], settings.faircal_clusters, notes):
            report["post_hoc"] = section
    report["distributions"] = _distributions(scored, survey.histograms)
    return {**report, "notes": [*warnings.of(report, calibration.impostors), *notes]}


def _distributions(scored: Pairs, impostor: np.ndarray) -> Distributions:
    overall, *groups = (
        Histograms(genuine=own.tolist(), impostor=others.tolist())
        for own, others in zip(scored.histograms(scored.genuine), impostor, strict=True)
    )
    section: Distributions = {"range": scored.edges[[0, -1]].tolist(), **overall}
    if groups:
        section["groups"] = dict(zip(scored.groups.names, groups, strict=True))
    return section


def compare(one: ScoredSet, its_report: Report, other: ScoredSet, their_report: Report) -> Comparison:
    """Paired differences, `other` less `one`, in the shape of a report."""
    section: Comparison = {
        "operating_points": [
            differences.of_rates(one.scored, ours["threshold"], other.scored, theirs["threshold"])
            for ours, theirs in zip(
                its_report["operating_points"], their_report["operating_points"], strict=True
            )
        ]
    }
    if "pairs" in its_report:
        assert isinstance(one.scored, ListedPairs) and isinstance(other.scored, ListedPairs)
        section["pairs"] = differences.of_accuracy(one.scored, other.scored)
    return section
