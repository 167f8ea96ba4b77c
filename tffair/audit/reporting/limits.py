"""What the gate found, in words."""

from tffair.audit.gate import MOST_GROWTH, NO_FACE
from tffair.audit.reporting.findings import MEASURES, percent, plain, span
from tffair.audit.sections import Gate, GateCheck, GateFailure, Report
from tffair.audit.warnings import listing

OUTCOMES = {"met": "met", "not_met": "not met", "too_little_data": "too little data to tell"}
_MOST = 8
_PLAIN = {
    "fmr": "false matches",
    "fnmr": "false non-matches",
    "fpir": "false finds in searches",
    "fnir": "misses in searches",
    NO_FACE: "failures to find a face",
}


def name(check: GateCheck) -> str:
    """What the check's figure is."""
    if "group" not in check:
        return f"the overall rate of {_PLAIN[check['measure']]}"
    return f"the rate of {_PLAIN[check['measure']]} for {check['attribute']} {check['group']}"


def shown(check: GateCheck, value: float) -> str:
    return f"{plain(value)}×" if "group" in check else percent(value)  # noqa: RUF001


def _of_check(check: GateCheck) -> str:
    show, unit = (plain, " times the overall rate") if "group" in check else (percent, "")
    return (
        f"{name(check)} is {show(check['value'])}{unit} (plausibly {span(check['interval'], show)}), and the "
        "limit is "
        f"{show(check['limit'])}"
    )


def more_people(report: Report) -> str:
    gate, people = report["gate"], report["operating_points"][0]["people"]
    if "more_people" not in gate:
        return "There are too few errors to estimate how many more people would settle it."
    if gate["more_people"] >= 0.95 * MOST_GROWTH * people:
        return (
            f"A figure is so near its limit that even {MOST_GROWTH} times as many people might not settle it."
        )
    unit = "people" if report["intervals"]["allow_for_shared_people"] else "pairs of each kind"
    return f"If the rates stay as measured, roughly {gate['more_people']:,} more {unit} would settle it."


def verdict(report: Report) -> list[str]:
    """The outcome, and the figure that decides it."""
    gate = report["gate"]
    if gate["outcome"] == "met":
        return ["The stated limits are met, with room for the noise in the measurement."]
    checks = [each for each in gate["checks"] if each["outcome"] == gate["outcome"]]
    checks.sort(key=lambda each: -each["value"] / each["limit"])
    example = [f"{'For one, ' * (len(checks) > 1)}{_of_check(each)}." for each in checks[:1]]
    example = [each[0].upper() + each[1:] for each in example]
    if gate["outcome"] == "not_met":
        return ["The stated limits are not met, and noise does not explain it.", *example]
    reasons = [*example, more_people(report)] if checks else []
    return [
        "There is too little data to tell whether the stated limits are met.",
        *reasons,
        *gate["obstacles"][:1],
    ]


def _of_failure(failure: GateFailure, max_ratio: float) -> str:
    attribute = failure["attribute"]
    classes = "groups" if attribute == "group" else f"{attribute} classes"
    return (
        f"at threshold {failure['printed_threshold']}, {attribute} {failure['group']}'s "
        f"{MEASURES[failure['measure']]} of {percent(failure['rate'])} is {plain(failure['ratio'])} times "
        f"the {percent(failure['overall'])} within all {classes} together, and the limit is {max_ratio:g}"
    )


def of_status(gate: Gate) -> list[str]:
    """Why the command passes or fails."""
    cautions = [f"Caution: {caution}" for caution in gate["cautions"][:_MOST]]
    if gate["strict"]:
        return [f"Gate {'passed' if gate['passed'] else 'not passed'}, on the strict reading.", *cautions]
    if gate["passed"] and "max_ratio" in gate:
        return [
            f"Gate passed: by {listing(gate['attributes'])}, no measured error rate exceeds "
            f"{gate['max_ratio']:g} times the rate within all the groups together.",
            *cautions,
        ]
    if gate["passed"]:
        return ["Gate passed: no measured rate exceeds its limit.", *cautions]
    reasons = [
        _of_check(each) for each in gate["checks"] if "group" not in each and each["value"] > each["limit"]
    ]
    reasons += [_of_failure(each, gate["max_ratio"]) for each in gate["failures"]]
    lines = [f"Gate failed: {reason}." for reason in reasons[:_MOST]]
    lines += [f"report.json lists {len(reasons) - _MOST} more failures."] * (len(reasons) > _MOST)
    return lines + [f"Gate not passed: {obstacle}" for obstacle in gate["obstacles"]]
