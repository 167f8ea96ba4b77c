"""A debias run's verdict in words: on false matches, on false rejections and, if asked, on searches."""

from collections.abc import Iterator, Sequence

from tffair.audit.measures.inequality import as_printed, bounded, worst_ratio
from tffair.audit.pages import coverage, findings
from tffair.audit.pages.findings import percent, plain, points, span
from tffair.audit.report.gate import MOST_GROWTH
from tffair.data.report_schema import FMR, FNMR, FPIR, ErrorKind, GapOutcome, OperatingPoint, Report
from tffair.inference.objections import objections_to
from tffair.notes import listing

_LIMIT = "the limit on the ratio between groups"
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
_TOO_FEW_ERRORS = "The test people cannot show whether there is a gap in {rate} beyond {limit}."
_NEW_GAP = "There is now a gap in {rate} beyond {limit}, though it is not surely wider than before."
_NO_GROUPS = (
    "There are not two groups with enough test pairs, so this report says nothing about a gap between named "
    "groups."
)
_SET_HERE = (
    "The gap in {rate} is narrower. It was evened out on these people, so only others could show it to be "
    "closed."
)
_NO_FNMR = "No FNMR is known, since too few people have two images and a known identity."
_WORST = {"groups": "The worst group's", "neighbourhoods": "The worst cluster's", "everyone": "The"}


def gaps(report: Report) -> dict[ErrorKind, GapOutcome]:
    found = report["debias"]["gap"]
    outcomes = {FMR: found.get("fmr"), FNMR: found.get("fnmr"), FPIR: found.get("fpir")}
    return {kind: outcome for kind, outcome in outcomes.items() if outcome is not None}


def headline(report: Report) -> str:
    """The first thing to say of a debias run."""
    objections = findings.do_not_deploy(objections_to(report))
    if objections:
        return objections[0]
    outcomes = gaps(report)
    sentences = [of_verdict(kind, each, report["debias"]["max_ratio"]) for kind, each in outcomes.items()]
    if all(each["verdict"] == "no_groups" for each in outcomes.values()):
        sentences = [_NO_GROUPS]
    clusters = len(report["debias"].get("clusters", ()))
    if report["debias"].get("fitted_by") == "neighbourhoods" and clusters > 1:
        target = percent(report["operating_points"][0]["target_fmr"])
        sentences.insert(
            0, f"The threshold is set to hold each cluster of alike faces to an FMR of {target}."
        )
    if "fnmr" not in report["operating_points"][0]:
        sentences.append(_NO_FNMR)
    equal = report["debias"].get("equal_security")
    if equal and equal["worst_change"]["beyond_noise"] and equal["worst_change"]["difference"] < 0:
        was = percent(equal["worst_before"])
        now = percent(equal["worst_after"])
        sentences.append(f"{_WORST[equal['by']]} FNMR {_at_worst_fmr(report)} fell from {was} to {now}.")
    if harmed(report):
        names = listing(harmed(report))
        sentences.append(f"Compared {_at_worst_fmr(report)}, the remedy rejects more people in: {names}.")
    elif risen := coverage.rejected_more(report):
        sentences.append(f"As served, the remedy rejects more people in: {listing(risen)}.")
    if above := coverage.conditions_above_target(report):
        sentences.append(f"The target is not met where both faces share: {listing(above)}.")
    if has_new_encoder(report):
        sentences.append("The encoder was fine-tuned, so every gallery must be enrolled again.")
    if is_quantised(report):
        sentences.append("The encoder was quantised, so every gallery must be enrolled again.")
    return " ".join(sentences)


def _at_worst_fmr(report: Report) -> str:
    return f"at a worst-group FMR of {percent(report['debias']['equal_security']['target_fmr'])}"


def has_new_encoder(report: Report) -> bool:
    return "tuning" in report["debias"] and report["debias"]["tuning"]["kept"]


def is_quantised(report: Report) -> bool:
    return "int8" in report["debias"] and report["debias"]["int8"]["kept"]


def changes_anything(report: Report) -> bool:
    return bool(report["debias"]["parts"]) or has_new_encoder(report)


