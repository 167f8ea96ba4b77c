"""Holds a report to the user's limits: by its measured figures, and by their intervals."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tffair.audit import warnings
from tffair.audit.sections import (
    KINDS,
    SEARCH_KINDS,
    Division,
    ErrorKind,
    Gap,
    Gate,
    GateCheck,
    GateFailure,
    OperatingPoint,
    Outcome,
    Report,
)
from tffair.audit.settings import GateSettings
from tffair.data.readers.grouping import JOIN

NO_FACE = "no_face"
MOST_GROWTH = 100
_ROUNDING = 1 + 1e-12


class _Compared(NamedTuple):
    """One kind of error in the classes of one attribute."""

    point: OperatingPoint
    attribute: str
    division: Division
    kind: ErrorKind


def gate(report: Report, settings: GateSettings) -> Gate:
    """Nothing passes unless there was something to judge."""
    people = report["operating_points"][0]["people"]
    checks, obstacles = _of_overall_rates(report, settings, people)
    section = Gate(passed=all(each["value"] <= each["limit"] * _ROUNDING for each in checks), failures=[])
    section.update({"strict": settings.strict, "cautions": [], "attributes": []})
    if (limit := settings.max_ratio) is not None:
        compared = list(_comparisons(report, settings, obstacles))
        checks += [check for each in compared for check in _of_ratios(each, limit, people)]
        checks += _of_enrolment(report, limit)
        section["max_ratio"] = limit
        section["failures"] = [failure for each in compared for failure in _failures(each, limit)]
        section["attributes"] = list(warnings.divisions(report["operating_points"][0]))
        if not section["failures"]:
            section["cautions"] += [caution for each in compared for caution in _cautions(each, limit)]
    for rate, point in {
        "fmr": report["operating_points"][0],
        "fpir": report.get("open_set", [{}])[0],
    }.items():
        if rate in settings.overall and point.get("threshold_from", "").count("scored"):
            section["cautions"].append(
                f"The threshold was set on the scored people, so their {rate.upper()} is no test of it. Give "
                "val people, or the deployed --threshold."
            )
    outcomes = {each["outcome"] for each in checks} | {"too_little_data" for _ in obstacles}
    outcome: Outcome = (
        "not_met" if "not_met" in outcomes else "met" if outcomes == {"met"} else "too_little_data"
    )
    section["passed"] &= not (section["failures"] or obstacles)
    section["passed"] = outcome == "met" if settings.strict else section["passed"]
    section.update({"outcome": outcome, "checks": checks, "obstacles": list(dict.fromkeys(obstacles))})
    if outcome == "too_little_data" and (needed := _more_people(checks)):
        section["more_people"] = needed
    return section


def _more_people(checks: Sequence[GateCheck]) -> int:
    """One figure past its limit would settle the matter. Otherwise all must be settled."""
    unsure = [each for each in checks if "more_people" in each]
    past = [each["more_people"] for each in unsure if each["value"] > each["limit"]]
    return min(past) if past else max((each["more_people"] for each in unsure), default=0)


def _judged(value: float, low: float, high: float, limit: float, people: int) -> GateCheck:
    """An interval narrows with the root of the people's number, or without an error with that number."""
    if high <= limit or low > limit:
        return {"outcome": "met" if high <= limit else "not_met"}
    end = high if value <= limit else low
    if not 0 < end < math.inf or value == math.inf:
        return {"outcome": "too_little_data"}
    growth = (math.log(end / value) / (math.log(limit / value) or 1e-9)) ** 2 if value else high / limit
    more = max(math.ceil(people * (min(growth, MOST_GROWTH + 1) - 1)), 1)
    return {"outcome": "too_little_data", "more_people": round(more, 2 - len(str(more)))}


def _of_overall_rates(
    report: Report, settings: GateSettings, people: int
) -> tuple[list[GateCheck], list[str]]:
    checks, obstacles = list[GateCheck](), []
    for kind in (kind for kind in (*KINDS, *SEARCH_KINDS) if kind.rate in settings.overall):
        point = report["operating_points"][0] if kind in KINDS else report.get("open_set", [{}])[0]
        if kind.rate not in point:
            obstacles.append(f"There is no {kind.rate.upper()}, for want of {kind.pairs.replace('_', ' ')}.")
            continue
        value, (low, high), limit = point[kind.rate], point[kind.interval], settings.overall[kind.rate]
        figures = GateCheck(measure=kind.rate, threshold=point["printed_threshold"], limit=limit, value=value)
        checks.append({**figures, "interval": [low, high], **_judged(value, low, high, limit, people)})
    return checks, obstacles


