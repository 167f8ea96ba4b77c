"""Answers the first page's questions: whether every group meets the target FMR, and who is rejected more."""

from collections.abc import Iterator
from typing import Literal

from tffair.audit.measures.inequality import with_ratio_above
from tffair.audit.measures.warnings import divisions, outside_scores
from tffair.audit.pages import cautions, findings, limits, standing
from tffair.audit.pages.standing import CLUSTER, EVERYONE, Standing, Subgroup
from tffair.audit.pages.wording import Wording, capitalised, joined, percent, plain
from tffair.audit.statistics.intervals import is_higher
from tffair.data.report_schema import BY_THE_USER, FPIR, KINDS, Failures, Report


def is_secure(report: Report) -> tuple[str, Literal["met", "warning", "failed"]]:
    """The short answer, and its style on the page. Only an independent test can give a yes."""
    target = standing.target_of(report)
    if target is None:
        return "No target was stated.", "warning"
    subgroups = standing.subgroups_of(report)
    standings = standing.by_standing(subgroups, target)
    if standings["above"]:
        return "No.", "failed"
    if standing.conditions_by_standing(report, target)["above"]:
        return "Not in every condition.", "failed"
    searches = _standings_in_searches(report)
    if searches.get("above"):
        return "Not in searches.", "failed"
    if sum(each.kind not in (CLUSTER, EVERYONE) for each in subgroups) < 2:
        return "Not known, because there are no named groups to compare.", "warning"
    if cautions.doubts(report):
        return "Not proven.", "warning"
    if "run_misses_conditions" in findings.note_codes(report):
        return "Not in every condition.", "warning"
    if standings["unsure"]:
        return "Too few people to tell.", "warning"
    if searches.get("unsure"):
        return "Yes for pairs, but not shown for searches.", "warning"
    return "Yes.", "met"


def security(report: Report, wording: Wording) -> Iterator[str]:
    """The reasons for the short answer."""
    if standing.is_by_clusters(report):
        yield "The people were sorted into clusters of similar faces."
    target = standing.target_of(report)
    if target is not None:
        yield f"The target is to accept at most {percent(target)} of impostors."
        yield from _against_target(report, target, wording)

    searches = _standings_in_searches(report)
    if searches.get("above"):
        yield f"Searches miss their own target for {wording.names(searches['above'])}."
    elif searches.get("unsure"):
        yield "For searches, too few people were tested to tell."
    elif searches:
        yield "Searches are within their own target."

    point = report["operating_points"][0]
    if point["threshold_from"] == BY_THE_USER:
        yield "The threshold for a match was chosen by the user."
    elif "confidence" in point:
        yield from wording.explanation("All figures are at the threshold that the system will use.")
    elif wording.is_terse:
        yield "The threshold was set for all pairs together."
    else:
        yield "The threshold was set for all pairs together (the pooled threshold), not for each group."


def _against_target(report: Report, target: float, wording: Wording) -> Iterator[str]:
    subgroups = standing.subgroups_of(report)
    standings = standing.by_standing(subgroups, target)
    codes = findings.note_codes(report)
    leads: dict[Standing, str] = {
        "above": "The rate is significantly above it",
        "unsure": "Too few people were tested to tell",
        "meets": "These figures are within it" if cautions.doubts(report) else "It is shown to be met",
    }
    for key, names in standings.items():
        if len(names) == len(subgroups) > 1:
            yield f"{leads[key]} for every {standing.unit_of(subgroups)}."
        elif key != "above" and len(names) > wording.most_names:
            yield f"{leads[key]} for {len(names)} {standing.unit_of(subgroups, ending='s')}."
        elif names:
            yield f"{leads[key]} for {wording.names(names)}."

    # Where the groups decide, a narrower set of people may still be less secure.
    clusters = standing.clusters_of(report)
    above = standing.by_standing(clusters, target)["above"]
    if above and not standing.is_by_clusters(report):
        yield f"The target is missed in {len(above)} of {len(clusters)} smaller clusters of similar faces."

    conditions = standing.conditions_by_standing(report, target)
    if "run_misses_conditions" in codes:
        yield "The run's own report found the target missed where both faces share a mask or the like."
    elif names := conditions["above"]:
        highest = percent(standing.conditions_of(report)[names[0]]["after"]["fmr"])
        yield f"Up to {highest} are accepted where both faces share a condition: {wording.names(names)}."
    elif names := conditions["unsure"]:
        yield f"The target is in doubt where both faces share a condition: {wording.names(names)}."

    # A stated limit may be looser than the target of a served threshold.
    if "broken_promise" in codes and not (cautions.objections(report) or standings["above"]):
        yield cautions.OBJECTIONS["broken_promise"]


