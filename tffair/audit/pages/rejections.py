"""Answers who is rejected more, and by how much."""

from collections.abc import Iterator

from tffair.audit.measures.warnings import divisions, outside_scores
from tffair.audit.pages import cautions, coverage, limits, outcome, standing
from tffair.audit.pages.findings import percent, plain
from tffair.audit.pages.standing import CLUSTER, EVERYONE, Class
from tffair.audit.pages.wording import Wording, capitalised, joined
from tffair.data.report_schema import KINDS, Failures, Report


def sentences(report: Report, wording: Wording) -> list[str]:
    return [
        *_of_rates(report, wording),
        *_of_ratio_limit(report),
        *_of_rises(report, wording),
        *_of_unused_faces(report, wording),
        *_of_skewed_data(report, wording),
    ]


def _of_rates(report: Report, wording: Wording) -> Iterator[str]:
    point = report["operating_points"][0]
    classes = standing.classes_of(report)
    ranked = standing.by_rejections(classes)
    significant = standing.rejected_more(classes)
    if "fnmr" not in point:
        yield "No rejection rate was measured, since too few people have two photographs and an identity."
    elif outside_scores(point) or not ranked:
        yield f"{percent(point['fnmr'])} of genuine attempts are rejected. No groups could be compared."
    elif significant:
        first, *others = significant
        yield f"{_subject(first, wording)} is rejected significantly more than the others: {_amount(first)}."
        if others:
            yield f"The gap is also significant for {wording.names([each.name for each in others])}."
    elif ranked[0].rates["fnmr"] == ranked[-1].rates["fnmr"]:
        yield f"Every {standing.unit_of(ranked)} has {percent(ranked[0].rates['fnmr'])} of attempts rejected."
    elif ranked[0].kind == CLUSTER:
        highest, lowest = (
            f"{percent(each.rates['fnmr'])} in {each.name}" for each in (ranked[0], ranked[-1])
        )
        yield f"Rejections run from {lowest} to {highest}."
        yield from wording.explanation("Clusters are small, so chance may explain much of that.")
    else:
        yield f"{_subject(ranked[0], wording)} is rejected most: {_amount(ranked[0])}."
        yield from _of_chance(report, ranked, wording)


def _subject(worst: Class, wording: Wording) -> str:
    return capitalised(wording.name(worst.name))


def _amount(worst: Class) -> str:
    rate = f"in {percent(worst.rates['fnmr'])} of genuine attempts"
    gap = worst.rates.get("fnmr_gap", {})
    return f"{rate}, or {plain(gap['ratio'])} times the others' rate" if "ratio" in gap else rate


def _of_chance(report: Report, ranked: list[Class], wording: Wording) -> Iterator[str]:
    """No class stands out from all the others, but the two ends may still differ."""
    division = divisions(report["operating_points"][0])[ranked[0].kind]
    ends = division.get("worst_against_best", {}).get("fnmr")
    if ends and ends["beyond_noise"]:
        yield f"That is significantly more than for {wording.name(ranked[-1].name)}."
    else:
        yield "Chance could explain that gap."
        yield from wording.explanation("This does not show that the groups are equal.")


def _of_ratio_limit(report: Report) -> Iterator[str]:
    """A debias run has such a limit without a gate."""
    if "debias" not in report:
        return
    limit = report["debias"]["max_ratio"]
    groups = report["operating_points"][0].get("groups", {}).values()
    beyond = [
        limits.HARMS[kind.rate]
        for kind in KINDS
        if any((own[kind.gap]["ratio_bounds"][0] or 0) > limit for own in groups if kind.gap in own)
    ]
    if beyond:
        yield f"The ratio between groups exceeds its own limit ({limit:g} times) in {joined(beyond)}."


def _of_rises(report: Report, wording: Wording) -> Iterator[str]:
    """Against the encoder that the run started from. A fall may only be due to a looser threshold."""
    if "before" not in report:
        return
    changes = outcome.changes(report)[0]
    parts = {f"group {name}": own for name, own in changes.get("groups", {}).items()}
    risen = []
    for name, part in (parts or {EVERYONE: changes}).items():
        change = part.get("fnmr")
        if change and change["beyond_noise"] and change["difference"] > 0:
            risen.append(name)
    if "debias" in report:
        risen += coverage.rejected_more(report)
    if risen:
        yield f"Against the original system, rejections rose for {wording.names(risen)}."


def _of_unused_faces(report: Report, wording: Wording) -> Iterator[str]:
    found = []
    if report.get("enrolment", {}).get("failed"):
        found.append(f"No face was found in {_share(report['enrolment'], wording)}.")
    if "refusals" in report:
        found.append(f"The system refused {_share(report['refusals'], wording)}.")
    codes = cautions.codes_of(report)
    if "refused_faces" in codes and not found:
        found.append("The system refused some photographs.")
    if codes & {"failed_comparisons", "unreadable_images", "unreadable_pairs"}:
        found.append("Some comparisons could not be made.")
    if found:
        yield from found
        yield "Those are left out of the rates."


def _of_skewed_data(report: Report, wording: Wording) -> Iterator[str]:
    codes = cautions.codes_of(report)
    if "duplicate_images" in codes:
        yield from wording.explanation("Some photographs are duplicates, which distorts the rates.")
    if "dominant_person" in codes:
        yield from wording.explanation("One person dominates a rate.")


def _share(failures: Failures, wording: Wording) -> str:
    share = f"{percent(failures['rate'])} of photographs"
    gaps = {f"group {name}": own["gap"] for name, own in failures["groups"].items() if "gap" in own}
    more = [name for name, gap in gaps.items() if gap["beyond_noise"] and gap["difference"] > 0]
    if not more:
        return share
    return f"{share}, significantly more for {'some groups' if wording.is_terse else wording.names(more)}"