def _comparisons(report: Report, settings: GateSettings, obstacles: list[str]) -> Iterator[_Compared]:
    """Searches count only if they were asked for."""
    points: list[tuple[OperatingPoint, Sequence[ErrorKind]]] = [
        (each, KINDS) for each in report["operating_points"]
    ]
    if "searching" in report and (report["searching"]["asked_for"] or settings.max_fpir or settings.max_fnir):
        points += [(each, SEARCH_KINDS) for each in report["open_set"]]
    if not warnings.divisions(points[0][0]):
        obstacles.append("There are not two groups to compare.")
    for point, kinds in points:
        if side := warnings.outside_scores(point):
            obstacles.append(
                f"The threshold {point['printed_threshold']} {side}, so it cannot tell groups apart."
            )
            continue
        for attribute, division in warnings.divisions(point).items():
            for kind in kinds:
                lacking = [name for name, part in division["groups"].items() if kind.rate not in part]
                # Every group must be measured. Of another attribute two classes suffice, and a crossing is
                # extra.
                too_few = len(division["groups"]) - len(lacking) < 2 and JOIN not in attribute
                both = " whose two images are both in it" * (kind in KINDS)
                if lacking and (attribute == "group" or too_few):
                    obstacles.append(
                        f"There is no {kind.rate.upper()} for {attribute} {warnings.listing(lacking)}, for "
                        "want of "
                        f"{kind.pairs.replace('_', ' ')}{both}."
                    )
                yield _Compared(point, attribute, division, kind)


def _of_ratio(rate: float, overall: float, gap: Gap, limit: float, people: int) -> GateCheck:
    """With the share w of the weight and r times the others' rate, a class has r / (w r + 1 - w)."""
    share, (low, high) = gap["share"], gap["ratio_bounds"]
    high = math.inf if high is None else high
    bounds = [1 / share if end == math.inf else end / (share * end + 1 - share) for end in (low or 0, high)]
    highest = limit * (1 - share) / (1 - share * limit) if share * limit < 1 else math.inf
    judged = _judged(gap.get("ratio", math.inf), low or 0, high, highest, people)
    return {"limit": limit, "value": rate / overall if overall else 1.0, "interval": bounds, **judged}


def _of_ratios(compared: _Compared, limit: float, people: int) -> Iterator[GateCheck]:
    """Impostors from two different classes are left out of the overall rate.

    They are so much easier that with them, equal groups would all fail.
    """
    point, attribute, division, kind = compared
    for name, part in division["groups"].items():
        if kind.gap in part:
            found = _of_ratio(
                part[kind.rate], division["within_groups"][kind.rate], part[kind.gap], limit, people
            )
            place = GateCheck(attribute=attribute, group=name, threshold=point["printed_threshold"])
            yield {"measure": kind.rate, **place, **found}


def _of_enrolment(report: Report, limit: float) -> Iterator[GateCheck]:
    """Failures to find a face are often too few ever to show a limit met, so only a sure excess counts."""
    groups = {
        name: part for name, part in report.get("enrolment", {}).get("groups", {}).items() if "gap" in part
    }
    overall = sum(part["rate"] * part["gap"]["share"] for part in groups.values())
    for name, part in groups.items():
        if (found := _of_ratio(part["rate"], overall, part["gap"], limit, 0))["outcome"] == "not_met":
            yield {"measure": NO_FACE, "attribute": "group", "group": name, **found}


def _failures(compared: _Compared, limit: float) -> Iterator[GateFailure]:
    point, attribute, division, kind = compared
    overall = division["within_groups"].get(kind.rate)
    for name, part in division["groups"].items():
        if overall and part.get(kind.rate, 0) / overall > limit * _ROUNDING:
            yield GateFailure(
                threshold=point["threshold"],
                printed_threshold=point["printed_threshold"],
                attribute=attribute,
                group=name,
                measure=kind.rate,
                rate=part[kind.rate],
                overall=overall,
                ratio=part[kind.rate] / overall,
            )


def _cautions(compared: _Compared, limit: float) -> Iterator[str]:
    """A class with most of the pairs sets the rate that it is held to, so it can pass with any gap."""
    point, attribute, division, kind = compared
    for name, part in division["groups"].items():
        gap = part.get(kind.gap, Gap())
        if gap.get("beyond_noise") and "ratio" in gap and (gap["ratio_interval"][0] or 0) > limit:
            yield (
                f"At threshold {point['printed_threshold']}, the {kind.rate.upper()} of {attribute} "
                f"{name} is {gap['ratio']:.3g} times the others', beyond the noise. It meets the "
                "limit only because its own pairs are part of the overall rate."
            )
