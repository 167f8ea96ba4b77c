"""Where each group, cluster and condition stands: against the target FMR, and in false rejections."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tffair.audit.measures.warnings import by_attribute
from tffair.audit.statistics.intervals import is_higher
from tffair.data.readers.labels.grouping import JOIN
from tffair.data.report_schema import BY_CLUSTERS, FMR, Condition, ErrorKind, OperatingPoint, Rates, Report

Standing = Literal["above", "unsure", "meets"]
GROUP = "group"
CLUSTER = "cluster"
EVERYONE = "all people together"


class Subgroup(NamedTuple):
    """A group, a cluster, a class of another attribute, a condition, or everyone. `kind` says which."""

    kind: str
    name: str
    rates: Rates


def name_of(attribute: str, name: str) -> str:
    """An intersectional group's name already has a label of each attribute."""
    return f"{GROUP if JOIN in attribute else attribute} {name}"


def named_at(point: OperatingPoint) -> list[Subgroup]:
    """The groups, and the classes of any further attributes."""
    return [
        Subgroup(attribute, name_of(attribute, name), rates)
        for attribute, division in by_attribute(point).items()
        for name, rates in division.get("groups", {}).items()
    ]


def clusters_of(report: Report) -> list[Subgroup]:
    """Only a debias run has them. A single one would be everyone."""
    clusters = report.get("debias", {}).get("clusters", {})
    if len(clusters) < 2:
        return []
    return [Subgroup(CLUSTER, name, cluster["after"]) for name, cluster in clusters.items()]


def is_by_clusters(report: Report) -> bool:
    """Whether clusters stand in for the groups, because too few people have a group."""
    return report.get("debias", {}).get("fitted_by") == BY_CLUSTERS and bool(clusters_of(report))


def subgroups_of(report: Report) -> list[Subgroup]:
    """Those that the first page judges, at the first threshold."""
    point = report["operating_points"][0]
    subgroups = named_at(point)
    if is_by_clusters(report):
        subgroups += clusters_of(report)
    return subgroups or [Subgroup(EVERYONE, EVERYONE, point)]


def unit_of(subgroups: Sequence[Subgroup], ending: str = "") -> str:
    """The word for one of them, or with the `ending` "s" for several."""
    units = dict.fromkeys(CLUSTER if each.kind == CLUSTER else GROUP for each in subgroups)
    return " and ".join(unit + ending for unit in units)


def target_of(report: Report, kind: ErrorKind = FMR) -> float | None:
    """The limit that the user stated for every group, or else the target of the threshold."""
    for check in report.get("gate", {}).get("checks", []):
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


def by_standing(
    subgroups: Sequence[Subgroup], target: float, kind: ErrorKind = FMR
) -> dict[Standing, list[str]]:
    """Their names, with the highest rate first."""
    found: dict[Standing, list[str]] = {"above": [], "unsure": [], "meets": []}
    for each in sorted(subgroups, key=lambda each: -each.rates.get(kind.rate, 0)):
        found[standing_of(each.rates, target, kind)].append(each.name)
    return found


def conditions_of(report: Report) -> dict[str, Condition]:
    return report["debias"].get("conditions", {}) if "debias" in report else report.get("conditions", {})


def conditions_by_standing(report: Report, target: float | None = None) -> dict[Standing, list[str]]:
    """Against the `target`, or else that of the first threshold."""
    conditions = [Subgroup("condition", name, own["after"]) for name, own in conditions_of(report).items()]
    return by_standing(conditions, target or report["operating_points"][0]["target_fmr"])


def rejected_more(subgroups: Sequence[Subgroup]) -> list[Subgroup]:
    """Those whose FNMR is significantly above the others'. Groups come first, and then the highest rate."""
    found = [each for each in subgroups if is_higher(each.rates.get("fnmr_gap"))]
    return sorted(found, key=lambda each: (each.kind != GROUP, -each.rates["fnmr"]))


def by_rejections(subgroups: Sequence[Subgroup]) -> list[Subgroup]:
    """Those of the first kind of which two have an FNMR, with the highest rate first."""
    rated = [each for each in subgroups if "fnmr" in each.rates]
    for kind in dict.fromkeys(each.kind for each in rated):
        of_kind = [each for each in rated if each.kind == kind]
        if len(of_kind) > 1:
            return sorted(of_kind, key=lambda each: -each.rates["fnmr"])
    return []


def clusters_rejected_more(report: Report) -> list[str]:
    """Those whose FNMR at the served threshold is significantly above the original system's."""
    clusters = report.get("debias", {}).get("clusters", {})
    return [name for name, cluster in clusters.items() if is_higher(cluster.get("fnmr_change"))]
