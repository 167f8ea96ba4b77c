"""The newest period's figures in Prometheus's text format. They name no account."""

from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tffair.deploy.monitor.drift import OWN_SCORES_FELL, UNFAMILIAR
from tffair.deploy.monitor.looks import Slice
from tffair.deploy.monitor.refusals import WHOLE_LOG
from tffair.deploy.monitor.report import Monitoring, is_disparity, rates_in, slice_of, still_standing

_LOW = "The lower end of its 95% interval."
_HIGH = "The upper end of its 95% interval."
_OF_FALSE_MATCHES = {
    "fmr": "The false match rate across accounts in the newest period that can be measured.",
    "fmr_low": _LOW,
    "fmr_high": _HIGH,
}
_OF_DRIFTS = {
    UNFAMILIAR: "1 if many of the newest faces are unlike those that the run was fitted on.",
    OWN_SCORES_FELL: "1 if the newest attempts' scores against their own accounts have fallen.",
}
_OF_ATTEMPTS = {
    "attempts": "Attempts in {}.",
    "refusal_rate": "The share of attempts in {} whose face could not be used. It is not an FNMR.",
    "refusal_rate_low": _LOW,
    "refusal_rate_high": _HIGH,
    "refusal_disparity": "1 if that share is significantly above the other groups' or values' in {}.",
    "retry_rate": "The share of attempts in {} that soon follow another of the account. It is not an FNMR.",
    "retry_rate_low": _LOW,
    "retry_rate_high": _HIGH,
    "retry_disparity": "1 if that share is significantly above the other groups' or values' in {}.",
}


def metrics_text(report: Monitoring) -> str:
    registry = CollectorRegistry()
    overall = {
        "promise_broken": ("1 if any period of the log has an alarm.", bool(report["alarms"])),
        "promised_fmr": ("The FMR that no group should exceed.", report["promised_fmr"]),
        "threshold": ("The threshold in service.", report["threshold"]),
        "proposed_threshold": ("One that would restore the promise.", report["proposed_threshold"]),
        "duplicate_couples": ("Couples of accounts that look like one person.", len(report["duplicates"])),
        "attempts_without_account": ("In the whole log.", report["without_account"]["attempts"]),
        "wrong_times": ("Attempts that are left out for their wrong clocks.", report["wrong_times"]),
    }
    for name, (meaning, value) in overall.items():
        if value is not None:
            Gauge(f"tffair_{name}", meaning, registry=registry).set(value)

    def add(name: str, meaning: str, values: dict[Slice, Any]) -> None:
        gauge = Gauge(f"tffair_{name}", meaning, Slice._fields, registry=registry)
        for where, value in values.items():
            gauge.labels(*where).set(value)

    measured = _figures(report, report["measured_period"])
    for name, meaning in _OF_FALSE_MATCHES.items():
        add(name, meaning, _each(measured, name))

    newest = _figures(report, report["newest_period"])
    whole_log = _figures(report, WHOLE_LOG)
    for name, meaning in _OF_ATTEMPTS.items():
        add(name, meaning.format("the newest period"), _each(newest, name))
        add(f"whole_log_{name}", meaning.format("the whole log"), _each(whole_log, name))

    quiet = dict.fromkeys(whole_log, False)
    alarmed = dict.fromkeys(map(slice_of, still_standing(report, report["alarms"])), True)
    rising = dict.fromkeys(map(slice_of, still_standing(report, report["rises"])), True)
    add("alarm", "1 if the promise is broken in the newest period.", quiet | alarmed)
    add(
        "rising",
        "1 if impostors' scores have risen, but the FMR measures within the promise.",
        quiet | rising,
    )
    for kind, meaning in _OF_DRIFTS.items():
        drifted = [slice_of(each) for each in report["drifts"] if each["kind"] == kind]
        add(kind, meaning, quiet | dict.fromkeys(drifted, True))
    return generate_latest(registry).decode()


def _figures(report: Monitoring, period: str) -> dict[Slice, dict[str, Any]]:
    found = {}
    for rates in rates_in(report, period):
        figures: dict[str, Any] = dict(rates)
        for event in ("refusal", "retry"):
            if f"{event}_rate" in rates:
                figures[f"{event}_disparity"] = is_disparity(report, rates, f"{event}_rate")
        found[slice_of(rates)] = figures
    return found


def _each(figures: dict[Slice, dict[str, Any]], name: str) -> dict[Slice, Any]:
    return {where: own[name] for where, own in figures.items() if name in own}
