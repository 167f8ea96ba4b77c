"""A monitor's findings in sentences, for the terminal and the page."""

from tffair.console import counted
from tffair.monitoring.alarms import EXCEEDS, ROSE
from tffair.monitoring.report import Alarm, Monitoring, Rates, slice_of
from tffair.reporting.findings import percent, span

NO_FNMR = (
    "Refusals and retries are not an FNMR. A log cannot show that rate, since a rejected attempt may be a "
    "real impostor's."
)
_MOST_NAMED = 5


def headline(report: Monitoring) -> str:
    promise = f"the promised {percent(report['promised_fmr'])}"
    alarms = report["alarms"]
    newest = report["periods"][-1]
    if not alarms and report["rises"]:
        return f"No alarm. Strangers' scores have risen, but the FMR still measures within {promise}."
    if not alarms:
        return f"No alarm. The log does not show an FMR above {promise}."
    current = [alarm for alarm in alarms if alarm["period"] == newest]
    if not current:
        return f"Alarm. The FMR has been above {promise}, though there is no alarm for {newest}."
    if any(alarm["kind"] == EXCEEDS for alarm in current):
        return f"Alarm. The FMR is above {promise}."
    return f"Alarm. Strangers' scores have risen, and the FMR now measures above {promise}."


def _of_finding(alarm: Alarm) -> str:
    when = alarm["period"] if alarm["start"] == alarm["period"] else f"{alarm['start']} to {alarm['period']}"
    rate = f"{percent(alarm['fmr'])} in {when} (95% interval {span(alarm['interval'])})"
    what = {
        EXCEEDS: f"The FMR is {rate}, which is above the promise beyond the noise.",
        ROSE: f"Strangers' scores have risen beyond the noise, and the FMR measures {rate}.",
    }.get(alarm["kind"], f"Strangers' scores have risen beyond the noise. The FMR still measures {rate}.")
    return f"For {slice_of(alarm).describe()}: {what} It was first seen in {alarm['first_seen']}."


def findings(report: Monitoring, most: int = _MOST_NAMED) -> list[str]:
    everything = [*report["alarms"], *report["rises"]]
    sentences = list(map(_of_finding, everything[:most]))
    if len(everything) > most:
        sentences.append(f"The tables have {len(everything) - most} more.")
    if report["proposed_threshold"] is not None:
        sentences.append(
            f"A threshold of {report['proposed_threshold']:.8g}, in place of {report['threshold']:.8g}, "
            "would restore the promise on these faces. It rejects more rightful people, so look for the "
            "cause too."
        )
    else:
        sentences += _reach(report)
    return sentences


def _reach(report: Monitoring) -> list[str]:
    """No alarm is no proof, so it says how high an FMR could still be."""
    newest = [each for each in newest_rates(report) if "fmr" in each and not each["column"]]
    if not newest:
        return [f"In {report['periods'][-1]}, there are too few accounts to measure an FMR."]
    worst = max(newest, key=lambda each: each["fmr_high"])
    return [
        f"In {worst['period']}, the FMR for {slice_of(worst).describe()} is the least certain to be low: it "
        f"measures {percent(worst['fmr'])}, and could be up to {percent(worst['fmr_high'])}."
    ]


def newest_rates(report: Monitoring) -> list[Rates]:
    return [each for each in report["rates"] if each["period"] == report["periods"][-1]]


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


def of_friction(report: Monitoring) -> str:
    everyone = newest_rates(report)[0]
    retries = ""
    if "retry_rate" in everyone:
        retries = f", and {percent(everyone['retry_rate'])} were retries"
    return f"In {everyone['period']}, {percent(everyone['refusal_rate'])} of attempts were refused{retries}."


def summary(report: Monitoring) -> list[str]:
    return [
        headline(report),
        scope(report),
        *findings(report),
        *of_duplicates(report),
        of_friction(report),
        NO_FNMR,
    ]
