"""What `debias` or a fine-tuning did to an encoder, in words."""

from collections.abc import Sequence

from tffair.audit.pages import coverage, verdicts
from tffair.audit.pages.findings import MEASURES, percent, points, span
from tffair.data.report_schema import FMR, FNMR, Changes, Quantising, Report
from tffair.matching.remedies.remedy import PARTS
from tffair.notes import listing

GROUP_USES = {
    "none": "The remedy needs no group labels, and estimates none.",
    "inferred": "The remedy needs no group labels. It estimates each face's group internally.",
    "known": "The remedy must be told each face's group.",
}


def name(parts: Sequence[str]) -> str:
    return " + ".join(parts) or "do nothing"


def steps(parts: Sequence[str]) -> list[str]:
    return [f"The part {each} {PARTS[each].DOES}." for each in parts]


def of_choice(report: Report) -> list[str]:
    section = report["debias"]
    count = len(section["candidates"])
    people = section["fitted_on"]["people"]
    if not count:
        return [
            f"It fitted {name(section['parts'])} on {people:,} people. Without genuine pairs, no FNMR "
            f"could choose among remedies. {GROUP_USES[section['group_use']]}"
        ]
    among = f"among {count} candidates cross-validated on {people:,} people"
    if not section["parts"]:
        bare = "the fine-tuned encoder" if verdicts.has_new_encoder(report) else "the original"
        return [
            f"No remedy beats {bare} clearly and without harming a group, {among}. The run decides as the "
            "encoder does."
        ]
    sentences = [f"Chose {name(section['parts'])}, {among}. {GROUP_USES[section['group_use']]}"]
    if set(section["parts"]) - {*section.get("cross_validated_parts", section["parts"]), "condition"}:
        sentences.append("Its shift was added for a gap that showed only among all pairs of those people.")
    return sentences


def _of_int8(trial: Quantising) -> list[str]:
    changes = trial["changes"]
    if unjudged := trial["unjudged"]:
        where = "" if "everyone" in unjudged else f" in {listing(unjudged)}"
        return [
            f"int8 was not tried, since too few named people{where} have two photographs to show what it "
            "costs. So the run keeps your encoder as it is."
        ]
    worst = max(changes, key=lambda name: changes[name]["difference"])
    overall = changes["everyone"]
    found = (
        f"With the encoder in int8, and its own thresholds, the fitting people's FNMR changed by "
        f"{points(overall['difference'])} points ({span(overall['interval'], points)}). The worst change was "
        f"{points(changes[worst]['difference'])} points, for {worst}."
    )
    if trial["kept"]:
        reason = "No group's or cluster's rise is significant or large"
        return [found, f"{reason}. So the run has that encoder, and every gallery must be enrolled again."]
    reason = f"The rise is significant, or too large to risk, for {listing(trial['harmed'])}"
    return [found, f"{reason}. So the run keeps your encoder as it is."]


def of_effort(report: Report) -> list[str]:
    if "int8" in report["debias"]:
        return _of_int8(report["debias"]["int8"])
    if "tuning" not in report["debias"]:
        return []
    tuning = report["debias"]["tuning"]
    change = tuning["worst_change"]
    found = (
        f"The encoder was fine-tuned on {tuning['trained_on']['people']:,} people, and judged on "
        f"{tuning['judged_on']['people']:,} other fitting people. Their worst FNMR at an equal worst FMR "
        f"was {percent(tuning['worst_without'])} with a remedy alone, and {percent(tuning['worst_with'])} "
        f"with both: a change of {points(change['difference'])} points ({span(change['interval'], points)})."
    )
    if tuning["kept"]:
        return [found, "So the run has the fine-tuned encoder."]
    reason = (
        f"It was worse for {listing(tuning['harmed'])}" if tuning["harmed"] else "That is no significant gain"
    )
    return [found, f"{reason}, so the run keeps your encoder as it is."]


def changes(report: Report) -> list[Changes]:
    return (report["debias"] if "debias" in report else report["tuning"])["operating_points"]


def of_accuracy(report: Report) -> str:
    was = report["before"]["operating_points"][0]
    now = report["operating_points"][0]
    if "fnmr" not in now:
        return f"Over all pairs, the FMR went from {percent(was['fmr'])} to {percent(now['fmr'])}."
    change = changes(report)[0]["fnmr_at_equal_fmr"]
    way = "not significant"
    if change["beyond_noise"]:
        way = "significantly better" if change["difference"] < 0 else "significantly worse"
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
        f"Who {verb}: {'; '.join(found[gains]) or 'no group significantly'}."
        for verb, gains in (("gains", True), ("pays", False))
        if was
    ]


def sentences(report: Report) -> list[str]:
    overall = [of_accuracy(report)] if verdicts.changes_anything(report) else []
    rates = [*verdicts.of_equal_security(report), *verdicts.of_gaps(report), *overall]
    return [
        *rates,
        *coverage.of_clusters(report),
        *coverage.of_conditions(report),
        *coverage.of_refitting(report),
        *of_effort(report),
        *of_choice(report),
    ]


def of_tuning(report: Report) -> list[str]:
    """How a run's encoder compares with the one that it started from."""
    epochs = report["tuning"]["epochs"]
    kept = report["tuning"]["kept_epoch"]
    if not epochs:
        lead = "The encoder was imported, and not trained."
    elif not kept:
        lead = "Every epoch did worse than the start on the val people, so the run keeps its start."
    else:
        lead = f"The run keeps epoch {kept} of {epochs}."
    if "conditions" in report:
        lead += " Its figures include the cost of its discount for covered and degraded faces."
    lines = [lead, of_accuracy(report), *who_gains_and_pays(report)]
    was, now = (each.get("identification", {}) for each in (report["before"], report))
    if "cross_age_rank1" in now:
        lines.append(
            f"Rank-1 across ages went from {percent(was['cross_age_rank1'])} to "
            f"{percent(now['cross_age_rank1'])}."
        )
    return lines
