"""Answers whether every group is as secure as was asked."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tffair.audit.pages import cautions, coverage, findings, standing
from tffair.audit.pages.findings import percent
from tffair.audit.pages.standing import CLUSTER, EVERYONE, Class, Standing
from tffair.audit.pages.wording import Wording
from tffair.data.report_schema import BY_THE_USER, FPIR, Report

Tone = Literal["met", "warning", "failed"]


class Answer(NamedTuple):
    words: str
    tone: Tone


def answer(report: Report) -> Answer:
    """It is yes only if an independent test shows every group to meet the target."""
    target = standing.target_of(report)
    if target is None:
        return Answer("No target was stated.", "warning")
    classes = standing.classes_of(report)
    standings = standing.by_standing(classes, target)
    if standings["above"]:
        return Answer("No.", "failed")
    if _standings_of_conditions(report, target)["above"]:
        return Answer("Not in every condition.", "failed")
    searches = _standings_in_searches(report)
    if searches.get("above"):
        return Answer("Not in searches.", "failed")
    if sum(each.kind not in (CLUSTER, EVERYONE) for each in classes) < 2:
        return Answer("Not known, for want of named groups.", "warning")
    if cautions.doubts(report):
        return Answer("Not shown.", "warning")
    if "run_misses_conditions" in cautions.codes_of(report):
        return Answer("Not in every condition.", "warning")
    if standings["unsure"]:
        return Answer("Too few people to tell.", "warning")
    if searches.get("unsure"):
        return Answer("Yes for pairs, but not shown for searches.", "warning")
    return Answer("Yes.", "met")


def reasons(report: Report, wording: Wording) -> Iterator[str]:
    target = standing.target_of(report)
    classes = standing.classes_of(report)
    if any(each.kind == CLUSTER for each in classes):
        yield "The people were sorted into clusters of alike faces."
    if target is not None:
        yield f"The target is to accept at most {percent(target)} of impostors."
        yield from _of_standings(report, classes, target, wording)
        yield from _of_clusters_within_groups(report, classes, target)
        yield from _of_conditions(report, target, wording)
        yield from _of_other_promises(report, classes, target)
    yield from _of_searches(report, wording)
    yield from _of_threshold(report, wording)


def _of_standings(report: Report, classes: list[Class], target: float, wording: Wording) -> Iterator[str]:
    unit = standing.unit_of(classes)
    forms: dict[Standing, str] = {
        "above": "The rate is significantly above it for {}.",
        "unsure": "Too few people were tested to tell for {}.",
        "meets": "These figures are within it for {}."
        if cautions.doubts(report)
        else "It is shown to be met for {}.",
    }
    for key, names in standing.by_standing(classes, target).items():
        if not names:
            continue
        who = wording.names(names)
        if len(names) == len(classes) > 1:
            who = f"every {unit}"
        elif key != "above" and len(names) > wording.most_names:
            who = f"{len(names)} {standing.unit_of(classes, ending='s')}"
        yield forms[key].format(who)


def _of_clusters_within_groups(report: Report, classes: list[Class], target: float) -> Iterator[str]:
    """Where the groups decide, a narrower set of people may still be less secure."""
    clusters = standing.clusters_of(report)
    if any(each.kind == CLUSTER for each in classes):
        return
    if above := standing.by_standing(clusters, target)["above"]:
        yield f"The target is missed in {len(above)} of {len(clusters)} smaller clusters of alike faces."


def _standings_of_conditions(report: Report, target: float) -> dict[Standing, list[str]]:
    conditions = coverage.conditions_of(report)
    classes = [Class("condition", name, own["after"]) for name, own in conditions.items()]
    return standing.by_standing(classes, target)


def _of_conditions(report: Report, target: float, wording: Wording) -> Iterator[str]:
    standings = _standings_of_conditions(report, target)
    if "run_misses_conditions" in cautions.codes_of(report):
        yield "The run's own report found the target missed where both faces share a cover or a fault."
    elif standings["above"]:
        conditions = coverage.conditions_of(report)
        highest = percent(max(conditions[name]["after"]["fmr"] for name in standings["above"]))
        names = wording.names(standings["above"])
        yield f"Up to {highest} are accepted where both faces share a condition: {names}."
    elif standings["unsure"]:
        names = wording.names(standings["unsure"])
        yield f"The target is in doubt where both faces share a condition: {names}."


def _of_other_promises(report: Report, classes: list[Class], target: float) -> Iterator[str]:
    """A stated limit may be looser than what a served threshold promised."""
    is_said = cautions.objections(report) or standing.by_standing(classes, target)["above"]
    if "broken_promise" in cautions.codes_of(report) and not is_said:
        yield cautions.OBJECTIONS["broken_promise"]


def _standings_in_searches(report: Report) -> dict[Standing, list[str]]:
    if not findings.were_searches_asked_for(report):
        return {}
    target = standing.target_of(report, FPIR)
    if target is None:
        return {}
    point = report["open_set"][0]
    classes = standing.classes_at(point) or [Class(EVERYONE, EVERYONE, point)]
    return standing.by_standing(classes, target, FPIR)


def _of_searches(report: Report, wording: Wording) -> Iterator[str]:
    standings = _standings_in_searches(report)
    if not standings:
        return
    if standings["above"]:
        yield f"Searches miss their own target for {wording.names(standings['above'])}."
    elif standings["unsure"]:
        yield "For searches, too few people were tested to tell."
    else:
        yield "Searches are within their own target."


def _of_threshold(report: Report, wording: Wording) -> Iterator[str]:
    point = report["operating_points"][0]
    if point["threshold_from"] == BY_THE_USER:
        yield "The threshold for a match was chosen by the user."
    elif "confidence" in point:
        yield from wording.explanation("All figures are at the threshold that the system will use.")
    elif wording.is_terse:
        yield "The threshold was set for all pairs together."
    else:
        yield "The threshold was set for all pairs together (the pooled threshold), not for each group."
