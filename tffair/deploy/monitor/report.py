"""From a log to what `monitor` reports."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from tffair.audit.statistics.intervals import wilson
from tffair.deploy.monitor import alarms
from tffair.deploy.monitor.accounts import Accounts
from tffair.deploy.monitor.alarms import ALARMS, Finding
from tffair.deploy.monitor.drift import drifts_in
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.looks import FalseMatchCounter, Look, Slice, slices_of
from tffair.deploy.monitor.periods import since_flag
from tffair.deploy.monitor.refusals import WHOLE_LOG, Tally
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.deploy.monitor.unidentified import LIKELY_PERSON, Identified, identify
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of

_FEWEST_ACCOUNTS = 2


class Promise(NamedTuple):
    """At the `threshold`, which is a score, no group's FMR exceeds `fmr`."""

    fmr: float
    threshold: float
    confidence: float


class SlicePeriod(TypedDict):
    """A slice in a period. Empty text restricts nothing."""

    period: str
    group: str
    column: str
    value: str


class SliceRates(SlicePeriod, total=False):
    """Each rate has its 95% interval. The FMR needs two accounts, and `retry_rate` needs times of day."""

    attempts: int
    refusal_rate: float
    refusal_rate_low: float
    refusal_rate_high: float
    retry_rate: float
    retry_rate_low: float
    retry_rate_high: float
    accounts: int
    pairs: int
    false_matches: int
    fmr: float
    fmr_low: float
    fmr_high: float
    finding: str


class Alarm(SlicePeriod):
    """A slice's latest finding, over the periods from `start` to `period`. Its first was in `first_seen`."""

    kind: str
    start: str
    first_seen: str
    fmr: float
    interval: list[float]


class ReportedDrift(SlicePeriod):
    """A change in the faces that raises no alarm. `monitoring.drift` says what its `size` is."""

    kind: str
    size: float
    interval: list[float]


class Disparity(SlicePeriod):
    """A group or a column's value whose `measure`, such as refusal_rate, is significantly above the rest."""

    measure: str


class Unidentified(TypedDict):
    """The attempts without an account. Those of the `placeholders` are among them.

    Attributes:
        compared: Those that have a usable face, or a sample of them.
        of_accounts: Those of the `compared` that look like an account, and are counted as its own.
        people: The likely people behind the rest.
        most_of_one: The most that look like one person, with an account or without.
    """

    attempts: int
    placeholders: list[str]
    compared: int
    of_accounts: int
    people: int
    most_of_one: int


class Monitoring(TypedDict):
    """The groups are clusters if the log names none. `rises` are no alarms.

    Attributes:
        newest_period: The last that is not thin.
        measured_period: The last that is not thin in usable faces, and so has the newest FMRs.
        refit_flags: After an alarm or a drift, the further flags with which debias fits a run to the log.
        whole_log: The refusals and retries of all periods together.
    """

    model: str
    promised_fmr: float
    threshold: float
    proposed_threshold: float | None
    risk: float
    retry_seconds: float
    unit: str
    periods: list[str]
    newest_period: str
    measured_period: str
    attempts: int
    accounts: int
    without_account: Unidentified
    wrong_times: int
    has_groups: bool
    alarms: list[Alarm]
    rises: list[Alarm]
    drifts: list[ReportedDrift]
    refit_flags: list[str] | None
    rates: list[SliceRates]
    whole_log: list[SliceRates]
    disparities: list[Disparity]
    refusals: dict[str, int]
    duplicates: list[dict[str, Any]]
    notes: list[str]
    note_codes: list[str]


def monitor_log(
    log: Log, model: FaceModel, promise: Promise, settings: MonitorSettings, finds_placeholders: bool
) -> Monitoring:
    """With `finds_placeholders`, an account that does not look like one person counts as no account."""
    _require_enough(int(log.usable.sum()))
    identified = identify(log, model, promise.threshold, settings.retry_seconds, finds_placeholders)
    log = log.with_identities(identified.identities)
    table = log.table
    usable_accounts = len(set(table["identity"][log.usable]) - {""})
    _require_enough(usable_accounts)
    accounts = Accounts.of(log, model)
    duplicates = accounts.duplicates()
    account_of = accounts.names.get_indexer(table["identity"])

    def by_attempt(of_accounts: np.ndarray, otherwise: str | int) -> np.ndarray:
        return np.append(of_accounts, otherwise)[account_of]

    has_groups = bool((table["group"] != "").any())
    if not has_groups:
        table = table.assign(group=by_attempt(accounts.clusters(), ""))
    people = np.where(log.usable, by_attempt(accounts.people(duplicates), -1), -1)

    measurable = log.periods.full(people).tolist()
    counter = FalseMatchCounter(log, people, model.metric, promise.threshold, promise.fmr, measurable[0])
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

    drifts = drifts_in(log, model, people, slices, measurable[-1])
    alarm_list = _summarised(alarming, names, measurable[-1])
    drift_list = [
        ReportedDrift(
            **_place(each.slice, names[measurable[-1]]),
            kind=each.kind,
            size=each.size,
            interval=each.interval,
        )
        for each in drifts
    ]
    refit_flags = None
    if model.fitted is not None and (alarm_list or drift_list):
        refit_flags = _refit_flags(alarm_list, drift_list, log, has_groups)
        if promise.fmr != model.thresholds[0].get("target_fmr"):
            refit_flags.append(f"--fmr={promise.fmr:g}")

    tallies = _tallies(log, slices, settings.retry_seconds)
    newest = names[max(log.periods.full(log.people())[-1], measurable[-1])]
    are_accounts = ~duplicates[["account_a", "account_b"]].map(_is_likely_person).any(axis=1)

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
        newest_period=newest,
        measured_period=names[measurable[-1]],
        attempts=len(table),
        accounts=int(table["identity"][~identified.without_account].nunique()),
        without_account=_unidentified(identified),
        wrong_times=log.wrong_times,
        has_groups=has_groups,
        alarms=alarm_list,
        drifts=drift_list,
        refit_flags=refit_flags,
        rises=_summarised(
            [each for each in findings if each.look.slice not in alarmed], names, measurable[-1]
        ),
        rates=_rates(names, tallies, looks, findings),
        whole_log=[_attempts_at(where, WHOLE_LOG, tallies) for where in slices],
        disparities=_disparities(tallies, newest),
        refusals=table["reason"][~log.usable].value_counts().to_dict(),
        duplicates=duplicates[are_accounts].to_dict("records"),
        notes=notes,
        note_codes=[code_of(note) for note in notes],
    )


