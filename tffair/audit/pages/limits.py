"""What the gate found, in words."""

from tffair.audit.pages.findings import percent, plain, span
from tffair.audit.pages.standing import name_of
from tffair.audit.pages.wording import Wording, capitalised, joined
from tffair.audit.report.gate import MOST_GROWTH, NO_FACE, excess, is_past_limit
from tffair.data.report_schema import GateCheck, GateResult, Report
from tffair.notes import listing

OUTCOMES = {"met": "met", "not_met": "not met", "too_little_data": "too little data to tell"}
_MOST = 8
_PLAIN = {
    "fmr": "false matches",
    "fnmr": "false non-matches",
    "fpir": "false finds in searches",
    "fnir": "misses in searches",
    NO_FACE: "failures to find a face",
}
HARMS = {
    "fmr": "impostors accepted",
    "fnmr": "genuine users rejected",
    "fpir": "false finds in searches",
    "fnir": "misses in searches",
    NO_FACE: "unusable photographs",
}
_LEADS = {
    "met": "The stated limits are met.",
    "not_met": "A stated limit is not met.",
    "too_little_data": "There is too little data to tell whether the stated limits are met.",
}


def name(check: GateCheck) -> str:
    """What the check's figure is."""
    if "group" not in check:
        return f"the overall rate of {_PLAIN[check['measure']]}"
    return f"the rate of {_PLAIN[check['measure']]} for {check['attribute']} {check['group']}"


def shown(check: GateCheck, value: float | None) -> str:
    if value is None:
        return plain(value)
    return f"{plain(value)}×" if check.get("is_ratio") else percent(value)  # noqa: RUF001


def _of_check(check: GateCheck) -> str:
    if not check.get("is_ratio"):
        figure = f"{shown(check, check['value'])} (plausibly {span(check['interval'])})"
        return f"{name(check)} is {figure}, and the limit is {percent(check['limit'])}"
    figure = "above zero where the others' is zero"
    if check["value"] is not None:
        figure = f"{plain(check['value'])} times the others'"
    doubt = span(check["interval"], plain)
    limit = f"the limit on that ratio is {check['limit']:g}"
    return f"{name(check)} is {figure} (plausibly {doubt} times), and {limit}"


def more_people(report: Report) -> str:
    gate = report["gate"]
    people = report["operating_points"][0]["people"]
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
        return [_LEADS["met"]]
    checks = [each for each in gate["checks"] if each["outcome"] == gate["outcome"]]
    checks.sort(key=excess, reverse=True)
    example = []
    if checks:
        worst = _of_check(checks[0])
        example = [f"For one, {worst}." if len(checks) > 1 else f"{capitalised(worst)}."]
    if gate["outcome"] == "not_met":
        return [_LEADS["not_met"], *example]
    reasons = [*example, more_people(report)] if checks else []
    return [
        _LEADS["too_little_data"],
        *reasons,
        *gate["obstacles"][:1],
    ]


def plainly(report: Report, wording: Wording) -> list[str]:
    """The outcome and the limits that decide it, without a measured figure."""
    if "gate" not in report:
        return []
    outcome = report["gate"]["outcome"]
    checks = [each for each in report["gate"]["checks"] if each["outcome"] == outcome]
    checks.sort(key=excess, reverse=True)
    deciding = list(dict.fromkeys(_limit_of(each, wording) for each in checks))
    sentences = [_LEADS[outcome]]
    if deciding:
        noun = "limits" if len(deciding) > 1 else "limit"
        sentences.append(f"That concerns the {noun} on {joined(deciding)}.")
    ratios = [each for each in checks if each.get("is_ratio")]
    if ratios and outcome == "not_met":
        sentences.append(_of_broken_ratio(report, ratios, wording))
    if ratios:
        sentences += wording.explanation("That ratio is separate from the target for impostors.")
    return sentences


def _limit_of(check: GateCheck, wording: Wording) -> str:
    bound = "" if wording.is_terse else "at most "
    if check.get("is_ratio"):
        return f"the ratio between groups' errors ({bound}{check['limit']:g} times)"
    return f"{HARMS[check['measure']]} ({bound}{percent(check['limit'])})"


def _of_broken_ratio(report: Report, checks: list[GateCheck], wording: Wording) -> str:
    """Ratios are judged at every threshold, so the first page's own may not show this one."""
    first = report["operating_points"][0]["printed_threshold"]
    here = [each for each in checks if each.get("threshold", first) == first]
    check = (here or checks)[0]
    who = wording.name(name_of(check["attribute"], check["group"]))
    where = "" if here else ", at another threshold"
    return f"The widest gap is in {HARMS[check['measure']]}, for {who}{where}."


def _where(check: GateCheck) -> str:
    return f"at threshold {check['threshold']}, " if "threshold" in check else ""


def of_status(gate: GateResult) -> list[str]:
    """Why the command passes or fails."""
    if gate["passed"]:
        by = f" by {listing(gate['attributes'])}" if gate["attributes"] else ""
        return [f"Gate passed{by}: every figure is within its limit."]
    past = sorted(filter(is_past_limit, gate["checks"]), key=excess, reverse=True)
    lines = [f"Gate failed: {_where(each)}{_of_check(each)}." for each in past[:_MOST]]
    if len(past) > _MOST:
        lines.append(f"report.json lists {len(past) - _MOST} more failures.")
    lines += [f"Gate not passed: {obstacle}" for obstacle in gate["obstacles"]]
    return lines or [
        "Gate not passed: no measured figure is past its limit, but the uncertainty leaves room for one."
    ]
