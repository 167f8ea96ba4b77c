"""An audit's findings in words, for the terminal, the appendix and the model cards."""

from collections.abc import Iterator, Mapping, Sequence

from tffair.audit.measures.warnings import divisions, outside_scores
from tffair.audit.pages.wording import percent, plain, points, span
from tffair.audit.statistics.intervals import is_higher, is_lower
from tffair.data.readers.labels.grouping import JOIN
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
    "dot": "the remedy's own score: a pair matches at or above the threshold",
    "similarity": "the given similarities: a pair matches at or above the threshold",
    "distance": "the given distances: a pair matches at or below the threshold",
    "cosine distance": "1 - cosine: a pair matches at or below the threshold",
    "euclidean_l2": "the distance between unit vectors: a pair matches at or below the threshold",
}


def in_points(change: Change) -> str:
    return f"{points(change['difference'])} points ({span(change['interval'], points)})"


def origin(point: OperatingPoint) -> str:
    how = "by"
    if "target_fpir" in point:
        how = f"for FPIR {point['target_fpir']:g} on"
    elif "target_fmr" in point:
        how = f"for FMR {point['target_fmr']:g} on"
    threshold = point.get("printed_threshold", point["threshold"])
    source = point["threshold_from"].replace("strangers", "impostors")  # report.json keeps its released word.
    text = f"threshold {threshold}, set {how} {source}"
    if "confidence" in point:
        text += f", to hold its target with {point['confidence']:.0%} confidence"
    return text


def worst_against_best(point: OperatingPoint) -> Iterator[str]:
    """For each kind of error: the worst group's own rate, against the best group's."""
    for kind in _HARMS:
        extremes = point.get("worst_against_best", {}).get(kind.rate)
        if extremes is None or outside_scores(point):
            continue
        worst, best = extremes["worst"], extremes["best"]
        high, low = (point["groups"][name][kind.rate] for name in (worst, best))
        against = f"and group {best} has none"
        if extremes["ratio"] is not None:
            interval = span(extremes["ratio_interval"], plain)
            against = (
                f"{plain(extremes['ratio'])} times the {percent(low)} of group {best} (interval {interval})"
            )
        if high != low:
            yield (
                f"The worst {MEASURES[kind.rate]} is the {percent(high)} of group {worst}, {against}. "
                f"This gap is {_significance(extremes['beyond_noise'])}."
            )


def _significance(is_significant: bool) -> str:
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
    """For each attribute and kind of error: who has most of it, by how much, and whether that is significant.

    An intersectional group is mentioned only where its gap is statistically significant.
    """
    if side := outside_scores(point):
        return [f"The threshold {side}, so this report says nothing about fairness."]
    sentences = []
    for attribute, division in divisions(point).items():
        for kind in _HARMS:
            rated = {name: part for name, part in division["groups"].items() if kind.gap in part}
            significant = [name for name, part in rated.items() if is_higher(part[kind.gap])]
            if significant or (rated and JOIN not in attribute):
                sentences.append(_worst(attribute, kind, rated, significant))
    return sentences or ["There are not two groups to compare, so this report says nothing about fairness."]


def _worst(attribute: str, kind: ErrorKind, rated: Mapping[str, Rates], significant: Sequence[str]) -> str:
    """A small class may have the highest rate by chance, so one with a `significant` gap goes first."""
    name = max(significant or rated, key=lambda name: rated[name][kind.rate])
    worst = rated[name]
    gap = worst[kind.gap]
    rates = {part[kind.rate] for part in rated.values()}
    rate = f"{MEASURES[kind.rate]} {percent(worst[kind.rate])} (95% interval {span(worst[kind.interval])})"
    if len(rates) == 1:
        unit = "group" if attribute == "group" else f"class of {attribute}"
        return f"Every {unit} has the same rate: {rate}."
    size = "while the others have no error"
    if "ratio" in gap:
        size = f"{plain(gap['ratio'])} times the others' ({span(gap['ratio_interval'], plain)})"
    subject = f"Group {name}" if attribute == "group" else f"By {attribute}, the class {name}"
    most = "most" if worst[kind.rate] == max(rates) else "more than the rest"
    return (
        f"{subject} is {_HARMS[kind]} {most}: {rate}, {size}. This gap is {_significance(bool(significant))}."
    )


