"""Holds a report to the user's limits. It passes only what the figures' intervals show to be within them."""

import math
from collections.abc import Iterator, Sequence

from tffair.audit.measures import warnings
from tffair.audit.settings import GateSettings
from tffair.data.readers.labels.grouping import JOIN
from tffair.data.report_schema import (
    FMR,
    FPIR,
    KINDS,
    SEARCH_KINDS,
    ErrorKind,
    Gap,
    GateCheck,
    GateFailure,
    GateResult,
    OperatingPoint,
    Rates,
    Report,
)
from tffair.notes import listing

NO_FACE = "no_face"
MOST_GROWTH = 100  # A choice: nobody would gather more than so many times the people.
_ROUNDING = 1 + 1e-12


def gate(report: Report, settings: GateSettings) -> GateResult:
    first = report["operating_points"][0]
    obstacles: list[str] = []
    checks = list(_of_rates(report, settings, obstacles))
    section = GateResult(passed=False, failures=[], strict=settings.strict, cautions=[], attributes=[])
    if settings.max_ratio is not None:
        for point, kind in _compared_rates(report, settings, obstacles):
            for place, part in _classes(point, kind, obstacles):
                if kind.gap in part:
                    ratio = _of_ratio(part[kind.rate], part[kind.gap], settings.max_ratio, first["people"])
                    checks.append({**place, **ratio})
                    if is_past_limit(ratio):
                        section["failures"].append(_failure(point, kind, checks[-1]))
        checks += _of_enrolment(report, settings.max_ratio)
        section["max_ratio"] = settings.max_ratio
        section["attributes"] = list(warnings.divisions(first))

    outcomes = {each["outcome"] for each in checks}
    section["passed"] = outcomes == {"met"} and not obstacles
    if "not_met" in outcomes:
        section["outcome"] = "not_met"
    else:
        section["outcome"] = "met" if section["passed"] else "too_little_data"
    section["checks"] = checks
    section["obstacles"] = list(dict.fromkeys(obstacles))
    if section["outcome"] == "too_little_data" and (needed := _more_people(checks)):
        section["more_people"] = needed
    return section


def excess(check: GateCheck) -> float:
    """The measured figure over its limit."""
    return math.inf if check["value"] is None else check["value"] / check["limit"]


def is_past_limit(check: GateCheck) -> bool:
    return excess(check) > _ROUNDING


def _more_people(checks: Sequence[GateCheck]) -> int:
    """One figure past its limit would settle the matter. Otherwise all must be settled."""
    unsure = [each for each in checks if "more_people" in each]
    past = [each["more_people"] for each in unsure if is_past_limit(each)]
    return min(past) if past else max((each["more_people"] for each in unsure), default=0)


def _judged(value: float, low: float, high: float, limit: float, people: int) -> GateCheck:
    """The outcome, and for an open one about how many more people would settle it."""
    if high <= limit or low > limit:
        return {"outcome": "met" if high <= limit else "not_met"}
    end = high if value <= limit else low
    if not 0 < end < math.inf or value == math.inf:
        return {"outcome": "too_little_data"}
    if value:
        # An interval's width in logarithms falls with the square root of the number of people.
        room = math.log(limit / value) or 1e-9
        growth = (math.log(end / value) / room) ** 2
    else:  # Without an error, its upper end falls with the number itself.
        growth = high / limit
    growth = min(growth, MOST_GROWTH + 1)
    more = max(math.ceil(people * (growth - 1)), 1)
    to_two_digits = round(more, 2 - len(str(more)))
    return {"outcome": "too_little_data", "more_people": to_two_digits}


def _of_rates(report: Report, settings: GateSettings, obstacles: list[str]) -> Iterator[GateCheck]:
    """A limit on false accepts holds within every class too, since real impostors resemble their victims."""
    people = report["operating_points"][0]["people"]
    for kind in (*KINDS, *SEARCH_KINDS):
        limit = settings.rate_limits.get(kind.rate)
        if limit is None:
            continue
        point = report["operating_points"][0] if kind in KINDS else report.get("open_set", [{}])[0]
        if kind.rate not in point:
            obstacles.append(f"Without {kind.attempts}, there is no {kind.rate.upper()}.")
            continue
        overall = GateCheck(measure=kind.rate, threshold=point["printed_threshold"])
        parts: list[tuple[GateCheck, Rates]] = [(overall, point)]
        if kind in (FMR, FPIR):
            parts += _classes(point, kind, obstacles)
        for place, part in parts:
            value = part[kind.rate]
            low, high = part[kind.interval]
            judged = _judged(value, low, high, limit, people)
            yield {**place, "limit": limit, "value": value, "interval": [low, high], **judged}


