"""What `debias` or a fine-tuning did to an encoder and to the gaps between groups, in words."""

from collections.abc import Iterator, Sequence
from typing import Literal

from tffair.audit.measures.inequality import as_printed, bounded, worst_ratio
from tffair.audit.pages import findings, limits, standing
from tffair.audit.pages.findings import in_points
from tffair.audit.pages.wording import percent, plain, points, span
from tffair.audit.statistics.intervals import is_higher, is_lower
from tffair.data.report_schema import (
    BY_CLUSTERS,
    FMR,
    FNMR,
    FPIR,
    AtWorstFmr,
    ErrorKind,
    GapOutcome,
    Lever,
    OperatingPoint,
    Quantising,
    Rates,
    Report,
    Retuning,
)
from tffair.inference.objections import objections_to
from tffair.matching.remedies.remedy import PARTS
from tffair.notes import listing

GROUP_USES = {
    "none": "The remedy needs no group labels, and estimates none.",
    "inferred": "The remedy needs no group labels. It estimates each face's group internally.",
    "known": "The remedy must be told each face's group.",
}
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
_WORST = {"groups": "The worst group's", BY_CLUSTERS: "The worst cluster's", "everyone": "The"}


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
    if has_kept(report, "tuning"):
        yield "The encoder was fine-tuned, so every gallery must be enrolled again."
    if has_kept(report, "int8"):
        yield "The encoder was quantised, so every gallery must be enrolled again."


def _at_worst_fmr(section: AtWorstFmr) -> str:
    return f"at a worst-group FMR of {percent(section['target_fmr'])}"


def has_kept(report: Report, trial: Literal["tuning", "int8"]) -> bool:
    """Whether a debias run has the fine-tuned encoder, or the one in int8."""
    return trial in report["debias"] and report["debias"][trial]["kept"]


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


def at_worst_group_fmr(section: AtWorstFmr) -> Iterator[str]:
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
        if moved:
            yield f"At that threshold, the FNMR {verb} significantly for {listing(moved)}."
        else:
            yield f"At that threshold, {nobody}'s FNMR {verb} significantly."


def _of_clusters_left_out(report: Report) -> Iterator[str]:
    section = report["debias"]["equal_security"]
    left_out = [each for each in report["debias"].get("clusters", {}) if each not in section["after"]]
    if section["by"] == BY_CLUSTERS and left_out:
        yield f"That comparison leaves out {listing(left_out)}, which have too few people or pairs to judge."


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


def name(parts: Sequence[str]) -> str:
    return " + ".join(parts) or "do nothing"


def steps(parts: Sequence[str]) -> list[str]:
    return [f"The part {each} {PARTS[each].DOES}." for each in parts]


def lever_name(lever: Lever) -> str:
    if lever["lever"] == "second_attempt":
        return "A second attempt"
    if lever["lever"] == "retake":
        return f"Retaking the worst {lever['share']:.0%}"
    count = lever["photographs"]
    return "One enrolled photograph" if count == 1 else f"{count} enrolled photographs"


def worst_fmr(classes: dict[str, Rates]) -> str:
    return percent(max(rates["fmr"] for rates in classes.values()))


def sentences(report: Report) -> Iterator[str]:
    """Of a debias run."""
    changes_anything = report["debias"]["parts"] or has_kept(report, "tuning")
    if changes_anything and "equal_security" in report["debias"]:
        yield from at_worst_group_fmr(report["debias"]["equal_security"])
        yield from _of_clusters_left_out(report)
    yield from of_gaps(report)
    if changes_anything:
        yield _of_all_pairs(report)
    yield from _of_clusters(report)
    yield from of_conditions(report)
    yield from of_refitting(report)
    yield from of_encoder(report)
    yield from of_choice(report)


