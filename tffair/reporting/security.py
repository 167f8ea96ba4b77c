"""Answers whether every group is as secure as was asked."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tffair.audit.sections import BY_THE_USER, FPIR, Report
from tffair.audit.warnings import conditions_above
from tffair.reporting import cautions, coverage, findings, standing
from tffair.reporting.findings import percent
from tffair.reporting.standing import CLUSTER, EVERYONE, Class, Standing
from tffair.reporting.wording import Wording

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
    if _conditions_above(report, target):
        return Answer("Not in every condition.", "failed")
    searches = _standings_in_searches(report)
    if searches.get("above"):
        return Answer("Not in searches.", "failed")
    if cautions.doubts(report):
        return Answer("Not shown.", "warning")
    if _has_no_named_groups(classes):
        return Answer("Not known for named groups.", "warning")
    if standings["unsure"]:
        return Answer("Too few people to tell.", "warning")
    if searches.get("unsure"):
        return Answer("Yes for pairs, but not shown for searches.", "warning")
    return Answer("Yes.", "met")


def _has_no_named_groups(classes: list[Class]) -> bool:
    return sum(each.kind not in (CLUSTER, EVERYONE) for each in classes) < 2


def reasons(report: Report, wording: Wording) -> Iterator[str]:
    target = standing.target_of(report)
    classes = standing.classes_of(report)
    if any(each.kind == CLUSTER for each in classes):
        yield "For want of labels, people are sorted into clusters of alike faces."
    if target is not None:
        yield f"The target is to accept at most {percent(target)} of impostors."
        yield from _of_standings(report, classes, target, wording)
        if above := _conditions_above(report, target):
            yield f"It is missed where both faces share a condition: {wording.names(above)}."
    yield from _of_searches(report, wording)
    yield _of_threshold(report, wording)


def _of_standings(report: Report, classes: list[Class], target: float, wording: Wording) -> Iterator[str]:
    standings = standing.by_standing(classes, target)
    titles: dict[Standing, str] = {
        "above": "Significantly above it",
        "unsure": "Too few people to tell",
        "meets": "Within it on these figures" if cautions.doubts(report) else "Shown to meet it",
    }
    for key, names in standings.items():
        if classes[0].kind == EVERYONE and names:
            yield f"{titles[key]}: all pairs together."
        elif len(names) == len(classes) > 1:
            yield f"{titles[key]}: every {standing.unit_of(classes)}."
        elif names and wording.is_terse and key != "above":
            yield f"{titles[key]}: {len(names)}."
        elif names:
            yield f"{titles[key]}: {wording.names(names)}."


def _conditions_above(report: Report, target: float) -> list[str]:
    conditions = coverage.conditions_of(report)
    return sorted(conditions_above(conditions, target), key=lambda name: -conditions[name]["after"]["fmr"])


def _standings_in_searches(report: Report) -> dict[Standing, list[str]]:
    if not findings.were_searches_asked_for(report):
        return {}
    target = standing.target_of(report, FPIR)
    if target is None:
        return {}
    point = report["open_set"][0]
    classes = standing.classes_at(point) or [Class(EVERYONE, "all people together", point)]
    return standing.by_standing(classes, target, FPIR)


def _of_searches(report: Report, wording: Wording) -> Iterator[str]:
    standings = _standings_in_searches(report)
    if not standings:
        return
    if standings["above"]:
        yield f"Searches miss their own target for {wording.names(standings['above'])}."
    elif standings["unsure"]:
        yield "For searches, the people are too few to tell."
    else:
        yield "Searches are within their own target."


def _of_threshold(report: Report, wording: Wording) -> str:
    point = report["operating_points"][0]
    if point["threshold_from"] == BY_THE_USER:
        return "The threshold for a match was chosen by the user."
    if "confidence" in point:
        return "The threshold is the one that is served."
    if wording.is_terse:
        return "The threshold was set for all pairs together."
    return "The threshold was set for all pairs together (the pooled threshold), not for each group."
