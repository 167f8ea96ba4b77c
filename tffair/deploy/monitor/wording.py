"""A monitor's findings in sentences, for the terminal and the page."""

import shlex
from typing import Any

from tffair.audit.pages.findings import percent, plain, span
from tffair.console import counted
from tffair.deploy.monitor.alarms import EXCEEDS, ROSE
from tffair.deploy.monitor.drift import UNFAMILIAR
from tffair.deploy.monitor.refusals import WHOLE_LOG
from tffair.deploy.monitor.report import (
    Alarm,
    Monitoring,
    SliceRates,
    is_disparity,
    rates_in,
    slice_of,
    still_standing,
)
from tffair.matching.remedies.profile import UNUSUAL_SHARE

NO_FNMR = (
    "Refusals and retries are not an FNMR. A log cannot show that rate, since a rejected attempt may be a "
    "real impostor's."
)
_MOST_NAMED = 5
MOST_RETRIES = 10  # Doors commonly lock after three to ten.
_EVENTS = {"refusal_rate": "Refusals", "retry_rate": "Retries"}


def headline(report: Monitoring) -> str:
    promise = f"the promised {percent(report['promised_fmr'])}"
    alarms = report["alarms"]
    newest = report["measured_period"]
    if not alarms and report["rises"]:
        return f"No alarm. Impostors' scores have risen, but the FMR still measures within {promise}."
    if not alarms and report["drifts"]:
        return f"No alarm. The faces have changed, but the log does not show an FMR above {promise}."
    if not alarms:
        return f"No alarm. The log does not show an FMR above {promise}."
    current = still_standing(report, alarms)
    if not current:
        return f"Alarm. The FMR has been above {promise}, though there is no alarm for {newest}."
    if any(alarm["kind"] == EXCEEDS for alarm in current):
        return f"Alarm. The FMR is above {promise}."
    return f"Alarm. Impostors' scores have risen, and the FMR now measures above {promise}."


def _of_finding(alarm: Alarm) -> str:
    when = alarm["period"] if alarm["start"] == alarm["period"] else f"{alarm['start']} to {alarm['period']}"
    rate = f"{percent(alarm['fmr'])} in {when} (95% interval {span(alarm['interval'])})"
    what = {
        EXCEEDS: f"The FMR is {rate}, which is significantly above the promise.",
        ROSE: f"Impostors' scores have risen significantly, and the FMR measures {rate}.",
    }.get(alarm["kind"], f"Impostors' scores have risen significantly. The FMR still measures {rate}.")
    return f"For {slice_of(alarm).describe()}: {what} It was first seen in {alarm['first_seen']}."


def findings(report: Monitoring, most: int = _MOST_NAMED) -> list[str]:
    everything = [*report["alarms"], *report["rises"]]
    sentences = list(map(_of_finding, everything[:most]))
    if len(everything) > most:
        sentences.append(f"The tables have {len(everything) - most} more.")
    if report["proposed_threshold"] is not None:
        sentences.append(
            f"A threshold of {report['proposed_threshold']:.8g}, in place of {report['threshold']:.8g}, "
            "would restore the promise on these faces. It rejects more genuine users, so look for the "
            "cause too."
        )
    else:
        sentences += _reach(report)
    return [*sentences, *_of_drifts(report), *_of_refitting(report)]


def _of_drifts(report: Monitoring) -> list[str]:
    """Of each kind, the largest and how many more there are."""
    sentences = []
    for kind in dict.fromkeys(each["kind"] for each in report["drifts"]):
        own = [each for each in report["drifts"] if each["kind"] == kind]
        worst = max(own, key=lambda each: each["size"])
        what = (
            f"the attempts' scores against their own accounts have fallen by {plain(worst['size'])} standard "
            f"deviations (95% interval {span(worst['interval'], plain)}). So genuine users are probably "
            "rejected more often."
        )
        if kind == UNFAMILIAR:
            what = (
                f"{percent(worst['size'])} of the faces (95% interval {span(worst['interval'])}) are "
                f"unlike those that the run was fitted on, where {UNUSUAL_SHARE:.0%} is usual. The promise "
                "may not hold for them."
            )
        more = f" The same holds in {counted(len(own) - 1, 'more place')}." if len(own) > 1 else ""
        sentences.append(f"For {slice_of(worst).describe()} in {worst['period']}, {what}{more}")
    return sentences


def _of_refitting(report: Monitoring) -> list[str]:
    if report["refit_flags"] is None:
        return []
    return [
        "To fit the run to these faces, run tffair debias with the same --model, --embeddings and --data, "
        f"a new --out, and: {shlex.join(report['refit_flags'])}"
    ]


def _reach(report: Monitoring) -> list[str]:
    """No alarm is no proof, so it says how high an FMR could still be."""
    period = report["measured_period"]
    newest = [each for each in rates_in(report, period) if "fmr" in each and not each["column"]]
    if not newest:
        return [f"In {period}, there are too few accounts to measure an FMR."]
    worst = max(newest, key=lambda each: each["fmr_high"])
    return [
        f"In {worst['period']}, the FMR for {slice_of(worst).describe()} is the least certain to be low: it "
        f"measures {percent(worst['fmr'])}, and could be up to {percent(worst['fmr_high'])}."
    ]


