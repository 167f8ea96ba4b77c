"""What the engineer should do next."""

from collections.abc import Iterator

from tffair.audit.measures.warnings import divisions
from tffair.audit.pages import cautions, coverage, standing
from tffair.audit.pages.findings import percent
from tffair.data.report_schema import Lever, Rates, Report

_LEFT_OPEN = ("remains", "widened", "narrowed")


def lever_name(lever: Lever) -> str:
    if lever["lever"] == "second_attempt":
        return "A second attempt"
    if lever["lever"] == "retake":
        return f"Retaking the worst {lever['share']:.0%}"
    count = lever["photographs"]
    return "One enrolled photograph" if count == 1 else f"{count} enrolled photographs"


def lever_classes(levers: list[Lever]) -> list[str]:
    return list(dict.fromkeys(name for lever in levers for name in lever["groups"]))


def worst_fmr(classes: dict[str, Rates]) -> str:
    return percent(max(rates["fmr"] for rates in classes.values()))


def next_steps(report: Report) -> Iterator[str]:
    """The most pressing comes first, and there is always one."""
    yield from _on_trust(report)
    yield from _on_limits(report)
    yield from _on_security(report)
    if "debias" in report:
        yield from _on_a_remedy(report)
    else:
        yield from _on_an_audit(report)
    yield "Test again when the model, the cameras or the people change."


def _on_trust(report: Report) -> Iterator[str]:
    codes = cautions.codes_of(report)
    if "near_chance" in codes:
        yield "Check how the model is fed, and that the rows are in the order of their labels."
    if "threshold_outside_scores" in codes:
        yield "Get a threshold that lies among the scores: check --metric, or set it on more people."
    if cautions.objections(report):
        yield "Do not serve this run. Fit it again with more people like those whom it fails."
    if "seen_in_training" in codes:
        yield "Audit it on people whom it has not learnt from."


def _on_limits(report: Report) -> Iterator[str]:
    if "gate" not in report:
        return
    gate = report["gate"]
    broken = [each for each in gate["checks"] if each["outcome"] == "not_met"]
    if gate["outcome"] == "too_little_data":
        yield "Test on more people before you rely on the limits."
    if any(not each.get("is_ratio") for each in broken):
        yield "Move the threshold if the other kind of error has room, or else use a better model or images."
    if any(each.get("is_ratio") for each in broken):
        yield "Look at the worst errors with --worst_pairs. tffair debias may narrow the gap."


def _on_security(report: Report) -> Iterator[str]:
    point = report["operating_points"][0]
    target = standing.target_of(report)
    if target is None:
        yield "State the FMR that every group must meet, with --max_fmr."
        return
    standings = standing.by_standing(standing.classes_of(report), target)
    is_served = "confidence" in point
    if not is_served and ("target_fmr" in point or standings["above"]):
        yield "Before you deploy, set a threshold that holds every group, with tffair debias."
    elif standings["above"] and not cautions.objections(report):
        yield "Run tffair debias with more people like those above the target, or with a lower --fmr."
    if "debias" in report and not report["debias"].get("has_test_people", True):
        yield "For an independent test, give tffair evaluate this run and other people, or add --test_share."
    elif standings["unsure"] and "gate" not in report:
        yield "Test on more people, to show whether the target is met."
    if is_served and coverage.conditions_above_target(report):
        yield "Ask for another photograph under the conditions that miss the target."


def _on_an_audit(report: Report) -> Iterator[str]:
    point = report["operating_points"][0]
    if not divisions(point):
        yield "To compare groups, give the data a column named group."
    if "gate" in report:
        return
    if standing.rejected_more(standing.classes_at(point)):
        yield "Look at the worst errors with tffair evaluate --worst_pairs."
    yield "State your limits, and test them with tffair evaluate --max_ratio, --max_fmr and --max_fnmr."


def _on_a_remedy(report: Report) -> Iterator[str]:
    yield from coverage.advice_on_labels(report)
    if any(report["debias"].get("suspects", {}).get(among) for among in ("test", "fitting")):
        yield "Check the labels that may be wrong, which the report's appendix lists."
    yield from _on_rejections(report)


def _on_rejections(report: Report) -> Iterator[str]:
    section = report["debias"]
    levers = section["levers"]
    if "fnmr" not in report["operating_points"][0]:
        yield "To measure the FNMR, give identities for some people who have two images each."
        return
    if len(levers) > 1:
        best = min(levers, key=lambda lever: lever["worst_fnmr"])
        highest = [rates["fnmr_interval"][1] for rates in best["groups"].values() if "fnmr" in rates]
        if max(highest, default=1) < levers[0]["worst_fnmr"]:
            rate = "worst FNMR" if len(best["groups"]) > 1 else "FNMR over all pairs"
            yield (
                f"{lever_name(best)} would help most. The {rate} would go from "
                f"{percent(levers[0]['worst_fnmr'])} to {percent(best['worst_fnmr'])}. Those figures are for "
                "the people with enough photographs, at thresholds that put the worst FMR on the target."
            )
        else:
            yield "The test people do not show that more photographs or attempts would help."
    elif "pairs_across" not in report.get("note_codes", ()):
        yield "Too few test people have three photographs to measure what enrolling more would do."
    encoder = report["before"]["model"]
    if encoder.get("mirror") == "none":
        yield "Try --mirror=sum too, which adds each face's mirror image and doubles the encoder's work."
    if section["gap"]["fnmr"]["verdict"] in _LEFT_OPEN and "tuning" not in section:
        yield (
            "A gap in FNMR is left. Without more or better photographs, the next step is to fine-tune, with "
            "--effort=tune."
        )


def of_suspects(report: Report) -> Iterator[str]:
    suspects = report["debias"]["suspects"]
    if suspects["test"]:
        yield (
            f"Some test images may have the wrong person's name, in {_couples(len(suspects['test']))}. All "
            "figures count them as false matches. Without those pairs, the worst FNMR at an equal worst FMR "
            f"goes from {percent(suspects['worst_before'])} to {percent(suspects['worst_after'])}, and the "
            f"highest FMR as served is {worst_fmr(suspects['served'])}."
        )
    if suspects["fitting"]:
        yield (
            f"Among the fitting people, labels look wrong in {_couples(len(suspects['fitting']))}. They may "
            "have made the threshold stricter. Look at their images, correct what is wrong, and run "
            "debias again."
        )


def _couples(count: int) -> str:
    return "one pair of identities" if count == 1 else f"{count} pairs of identities"
