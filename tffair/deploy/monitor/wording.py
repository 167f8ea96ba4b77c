"""A monitor's findings in sentences, for the terminal and the page."""

import shlex
from typing import Any

from tffair.audit.pages.wording import percent, plain, span
from tffair.console import counted
from tffair.deploy.monitor.alarms import EXCEEDS, RISING, ROSE
from tffair.deploy.monitor.drift import UNFAMILIAR
from tffair.deploy.monitor.report_schema import (
    WHOLE_LOG,
    Alarm,
    Monitoring,
    is_disparity,
    rates_in,
    slice_of,
    still_current,
)
from tffair.matching.remedies.profile import UNUSUAL_SHARE

NO_FNMR = (
    "Refusals and retries are not an FNMR. A log cannot show that rate, since a rejected attempt may be a "
    "real impostor's."
)
_MOST_NAMED = 5  # A choice, to keep the summary short.
MOST_RETRIES = 10  # Doors commonly lock after three to ten.
_EVENTS = {"refusal_rate": "Refusals", "retry_rate": "Retries"}


def headline(report: Monitoring) -> str:
    target = f"the target of {percent(report['promised_fmr'])}"
    current = still_current(report, report["alarms"])
    if any(alarm["kind"] == EXCEEDS for alarm in current):
        return f"Alarm. The FMR is above {target}."
    if current:
        return f"Alarm. Impostor scores have risen, and the measured FMR is now above {target}."
    if report["alarms"]:
        return f"Alarm. The FMR was above {target} earlier, but {report['measured_period']} has no alarm."
    if report["rises"]:
        return f"No alarm. Impostor scores have risen, but the measured FMR is still within {target}."
    if report["drifts"]:
        return f"No alarm. The faces have changed, but the log does not show an FMR above {target}."
    return f"No alarm. The log does not show an FMR above {target}."


def _of_finding(alarm: Alarm) -> str:
    when = alarm["period"] if alarm["start"] == alarm["period"] else f"{alarm['start']} to {alarm['period']}"
    verdict = {
        EXCEEDS: "That is significantly above the target.",
        ROSE: "That is above the target, and impostor scores have risen significantly.",
        RISING: "That is within the target, but impostor scores have risen significantly.",
    }
    return (
        f"For {slice_of(alarm).describe()}, the FMR is {percent(alarm['fmr'])} in {when} (95% interval "
        f"{span(alarm['interval'])}). {verdict[alarm['kind']]} This first showed in {alarm['first_seen']}."
    )


def findings(report: Monitoring, most: int = _MOST_NAMED) -> list[str]:
    everything = [*report["alarms"], *report["rises"]]
    sentences = list(map(_of_finding, everything[:most]))
    if len(everything) > most:
        sentences.append(f"The report's tables have {counted(len(everything) - most, 'more finding')}.")
    if report["proposed_threshold"] is None:
        sentences.append(_upper_bound(report))
    else:
        sentences.append(
            f"A threshold of {report['proposed_threshold']:.8g}, in place of {report['threshold']:.8g}, "
            "would meet the target on these faces. It rejects more genuine users, so look for the cause too."
        )
    kinds = dict.fromkeys(each["kind"] for each in report["drifts"])
    sentences += [_of_drifts(report, kind) for kind in kinds]
    if report["refit_flags"] is not None:
        sentences.append(
            "To fit the run to these faces, run tffair debias with the same --model, --embeddings and "
            f"--data, a new --out, and: {shlex.join(report['refit_flags'])}"
        )
    return sentences


def _of_drifts(report: Monitoring, kind: str) -> str:
    """The largest of this kind, and how many more there are."""
    own = [each for each in report["drifts"] if each["kind"] == kind]
    worst = max(own, key=lambda each: each["size"])
    if kind == UNFAMILIAR:
        what = (
            f"{percent(worst['size'])} of the faces (95% interval {span(worst['interval'])}) are unlike "
            f"those that the run was fitted on. Usually {UNUSUAL_SHARE:.0%} are. The threshold may not meet "
            "the target for such faces."
        )
    else:
        what = (
            f"genuine scores have fallen by {plain(worst['size'])} standard deviations (95% interval "
            f"{span(worst['interval'], plain)}). So genuine users are probably rejected more often."
        )
    more = f" It also shows in {counted(len(own) - 1, 'other subset')} of the log." if len(own) > 1 else ""
    return f"For {slice_of(worst).describe()} in {worst['period']}, {what}{more}"


