"""A debias run's verdict in words: on false matches, on false rejections and, if asked, on searches."""

from collections.abc import Iterator, Sequence

from tffair.audit.measures.inequality import as_printed, bounded, worst_ratio
from tffair.audit.pages import findings, limits, standing
from tffair.audit.pages.findings import in_points
from tffair.audit.pages.wording import percent, plain, span
from tffair.audit.statistics.intervals import is_higher, is_lower
from tffair.data.report_schema import (
    FMR,
    FNMR,
    FPIR,
    EqualSecurity,
    ErrorKind,
    GapOutcome,
    OperatingPoint,
    Report,
)
from tffair.inference.objections import objections_to
from tffair.notes import listing

_VERDICTS = {
    "closed": "The gap in {rate} is closed, to within {limit}.",
    "narrowed": "The gap in {rate} is narrower, but still beyond {limit}.",
    "unproven": "The original has a gap in {rate}, and the test people do not show that it narrowed.",
    "remains": "A gap in {rate} remains, beyond {limit}.",
    "opened": "The gap in {rate} is wider than before, and beyond {limit}.",
    "widened": "The gap in {rate} is wider than before, and beyond {limit}.",
    "no_gap": "The test people show no gap in {rate} beyond {limit}, before or after.",
    "no_groups": "There are not two groups with enough test people to judge the {rate}.",
}
_WORST = {"groups": "The worst group's", "neighbourhoods": "The worst cluster's", "everyone": "The"}


def gaps(report: Report) -> dict[ErrorKind, GapOutcome]:
    found = report["debias"]["gap"]
    outcomes = {FMR: found.get("fmr"), FNMR: found.get("fnmr"), FPIR: found.get("fpir")}
    return {kind: outcome for kind, outcome in outcomes.items() if outcome is not None}


def headline(report: Report) -> str:
    """The first thing to say of a debias run."""
    return " ".join(findings.do_not_deploy(objections_to(report)) or _main_findings(report))


def _main_findings(report: Report) -> Iterator[str]:
    point = report["operating_points"][0]
    if standing.is_by_clusters(report):
        target = percent(point["target_fmr"])
        yield f"The threshold is set to hold each cluster of similar faces to an FMR of {target}."
    if all(gap["verdict"] == "no_groups" for gap in gaps(report).values()):
        yield (
            "There are not two groups with enough test pairs, so this report says nothing about a gap "
            "between named groups."
        )
    else:
        for kind, gap in gaps(report).items():
            yield of_verdict(kind, gap, report["debias"]["max_ratio"])
    if "fnmr" not in point:
        yield "No FNMR is known, since too few people have two images and a known identity."
    equal = report["debias"].get("equal_security", {})
    if is_lower(equal.get("worst_change")):
        fall = span([equal["worst_before"], equal["worst_after"]])
        yield f"{_WORST[equal['by']]} FNMR {_at_worst_fmr(equal)} fell from {fall}."
    if harmed := _harmed(report):
        yield f"Compared {_at_worst_fmr(equal)}, the remedy rejects more people in: {listing(harmed)}."
    elif risen := standing.clusters_rejected_more(report):
        yield f"As served, the remedy rejects more people in: {listing(risen)}."
    if above := standing.conditions_by_standing(report)["above"]:
        yield f"The target is not met where both faces share: {listing(above)}."
    if has_new_encoder(report):
        yield "The encoder was fine-tuned, so every gallery must be enrolled again."
    if is_quantised(report):
        yield "The encoder was quantised, so every gallery must be enrolled again."


def _at_worst_fmr(section: EqualSecurity) -> str:
    return f"at a worst-group FMR of {percent(section['target_fmr'])}"


def has_new_encoder(report: Report) -> bool:
    return "tuning" in report["debias"] and report["debias"]["tuning"]["kept"]


def is_quantised(report: Report) -> bool:
    return "int8" in report["debias"] and report["debias"]["int8"]["kept"]


def is_good_news(report: Report) -> bool:
    section = report["debias"]
    return (
        section["gap"]["verdict"] in ("closed", "no_gap")
        and not _harmed(report)
        and not standing.clusters_rejected_more(report)
        and not standing.conditions_by_standing(report)["above"]
        and all(as_printed(gap.get("ratio_after")) <= section["max_ratio"] for gap in gaps(report).values())
    )


