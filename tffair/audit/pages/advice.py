"""What the engineer should do next."""

from collections.abc import Iterator

from tffair.audit.measures.warnings import divisions
from tffair.audit.pages import cautions, findings, outcome, standing
from tffair.audit.pages.wording import span
from tffair.data.report_schema import Report

_GENDERS = 2  # So few groups leave the races unknown.


def next_steps(report: Report) -> Iterator[str]:
    """The most pressing comes first, and there is always one."""
    codes = findings.note_codes(report)
    if "near_chance" in codes:
        yield "Check the model's input flags, and that the rows are in the order of their labels."
    if "threshold_outside_scores" in codes:
        yield "Get a threshold that lies among the scores: check --metric, or set it on more people."
    if cautions.objections(report):
        yield "Do not serve this run. Fit it again with more people like those whom it fails."
    if "seen_in_training" in codes:
        yield "Audit it on people whom it has not learnt from."

    gate = report.get("gate", {})
    broken = [each for each in gate.get("checks", []) if each["outcome"] == "not_met"]
    if gate.get("outcome") == "too_little_data":
        yield "Test on more people before you rely on the limits."
    if any(not each.get("is_ratio") for each in broken):
        yield "Move the threshold if the other error rate may rise, or else use a better model or images."
    if any(each.get("is_ratio") for each in broken):
        yield "Look at the worst errors with --worst_pairs. tffair debias may narrow the gap."

    yield from _on_security(report)
    point = report["operating_points"][0]
    if "debias" in report:
        yield from _on_labels(report)
        yield from _on_rejections(report)
    else:
        if not divisions(point):
            yield "To compare groups, give the data a column named group."
        if not gate and standing.rejected_more(standing.named_at(point)):
            yield "Look at the worst errors with tffair evaluate --worst_pairs."
        if not gate:
            yield "Test it against your limits, with tffair evaluate --max_ratio, --max_fmr and --max_fnmr."
    yield "Test again when the model, the cameras or the people change."


def _on_security(report: Report) -> Iterator[str]:
    point = report["operating_points"][0]
    target = standing.target_of(report)
    if target is None:
        yield "State the FMR that every group must meet, with --max_fmr."
        return
    standings = standing.by_standing(standing.subgroups_of(report), target)
    is_served = "confidence" in point
    if not is_served and ("target_fmr" in point or standings["above"]):
        yield "Before you deploy, set a threshold that holds every group, with tffair debias."
    elif standings["above"] and not cautions.objections(report):
        yield (
            "Look for wrong identity labels among the pairs that evaluate --worst_pairs=20 lists. If there "
            "are none, run debias with more people like those above the target, or with a lower --fmr."
        )
    if not report.get("debias", {}).get("has_test_people", True):
        yield "For an independent test, give tffair evaluate this run and other people, or add --test_share."
    elif standings["unsure"] and "gate" not in report:
        yield "Test on more people, to show whether the target is met."
    if is_served and standing.conditions_by_standing(report)["above"]:
        yield "Ask for another photograph under the conditions that miss the target."


def _on_labels(report: Report) -> Iterator[str]:
    clusters = report["debias"].get("clusters", {}).values()
    groups = {name for each in clusters for name in each["groups"]}
    are_named = len(groups) > _GENDERS and all(each["groups"] for each in clusters)
    people = [person for each in clusters for person in each["to_label"]]
    if len(clusters) > 1 and not are_named and all(each["identity"] or each["image"] for each in people):
        yield (
            f"To see which clusters stand for which group, fill in the {len(people)} people's groups in "
            "tables/people_to_label.csv, and run debias again with that file as --labels."
        )
    suspects = report["debias"].get("suspects", {})
    if suspects.get("test") or suspects.get("fitting"):
        yield "Check the labels that may be wrong, which the report's appendix lists."


def _on_rejections(report: Report) -> Iterator[str]:
    section = report["debias"]
    levers = section["levers"]
    if "fnmr" not in report["operating_points"][0]:
        yield "To measure the FNMR, give identities for some people who have two images each."
        return
    if len(levers) > 1:
        now = levers[0]["worst_fnmr"]
        best = min(levers, key=lambda lever: lever["worst_fnmr"])
        upper_ends = [rates["fnmr_interval"][1] for rates in best["groups"].values() if "fnmr" in rates]
        if max(upper_ends, default=1) < now:
            rate = "worst FNMR" if len(best["groups"]) > 1 else "FNMR over all pairs"
            yield (
                f"{outcome.lever_name(best)} would help most. The {rate} would go from "
                f"{span([now, best['worst_fnmr']])}. Those figures are for the people with enough "
                "photographs, at a worst-group FMR equal to the target."
            )
        else:
            yield "The test people do not show that more photographs or attempts would help."
    elif "pairs_across" not in findings.note_codes(report):
        yield "Too few test people have three photographs to measure what enrolling more would do."
    if report["before"]["model"].get("mirror") == "none":
        yield "Try --mirror=sum too, which adds each face's mirror image and doubles the encoder's work."
    if section["gap"]["fnmr"]["verdict"] in ("remains", "widened", "narrowed") and "tuning" not in section:
        yield (
            "A gap in FNMR is left. Without more or better photographs, the next step is to fine-tune, with "
            "--effort=tune."
        )
