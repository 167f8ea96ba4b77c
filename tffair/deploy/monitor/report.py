"""From a log to what `monitor` reports."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tffair.debiasing.likely_people import is_likely_person
from tffair.deploy.monitor import alarms
from tffair.deploy.monitor.accounts import Accounts
from tffair.deploy.monitor.alarms import ALARMS, Finding
from tffair.deploy.monitor.attempt_rates import AttemptRates, with_interval
from tffair.deploy.monitor.drift import drifts_in
from tffair.deploy.monitor.false_matches import FalseMatchCounter, Window, slices_of
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.report_schema import WHOLE_LOG, Alarm, Drift, Monitoring, SliceRates, slice_of
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.deploy.monitor.times import since_flag
from tffair.deploy.monitor.unidentified import identify
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of


class FmrTarget(NamedTuple):
    """At the `threshold`, which is a score, no group's FMR should exceed `fmr`."""

    fmr: float
    threshold: float
    confidence: float


def monitor_log(
    log: Log, model: FaceModel, target: FmrTarget, settings: MonitorSettings, finds_placeholders: bool
) -> Monitoring:
    """With `finds_placeholders`, an account that does not look like one person counts as no account."""
    _require_two(int(log.usable.sum()))
    logged_accounts = set(log.table["identity"]) - {""}
    identities, unidentified = identify(
        log, model, target.threshold, settings.retry_seconds, finds_placeholders
    )
    log = log.with_identities(identities)
    table = log.table
    usable_accounts = len(set(identities[log.usable]) - {""})
    _require_two(usable_accounts)
    accounts = Accounts.of(log, model)
    duplicates = accounts.duplicates()
    account_of = accounts.names.get_indexer(identities)  # It is -1 for an attempt that is not among theirs.
    people = np.where(log.usable & (account_of >= 0), accounts.people(duplicates)[account_of], -1)
    has_groups = bool((table["group"] != "").any())
    if not has_groups:
        table = table.assign(group=np.where(account_of >= 0, accounts.clusters()[account_of], ""))
    slices = slices_of(table, log.columns)

    names = log.periods.names
    full = log.periods.full(people).tolist()
    measured = full[-1]
    newest = names[max(log.periods.full(log.people())[-1], measured)]
    counter = FalseMatchCounter(log, people, model.metric, target.threshold, target.fmr, full[0])
    windows = [window for where, rows in slices.items() for window in counter.windows(where, rows)]
    if not windows:
        raise InputError(
            "No period of the log has attempts by two different people. Choose a longer --period."
        )
    findings = alarms.findings_in(windows, len(names), target.fmr, settings.risk)
    alarming = [each for each in findings if each.kind in ALARMS]
    alarmed = {each.window.slice for each in alarming}
    rising = [each for each in findings if each.window.slice not in alarmed]
    proposed = None
    if alarming:
        score = alarms.restoring_threshold(counter, slices, alarming, target.confidence)
        proposed = model.metric.shown(score)

    latest_alarms = alarms.latest_of_each(alarming, names, measured)
    drifts = drifts_in(log, model, people, slices, measured)
    refit_flags = None
    if model.fitted is not None and (latest_alarms or drifts):
        refit_flags = _refit_flags(latest_alarms, drifts, log, has_groups)
        if target.fmr != model.thresholds[0].get("target_fmr"):
            refit_flags.append(f"--fmr={target.fmr:g}")

    attempt_rates = AttemptRates(log, slices, settings.retry_seconds)
    rates = _all_rates(attempt_rates, names, windows, findings)
    are_likely_people = duplicates[["account_a", "account_b"]].map(is_likely_person)
    notes = list(log.notes)
    if usable_accounts > len(accounts.names):
        text = f"The FMRs and the duplicates are those of {len(accounts.names):,} accounts, chosen at random."
        notes.append(Note("sampled_accounts", text))
    return Monitoring(
        model=model.name,
        promised_fmr=target.fmr,
        threshold=model.metric.shown(target.threshold),
        proposed_threshold=proposed,
        risk=settings.risk,
        retry_seconds=settings.retry_seconds,
        unit=log.periods.unit,
        periods=names,
        newest_period=newest,
        measured_period=names[measured],
        attempts=len(table),
        accounts=len(logged_accounts) - len(unidentified["placeholders"]),
        without_account=unidentified,
        wrong_times=log.wrong_times,
        has_groups=has_groups,
        alarms=latest_alarms,
        drifts=drifts,
        refit_flags=refit_flags,
        rises=alarms.latest_of_each(rising, names, measured),
        rates=[each for each in rates if each["period"] != WHOLE_LOG],
        whole_log=[each for each in rates if each["period"] == WHOLE_LOG],
        disparities=list(attempt_rates.disparities(newest)),
        refusals=table["reason"][~log.usable].value_counts().to_dict(),
        duplicates=duplicates[~are_likely_people.any(axis=1)].to_dict("records"),
        notes=notes,
        note_codes=[code_of(note) for note in notes],
    )


