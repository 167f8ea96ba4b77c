"""Why a run must not be deployed, by its own report."""

from collections.abc import Iterator, Mapping

from tffair.data.report_schema import FMR, FPIR, Condition, OperatingPoint, Report
from tffair.notes import Note, listing

FEWEST_WATCHED = 20  # A choice. Among fewer people, one pair of look-alikes would decide.
_KEPT_SHARE = 0.5  # A choice. Accepting a smaller share of the earlier genuine users is a lockout.


def objections_to(report: Report) -> list[str]:
    """A pair list's impostors are chosen, so they do not test a target FMR."""
    found: list[str] = []
    if "debias" in report and _opens_a_gap(report):
        found.append(Note("gap_opened", "The remedy raises the ratio of the groups' FMRs above the limit."))
    if "pair_list" not in report["data"]:
        for point in report["operating_points"]:
            if "confidence" in point:
                found += broken_promises(_of_held_groups(point, report))
    if "debias" in report:
        found += _of_other_targets(report)
        found += _of_a_lockout(report)
    return found


def _of_held_groups(point: OperatingPoint, report: Report) -> OperatingPoint:
    """If few people have a label, a small group is held only through its clusters."""
    if "debias" not in report or report["debias"].get("fitted_by", "groups") == "groups":
        return point
    groups = point.get("groups", {})
    return {**point, "groups": {name: own for name, own in groups.items() if own["people"] >= FEWEST_WATCHED}}


def _of_a_lockout(report: Report) -> Iterator[str]:
    """One faulty camera may have to be shut out, but not every place."""
    rejected = report["debias"].get("own_account", {}).values()
    if rejected and all(1 - each["after"] < _KEPT_SHARE * (1 - each["before"]) for each in rejected):
        yield Note(
            "lockout",
            "It rejects most of the genuine users whom the earlier run let in. The encoder cannot tell these "
            "faces apart, so repair the camera, or fit on the log without its attempts.",
        )


def _opens_a_gap(report: Report) -> bool:
    """A group whose FMR is still near the target has the security that was asked for."""
    gap = report["debias"]["gap"]["fmr"]
    point = report["operating_points"][0]
    highest = point["target_fmr"] * report["debias"]["max_ratio"]
    return gap["verdict"] == "opened" and point["groups"][gap["group"]]["fmr"] > highest


def _of_other_targets(report: Report) -> Iterator[str]:
    """Those for clusters, for several enrolled photographs, and for searches. Older runs have none."""
    section = report["debias"]
    if "levers" not in section:
        return
    fmr = report["operating_points"][0]["target_fmr"]
    far_above = [name for name, cluster in section.get("clusters", {}).items() if cluster["is_far_above"]]
    if far_above:
        text = f"The threshold for FMR {fmr:g} lets in far too many impostors for {listing(far_above)}."
        yield Note("cluster_far_above", text)
    targets = []
    for lever in section["levers"]:
        if lever.get("photographs", 1) > 1:
            targets.append(
                (f"{lever['photographs']} enrolled photographs", FMR, fmr, lever.get("served", {}))
            )
    for point in report["open_set"] if report.get("searching", {}).get("asked_for") else ():
        if "target_fpir" in point:
            classes = point.get("groups") or {"all searches": point}
            targets.append((f"FPIR {point['target_fpir']:g}", FPIR, point["target_fpir"], classes))
    for what, kind, target, classes in targets:
        above = [name for name, rates in classes.items() if rates.get(kind.interval, [0])[0] > target]
        if above:
            text = f"The threshold for {what} lets in significantly too many impostors for {listing(above)}."
            yield Note("searches_above" if kind is FPIR else "enrolment_above", text)


def add_objections(report: Report) -> None:
    if found := objections_to(report):
        report["do_not_deploy"] = found


def conditions_above(conditions: Mapping[str, Condition], target: float) -> list[str]:
    """Those whose FMR, after the remedy, is significantly above the `target`."""
    return [name for name, own in conditions.items() if own["after"]["fmr_interval"][0] > target]


def broken_promises(point: OperatingPoint) -> Iterator[str]:
    """A sentence, if an FMR is significantly above the target of a served threshold."""
    parts = {f"group {name}": part for name, part in point.get("groups", {}).items()} or {"all pairs": point}
    above = [
        f"{name} ({part['fmr']:.2g})"
        for name, part in parts.items()
        if "fmr" in part and part["fmr_interval"][0] > point["target_fmr"]
    ]
    if above:
        yield Note(
            "broken_promise",
            f"On {point['scored']}, the FMR is significantly above the target of {point['target_fmr']:g} "
            f"for {listing(above)}.",
        )