def scoring(report: Report) -> str:
    """The metric, and the weights if they are unusual. A report of the first release names neither."""
    rule = _METRICS[report.get("metric", "cosine")]
    if report.get("weight") == "people":
        return f"Scored by {rule}. Every person counts equally."
    return f"Scored by {rule}."


def two_overall_rates(point: OperatingPoint) -> Iterator[str]:
    """Why the rates over all pairs may lie outside those of every class."""
    within = point.get("within_groups", {})
    if "fmr" in within and within["impostor_pairs"] != point["impostor_pairs"]:
        yield (
            f"Within groups the FMR is {percent(within['fmr'])}. Over all pairs it is "
            f"{percent(point['fmr'])}, because those include impostor pairs from two different groups."
        )
    for attribute, division in divisions(point).items():
        highest = max(part.get("fnmr", 0) for part in division["groups"].values())
        if JOIN not in attribute and point.get("fnmr", 0) > highest:
            yield (
                f"The FNMR over all pairs is above that of every {attribute} class, because it includes "
                "genuine pairs whose two images are not in one class."
            )


def changes(section: Changes) -> Iterator[str]:
    """A sentence for each measure in a section of paired differences."""
    groups = section.get("groups", {})
    for kind in (kind for kind in MEASURES if kind in section):
        where = " at each one's threshold" if kind in ("fmr", "fnmr", "fpir", "fnir") else ""
        text = f"{MEASURES[kind]}{where} {in_points(section[kind])}: {judgement(kind, section[kind])}"
        for way in ("better", "worse"):
            if names := [name for name, own in groups.items() if _direction(kind, own.get(kind)) == way]:
                text += f"; {way} for {listing(names)}"
        yield f"{text}."


def _direction(kind: Measure, change: Change | None) -> str | None:
    """That of a significant change."""
    if not (is_higher(change) or is_lower(change)):
        return None
    return "better" if is_higher(change) == (kind == "accuracy") else "worse"


def judgement(kind: Measure, change: Change) -> str:
    way = _direction(kind, change)
    return f"significantly {way}" if way else "not significant"


def changes_from_before(report: Report) -> list[Changes]:
    """For each threshold of a debias run or a fine-tuning."""
    return (report["debias"] if "debias" in report else report["tuning"])["operating_points"]


def of_comparison(comparison: ComparedSystem) -> list[str]:
    return [*changes(comparison.get("pairs", {})), *changes(comparison["operating_points"][0])]


def were_searches_asked_for(report: Report) -> bool:
    """By a setting of theirs, by roles in the data, or by a limit on their rates."""
    if "searching" not in report:
        return False
    checks = report.get("gate", {}).get("checks", [])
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
    count = gallery["galleries"]
    lead = f"The {count} galleries hold on average" if count > 1 else "The gallery holds"
    text = f"{lead} {size}, chosen by {gallery['chosen_by']}."
    point = report["searching"]["at_pair_threshold"]
    if "fpir" in point:
        text += (
            f" At the threshold for single pairs, {percent(point['fpir'])} of impostors' searches find "
            f"someone (95% interval {span(point['fpir_interval'])})."
        )
    return text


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


def systems(report: Report) -> dict[str, Report]:
    """By name: the one under audit, and those that it is compared with."""
    return {system(report): report} | {each["name"]: each["report"] for each in report.get("comparisons", ())}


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


def with_refusals(point: OperatingPoint) -> str:
    groups = [
        f"{percent(part['fnmr_with_refusals'])} for {name}"
        for name, part in point.get("groups", {}).items()
        if "fnmr_with_refusals" in part
    ]
    each = f": {listing(groups)}" if groups else ""
    return (
        "With the pairs that could not be compared counted as rejected, the FNMR is "
        f"{percent(point['fnmr_with_refusals'])}{each}."
    )
