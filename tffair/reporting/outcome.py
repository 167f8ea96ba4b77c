"""What `debias` or a fine-tuning did to an encoder, in words."""

from collections.abc import Sequence

from tffair.audit.inequality import bounded, worst_ratio
from tffair.audit.objections import objections_to
from tffair.audit.sections import FMR, FNMR, CandidateFigures, Changes, GapOutcome, OperatingPoint, Report
from tffair.audit.warnings import listing
from tffair.matching.remedies.remedy import PARTS
from tffair.reporting import findings
from tffair.reporting.findings import MEASURES, percent, plain, points, span

GROUP_USES = {
    "none": "The remedy needs no group labels, and estimates none.",
    "inferred": "The remedy needs no group labels. It estimates each face's group internally.",
    "known": "The remedy must be told each face's group.",
}
_VERDICTS = {
    "closed": "The gap in FMR is closed to within the limit.",
    "narrowed": "The gap in FMR is narrower, but the limit is not met on the test people.",
    "unproven": "The original has a gap in FMR, and the test people do not show that it narrowed.",
    "remains": "A gap in FMR remains, beyond the limit, and its change could be noise.",
    "no_gap": "The test people show no gap in FMR beyond the limit, before or after.",
    "no_groups": "There are not two groups with enough test pairs, so this report says nothing about a gap.",
}
_TOO_FEW_ERRORS = (
    "The test people cannot show whether there is a gap in FMR. A measured ratio is above the limit, "
    "before or after, but that could be noise."
)


def name(parts: Sequence[str]) -> str:
    return " + ".join(parts) or "do nothing"


def steps(parts: Sequence[str]) -> list[str]:
    return [f"The part {each} {PARTS[each].DOES}." for each in parts]


def chosen(report: Report) -> CandidateFigures:
    return next(each for each in report["debias"]["candidates"] if each["parts"] == report["debias"]["parts"])


def of_choice(report: Report) -> list[str]:
    """Says so when no candidate met the limit, or none beat the original."""
    section, own = report["debias"], chosen(report)
    original, limit = section["candidates"][0], f"the limit of {section['max_ratio']:g}"
    count, people = len(section["candidates"]), section["fitted_on"]["people"]
    among = f"among {count} candidates cross-validated on {people:,} people"
    sentences = [
        f"Chose {name(own['parts'])}, {among}. {GROUP_USES[section['group_use']]}"
        if own["parts"]
        else f"No remedy beats the original, {among}. The run decides as the encoder does."
    ]
    if not own["meets_limit"]:
        sentences.append(
            f"No candidate meets {limit} in cross-validation. This one is among the nearest, with a group "
            f"whose FMR over the others' is {plain(own['ratio'])}."
        )
    if own["parts"] and original["fnmr"] - own["fnmr"] <= own["standard_error"]:
        sentences.append(
            f"It was chosen for its more even FMRs. In cross-validation its FNMR of {percent(own['fnmr'])} "
            f"does not beat the original's {percent(original['fnmr'])}."
        )
    return sentences


def _against_others(point: OperatingPoint, group: str) -> str:
    gap = point["groups"][group]["fmr_gap"]
    if "ratio" not in gap:
        return f"{percent(point['groups'][group]['fmr'])}, where the others have no false match"
    return f"{plain(gap['ratio'])} times the others' (95% interval {span(gap['ratio_interval'], plain)})"


def verdict(report: Report) -> str:
    """The first thing to say of a debias run."""
    objections = findings.do_not_deploy(objections_to(report))
    return objections[0] if objections else of_verdict(report["debias"]["gap"], report["debias"]["max_ratio"])


def of_verdict(gap: GapOutcome, limit: float) -> str:
    """A wide gap that rests on few errors is not the absence of one."""
    if gap["verdict"] == "no_gap":
        ratios = (gap["ratio_before"], gap["ratio_after"])
        if any(each is None or each > limit for each in ratios):
            return _TOO_FEW_ERRORS
    return _VERDICTS[gap["verdict"]]


