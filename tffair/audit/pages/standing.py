"""Where each group, or else each cluster, stands against the target for impostors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tffair.data.readers.grouping import JOIN
from tffair.data.report_schema import FMR, ErrorKind, OperatingPoint, Rates, Report

Standing = Literal["above", "unsure", "meets"]
GROUP = "group"
CLUSTER = "cluster of alike faces"
EVERYONE = "all people together"


class Class(NamedTuple):
    """A group, a cluster, a class of another attribute, or everyone. `kind` says which."""

    kind: str
    name: str
    rates: Rates


def name_of(attribute: str, name: str) -> str:
    """An intersectional group's name already has a label of each attribute."""
    return f"{GROUP if JOIN in attribute else attribute} {name}"


def classes_at(point: OperatingPoint) -> list[Class]:
    """The groups, and the classes of any further attributes."""
    divisions = {GROUP: point, **point.get("crossings", {})}
    return [
        Class(attribute, name_of(attribute, name), rates)
        for attribute, division in divisions.items()
        for name, rates in division.get("groups", {}).items()
    ]


def clusters_of(report: Report) -> list[Class]:
    """Only a debias run has them. A single one would be everyone."""
    clusters = report["debias"].get("clusters", {}) if "debias" in report else {}
    if len(clusters) < 2:
        return []
    return [Class(CLUSTER, name, cluster["after"]) for name, cluster in clusters.items()]


def classes_of(report: Report) -> list[Class]:
    """At the first threshold. Clusters count where too few people have a group."""
    point = report["operating_points"][0]
    classes = classes_at(point)
    if "debias" in report and report["debias"].get("fitted_by") == "neighbourhoods":
        classes += clusters_of(report)
    return classes or [Class(EVERYONE, EVERYONE, point)]


def unit_of(classes: Sequence[Class], ending: str = "") -> str:
    """The word for one of them, or with the `ending` "s" for several."""
    units = dict.fromkeys("cluster" if each.kind == CLUSTER else GROUP for each in classes)
    return " and ".join(unit + ending for unit in units)


def target_of(report: Report, kind: ErrorKind = FMR) -> float | None:
    """The limit that the user stated for every group, or else the target of the threshold."""
    checks = report["gate"].get("checks", []) if "gate" in report else []
    for check in checks:
        if check["measure"] == kind.rate and not check.get("is_ratio"):
            return check["limit"]
    if kind is FMR:
        return report["operating_points"][0].get("target_fmr")
    return report["open_set"][0].get("target_fpir")


def standing_of(rates: Rates, target: float, kind: ErrorKind = FMR) -> Standing:
    """It goes by the whole interval, as the gate does."""
    if kind.rate not in rates:
        return "unsure"
    low, high = rates[kind.interval]
    if low > target:
        return "above"
    return "meets" if high <= target else "unsure"


def by_standing(classes: Sequence[Class], target: float, kind: ErrorKind = FMR) -> dict[Standing, list[str]]:
    """Their names, with the highest rate first."""
    found: dict[Standing, list[str]] = {"above": [], "unsure": [], "meets": []}
    for each in sorted(classes, key=lambda each: -each.rates.get(kind.rate, 0)):
        found[standing_of(each.rates, target, kind)].append(each.name)
    return found


def rejected_more(classes: Sequence[Class]) -> list[Class]:
    """Those whose FNMR is significantly above the others'. Groups come first, and then the highest rate."""
    found = []
    for each in classes:
        gap = each.rates.get("fnmr_gap")
        if gap and gap["beyond_noise"] and gap["difference"] > 0:
            found.append(each)
    return sorted(found, key=lambda each: (each.kind != GROUP, -each.rates["fnmr"]))


def by_rejections(classes: Sequence[Class]) -> list[Class]:
    """Those of the first kind of which two have an FNMR, with the highest rate first."""
    rated = [each for each in classes if "fnmr" in each.rates]
    for kind in dict.fromkeys(each.kind for each in rated):
        alike = [each for each in rated if each.kind == kind]
        if len(alike) > 1:
            return sorted(alike, key=lambda each: -each.rates["fnmr"])
    return []
