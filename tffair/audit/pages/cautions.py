"""What stands against deploying a system or trusting its figures, and what was not tested."""

from collections.abc import Iterator

from tffair.audit.measures.warnings import FEW_PEOPLE, outside_scores
from tffair.audit.pages import findings, standing
from tffair.audit.pages.standing import CLUSTER, EVERYONE, GROUP
from tffair.audit.pages.wording import Wording
from tffair.data.report_schema import Report
from tffair.inference.objections import objections_to
from tffair.notes import code_of

OBJECTIONS = {
    "broken_promise": "A threshold accepts significantly more impostors than its target allows.",
    "gap_opened": "The remedy widens the gap between groups in impostors accepted.",
    "cluster_far_above": "It accepts far too many impostors in a cluster of similar faces.",
    "enrolment_above": "With several enrolled photographs, it accepts too many impostors.",
    "searches_above": "Its searches accept too many impostors.",
    "lockout": "It rejects most of the genuine users whom the earlier run accepted.",
}
# By the code of a note, with the gravest first.
_DOUBTS = {
    "run_not_deployable": "The run's own report says not to deploy it.",
    "near_chance": "The system does little better than chance, so trust no figure.",
    "seen_in_training": "This is no independent test: the system learnt from these people.",
    "perhaps_seen": "The system may have learnt from these people.",
    "val_people_reused": "These people also steered the training.",
    "uneven_lengths": "The similarity measure was not stated, so the rates in use may differ.",
    "unknown_identities": "Without identities, the figures look more precise than they are.",
}


def objections(report: Report) -> list[str]:
    """In full. The debias reports of earlier releases do not list theirs."""
    return report.get("do_not_deploy") or (objections_to(report) if "debias" in report else [])


def plain_objections(report: Report) -> list[str]:
    if not objections(report):
        return []
    codes = dict.fromkeys(map(code_of, objections_to(report)))
    return [OBJECTIONS[code] for code in codes]


def doubts(report: Report) -> list[str]:
    """Why figures within the target would not show that the system meets it."""
    point = report["operating_points"][0]
    found = []
    if side := outside_scores(point):
        found.append(f"The threshold {side}.")
    if _is_threshold_from_scored_people(report):
        if "confidence" in point and not report.keys() & {"debias", "training"}:  # An earlier run set it.
            found.append("The same people may have set the threshold.")
        else:
            found.append("This is no independent test: the same people set the threshold.")
    codes = findings.note_codes(report)
    return found + [sentence for code, sentence in _DOUBTS.items() if code in codes]


def _is_threshold_from_scored_people(report: Report) -> bool:
    if "debias" in report:
        return not report["debias"].get("has_test_people", True)
    point = report["operating_points"][0]
    source = point["threshold_from"]
    are_val_people = "val people" in source and report["data"].get("split") == "val"
    return are_val_people or source.endswith((point["scored"], "the scored people"))


def untested(report: Report, wording: Wording) -> Iterator[str]:
    """Each is one entry of a list, with the gravest first."""
    data = report["data"]
    point = report["operating_points"][0]
    codes = findings.note_codes(report)
    named = [each for each in standing.subgroups_of(report) if each.kind not in (CLUSTER, EVERYONE)]
    if data["synthetic"]:
        yield "Real people: these faces are synthetic."
    if not named:
        yield "Any named group, such as a race: none was measured."
    if standing.conditions_of(report):
        yield "Real masks, sunglasses and poor light: they were only simulated."
    else:
        why = wording.explanation("Two faces that share one can match far more often.")
        yield " ".join(["Masks, sunglasses and poor light, unless these photographs had them.", *why])
    if data.get("without_group") and any(each.kind == GROUP for each in named):
        yield f"Unnamed groups: {data['without_group']:,} photographs have no group."
    elif named and not wording.is_terse:
        yield "Groups that the data does not name."
    if "fnmr" in point and (unrated := [each.name for each in named if "fnmr" not in each.rates]):
        yield f"Rejections of {wording.names(unrated)}."
    groups = point.get("groups") or {EVERYONE: point}
    if "few_people" in codes and any(part["people"] < FEW_PEOPLE for part in groups.values()):
        yield from wording.explanation(f"Enough people: a rate from fewer than {FEW_PEOPLE} is rough.")
    if "pairs_across" in codes:
        yield "Two photographs of the same kind."
    if "pair_list" in data:
        yield "Pairs outside the given list."
    yield "Other cameras and people, and attacks such as a printed photograph."
    if not findings.were_searches_asked_for(report):
        yield from wording.explanation("Any use but comparing two faces.")
