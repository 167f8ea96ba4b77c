"""The newest period's figures in Prometheus's text format. They name no account."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tffair.monitoring.alarms import ALARMS, RISING
from tffair.monitoring.report import Monitoring
from tffair.monitoring.wording import newest_rates

_LABELS = ("group", "column", "value")
_OF_SLICES = {
    "attempts": "Attempts in the newest period.",
    "fmr": "The false match rate across accounts in the newest period.",
    "fmr_low": "The lower end of its 95% interval.",
    "fmr_high": "The upper end of its 95% interval.",
    "refusal_rate": "The share of attempts whose face could not be used. It is not an FNMR.",
    "retry_rate": "The share of attempts that soon follow another of the account. It is not an FNMR.",
    "alarm": "1 if the promise is broken in the newest period.",
    "rising": "1 if strangers' scores have risen, but the FMR still measures within the promise.",
}


def metrics_text(report: Monitoring) -> str:
    registry = CollectorRegistry()
    overall = {
        "promise_broken": ("1 if any period of the log has an alarm.", bool(report["alarms"])),
        "promised_fmr": ("The FMR that no group should exceed.", report["promised_fmr"]),
        "threshold": ("The threshold in service.", report["threshold"]),
        "proposed_threshold": ("One that would restore the promise.", report["proposed_threshold"]),
        "duplicate_couples": ("Couples of accounts that look like one person.", len(report["duplicates"])),
    }
    for name, (meaning, value) in overall.items():
        if value is not None:
            Gauge(f"tffair_{name}", meaning, registry=registry).set(value)

    for name, meaning in _OF_SLICES.items():
        gauge = Gauge(f"tffair_{name}", meaning, _LABELS, registry=registry)
        for rates in newest_rates(report):
            values: dict = {
                **rates,
                "alarm": rates["finding"] in ALARMS,
                "rising": rates["finding"] == RISING,
            }
            if name in values:
                gauge.labels(*(values[label] for label in _LABELS)).set(values[name])
    return generate_latest(registry).decode()