def _refit_flags(
    found: Sequence[Alarm], drifts: Sequence[ReportedDrift], log: Log, has_groups: bool
) -> list[str]:
    """From the first sign on. If the worst is in a column, such as camera, its values are held as groups."""
    names = log.periods.names
    start = min([each["first_seen"] for each in found] or [drifts[0]["period"]], key=names.index)
    flags = [f"--since={since_flag(start, log.periods.unit)}"]
    column = found[0]["column"] if found else ""
    return [*flags, f"--group_by={'group,' if has_groups else ''}{column}"] if column else flags


def _require_enough(count: int) -> None:
    if count < _FEWEST_ACCOUNTS:
        raise InputError("The log needs usable faces of two accounts or more, since it compares accounts.")


def _is_likely_person(identity: str) -> bool:
    return identity.startswith(LIKELY_PERSON)


def _unidentified(identified: Identified) -> Unidentified:
    given = identified.identities[identified.without_account]
    sizes = given[given != ""].value_counts()
    of_people = [size for identity, size in sizes.items() if _is_likely_person(identity)]
    return Unidentified(
        attempts=len(given),
        placeholders=identified.placeholders,
        compared=int(sizes.sum()),
        of_accounts=int(sizes.sum() - sum(of_people)),
        people=len(of_people),
        most_of_one=int(max(sizes, default=0)),
    )


def slice_of(place: SlicePeriod) -> Slice:
    return Slice(place["group"], place["column"], place["value"])


def _place(where: Slice, period: str) -> SlicePeriod:
    return SlicePeriod(period=period, group=where.group, column=where.column, value=where.value)


def _summarised(findings: Sequence[Finding], names: Sequence[str], newest: int) -> list[Alarm]:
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
        for kind, look in alarms.latest_of_each(findings, newest)
    ]


def _tallies(log: Log, slices: Mapping[Slice, np.ndarray], retry_seconds: float) -> dict[str, Tally]:
    """By the name of the rate."""
    events = {"refusal_rate": ~log.usable, "retry_rate": log.are_retries(retry_seconds)}
    people = log.people()
    return {
        measure: Tally.of(marks, people, log.periods, slices)
        for measure, marks in events.items()
        if marks is not None
    }


def _disparities(tallies: Mapping[str, Tally], newest: str) -> list[Disparity]:
    return [
        Disparity(**_place(where, period), measure=measure)
        for measure, tally in tallies.items()
        for period in (newest, WHOLE_LOG)
        for where in tally.significantly_higher(period)
    ]


def _attempts_at(where: Slice, period: str, tallies: Mapping[str, Tally]) -> SliceRates:
    rates: dict[str, Any] = dict(_place(where, period))
    for measure, tally in tallies.items():
        count = tally.counts[where][period]
        rates["attempts"] = count.pairs
        rates[measure] = count.rate
        rates[f"{measure}_low"], rates[f"{measure}_high"] = wilson(count)
    return cast(SliceRates, rates)


def _rates(
    names: Sequence[str], tallies: Mapping[str, Tally], looks: Sequence[Look], findings: Sequence[Finding]
) -> list[SliceRates]:
    counts = {(look.slice, look.period): look.false_matches for look in looks if look.span == 1}
    by_gravity = sorted(findings, key=lambda each: alarms.BY_GRAVITY.index(each.kind))
    kinds = {(each.look.slice, each.look.period): each.kind for each in by_gravity}
    found = []
    for where, attempted in tallies["refusal_rate"].counts.items():
        for period, name in enumerate(names):
            if name not in attempted:
                continue
            rates = _attempts_at(where, name, tallies)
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


def rates_in(report: Monitoring, period: str) -> list[SliceRates]:
    """All accounts come first."""
    return [each for each in (*report["rates"], *report["whole_log"]) if each["period"] == period]


def still_standing(report: Monitoring, findings: Sequence[Alarm]) -> list[Alarm]:
    """Those of the period with the newest FMRs, or of a thin one after it."""
    periods = report["periods"]
    current = periods[periods.index(report["measured_period"]) :]
    return [each for each in findings if each["period"] in current]


def is_disparity(report: Monitoring, rates: SliceRates, measure: str) -> bool:
    return Disparity(**_place(slice_of(rates), rates["period"]), measure=measure) in report["disparities"]