def of_choice(report: Report) -> Iterator[str]:
    section = report["debias"]
    parts = section["parts"]
    people = f"{section['fitted_on']['people']:,} people"
    among = f"among {len(section['candidates'])} candidates cross-validated on {people}"
    if not section["candidates"]:
        yield (
            f"It fitted {name(parts)} on {people}. There were no genuine pairs, so remedies could not be "
            f"compared by their FNMR. {GROUP_USES[section['group_use']]}"
        )
    elif not parts:
        bare = "the fine-tuned encoder" if has_kept(report, "tuning") else "the original"
        yield (
            f"No remedy beats {bare} clearly and without harming a group, {among}. The run decides as the "
            "encoder does."
        )
    else:
        yield f"Chose {name(parts)}, {among}. {GROUP_USES[section['group_use']]}"
        if set(parts) - {*section.get("cross_validated_parts", parts), "condition"}:
            yield (
                "Cross-validation did not choose its score shift. That was added afterwards, because the "
                "groups' FMRs differed when all pairs of those people were scored."
            )


def of_refitting(report: Report) -> Iterator[str]:
    if rejected := report["debias"].get("own_account"):
        shares = [f"{where} from {span([own['before'], own['after']])}" for where, own in rejected.items()]
        yield (
            "The figures from before are those of the earlier run. The share of each account's own pairs of "
            f"attempts that are rejected goes: {', '.join(shares)}."
        )


def of_encoder(report: Report) -> Iterator[str]:
    """Whether an int8 or a fine-tuned encoder was tried, and kept."""
    if "int8" in report["debias"]:
        yield from _of_int8(report["debias"]["int8"])
    elif "tuning" in report["debias"]:
        yield from _of_fine_tuning(report["debias"]["tuning"])


def _of_int8(trial: Quantising) -> Iterator[str]:
    if unjudged := trial["unjudged"]:
        where = "" if "everyone" in unjudged else f" in {listing(unjudged)}"
        yield (
            f"int8 was not tried, since too few named people{where} have two photographs to show what it "
            "costs. So the run keeps your encoder as it is."
        )
        return
    changes = trial["changes"]
    worst = max(changes, key=lambda name: changes[name]["difference"])
    yield (
        "With the encoder in int8, and its own thresholds, the fitting people's FNMR changed by "
        f"{in_points(changes['everyone'])}. The worst change was {points(changes[worst]['difference'])} "
        f"points, for {worst}."
    )
    if trial["kept"]:
        yield (
            "No group's or cluster's rise is significant or large. So the run has that encoder, and every "
            "gallery must be enrolled again."
        )
    else:
        yield (
            f"The rise is significant, or too large to risk, for {listing(trial['harmed'])}. So the run "
            "keeps your encoder as it is."
        )


def _of_fine_tuning(trial: Retuning) -> Iterator[str]:
    yield (
        f"The encoder was fine-tuned on {trial['trained_on']['people']:,} people, and judged on "
        f"{trial['judged_on']['people']:,} other fitting people. At the same worst-group FMR, their worst "
        f"FNMR was {percent(trial['worst_without'])} with a remedy alone, and {percent(trial['worst_with'])} "
        f"with fine-tuning too: a change of {in_points(trial['worst_change'])}."
    )
    if trial["kept"]:
        yield "So the run has the fine-tuned encoder."
    elif trial["harmed"]:
        yield f"It was worse for {listing(trial['harmed'])}, so the run keeps your encoder as it is."
    else:
        yield "That is no significant gain, so the run keeps your encoder as it is."


def _of_all_pairs(report: Report) -> str:
    was = report["before"]["operating_points"][0]
    now = report["operating_points"][0]
    fmrs = span([was["fmr"], now["fmr"]])
    if "fnmr" not in now:
        return f"Over all pairs, the FMR went from {fmrs}."
    change = findings.changes_from_before(report)[0]["fnmr_at_equal_fmr"]
    return (
        f"Over all pairs, the FNMR went from {span([was['fnmr'], now['fnmr']])}, and the FMR from {fmrs}. "
        f"At equal FMR the FNMR changes by {in_points(change)}: {findings.judgement('fnmr', change)}."
    )


