"""A report's tables, with a row for each system, threshold and class. Rates are fractions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from tffair.audit.measures.warnings import by_attribute
from tffair.audit.pages import findings, outcome, standing
from tffair.data.report_schema import (
    KINDS,
    SEARCH_KINDS,
    Cluster,
    Debiasing,
    Inequality,
    OperatingPoint,
    Report,
)

Row = dict[str, Any]
_SUMMARIES = [key for key in Inequality.__annotations__ if not key.endswith("_interval")]


def _figures(part: Mapping[str, Any], keys: Iterable[str], prefix: str = "") -> Row:
    row = {}
    for key in (key for key in keys if prefix + key in part):
        row[key] = part[prefix + key]
        row.update(zip((f"{key}_low", f"{key}_high"), part.get(f"{prefix}{key}_interval", ()), strict=False))
    return row


def _by_group(
    section: Mapping[str, Any], keys: Sequence[str], prefix: str = "", **labels: Any
) -> Iterator[Row]:
    """The last row, without a group, is for everyone."""
    for name, part in (*section.get(f"{prefix}groups", {}).items(), ("", section)):
        if figures := _figures(part, keys, prefix):
            yield {**labels, "group": name, **figures}


def _at_thresholds(points: Iterable[OperatingPoint], keys: Sequence[str], system: str) -> Iterator[Row]:
    for point in points:
        labels: Row = {"system": system, "threshold": point["printed_threshold"]}
        for attribute, division in by_attribute(point).items():
            yield from _by_group(division, keys, **labels, attribute=attribute)


def _differences(report: Mapping[str, Any], with_searches: bool) -> Iterator[Row]:
    compared = [("after", report, report[key]) for key in ("debias", "tuning") if key in report]
    compared += [(each["name"], each["report"], each) for each in report.get("comparisons", ())]
    for name, its_report, section in compared:
        listed = [(None, section["pairs"])] if "pairs" in section else []
        for key in ("operating_points", "open_set") if with_searches else ("operating_points",):
            thresholds = [each["printed_threshold"] for each in its_report.get(key, ())]
            listed += zip(thresholds, section.get(key, ()), strict=False)
        for threshold, changes in listed:
            for group, part in (*changes.get("groups", {}).items(), ("", changes)):
                for measure, title in findings.MEASURES.items():
                    if measure in part:
                        labels = {"system": name, "threshold": threshold, "measure": title, "group": group}
                        change = {**part[measure], "difference_interval": part[measure]["interval"]}
                        yield labels | _figures(change, ["difference", "beyond_noise"])


def _of_system(name: str, report: Mapping[str, Any]) -> dict[str, Iterable[Row]]:
    points = report["operating_points"]
    found = report.get("identification", {})
    counts = ["false_matches", "impostor_pairs", "false_non_matches", "genuine_pairs", "people"]
    search_counts = ["non_mated_searches", "mated_searches"]
    protocols = [
        ("leave one out", found, ""),
        ("youngest against oldest", found.get("youngest_against_oldest", {}), ""),
        ("among distractors", found.get("among_distractors", {}), ""),
        ("across ages", found, "cross_age_"),
    ]
    return {
        "error_rates": _at_thresholds(points, ["fmr", "fnmr", *counts], name),
        "post_hoc": [
            row
            for key, point in report.get("post_hoc", {}).items()
            for row in _at_thresholds([point], ["fmr", "fnmr"], f"{name} with {findings.REMEDIES[key]}")
        ],
        "inequality": [
            {"system": name, "threshold": point["printed_threshold"], **_figures(point, _SUMMARIES)}
            for point in points
            if "fdr" in point
        ],
        "open_set": _at_thresholds(report.get("open_set", ()), ["fpir", "fnir", *search_counts], name),
        "pair_accuracy": _by_group(report.get("pairs", {}), ["accuracy", "count"], system=name),
        "folds": [{"system": name, **each} for each in report.get("folds", ())],
        "rank1": [
            row
            for title, section, prefix in protocols
            for row in _by_group(section, ["rank1", "probes"], prefix, system=name, search=title)
        ],
        "age_gaps": [
            {"system": name, "years_apart": years, **_figures(part, ["fnmr", "genuine_pairs"])}
            for years, part in points[0].get("age_gaps", {}).items()
        ],
    }


def _before_and_after(parts: Mapping[str, Any], column: str, keys: Sequence[str]) -> list[Row]:
    return [
        {"system": system, column: name, **_figures(part[system], keys)}
        for name, part in parts.items()
        for system in ("before", "after")
    ]


def _of_debiasing(section: Debiasing) -> dict[str, list[Row]]:
    equal = section.get("equal_security", {})
    clusters = section.get("clusters", {})
    measures = ["worst_fnmr", "fnmr", "ratio", "meets_limit", "harms"]
    return {
        "candidates": [
            {"parts": " + ".join(own["parts"]), **_figures(own, measures)} for own in section["candidates"]
        ],
        "clusters": _before_and_after(clusters, "cluster", ["fmr", "fnmr", "people"]),
        "people_to_label": _to_label(clusters),
        "equal_security": [
            {"system": system, "group": name, **_figures(rates, ["fmr", "fnmr"])}
            for system, classes in (("before", equal.get("before", {})), ("after", equal.get("after", {})))
            for name, rates in classes.items()
        ],
        "levers": [
            {
                "lever": outcome.lever_name(lever),
                "group": name,
                **_figures(rates, ["fnmr"]),
                "asked": lever.get("asked", {}).get(name),
            }
            for lever in section["levers"]
            for name, rates in lever["groups"].items()
        ],
    }


def _to_label(clusters: Mapping[str, Cluster]) -> list[dict[str, Any]]:
    """Once its groups are filled in, it is a table for --labels."""
    people = [(name, person) for name, cluster in clusters.items() for person in cluster["to_label"]]
    if all(person["identity"] for _, person in people):
        return [
            {"identity": person["identity"], "example": person["image"], "cluster": name, "group": ""}
            for name, person in people
        ]
    return [{"path": each["image"], "cluster": name, "group": ""} for name, each in people if each["image"]]


def tables(report: Report) -> dict[str, pd.DataFrame]:
    """One that the report has no figures for is empty."""
    systems = findings.systems(report)
    if "before" in report:
        systems = {"before": report["before"], "after": report}
    each = [_of_system(name, own) for name, own in systems.items()]
    rows = {key: [row for own in each for row in own[key]] for key in each[0]}
    checks: Sequence[Mapping[str, Any]] = report["gate"]["checks"] if "gate" in report else []
    keys = ["measure", "attribute", "group", "threshold", "value", "limit", "outcome", "more_people"]
    rows["limits"] = [_figures({**check, "value_interval": check["interval"]}, keys) for check in checks]
    with_searches = findings.were_searches_asked_for(report)
    if not with_searches:
        rows["open_set"] = []
    rows["differences"] = list(_differences(report, with_searches))
    failures = ["rate", "failed", "images"]
    rows["failures_to_find_a_face"] = list(_by_group(report.get("enrolment", {}), failures))
    rows["refused_faces"] = list(_by_group(report.get("refusals", {}), failures))
    rows["conditions"] = _before_and_after(standing.conditions_of(report), "condition", ["fmr"])
    rows["candidates"] = []
    if "debias" in report:
        rows |= _of_debiasing(report["debias"])
    return {name: pd.DataFrame(own) for name, own in rows.items()}


def for_print(table: pd.DataFrame) -> pd.DataFrame:
    """Without the counts and the labels that all rows share, so that it fits a page."""
    shared = [name for name in table.filter(["system", "attribute"]) if table[name].nunique() == 1]
    counts = [key for kind in (*KINDS, *SEARCH_KINDS) for key in (kind.errors, kind.pairs)]
    return table.drop(columns=[*shared, *counts], errors="ignore").replace({"group": {"": "All"}})