def _standings_in_searches(report: Report) -> dict[Standing, list[str]]:
    target = standing.target_of(report, FPIR) if findings.were_searches_asked_for(report) else None
    if target is None:
        return {}
    point = report["open_set"][0]
    subgroups = standing.named_at(point) or [Subgroup(EVERYONE, EVERYONE, point)]
    return standing.by_standing(subgroups, target, FPIR)


def rejections(report: Report, wording: Wording) -> Iterator[str]:
    """Who is rejected more, and by how much."""
    yield from _most_rejected(report, wording)

    if "debias" in report:  # It has a limit on the ratio even without a gate.
        limit = report["debias"]["max_ratio"]
        kinds = [kind for kind in KINDS if with_ratio_above(report["operating_points"][0], kind, limit)]
        if kinds:
            errors = joined([limits.ERRORS[kind.rate] for kind in kinds])
            yield f"In {errors}, the ratio between groups exceeds the limit of {limit:g}."

    if "before" in report:  # Only rises are named, since a fall may just be due to a looser threshold.
        changes = findings.changes_from_before(report)[0]
        parts = {f"group {name}": own for name, own in changes.get("groups", {}).items()}
        risen = [name for name, own in (parts or {EVERYONE: changes}).items() if is_higher(own.get("fnmr"))]
        risen += standing.clusters_rejected_more(report)
        if risen:
            yield f"Against the original system, rejections rose for {wording.names(risen)}."

    yield from _unused_faces(report, wording)
    if "duplicate_images" in findings.note_codes(report):
        yield from wording.explanation("Some photographs are duplicates, which distorts the rates.")
    if "dominant_person" in findings.note_codes(report):
        yield from wording.explanation("One person dominates a rate.")


def _most_rejected(report: Report, wording: Wording) -> Iterator[str]:
    def sentence(worst: Subgroup, how: str) -> str:
        who = capitalised(wording.name(worst.name))
        gap = worst.rates.get("fnmr_gap", {})
        ratio = f", or {plain(gap['ratio'])} times the others' rate" if "ratio" in gap else ""
        return f"{who} is rejected {how}: in {percent(worst.rates['fnmr'])} of genuine attempts{ratio}."

    point = report["operating_points"][0]
    if "fnmr" not in point:
        yield "No rejection rate was measured, since too few people have two photographs and an identity."
        return
    subgroups = standing.subgroups_of(report)
    ranked = standing.by_rejections(subgroups)
    if outside_scores(point) or not ranked:
        yield f"{percent(point['fnmr'])} of genuine attempts are rejected. No groups could be compared."
        return

    worst, best = ranked[0], ranked[-1]
    highest, lowest = worst.rates["fnmr"], best.rates["fnmr"]
    if significant := standing.rejected_more(subgroups):
        yield sentence(significant[0], "significantly more than the others")
        if others := [each.name for each in significant[1:]]:
            yield f"The gap is also significant for {wording.names(others)}."
    elif highest == lowest:
        yield f"Every {standing.unit_of(ranked)} has {percent(highest)} of attempts rejected."
    elif worst.kind == CLUSTER:
        yield f"Rejections run from {percent(lowest)} in {best.name} to {percent(highest)} in {worst.name}."
        yield from wording.explanation("Clusters are small, so chance may explain much of that.")
    else:  # None stands out from all the others, but the two ends may still differ.
        yield sentence(worst, "most")
        ends = divisions(point)[worst.kind].get("worst_against_best", {}).get("fnmr")
        if ends and ends["beyond_noise"]:
            yield f"That is significantly more than for {wording.name(best.name)}."
        else:
            yield "Chance could explain that gap."
            yield from wording.explanation("This does not show that the groups are equal.")


def _unused_faces(report: Report, wording: Wording) -> list[str]:
    def share(failures: Failures) -> str:
        overall = f"{percent(failures['rate'])} of photographs"
        more = [f"group {name}" for name, own in failures["groups"].items() if is_higher(own.get("gap"))]
        if not more:
            return overall
        whom = "some groups" if wording.is_terse else wording.names(more)
        return f"{overall}, significantly more for {whom}"

    codes = set(findings.note_codes(report))
    found = []
    if report.get("enrolment", {}).get("failed"):
        found.append(f"No face was found in {share(report['enrolment'])}.")
    if "refusals" in report:
        found.append(f"The system refused {share(report['refusals'])}.")
    if "refused_faces" in codes and not found:
        found.append("The system refused some photographs.")
    if codes & {"failed_comparisons", "unreadable_images", "unreadable_pairs"}:
        found.append("Some pairs have no score.")
    return [*found, "Those are left out of the rates."] if found else []
