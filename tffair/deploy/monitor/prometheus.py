"""The newest period's figures in Prometheus's text format. They name no account."""

from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tffair.deploy.monitor.drift import OWN_SCORES_FELL, UNFAMILIAR
from tffair.deploy.monitor.report_schema import (
    WHOLE_LOG,
    Monitoring,
    Slice,
    SlicePeriod,
    is_disparity,
    rates_in,
    slice_of,
    still_current,
)

_LOW = "The lower end of its 95% interval."
_HIGH = "The upper end of its 95% interval."
_OF_FALSE_MATCHES = {
    "fmr": "The false match rate across accounts in the newest period that can be measured.",
    "fmr_low": _LOW,
    "fmr_high": _HIGH,
}
_DISPARITY = "1 if the {} rate is significantly above the other groups' or values' in {}."
_OF_FINDINGS = {
    "alarm": "1 if the FMR is above the target in the newest period.",
    "rising": "1 if impostor scores have risen, but the measured FMR is within the target.",
    UNFAMILIAR: "1 if many of the newest faces are unlike those that the run was fitted on.",
    OWN_SCORES_FELL: "1 if the newest attempts' genuine scores have fallen.",
}
_OF_ATTEMPTS = {
    "attempts": "Attempts in {}.",
    "refusal_rate": "The share of attempts in {} whose face could not be used. It is not an FNMR.",
    "refusal_rate_low": _LOW,
    "refusal_rate_high": _HIGH,
    "retry_rate": "The share of attempts in {} that soon follow another of the account. It is not an FNMR.",
    "retry_rate_low": _LOW,
    "retry_rate_high": _HIGH,
}


def metrics_text(report: Monitoring) -> str:
    registry = CollectorRegistry()
    overall = {
        "promise_broken": ("1 if any period of the log has an alarm.", bool(report["alarms"])),
        "promised_fmr": ("The FMR that no group should exceed.", report["promised_fmr"]),
        "threshold": ("The threshold in service.", report["threshold"]),
        "proposed_threshold": ("A threshold that would meet the target again.", report["proposed_threshold"]),
        "duplicate_couples": ("Pairs of accounts that look like one person.", len(report["duplicates"])),
        "attempts_without_account": (
            "Such attempts in the whole log.",
            report["without_account"]["attempts"],
        ),
        "wrong_times": ("Attempts left out because their times cannot be right.", report["wrong_times"]),
    }
    for name, (meaning, value) in overall.items():
        if value is not None:
            Gauge(f"tffair_{name}", meaning, registry=registry).set(value)

    def add(name: str, meaning: str, values: dict[Slice, Any]) -> None:
        gauge = Gauge(f"tffair_{name}", meaning, Slice._fields, registry=registry)
        for where, value in values.items():
            gauge.labels(*where).set(value)

    def add_rate(name: str, meaning: str, period: str, prefix: str = "") -> None:
        rows: list[Any] = rates_in(report, period)
        add(prefix + name, meaning, {slice_of(each): each[name] for each in rows if name in each})

    def add_flag(
        name: str, meaning: str, among: Iterable[SlicePeriod], raised: Iterable[SlicePeriod]
    ) -> None:
        add(name, meaning, dict.fromkeys(map(slice_of, among), 0) | dict.fromkeys(map(slice_of, raised), 1))

    for name, meaning in _OF_FALSE_MATCHES.items():
        add_rate(name, meaning, report["measured_period"])
    spans = [("", report["newest_period"], "the newest period"), ("whole_log_", WHOLE_LOG, "the whole log")]
    for prefix, period, when in spans:
        for name, meaning in _OF_ATTEMPTS.items():
            add_rate(name, meaning.format(when), period, prefix)
        for event in ("refusal", "retry"):
            rows = [each for each in rates_in(report, period) if f"{event}_rate" in each]
            higher = [each for each in rows if is_disparity(report, each, f"{event}_rate")]
            add_flag(f"{prefix}{event}_disparity", _DISPARITY.format(event, when), rows, higher)

    raised: dict[str, Iterable[SlicePeriod]] = {
        "alarm": still_current(report, report["alarms"]),
        "rising": still_current(report, report["rises"]),
    }
    for name, meaning in _OF_FINDINGS.items():
        drifts = [each for each in report["drifts"] if each["kind"] == name]
        add_flag(name, meaning, report["whole_log"], raised.get(name, drifts))
    return generate_latest(registry).decode()
