"""A report's conclusions in words, for the terminal and the page."""

import math
from collections.abc import Sequence
from typing import Any

from tffair.audit.enrolment import Failures
from tffair.audit.sections import (
    FMR,
    FNMR,
    Change,
    Changes,
    Comparison,
    Gate,
    Measure,
    OperatingPoint,
    Report,
)
from tffair.audit.warnings import listing

MEASURES: dict[Measure, str] = {
    "accuracy": "Accuracy",
    "fnmr_at_equal_fmr": "FNMR at equal FMR",
    "fnmr": "FNMR",
    "fmr": "FMR",
}
REMEDIES = {"group_shifts": "Per-group threshold shifts", "faircal": "FairCal"}
_HARMS = {FNMR: "is wrongly rejected most", FMR: "is wrongly accepted most"}


def _digits(number: float, sign: str = "") -> str:
    """Two decimals, or as many as show two digits of a small number."""
    return f"{number:{sign}.{max(2, 1 - math.floor(math.log10(abs(number) or 1)))}f}"


def percent(rate: float) -> str:
    return _digits(100 * rate) + "%"


def points(difference: float) -> str:
    return _digits(100 * difference, "+")


def plain(value: float | None) -> str:
    return "unbounded" if value is None else _digits(value)


def span(interval: Sequence[Any], show: Any = percent) -> str:
    return " to ".join(map(show, interval))


def origin(point: OperatingPoint) -> str:
    target = f"for FMR {point['target_fmr']:g} on" if "target_fmr" in point else "by"
    return f"threshold {point['threshold']:.4f}, set {target} {point['threshold_from']}"


def worst_served(point: OperatingPoint) -> list[str]:
    """For each kind of error: who has most of it, by how much, and how sure that is."""
    sentences = []
    for kind, harm in _HARMS.items():
        rated = {name: group for name, group in point.get("groups", {}).items() if kind.gap in group}
        if not rated:
            continue
        name = max(rated, key=lambda name: rated[name][kind.rate])
        worst, gap = rated[name], rated[name][kind.gap]
        rate = (
            f"{MEASURES[kind.rate]} {percent(worst[kind.rate])} (95% interval {span(worst[kind.interval])})"
        )
        if len({group[kind.rate] for group in rated.values()}) == 1:
            sentences.append(f"Every group has the same rate: {rate}.")
            continue
        size = "while the others have no error"
        if "ratio" in gap:
            size = f"{plain(gap['ratio'])} times the others' ({span(gap['ratio_interval'], plain)})"
        sure = "exceeds the noise" if gap["beyond_noise"] else "could be noise"
        sentences.append(f"Group {name} {harm}: {rate}, {size}. This gap {sure}.")
    return sentences or ["There are not two groups to compare, so this report says nothing about fairness."]


def changes(section: Changes) -> list[str]:
    """A sentence for each measure in a section of paired differences."""
    sentences = []
    for kind in (kind for kind in MEASURES if kind in section):
        change = section[kind]
        gains: dict[str, list[str]] = {"better": [], "worse": []}
        for name, group in section.get("groups", {}).items():
            if kind in group and group[kind]["beyond_noise"]:
                gains[_direction(kind, group[kind])].append(name)
        verdict = (
            f"{_direction(kind, change)}, beyond the noise" if change["beyond_noise"] else "within the noise"
        )
        detail = "".join(f"; {way} for {listing(names)}" for way, names in gains.items() if names)
        amount = f"{points(change['difference'])} points ({span(change['interval'], points)})"
        where = " at each one's threshold" * (kind in ("fmr", "fnmr"))
        sentences.append(f"{MEASURES[kind]}{where} {amount}: {verdict}{detail}.")
    return sentences


def _direction(kind: str, change: Change) -> str:
    return "better" if (change["difference"] > 0) == (kind == "accuracy") else "worse"


def of_comparison(comparison: Comparison) -> list[str]:
    return changes(comparison.get("pairs", {})) + changes(comparison["operating_points"][0])


def of_gate(gate: Gate) -> list[str]:
    if gate["passed"]:
        return [f"Gate passed: no group's error exceeds {gate['max_ratio']:g} times the overall rate."]
    return [
        f"Gate failed: at threshold {failure['threshold']:.4f}, group {failure['group']}'s "
        f"{MEASURES[failure['measure']]} of {percent(failure['rate'])} is {plain(failure['ratio'])} times "
        f"the overall {percent(failure['overall'])}, and the limit is {gate['max_ratio']:g}."
        for failure in gate["failures"]
    ]


def subject(report: Report) -> str:
    data = report["data"]
    if "pairs" in data:
        return f"{data['source']}: {data['pairs']:,} scored pairs"
    faces = "synthetic faces" if data["synthetic"] else data["source"]
    return f"{faces}: {data['people']:,} people ({data['split']}), {data['images']:,} images"


def system(report: Report) -> str:
    model = report["model"]
    return model.get("name") or f"The {'+'.join(model['method'])} encoder"


def of_failures(failures: Failures) -> list[str]:
    parts = {"All": failures, **{f"Group {name}": part for name, part in failures["groups"].items()}}
    return [
        f"{name}: {part['failed']} of {part['images']} images failed, "
        f"{percent(part['rate'])} ({span(part['rate_interval'])})."
        for name, part in parts.items()
    ]