def _classes(
    point: OperatingPoint, kind: ErrorKind, obstacles: list[str]
) -> Iterator[tuple[GateCheck, Rates]]:
    """Each class that has this rate: the keys that name its check, and its rates.

    Every group must be measured. Of another attribute two classes suffice, and an intersection is optional.
    """
    for attribute, division in warnings.divisions(point).items():
        lacking = [name for name, part in division["groups"].items() if kind.rate not in part]
        too_few = len(division["groups"]) - len(lacking) < 2 and JOIN not in attribute
        if lacking and (attribute == "group" or too_few):
            both = " whose two images are both in it" if kind in KINDS else ""
            obstacles.append(
                f"There is no {kind.rate.upper()} for {attribute} {listing(lacking)}, "
                f"as there are no {kind.attempts}{both}."
            )
        for name, part in division["groups"].items():
            if name not in lacking:
                place = GateCheck(measure=kind.rate, attribute=attribute, group=name)
                yield {**place, "threshold": point["printed_threshold"]}, part


def _compared_rates(
    report: Report, settings: GateSettings, obstacles: list[str]
) -> Iterator[tuple[OperatingPoint, ErrorKind]]:
    """Those to which the limit on the ratio applies. Searches count only if they were asked for."""
    points = [(each, KINDS) for each in report["operating_points"]]
    if "searching" in report and (report["searching"]["asked_for"] or settings.max_fpir or settings.max_fnir):
        points += [(each, SEARCH_KINDS) for each in report["open_set"]]
    if not warnings.divisions(report["operating_points"][0]):
        obstacles.append("There are not two groups to compare.")
    for point, kinds in points:
        if side := warnings.outside_scores(point):
            threshold = point["printed_threshold"]
            obstacles.append(f"The threshold {threshold} {side}, so it cannot tell groups apart.")
        else:
            yield from ((point, kind) for kind in kinds)


def _of_ratio(rate: float, gap: Gap, limit: float, people: int) -> GateCheck:
    value = gap.get("ratio", None if rate else 1.0)
    low, high = gap["ratio_bounds"]
    judged = _judged(
        math.inf if value is None else value, low or 0, math.inf if high is None else high, limit, people
    )
    return {"is_ratio": True, "limit": limit, "value": value, "interval": [low, high], **judged}


def people_to_settle(point: OperatingPoint, kind: ErrorKind, group: str, limit: float) -> int | None:
    """About how many more would show whether a `group`'s rate over the others' is within the `limit`."""
    part = point["groups"][group]
    return _of_ratio(part[kind.rate], part[kind.gap], limit, point["people"]).get("more_people")


def _of_enrolment(report: Report, limit: float) -> Iterator[GateCheck]:
    """Failures to find a face are often too few to show a limit met, so only a significant excess counts."""
    for failures in (report.get("enrolment"), report.get("refusals")):
        for name, part in failures["groups"].items() if failures else ():
            if "gap" in part:
                found = _of_ratio(part["rate"], part["gap"], limit, 0)
                if found["outcome"] == "not_met":
                    yield {"measure": NO_FACE, "attribute": "group", "group": name, **found}


def _failure(point: OperatingPoint, kind: ErrorKind, check: GateCheck) -> GateFailure:
    division = warnings.divisions(point)[check["attribute"]]
    return GateFailure(
        threshold=point["threshold"],
        printed_threshold=point["printed_threshold"],
        attribute=check["attribute"],
        group=check["group"],
        measure=kind.rate,
        rate=division["groups"][check["group"]][kind.rate],
        overall=division["within_groups"][kind.rate],
        ratio=check["value"],
    )