def _upper_bound(report: Monitoring) -> str:
    """The lack of an alarm does not show that the target is met, so it says how high an FMR could be."""
    period = report["measured_period"]
    newest = [each for each in rates_in(report, period) if "fmr" in each and not each["column"]]
    if not newest:
        return f"In {period}, there are too few accounts to measure an FMR."
    worst = max(newest, key=lambda each: each["fmr_high"])
    return (
        f"In {period}, the FMR for {slice_of(worst).describe()} is {percent(worst['fmr'])}, and its 95% "
        f"interval reaches {percent(worst['fmr_high'])}. No group's interval reaches higher."
    )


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
        sentences.append(
            f"Pairs of accounts that look like one person, and are left out of the FMR: {aside:,}."
        )
    if kept:
        sentences.append(
            f"Pairs of accounts in a larger cluster of similar accounts, which still count in the FMR: "
            f"{kept:,}. A faulty camera can cause such a cluster."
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
            f"Accounts whose attempts look like several people's, and are treated as having no account: "
            f"{len(about['placeholders']):,} ({names})."
        )
    if about["attempts"]:
        sentences.append(
            f"Attempts without an account: {about['attempts']:,}. Of the {about['compared']:,} that were "
            f"compared, {about['of_accounts']:,} match an account. The rest seem to come from "
            f"{counted(about['people'], 'impostor')}."
        )
    if about["most_of_one"] > MOST_RETRIES:
        sentences.append(
            f"{about['most_of_one']:,} of them look like one person, and count as one. Check those "
            "faces, since a faulty camera can also make different people look alike."
        )
    return sentences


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
    """The overall rates, and then those by group and by column. It adds the whole log's if they say more."""
    newest = report["newest_period"]
    everyone = rates_in(report, newest)[0]
    retries = f", and {percent(everyone['retry_rate'])} were retries" if "retry_rate" in everyone else ""
    sentences = [f"In {newest}, {percent(everyone['refusal_rate'])} of attempts were refused{retries}."]
    columns = dict.fromkeys(each["column"] for each in report["whole_log"])
    for measure in (each for each in _EVENTS if each in everyone):
        for column in columns:
            recent, _ = _by_level(report, newest, column, measure)
            overall, has_disparity = _by_level(report, WHOLE_LOG, column, measure)
            sentences += recent
            if len(report["periods"]) > 1 and (has_disparity or not recent):
                sentences += overall
    return sentences


def _by_level(report: Monitoring, period: str, column: str, measure: str) -> tuple[list[str], bool]:
    """A sentence on the `column`'s values, or without one on the groups, and whether any is higher."""
    levels: list[Any] = [each for each in rates_in(report, period) if slice_of(each).is_level_of(column)]
    if len(levels) < 2 or not any(each[measure] for each in levels):
        return [], False
    levels.sort(key=lambda each: (not is_disparity(report, each, measure), -each[measure]))
    listed = []
    for each in levels[:_MOST_NAMED]:
        interval = span([each[f"{measure}_low"], each[f"{measure}_high"]])
        listed.append(f"{each['value'] or each['group']} {percent(each[measure])} ({interval})")
    if rest := [each[measure] for each in levels[_MOST_NAMED:]]:
        listed.append(f"and {len(rest):,} more with at most {percent(max(rest))}")
    higher = ", ".join(
        each["value"] or each["group"] for each in levels if is_disparity(report, each, measure)
    )
    verdict = f"Significantly above the others: {higher}." if higher else "No difference is significant."
    kind = column or ("group" if report["has_groups"] else "cluster")
    heading = f"{_EVENTS[measure]} by {kind} in {period or 'the whole log'}, with 95% intervals"
    return [f"{heading}: {', '.join(listed)}. {verdict}"], bool(higher)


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