def _harmed(report: Report) -> list[str]:
    changes = report["debias"].get("equal_security", {}).get("changes", {})
    return [name for name, change in changes.items() if is_higher(change)]


def of_verdict(kind: ErrorKind, gap: GapOutcome, limit: float) -> str:
    """A wide gap that rests on few errors is not the absence of one."""
    verdict = gap["verdict"]
    was_within = as_printed(gap.get("ratio_before")) <= limit
    is_within = as_printed(gap.get("ratio_after")) <= limit
    words = _VERDICTS[verdict]
    if verdict == "no_gap" and not (was_within and is_within):
        words = "The test people cannot show whether there is a gap in {rate} beyond {limit}."
    elif verdict == "remains" and was_within:
        words = "There is now a gap in {rate} beyond {limit}, though its widening is not significant."
    elif verdict == "narrowed" and is_within:
        words = (
            "The gap in {rate} is narrower. It was evened out on these same people, so only a test on other "
            "people could show that it is closed."
        )
    return words.format(rate=kind.rate.upper(), limit="the limit on the ratio between groups")


def at_worst_group_fmr(section: EqualSecurity) -> Iterator[str]:
    yield (
        f"{_WORST[section['by']]} FNMR {_at_worst_fmr(section)} went from "
        f"{span([section['worst_before'], section['worst_after']])}, by "
        f"{in_points(section['worst_change'])}. That is at the lowest threshold at which no FMR among the "
        "test people exceeds the target, and not at the served one."
    )
    if section["by"] == "everyone":
        return
    nobody = "no group" if section["by"] == "groups" else "no cluster"
    for verb, has_moved in (("fell", is_lower), ("rose", is_higher)):
        moved = [
            f"{name} ({span([section['before'][name]['fnmr'], section['after'][name]['fnmr']])})"
            for name, change in section["changes"].items()
            if has_moved(change)
        ]
        yield f"At that threshold, the FNMR {verb} significantly for {listing(moved) or nobody}."


def of_gaps(report: Report) -> Iterator[str]:
    """Each rate at the served thresholds, from its lowest group to its highest."""
    for kind, gap in gaps(report).items():
        if gap["verdict"] == "no_groups":
            continue
        key = "open_set" if kind is FPIR else "operating_points"
        was, now = (each[key][0] for each in (report["before"], report))
        yield (
            f"{kind.rate.upper()} as served: {_ends(now, kind, gap['unjudged'])}. "
            f"It was {_ends(was, kind, gap['unjudged'])}. The highest ratio of a group to the others went "
            f"from {plain(gap['ratio_before'])} to {plain(gap['ratio_after'])}, and the limit on that "
            f"ratio is {report['debias']['max_ratio']:g}."
        )
        if gap["verdict"] in ("unproven", "remains") and not gap["change"]["beyond_noise"]:
            yield f"The change in the {kind.rate.upper()}'s ratio is not statistically significant."
        if gap["unjudged"]:
            yield f"This leaves out groups with too few test people: {listing(gap['unjudged'])}."
        if "more_people" in gap:
            question = f"whether the {kind.rate.upper()}'s ratio is within the limit"
            yield limits.people_needed(gap["more_people"], now["people"], question, "test people")


def _ends(point: OperatingPoint, kind: ErrorKind, unjudged: Sequence[str]) -> str:
    rates = {name: part[kind.rate] for name, part in point["groups"].items() if name not in unjudged}
    best, *_, worst = sorted(rates, key=rates.__getitem__)
    times = f"{plain(rates[worst] / rates[best])} times the" if rates[best] else "against"
    return f"{percent(rates[worst])} in group {worst}, {times} {percent(rates[best])} in group {best}"


def ratio(point: OperatingPoint, unjudged: Sequence[str]) -> str:
    """The highest of a group's FMR over the other groups', as the limit has it."""
    judged = [part for group, part in point.get("groups", {}).items() if group not in unjudged]
    if len(judged) < 2:
        return "-"
    weights = [part["fmr_gap"]["share"] for part in judged]
    return plain(bounded(worst_ratio([part["fmr"] for part in judged], weights)))


def worst_fnmr(point: OperatingPoint, unjudged: Sequence[str]) -> str:
    rates = [own["fnmr"] for name, own in point["groups"].items() if name not in unjudged and "fnmr" in own]
    return percent(max(rates)) if rates else "-"
