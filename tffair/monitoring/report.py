"""From a log to what `monitor` reports."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tffair.audit.statistics.intervals import wilson
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.monitoring import alarms
from tffair.monitoring.accounts import Accounts
from tffair.monitoring.alarms import ALARMS, Finding
from tffair.monitoring.log import Log
from tffair.monitoring.looks import Counter, Look, Slice, slices_of
from tffair.monitoring.settings import MonitorSettings
from tffair.notes import Note, code_of

_FEWEST_ACCOUNTS = 2


class Promise(NamedTuple):
    """At the `threshold`, which is a score, no group's FMR exceeds `fmr`."""

    fmr: float
    threshold: float
    confidence: float


class Place(TypedDict):
    """A slice in a period. Empty text restricts nothing."""

    period: str
    group: str
    column: str
    value: str


class Rates(Place, total=False):
    """The FMR, with its 95% interval, needs two accounts. `retry_rate` needs times of day."""

    attempts: int
    refusal_rate: float
    retry_rate: float
    accounts: int
    pairs: int
    false_matches: int
    fmr: float
    fmr_low: float
    fmr_high: float
    finding: str


class Alarm(Place):
    """A slice's latest finding, over the periods from `start` to `period`. Its first was in `first_seen`."""

    kind: str
    start: str
    first_seen: str
    fmr: float
    interval: list[float]


class Monitoring(TypedDict):
    """The groups are neighbourhoods if the log names none. `rises` are no alarms."""

    model: str
    promised_fmr: float
    threshold: float
    proposed_threshold: float | None
    risk: float
    retry_seconds: float
    unit: str
    periods: list[str]
    attempts: int
    accounts: int
    has_groups: bool
    alarms: list[Alarm]
    rises: list[Alarm]
    rates: list[Rates]
    refusals: dict[str, int]
    duplicates: list[dict[str, Any]]
    notes: list[str]
    note_codes: list[str]


def monitor_log(log: Log, model: FaceModel, promise: Promise, settings: MonitorSettings) -> Monitoring:
    table = log.table
    usable_accounts = table["identity"][log.usable].nunique()
    if usable_accounts < _FEWEST_ACCOUNTS:
        raise InputError("The log needs usable faces of two accounts or more, since it compares accounts.")
    accounts = Accounts.of(log, model)
    duplicates = accounts.duplicates()
    account_of = accounts.names.get_indexer(table["identity"])

    def by_attempt(of_accounts: np.ndarray, otherwise: str | int) -> np.ndarray:
        return np.append(of_accounts, otherwise)[account_of]

    has_groups = bool((table["group"] != "").any())
    if not has_groups:
        table = table.assign(group=by_attempt(accounts.neighbourhoods(), ""))
    people = np.where(log.usable, by_attempt(accounts.people(duplicates), -1), -1)

    counter = Counter(log, people, model.metric, promise.threshold, promise.fmr)
    slices = slices_of(table, log.columns)
    looks = [look for where, rows in slices.items() for look in counter.looks(where, rows)]
    if not looks:
        raise InputError(
            "No stretch of the log's periods has two different people. Choose a longer --period."
        )
    names = log.periods.names
    findings = alarms.findings_in(looks, len(names), promise.fmr, settings.risk)
    alarming = [each for each in findings if each.kind in ALARMS]
    alarmed = {each.look.slice for each in alarming}
    proposed = None
    if alarming:
        proposed = model.metric.shown(
            alarms.restoring_threshold(counter, slices, alarming, promise.confidence)
        )

    notes = list(log.notes)
    if usable_accounts > len(accounts.names):
        text = f"The FMRs and the duplicates are those of {len(accounts.names):,} accounts, chosen at random."
        notes.append(Note("sampled_accounts", text))
    return Monitoring(
        model=model.name,
        promised_fmr=promise.fmr,
        threshold=model.metric.shown(promise.threshold),
        proposed_threshold=proposed,
        risk=settings.risk,
        retry_seconds=settings.retry_seconds,
        unit=log.periods.unit,
        periods=names,
        attempts=len(table),
        accounts=int(table["identity"].nunique()),
        has_groups=has_groups,
        alarms=_summarised(alarming, names),
        rises=_summarised([each for each in findings if each.look.slice not in alarmed], names),
        rates=_rates(log, slices, looks, findings, settings.retry_seconds),
        refusals=table["reason"][~log.usable].value_counts().to_dict(),
        duplicates=duplicates.to_dict("records"),
        notes=notes,
        note_codes=[code_of(note) for note in notes],
    )


def slice_of(place: Place) -> Slice:
    return Slice(place["group"], place["column"], place["value"])


def _place(where: Slice, period: str) -> Place:
    return Place(period=period, group=where.group, column=where.column, value=where.value)


def _summarised(findings: Sequence[Finding], names: Sequence[str]) -> list[Alarm]:
    def first_period(look: Look) -> int:
        return min(each.look.period for each in findings if each.look.slice == look.slice)

    return [
        Alarm(
            **_place(look.slice, names[look.period]),
            kind=kind,
            start=names[look.period + 1 - look.span],
            first_seen=names[first_period(look)],
            fmr=look.false_matches.rate,
            interval=wilson(look.false_matches),
        )
        for kind, look in alarms.latest_of_each(findings)
    ]


def _rates(
    log: Log,
    slices: dict[Slice, np.ndarray],
    looks: Sequence[Look],
    findings: Sequence[Finding],
    retry_seconds: float,
) -> list[Rates]:
    counts = {(look.slice, look.period): look.false_matches for look in looks if look.span == 1}
    by_gravity = sorted(
        findings, key=lambda each: [alarms.RISING, alarms.ROSE, alarms.EXCEEDS].index(each.kind)
    )
    kinds = {(each.look.slice, each.look.period): each.kind for each in by_gravity}
    usable = log.usable
    retries = log.are_retries(retry_seconds)
    found = []
    for where, rows in slices.items():
        periods = log.periods.codes[rows]
        for period in np.unique(periods).tolist():
            own = rows[periods == period]
            rates = Rates(**_place(where, log.periods.names[period]))
            rates["attempts"] = len(own)
            rates["refusal_rate"] = float(np.mean(~usable[own]))
            if retries is not None:
                rates["retry_rate"] = float(retries[own].mean())
            count = counts.get((where, period))
            if count is not None:
                rates["accounts"] = count.people
                rates["pairs"] = count.pairs
                rates["false_matches"] = count.errors
                rates["fmr"] = count.rate
                rates["fmr_low"], rates["fmr_high"] = wilson(count)
            rates["finding"] = kinds.get((where, period), "")
            found.append(rates)
    return found