def of_gap(report: Report) -> list[str]:
    gap = report["debias"]["gap"]
    if gap["verdict"] == "no_groups":
        return []
    was, now = (ratio(each["operating_points"][0], gap["unjudged"]) for each in (report["before"], report))
    sentences = [
        f"The highest ratio of a group's FMR to the other groups' was {was}, and is now {now}. "
        f"The limit is {report['debias']['max_ratio']:g}."
    ]
    if "group" in gap:
        was, now = (
            _against_others(each["operating_points"][0], gap["group"]) for each in (report["before"], report)
        )
        sentences.append(f"The FMR of group {gap['group']} was {was}, and is now {now}.")
    if gap["unjudged"]:
        sentences.append(f"This leaves out groups with too few test pairs: {listing(gap['unjudged'])}.")
    return sentences


def what_remains(report: Report) -> list[str]:
    """The limit is on the highest FMR alone, so groups can meet it and still differ."""
    was, now = (each["operating_points"][0].get("groups", {}) for each in (report["before"], report))
    sentences = []
    for kind in (FMR, FNMR):
        rated = [
            name for name in now if kind.gap in now[name] and name not in report["debias"]["gap"]["unjudged"]
        ]
        if len(rated) > 1 and any(now[name][kind.gap]["beyond_noise"] for name in rated):
            low, *_, high = (
                f"{percent(now[name][kind.rate])} in group {name} (it was {percent(was[name][kind.rate])})"
                for name in sorted(rated, key=lambda name: now[name][kind.rate])
            )
            sentences.append(
                f"Afterwards the {MEASURES[kind.rate]}s differ beyond the noise, from {low} to {high}."
            )
    return sentences


def changes(report: Report) -> list[Changes]:
    return (report["debias"] if "debias" in report else report["tuning"])["operating_points"]


def of_accuracy(report: Report) -> str:
    was, now = report["before"]["operating_points"][0], report["operating_points"][0]
    change = changes(report)[0]["fnmr_at_equal_fmr"]
    way = (
        "within the noise"
        if not change["beyond_noise"]
        else "better, beyond the noise"
        if change["difference"] < 0
        else "worse, beyond the noise"
    )
    return (
        f"Over all pairs, the FNMR went from {percent(was['fnmr'])} to {percent(now['fnmr'])}, and the FMR "
        f"from {percent(was['fmr'])} to {percent(now['fmr'])}. "
        f"At equal FMR the FNMR changes by {points(change['difference'])} points "
        f"({span(change['interval'], points)}): {way}."
    )


def who_gains_and_pays(report: Report) -> list[str]:
    was, now = (each["operating_points"][0].get("groups", {}) for each in (report["before"], report))
    found: dict[bool, list[str]] = {True: [], False: []}
    for group, own in changes(report)[0].get("groups", {}).items():
        for kind in (FMR, FNMR):
            if (change := own.get(kind.rate)) and change["beyond_noise"]:
                rates = f"{percent(was[group][kind.rate])} to {percent(now[group][kind.rate])}"
                found[change["difference"] < 0].append(f"group {group} ({MEASURES[kind.rate]} {rates})")
    return [
        f"Who {verb}: {'; '.join(found[gains]) or 'no group, beyond the noise'}."
        for verb, gains in (("gains", True), ("pays", False))
        if was
    ]


def sentences(report: Report) -> list[str]:
    effects = [of_accuracy(report), *who_gains_and_pays(report)] if report["debias"]["parts"] else []
    return [*of_gap(report), *what_remains(report), *effects, *of_choice(report)]


def of_tuning(report: Report) -> list[str]:
    """How a run's encoder compares with the one that it started from."""
    epochs, kept = report["tuning"]["epochs"], report["tuning"]["kept_epoch"]
    if not epochs:
        lead = "The encoder was imported, and not trained."
    elif not kept:
        lead = "Every epoch did worse than the start on the val people, so the run keeps its start."
    else:
        lead = f"The run keeps epoch {kept} of {epochs}."
    lines = [lead, of_accuracy(report), *who_gains_and_pays(report)]
    was, now = (each.get("identification", {}) for each in (report["before"], report))
    if "cross_age_rank1" in now:
        lines.append(
            f"Rank-1 across ages went from {percent(was['cross_age_rank1'])} to "
            f"{percent(now['cross_age_rank1'])}."
        )
    return lines


def ratio(point: OperatingPoint, unjudged: Sequence[str]) -> str:
    """The highest of a group's FMR over the other groups', as the limit has it."""
    judged = [part for group, part in point.get("groups", {}).items() if group not in unjudged]
    if len(judged) < 2:
        return "-"
    weights = [part["fmr_gap"]["share"] for part in judged]
    return plain(bounded(worst_ratio([part["fmr"] for part in judged], weights)))
