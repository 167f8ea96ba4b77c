"""Holds a report to the user's limits. It passes only what the figures' intervals show to be within them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tffair.audit.measures import warnings
from tffair.audit.settings import GateSettings
from tffair.data.readers.grouping import JOIN
from tffair.data.report_schema import (
    FMR,
    FPIR,
    KINDS,
    SEARCH_KINDS,
    AttributeRates,
    ErrorKind,
    Gap,
    GateCheck,
    GateFailure,
    GateResult,
    OperatingPoint,
    Outcome,
    Rates,
    Report,
)

NO_FACE = "no_face"
MOST_GROWTH = 100
_ROUNDING = 1 + 1e-12


class _ClassErrors(NamedTuple):
    """One kind of error in the classes of one attribute."""

    point: OperatingPoint
    attribute: str
    division: AttributeRates
    kind: ErrorKind

    def place(self, name: str) -> GateCheck:
        return GateCheck(
            measure=self.kind.rate,
            attribute=self.attribute,
            group=name,
            threshold=self.point["printed_threshold"],
        )


def gate(report: Report, settings: GateSettings) -> GateResult:
    people = report["operating_points"][0]["people"]
    obstacles: list[str] = []
    checks = list(_of_rates(report, settings, people, obstacles))
    section = GateResult(passed=False, failures=[], strict=settings.strict, cautions=[], attributes=[])
    if settings.max_ratio is not None:
        for compared in _comparisons(report, settings, obstacles):
            ratios = list(_of_ratios(compared, settings.max_ratio, people))
            checks += ratios
            section["failures"] += [_failure(compared, each) for each in ratios if is_past_limit(each)]
        checks += _of_enrolment(report, settings.max_ratio)
        section["max_ratio"] = settings.max_ratio
        section["attributes"] = list(warnings.divisions(report["operating_points"][0]))
    section["outcome"] = _outcome(checks, obstacles)
    section["passed"] = section["outcome"] == "met"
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


def _outcome(checks: Sequence[GateCheck], obstacles: Sequence[str]) -> Outcome:
    outcomes = {each["outcome"] for each in checks}
    if "not_met" in outcomes:
        return "not_met"
    return "met" if outcomes == {"met"} and not obstacles else "too_little_data"


def _more_people(checks: Sequence[GateCheck]) -> int:
    """One figure past its limit would settle the matter. Otherwise all must be settled."""
    unsure = [each for each in checks if "more_people" in each]
    past = [each["more_people"] for each in unsure if is_past_limit(each)]
    return min(past) if past else max((each["more_people"] for each in unsure), default=0)


def _judged(value: float, low: float, high: float, limit: float, people: int) -> GateCheck:
    """An interval narrows with the root of the people's number, or without an error with that number."""
    if high <= limit or low > limit:
        return {"outcome": "met" if high <= limit else "not_met"}
    end = high if value <= limit else low
    if not 0 < end < math.inf or value == math.inf:
        return {"outcome": "too_little_data"}
    if value:
        # An interval's width in logarithms falls with the square root of the number of people.
        room = math.log(limit / value) or 1e-9
        growth = (math.log(end / value) / room) ** 2
    else:
        growth = high / limit
    growth = min(growth, MOST_GROWTH + 1)
    more = max(math.ceil(people * (growth - 1)), 1)
    to_two_digits = round(more, 2 - len(str(more)))
    return {"outcome": "too_little_data", "more_people": to_two_digits}


def _of_rate(part: Rates, kind: ErrorKind, limit: float, people: int) -> GateCheck:
    value = part[kind.rate]
    low, high = part[kind.interval]
    return {
        "limit": limit,
        "value": value,
        "interval": [low, high],
        **_judged(value, low, high, limit, people),
    }


def _of_rates(
    report: Report, settings: GateSettings, people: int, obstacles: list[str]
) -> Iterator[GateCheck]:
    """A limit on false accepts holds within every class too, since real impostors resemble their victims."""
    for kind in (*KINDS, *SEARCH_KINDS):
        limit = settings.rate_limits.get(kind.rate)
        if limit is None:
            continue
        point = report["operating_points"][0] if kind in KINDS else report.get("open_set", [{}])[0]
        if kind.rate not in point:
            obstacles.append(f"There is no {kind.rate.upper()}, for want of {kind.pairs.replace('_', ' ')}.")
            continue
        threshold = point["printed_threshold"]
        yield {"measure": kind.rate, "threshold": threshold, **_of_rate(point, kind, limit, people)}
        if kind in (FMR, FPIR):
            for compared in _by_attribute(point, kind, obstacles):
                for name, part in compared.division["groups"].items():
                    if kind.rate in part:
                        yield {**compared.place(name), **_of_rate(part, kind, limit, people)}


def _by_attribute(point: OperatingPoint, kind: ErrorKind, obstacles: list[str]) -> Iterator[_ClassErrors]:
    """Every group must be measured. Of another attribute two classes suffice, and a crossing is extra."""
    for attribute, division in warnings.divisions(point).items():
        lacking = [name for name, part in division["groups"].items() if kind.rate not in part]
        too_few = len(division["groups"]) - len(lacking) < 2 and JOIN not in attribute
        if lacking and (attribute == "group" or too_few):
            both = " whose two images are both in it" if kind in KINDS else ""
            obstacles.append(
                f"There is no {kind.rate.upper()} for {attribute} {warnings.listing(lacking)}, "
                f"for want of {kind.pairs.replace('_', ' ')}{both}."
            )
        yield _ClassErrors(point, attribute, division, kind)


def _comparisons(report: Report, settings: GateSettings, obstacles: list[str]) -> Iterator[_ClassErrors]:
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
        for kind in kinds:
            yield from _by_attribute(point, kind, obstacles)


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


def _of_ratios(compared: _ClassErrors, limit: float, people: int) -> Iterator[GateCheck]:
    kind = compared.kind
    for name, part in compared.division["groups"].items():
        if kind.gap in part:
            yield {**compared.place(name), **_of_ratio(part[kind.rate], part[kind.gap], limit, people)}


def _of_enrolment(report: Report, limit: float) -> Iterator[GateCheck]:
    """Failures to find a face are often too few ever to show a limit met, so only a sure excess counts."""
    for failures in (report.get("enrolment"), report.get("refusals")):
        for name, part in failures["groups"].items() if failures else ():
            if "gap" in part:
                found = _of_ratio(part["rate"], part["gap"], limit, 0)
                if found["outcome"] == "not_met":
                    yield {"measure": NO_FACE, "attribute": "group", "group": name, **found}


def _failure(compared: _ClassErrors, check: GateCheck) -> GateFailure:
    point, attribute, division, kind = compared
    return GateFailure(
        threshold=point["threshold"],
        printed_threshold=point["printed_threshold"],
        attribute=attribute,
        group=check["group"],
        measure=kind.rate,
        rate=division["groups"][check["group"]][kind.rate],
        overall=division["within_groups"][kind.rate],
        ratio=check["value"],
    )