def is_good_news(report: Report) -> bool:
    section = report["debias"]
    if (
        section["gap"]["verdict"] not in ("closed", "no_gap")
        or harmed(report)
        or coverage.rejected_more(report)
        or coverage.conditions_above_target(report)
    ):
        return False
    return all(as_printed(gap.get("ratio_after")) <= section["max_ratio"] for gap in gaps(report).values())


def harmed(report: Report) -> list[str]:
    changes = report["debias"].get("equal_security", {}).get("changes", {})
    return [name for name, change in changes.items() if change["beyond_noise"] and change["difference"] > 0]


def of_verdict(kind: ErrorKind, gap: GapOutcome, limit: float) -> str:
    """A wide gap that rests on few errors is not the absence of one."""
    words = _VERDICTS[gap["verdict"]]
    if gap["verdict"] == "no_gap":
        ratios = (gap["ratio_before"], gap["ratio_after"])
        if max(map(as_printed, ratios)) > limit:
            words = _TOO_FEW_ERRORS
    if gap["verdict"] == "narrowed" and as_printed(gap["ratio_after"]) <= limit:
        words = _SET_HERE
    if gap["verdict"] == "remains" and as_printed(gap["ratio_before"]) <= limit:
        words = _NEW_GAP
    return words.format(rate=kind.rate.upper(), limit=_LIMIT)


def of_equal_security(report: Report) -> Iterator[str]:
    """The reports of older runs have no such section."""
    if "equal_security" not in report["debias"] or not changes_anything(report):
        return
    section = report["debias"]["equal_security"]
    change = section["worst_change"]
    yield (
        f"{_WORST[section['by']]} FNMR {_at_worst_fmr(report)} went from "
        f"{percent(section['worst_before'])} to {percent(section['worst_after'])}, by "
        f"{points(change['difference'])} points ({span(change['interval'], points)}). That is at the lowest "
        "threshold at which no FMR among the test people exceeds the target, and not at the served one."
    )
    if section["by"] != "everyone":
        gaining = [
            name for name, own in section["changes"].items() if own["beyond_noise"] and own["difference"] < 0
        ]
        for verb, names in (("gains", gaining), ("pays", harmed(report))):
            rates = [
                f"{name} ({percent(section['before'][name]['fnmr'])} to "
                f"{percent(section['after'][name]['fnmr'])})"
                for name in names
            ]
            unit = "group" if section["by"] == "groups" else "cluster"
            nobody = f"no {unit}'s change is significant"
            yield f"Who {verb} there: {listing(rates) or nobody}."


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
            yield _of_more_people(kind, gap["more_people"], now["people"])


def _ends(point: OperatingPoint, kind: ErrorKind, unjudged: Sequence[str]) -> str:
    rates = {name: part[kind.rate] for name, part in point["groups"].items() if name not in unjudged}
    best, *_, worst = sorted(rates, key=rates.__getitem__)
    times = f"{plain(rates[worst] / rates[best])} times the" if rates[best] else "against"
    return f"{percent(rates[worst])} in group {worst}, {times} {percent(rates[best])} in group {best}"


def _of_more_people(kind: ErrorKind, more: int, people: int) -> str:
    rate = kind.rate.upper()
    if more >= 0.95 * MOST_GROWTH * people:
        return (
            f"Even {more:,} more test people might not settle whether the {rate}'s ratio is within the limit."
        )
    return f"Roughly {more:,} more test people would settle whether the {rate}'s ratio is within the limit."


def ratio(point: OperatingPoint, unjudged: Sequence[str]) -> str:
    """The highest of a group's FMR over the other groups', as the limit has it."""
    judged = [part for group, part in point.get("groups", {}).items() if group not in unjudged]
    if len(judged) < 2:
        return "-"
    weights = [part["fmr_gap"]["share"] for part in judged]
    return plain(bounded(worst_ratio([part["fmr"] for part in judged], weights)))


def worst_fnmr(point: OperatingPoint, unjudged: Sequence[str]) -> str:
    rates = [
        part["fnmr"] for name, part in point["groups"].items() if name not in unjudged and "fnmr" in part
    ]
    return percent(max(rates)) if rates else "-"