def scope(report: Monitoring) -> str:
    periods = report["periods"]
    length = counted(len(periods), report["unit"])
    return (
        f"{report['attempts']:,} attempts by {report['accounts']:,} accounts in {length}, "
        f"from {periods[0]} to {periods[-1]}, at threshold {report['threshold']:.8g}."
    )


def of_duplicates(report: Monitoring) -> list[str]:
    aside = sum(each["set_aside"] for each in report["duplicates"])
    kept = len(report["duplicates"]) - aside
    sentences = []
    if aside:
        sentences.append(f"Couples of accounts that look like one person, and are set aside: {aside:,}.")
    if kept:
        sentences.append(
            f"Couples that lie in larger clusters of alike accounts, and are still counted: {kept:,}. "
            "A faulty camera can cause those."
        )
    return sentences


def of_thin_periods(report: Monitoring) -> list[str]:
    periods = report["periods"]
    measured = report["measured_period"]
    later = periods[periods.index(measured) + 1 :]
    if not later:
        return []
    return [
        f"From {later[0]} on, too few people have a usable face, so the newest FMRs are those of {measured}. "
        "The later attempts can still raise an alarm."
    ]


def of_unidentified(report: Monitoring) -> list[str]:
    about = report["without_account"]
    sentences = []
    if about["placeholders"]:
        names = ", ".join(map(repr, about["placeholders"][:_MOST_NAMED]))
        sentences.append(
            f"Accounts whose own attempts do not look like one person, and so count as no account: "
            f"{len(about['placeholders']):,} ({names})."
        )
    if about["attempts"]:
        sentences.append(
            f"Attempts without an account: {about['attempts']:,}. Of the {about['compared']:,} that were "
            f"compared, {about['of_accounts']:,} look like an account's own, and the rest like "
            f"{counted(about['people'], 'impostor')}."
        )
    if about["most_of_one"] > MOST_RETRIES:
        sentences.append(
            f"{about['most_of_one']:,} of them look like one person, and count as one. Check that they are, "
            "since a camera that makes all faces alike would look the same."
        )
    return sentences


def when(period: str) -> str:
    return period or "the whole log"


def with_interval(rates: Any, measure: str) -> str:
    return f"{percent(rates[measure])} ({span([rates[f'{measure}_low'], rates[f'{measure}_high']])})"


def of_disparities(report: Monitoring) -> str:
    sentences = []
    for measure, events in _EVENTS.items():
        places = dict.fromkeys(
            slice_of(each).describe() for each in report["disparities"] if each["measure"] == measure
        )
        if places:
            sentences.append(f"{events} are significantly more common for {', and for '.join(places)}.")
    return " ".join(sentences)


def of_refusals(report: Monitoring) -> list[str]:
    """The overall rates, and then each division that has any. The whole log's is added where it says more."""
    newest = report["newest_period"]
    everyone = rates_in(report, newest)[0]
    retries = ""
    if "retry_rate" in everyone:
        retries = f", and {percent(everyone['retry_rate'])} were retries"
    sentences = [f"In {newest}, {percent(everyone['refusal_rate'])} of attempts were refused{retries}."]
    columns = dict.fromkeys(each["column"] for each in report["whole_log"])
    for measure in (each for each in _EVENTS if each in everyone):
        for column in columns:
            recent = _of_division(report, newest, column, measure)
            sentences += recent
            differs = any(
                is_disparity(report, each, measure) for each in _division(report, WHOLE_LOG, column)
            )
            if len(report["periods"]) > 1 and (differs or not recent):
                sentences += _of_division(report, WHOLE_LOG, column, measure)
    return sentences


def _division(report: Monitoring, period: str, column: str) -> list[SliceRates]:
    """The rates of each of a `column`'s values, or without one of each group."""
    rates = rates_in(report, period)
    return [each for each in rates if each["column"] == column and bool(each["group"]) != bool(column)]


def _of_division(report: Monitoring, period: str, column: str, measure: str) -> list[str]:
    division: list[Any] = _division(report, period, column)
    if len(division) < 2 or not any(each[measure] for each in division):
        return []
    division.sort(key=lambda each: (not is_disparity(report, each, measure), -each[measure]))
    names = [each["value"] or each["group"] for each in division]
    listed = [f"{name} {with_interval(each, measure)}" for name, each in zip(names, division, strict=True)]
    if len(listed) > _MOST_NAMED:
        highest = max(each[measure] for each in division[_MOST_NAMED:])
        listed[_MOST_NAMED:] = [f"and {len(listed) - _MOST_NAMED:,} more with at most {percent(highest)}"]
    higher = [name for name, each in zip(names, division, strict=True) if is_disparity(report, each, measure)]
    verdict = (
        f"Significantly above the others: {', '.join(higher)}." if higher else "No difference is significant."
    )
    kind = column or ("group" if report["has_groups"] else "cluster")
    return [
        f"{_EVENTS[measure]} by {kind} in {when(period)}, with 95% intervals: {', '.join(listed)}. {verdict}"
    ]


def summary(report: Monitoring) -> list[str]:
    return [
        headline(report),
        scope(report),
        *findings(report),
        *of_thin_periods(report),
        *of_unidentified(report),
        *of_duplicates(report),
        *of_refusals(report),
        NO_FNMR,
    ]
