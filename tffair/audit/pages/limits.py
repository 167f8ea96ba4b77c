"""What the gate found, in words."""

from collections.abc import Iterator

from tffair.audit.pages.standing import name_of
from tffair.audit.pages.wording import Wording, capitalised, joined, percent, plain, span
from tffair.audit.report.gate import MOST_GROWTH, NO_FACE, excess, is_past_limit
from tffair.data.report_schema import GateCheck, GateResult, Report
from tffair.notes import listing

OUTCOMES = {"met": "met", "not_met": "not met", "too_little_data": "too little data to tell"}
LEADS = {
    "met": "The stated limits are met.",
    "not_met": "A stated limit is not met.",
    "too_little_data": "There is too little data to tell whether the stated limits are met.",
}
# For the first page, which has no abbreviation.
ERRORS = {
    "fmr": "impostors accepted",
    "fnmr": "genuine users rejected",
    "fpir": "false positives in searches",
    "fnir": "misses in searches",
    NO_FACE: "unusable photographs",
}
_MOST_LISTED_FAILURES = 8


def name(check: GateCheck) -> str:
    """What the check's figure is."""
    rate = "rate of failures to find a face" if check["measure"] == NO_FACE else check["measure"].upper()
    if "group" not in check:
        return f"the overall {rate}"
    return f"the {rate} for {check['attribute']} {check['group']}"


def shown(check: GateCheck, value: float | None) -> str:
    if value is None:
        return plain(value)
    return f"{plain(value)}×" if check.get("is_ratio") else percent(value)  # noqa: RUF001


def _of_check(check: GateCheck) -> str:
    if not check.get("is_ratio"):
        figure = f"{shown(check, check['value'])} (95% interval {span(check['interval'])})"
        return f"{name(check)} is {figure}, and the limit is {percent(check['limit'])}"
    figure = "above zero where the others' is zero"
    if check["value"] is not None:
        figure = f"{plain(check['value'])} times the others'"
    interval = f"interval {span(check['interval'], plain)} times"
    return f"{name(check)} is {figure} ({interval}), and the limit on that ratio is {check['limit']:g}"


def _deciding_checks(gate: GateResult) -> list[GateCheck]:
    """The farthest past its limit comes first."""
    checks = [each for each in gate["checks"] if each["outcome"] == gate["outcome"]]
    return sorted(checks, key=excess, reverse=True)


def people_needed(more: int, people: int, question: str, unit: str = "people") -> str:
    """In words, that so many `more` than these `people` would settle a `question`."""
    if more >= 0.95 * MOST_GROWTH * people:  # The estimate is at its cap, but for its rounding to two digits.
        return f"Even {MOST_GROWTH} times as many {unit} might not settle {question}."
    return f"If the rates stay as measured, roughly {more:,} more {unit} would settle {question}."


def outcome(report: Report, wording: Wording) -> Iterator[str]:
    """The outcome and the limits that decide it, without a measured figure."""

    def limit_of(check: GateCheck) -> str:
        bound = "" if wording.is_terse else "at most "
        if check.get("is_ratio"):
            return f"the ratio between groups' errors ({bound}{check['limit']:g} times)"
        return f"{ERRORS[check['measure']]} ({bound}{percent(check['limit'])})"

    gate = report["gate"]
    checks = _deciding_checks(gate)
    yield LEADS[gate["outcome"]]
    if deciding := list(dict.fromkeys(map(limit_of, checks))):
        yield f"That concerns the {'limits' if len(deciding) > 1 else 'limit'} on {joined(deciding)}."
    ratios = [each for each in checks if each.get("is_ratio")]
    if ratios and gate["outcome"] == "not_met":
        # Ratios are judged at every threshold, so the first page's own may not show this one.
        first = report["operating_points"][0]["printed_threshold"]
        here = [each for each in ratios if each.get("threshold", first) == first]
        widest = (here or ratios)[0]
        who = wording.name(name_of(widest["attribute"], widest["group"]))
        where = "" if here else ", at another threshold"
        yield f"The widest gap is in {ERRORS[widest['measure']]}, for {who}{where}."
    if ratios:
        yield from wording.explanation("That ratio is separate from the target for impostors.")


def reasons(report: Report) -> Iterator[str]:
    """The figure that decides the outcome, and what would settle an open one."""
    gate = report["gate"]
    checks = _deciding_checks(gate)
    if checks and gate["outcome"] != "met":
        worst = _of_check(checks[0])
        yield f"For example, {worst}." if len(checks) > 1 else f"{capitalised(worst)}."
    if gate["outcome"] != "too_little_data":
        return
    if "more_people" in gate:
        unit = "people" if report["intervals"]["allow_for_shared_people"] else "pairs of each kind"
        yield people_needed(gate["more_people"], report["operating_points"][0]["people"], "it", unit)
    elif checks:
        yield "There are too few errors to estimate how many more people would settle it."
    yield from gate["obstacles"][:1]


def of_status(gate: GateResult) -> Iterator[str]:
    """Why the command passes or fails."""
    past = sorted(filter(is_past_limit, gate["checks"]), key=excess, reverse=True)
    if gate["passed"]:
        by = f" by {listing(gate['attributes'])}" if gate["attributes"] else ""
        yield f"Gate passed{by}: every figure is within its limit."
    elif not past and not gate["obstacles"]:
        yield "Gate not passed: no measured figure is past its limit, but an interval reaches past one."
    for check in past[:_MOST_LISTED_FAILURES]:
        where = f"at threshold {check['threshold']}, " if "threshold" in check else ""
        yield f"Gate failed: {where}{_of_check(check)}."
    if len(past) > _MOST_LISTED_FAILURES:
        yield f"report.json lists {len(past) - _MOST_LISTED_FAILURES} more failures."
    yield from (f"Gate not passed: {obstacle}" for obstacle in gate["obstacles"])