def _require_two(accounts: int) -> None:
    if accounts < 2:
        raise InputError("The log needs usable faces of two accounts or more, since it compares accounts.")


def _refit_flags(found: Sequence[Alarm], drifts: Sequence[Drift], log: Log, has_groups: bool) -> list[str]:
    """From the first sign on. If the worst alarm is in a column, such as camera, its values become groups."""
    first_signs = [each["first_seen"] for each in found] or [drifts[0]["period"]]
    start = min(first_signs, key=log.periods.names.index)
    flags = [f"--since={since_flag(start, log.periods.unit)}"]
    if found and (column := found[0]["column"]):
        flags.append(f"--group_by=group,{column}" if has_groups else f"--group_by={column}")
    return flags


def _all_rates(
    attempt_rates: AttemptRates, names: Sequence[str], windows: Sequence[Window], findings: Sequence[Finding]
) -> list[SliceRates]:
    """It adds each single period's FMR and its most severe finding."""
    rows = attempt_rates.rows()
    for where, first, last, count, _ in windows:
        if first == last:
            sizes = {"accounts": count.people, "pairs": count.pairs, "false_matches": count.errors}
            rows[where, names[last]] |= sizes | with_interval("fmr", count)
    for (_, period), row in rows.items():
        if period != WHOLE_LOG:
            row["finding"] = ""
    for kind, window in sorted(findings, key=lambda each: alarms.BY_SEVERITY.index(each.kind)):
        rows[window.slice, names[window.last]]["finding"] = kind
    return list(rows.values())


def judge_log(
    log: Log, model: FaceModel, target: FmrTarget, settings: MonitorSettings, knows_placeholders: bool
) -> Monitoring:
    """It asks before it raises an alarm that rests on the guess that an account is a placeholder.

    One person whose photographs differ much looks like several impostors who match each other. With
    `knows_placeholders`, the user has named them all. An alarm that needs no guess is raised at once.
    """
    report = monitor_log(log, model, target, settings, finds_placeholders=not knows_placeholders)
    guessed = report["without_account"]["placeholders"]
    if not (guessed and report["alarms"]):
        return report
    as_logged = monitor_log(log, model, target, settings, finds_placeholders=False)
    if set(map(slice_of, report["alarms"])) <= set(map(slice_of, as_logged["alarms"])):
        return as_logged
    question = Note(
        "possible_placeholders",
        f"The attempts of {', '.join(map(repr, guessed))} look like several people's. If they are, their FMR "
        "is above the target. Look at those faces. Name each account that stands for unknown people, as in "
        f"--missing={guessed[0]}. If each is one person, add --missing= with nothing after it.",
    )
    if not as_logged["alarms"]:
        raise InputError(question)
    as_logged["notes"].append(question)
    as_logged["note_codes"].append(code_of(question))
    return as_logged