def _of_clusters(report: Report) -> Iterator[str]:
    clusters = standing.clusters_of(report)
    if not clusters:
        return
    _, worst, rates = max(clusters, key=lambda each: each.rates["fmr"])
    yield (
        f"The people fall into {len(clusters)} clusters of similar faces. The highest FMR is the "
        f"{percent(rates['fmr'])} of {worst} (95% interval {span(rates['fmr_interval'])}), which has "
        f"{rates['people']:,} people."
    )
    if fnmrs := [each.rates["fnmr"] for each in clusters if "fnmr" in each.rates]:
        risen = []
        for each in standing.clusters_rejected_more(report):
            own = report["debias"]["clusters"][each]
            risen.append(f"{each} ({span([own['before']['fnmr'], own['after']['fnmr']])})")
        change = f"It rose significantly in {listing(risen)}" if risen else "None rose significantly"
        yield f"Their FNMRs run from {span([min(fnmrs), max(fnmrs)])}. {change}."


def of_conditions(report: Report) -> Iterator[str]:
    conditions = standing.conditions_of(report)
    if not conditions:
        return
    worst = max(conditions, key=lambda each: conditions[each]["after"]["fmr"])
    before = [each["before"]["fmr"] for each in conditions.values() if each["before"]]
    original = "The original's" if "debias" in report else "Without the discount, it"
    earlier = f" {original} was {percent(max(before))}." if before else ""
    yield (
        f"Where both faces share one of {len(conditions)} occlusions or degradations, the highest FMR within "
        f"clusters is {percent(conditions[worst]['after']['fmr'])}, for {worst}.{earlier}"
    )


def of_suspects(report: Report) -> Iterator[str]:
    def identities(count: int) -> str:
        return "one pair of identities" if count == 1 else f"{count} pairs of identities"

    suspects = report["debias"]["suspects"]
    if suspects["test"]:
        yield (
            f"Some test images may have the wrong person's name, in {identities(len(suspects['test']))}. All "
            "figures count them as false matches. Without those pairs, the worst FNMR at the same "
            f"worst-group FMR goes from {span([suspects['worst_before'], suspects['worst_after']])}, and the "
            f"highest FMR as served is {worst_fmr(suspects['served'])}."
        )
    if suspects["fitting"]:
        yield (
            f"Among the fitting people, labels look wrong in {identities(len(suspects['fitting']))}. They "
            "may have made the threshold stricter. Look at their images, correct what is wrong, and run "
            "debias again."
        )


def of_tuning(report: Report) -> Iterator[str]:
    """How a trained run's encoder compares with the one that it started from."""
    epochs = report["tuning"]["epochs"]
    kept = report["tuning"]["kept_epoch"]
    if not epochs:
        lead = "The encoder was imported, and not trained."
    elif not kept:
        lead = "Every epoch did worse on the val people, so the run keeps the initial encoder."
    else:
        lead = f"The run keeps epoch {kept} of {epochs}."
    if "conditions" in report:
        lead += " Its figures include the cost of its discount for covered and degraded faces."
    yield f"{lead} {_of_all_pairs(report)}"

    was, now = (each["operating_points"][0].get("groups", {}) for each in (report["before"], report))
    changes = findings.changes_from_before(report)[0].get("groups", {})
    for way, has_moved in (("better", is_lower), ("worse", is_higher)):
        moved = [
            f"group {group} ({rate.upper()} {span([was[group][rate], now[group][rate]])})"
            for group, own in changes.items()
            for rate in (FMR.rate, FNMR.rate)
            if has_moved(own.get(rate))
        ]
        if was:
            yield f"Significantly {way}: {'; '.join(moved) or 'no group'}."

    if "cross_age_rank1" in report.get("identification", {}):
        ranks = [each["identification"]["cross_age_rank1"] for each in (report["before"], report)]
        yield f"Rank-1 across ages went from {span(ranks)}."
