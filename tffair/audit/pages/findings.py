"""A report's conclusions in words, for the terminal and the page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tffair.audit.measures.warnings import divisions, outside_scores
from tffair.data.readers.grouping import JOIN
from tffair.data.report_schema import (
    FMR,
    FNIR,
    FNMR,
    FPIR,
    Change,
    Changes,
    ComparedSystem,
    ErrorKind,
    FailureRate,
    Failures,
    Measure,
    OperatingPoint,
    Rates,
    Report,
)
from tffair.notes import listing

MEASURES: dict[Measure, str] = {
    "accuracy": "Accuracy",
    "fnmr_at_equal_fmr": "FNMR at equal FMR",
    "fnmr": "FNMR",
    "fmr": "FMR",
    "fnir": "FNIR",
    "fpir": "FPIR",
}
REMEDIES = {"group_shifts": "Per-group threshold shifts", "faircal": "FairCal"}
_HARMS = {
    FNMR: "wrongly rejected",
    FMR: "wrongly accepted",
    FNIR: "missed in searches",
    FPIR: "wrongly found in searches",
}
_METRICS = {
    "cosine": "cosine: a pair matches at or above the threshold",
    "euclidean": "Euclidean distance: a pair matches at or below the threshold",
    "dot": "the remedy's dot product: a pair matches at or above the threshold",
    "similarity": "the given similarities: a pair matches at or above the threshold",
    "distance": "the given distances: a pair matches at or below the threshold",
    "cosine distance": "1 - cosine: a pair matches at or below the threshold",
    "euclidean_l2": "the distance between unit vectors: a pair matches at or below the threshold",
}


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
    target = f"for FPIR {point['target_fpir']:g} on" if "target_fpir" in point else target
    threshold = point.get("printed_threshold", point["threshold"])
    promise = (
        f", to hold its target with {point['confidence']:.0%} confidence" if "confidence" in point else ""
    )
    return f"threshold {threshold}, set {target} {point['threshold_from']}{promise}"


def worst_against_best(point: OperatingPoint) -> list[str]:
    """For each kind of error: the worst group's own rate, against the best group's."""
    sentences = []
    for kind in _HARMS:
        extremes = point.get("worst_against_best", {}).get(kind.rate)
        if extremes is None or outside_scores(point):
            continue
        worst, best = extremes["worst"], extremes["best"]
        high, low = (point["groups"][name][kind.rate] for name in (worst, best))
        if high == low:
            continue
        against = f"and group {best} has none"
        if extremes["ratio"] is not None:
            doubt = span(extremes["ratio_interval"], plain)
            against = (
                f"{plain(extremes['ratio'])} times the {percent(low)} of group {best} (plausibly {doubt})"
            )
        sentences.append(
            f"The worst {MEASURES[kind.rate]} is the {percent(high)} of group {worst}, {against}. "
            f"This gap is {significance(extremes['beyond_noise'])}."
        )
    return sentences


def significance(is_significant: bool) -> str:
    return "statistically significant" if is_significant else "not significant"


def note_codes(report: Report) -> list[str]:
    """A report of an earlier release has none, so each of its codes is empty."""
    return report.get("note_codes") or [""] * len(report["notes"])


def coded_notes(report: Report) -> list[str]:
    notes = zip(report["notes"], note_codes(report), strict=True)
    return [f"{note} [{code}]" if code else note for note, code in notes]


def do_not_deploy(objections: Sequence[str]) -> list[str]:
    return [" ".join(["Do not deploy it.", *objections])] if objections else []


def worst_served(point: OperatingPoint) -> list[str]:
    """For each attribute and kind of error: who has most of it, by how much, and how sure that is.

    An intersectional group is mentioned only where its gap is statistically significant.
    """
    if side := outside_scores(point):
        return [f"The threshold {side}, so this report says nothing about fairness."]
    sentences = []
    for attribute, division in divisions(point).items():
        for kind in _HARMS:
            rated = {name: part for name, part in division["groups"].items() if kind.gap in part}
            sure = [
                name
                for name, part in rated.items()
                if part[kind.gap]["beyond_noise"] and part[kind.gap]["difference"] > 0
            ]
            if sure or (rated and JOIN not in attribute):
                sentences.append(_worst(attribute, kind, rated, sure))
    return sentences or ["There are not two groups to compare, so this report says nothing about fairness."]


def _worst(attribute: str, kind: ErrorKind, rated: Mapping[str, Rates], sure: Sequence[str]) -> str:
    """A thin class may have the highest rate by chance, so one whose gap is `sure` goes first."""
    name = max(sure or rated, key=lambda name: rated[name][kind.rate])
    worst = rated[name]
    gap = rated[name][kind.gap]
    rates = {part[kind.rate] for part in rated.values()}
    rate = f"{MEASURES[kind.rate]} {percent(worst[kind.rate])} (95% interval {span(worst[kind.interval])})"
    if len(rates) == 1:
        return (
            f"Every {'group' if attribute == 'group' else 'class of ' + attribute} has the same rate: {rate}."
        )
    size = "while the others have no error"
    if "ratio" in gap:
        size = f"{plain(gap['ratio'])} times the others' ({span(gap['ratio_interval'], plain)})"
    subject = f"Group {name}" if attribute == "group" else f"By {attribute}, the class {name}"
    most = "most" if worst[kind.rate] == max(rates) else "more than the rest"
    return f"{subject} is {_HARMS[kind]} {most}: {rate}, {size}. This gap is {significance(bool(sure))}."


def scoring(report: Report) -> str:
    """The metric, and the weights if they are unusual. A report of the first release names neither."""
    rule = _METRICS[report.get("metric", "cosine")]
    if report.get("weight") == "people":
        return f"Scored by {rule}. Every person counts equally."
    return f"Scored by {rule}."


def _two_fmrs(point: OperatingPoint) -> str:
    """Says why the FMR over all pairs differs from the one within groups, if it does."""
    within = point.get("within_groups", {})
    if "fmr" not in within or within["impostor_pairs"] == point["impostor_pairs"]:
        return ""
    return (
        f"Within groups the FMR is {percent(within['fmr'])}. Over all pairs it is {percent(point['fmr'])}, "
        "because those include impostors who are not in one group."
    )


def two_overall_rates(point: OperatingPoint) -> str:
    """Why the rates over all pairs may lie outside those of every class."""
    beyond = [
        name
        for name, division in divisions(point).items()
        if JOIN not in name
        and point.get("fnmr", 0) > max(part.get("fnmr", 0) for part in division["groups"].values())
    ]
    of_fnmr = (
        f"The FNMR over all pairs is above that of every {listing(beyond)} class, because it includes "
        "genuine pairs whose two images are not in one class."
    )
    return " ".join(filter(None, [_two_fmrs(point), of_fnmr * bool(beyond)]))


def changes(section: Changes) -> list[str]:
    """A sentence for each measure in a section of paired differences."""
    sentences = []
    for kind in (kind for kind in MEASURES if kind in section):
        change = section[kind]
        gains: dict[str, list[str]] = {"better": [], "worse": []}
        for name, group in section.get("groups", {}).items():
            if kind in group and group[kind]["beyond_noise"]:
                gains[_direction(kind, group[kind])].append(name)
        verdict = f"significantly {_direction(kind, change)}" if change["beyond_noise"] else "not significant"
        detail = "".join(f"; {way} for {listing(names)}" for way, names in gains.items() if names)
        amount = f"{points(change['difference'])} points ({span(change['interval'], points)})"
        where = " at each one's threshold" if kind in ("fmr", "fnmr", "fpir", "fnir") else ""
        sentences.append(f"{MEASURES[kind]}{where} {amount}: {verdict}{detail}.")
    return sentences


def _direction(kind: str, change: Change) -> str:
    return "better" if (change["difference"] > 0) == (kind == "accuracy") else "worse"


def of_comparison(comparison: ComparedSystem) -> list[str]:
    return changes(comparison.get("pairs", {})) + changes(comparison["operating_points"][0])


def were_searches_asked_for(report: Report) -> bool:
    """By a setting of theirs, by roles in the data, or by a limit on their rates."""
    if "searching" not in report:
        return False
    checks = report["gate"].get("checks", []) if "gate" in report else []
    has_limit = any(check["measure"] in (FPIR.rate, FNIR.rate) for check in checks)
    return has_limit or report["searching"].get("shown", report["searching"]["asked_for"])


def of_gallery(report: Report) -> str:
    gallery = report["searching"]["gallery"]
    size = f"{gallery['people']:,} people"
    if gallery["groups"]:
        size += f" ({listing([f'{name}: {count:,}' for name, count in gallery['groups'].items()])})"
    if gallery["entries"] != gallery["people"]:
        size += f" in {gallery['entries']:,} entries"
    if gallery["distractors"]:
        size += f" and {gallery['distractors']:,} distractors"
    lead = (
        f"The {gallery['galleries']} galleries hold on average"
        if gallery["galleries"] > 1
        else "The gallery holds"
    )
    return f"{lead} {size}, chosen by {gallery['chosen_by']}."


def of_pair_threshold(report: Report) -> list[str]:
    point = report["searching"]["at_pair_threshold"]
    if "fpir" not in point:
        return []
    return [
        f"At the threshold for single pairs, {percent(point['fpir'])} of impostors' searches find someone "
        f"(95% interval {span(point['fpir_interval'])})."
    ]


def subject(report: Report) -> str:
    data = report["data"]
    if "pairs" in data:
        return f"{data['source']}: {data['pairs']:,} scored pairs"
    faces = "synthetic faces" if data["synthetic"] else data["source"]
    searched = f"; rank-1 is among {data['searched_people']:,} people" if "searched_people" in data else ""
    size = f"{data['templates']:,} templates" if "templates" in data else f"{data['images']:,} images"
    return f"{faces}: {data['people']:,} people ({data['split']}), {size}{searched}"


def system(report: Report) -> str:
    model = report["model"]
    return model.get("name") or f"The {'+'.join(model['method'])} encoder"


def of_failures(failures: Failures) -> list[str]:
    parts = {"All": failures, **{f"Group {name}": part for name, part in failures["groups"].items()}}
    return [
        f"{name}: {part['failed']} of {part['images']} images failed, "
        f"{percent(part['rate'])} ({span(part['rate_interval'])}){reasons_of(part)}."
        for name, part in parts.items()
    ]


def reasons_of(failures: FailureRate) -> str:
    counts = [f"{count} {reason}" for reason, count in failures.get("reasons", {}).items()]
    return f": {', '.join(counts)}" if counts else ""


def with_refusals(point: OperatingPoint) -> list[str]:
    if "fnmr_with_refusals" not in point:
        return []
    groups = [
        f"{percent(part['fnmr_with_refusals'])} for {name}"
        for name, part in point.get("groups", {}).items()
        if "fnmr_with_refusals" in part
    ]
    each = f": {listing(groups)}" if groups else ""
    return [
        "With the pairs that could not be compared counted as rejected, the FNMR is "
        f"{percent(point['fnmr_with_refusals'])}{each}."
    ]
