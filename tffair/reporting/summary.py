"""A report's main figures, for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from tffair.audit.identification import CROSS_AGE_YEARS
from tffair.audit.sections import Report
from tffair.reporting import advice, coverage, findings, limits, outcome, verdicts


def summarise(report: Report) -> list[str]:
    lines = [
        *findings.do_not_deploy(report.get("do_not_deploy", ())),
        f"Results on {findings.subject(report)}",
    ]
    columns = {}
    if (pairs := report.get("pairs")) and pairs.keys() & {"accuracy", "groups"}:
        columns[f"{pairs['folds']}-fold accuracy"] = _column(pairs, "accuracy")
        if known := report.get("known_groups"):
            columns["with known groups"] = _column(known["pairs"], "accuracy")
    point = report["operating_points"][0]
    columns.update(FMR=_column(point, "fmr"), FNMR=_column(point, "fnmr"))
    names = ["all pairs", *(f"group {name}" for name in point.get("groups", ()))]
    lines += (
        pd.DataFrame(columns, index=names).to_string(na_rep="-", float_format=findings.percent).splitlines()
    )
    lines += findings.worst_against_best(point)
    lines.append(f"FMR and FNMR at {findings.origin(point)}. {findings.scoring(report)}")
    lines += filter(None, [findings.two_overall_rates(point)])
    for field in report.get("all_pairs_points", ())[:1]:
        lines.append(
            f"At the papers' threshold, for FMR {field['target_fmr']:g} on {field['threshold_from']}, "
            f"the FNMR would be {findings.percent(field['fnmr'])}."
        )
    if "intervals" in report:
        lines += findings.worst_served(point)
    lines += [
        f"At FMR {each['target_fmr']:g} in each of {each['folds']} folds, the FNMR is "
        f"{findings.percent(each['fnmr'])}, "
        f"with a standard deviation of {findings.percent(each['fnmr_std'])}."
        for each in report.get("folds", ())
    ]
    if found := report.get("identification"):
        across = found.get("cross_age_rank1")
        suffix = "" if across is None else f"; across {CROSS_AGE_YEARS} years or more {across:.1%}"
        lines.append(f"Rank-1 {found['rank1']:.1%}{suffix}")
        if known := report.get("known_groups"):
            lines[-1] += f"; with known groups {known['identification']['rank1']:.1%}"
        if crowd := found.get("among_distractors"):
            lines[-1] += f"; among {crowd['distractors']:,} distractors {crowd['rank1']:.1%}"
    lines += coverage.of_conditions(report)
    lines += _of_searches(report)
    lines += _of_refusals(report)
    if "tuning" in report:
        lines.append(f"Against its start, {report['before']['model']['name']}:")
        lines += [f"  {sentence}" for sentence in outcome.of_tuning(report)]
    for other in report.get("comparisons", ()):
        lines.append(f"{other['name']} against {report['model']['name']}:")
        if (theirs := findings.scoring(other["report"])) != findings.scoring(report):
            lines.append(f"  {theirs}")
        lines += [f"  {sentence}" for sentence in findings.of_comparison(other)]
        if findings.were_searches_asked_for(report):
            lines += [f"  {sentence}" for sentence in findings.changes(other["open_set"][0])]
        lines += [f"  {note}" for note in _notes(other["report"]) if note not in _notes(report)]
    lines += _notes(report)
    return lines + (
        [*limits.of_status(report["gate"]), " ".join(limits.verdict(report))] if "gate" in report else []
    )


def _of_refusals(report: Report) -> list[str]:
    lines = []
    titles = {
        "Failures to find a face:": report.get("enrolment"),
        "Faces that were refused:": report.get("refusals"),
    }
    for title, failures in titles.items():
        if failures:
            lines += [title, *(f"  {line}" for line in findings.of_failures(failures))]
    return lines + findings.with_refusals(report["operating_points"][0])


def _notes(report: Report) -> list[str]:
    """A report of an earlier release has no codes."""
    codes = [f" [{code}]" for code in report.get("note_codes", ())] or [""] * len(report["notes"])
    return [f"Note: {note}{code}" for note, code in zip(report["notes"], codes, strict=True)]


def _of_searches(report: Report) -> list[str]:
    if "searching" not in report:
        return []
    lines = [" ".join([findings.of_gallery(report), *findings.of_pair_threshold(report)])]
    if findings.were_searches_asked_for(report):
        point = report["open_set"][0]
        table = pd.DataFrame({rate.upper(): _column(point, rate) for rate in ("fpir", "fnir")})
        table = table.rename(index={"all pairs": "all searches"})
        lines += table.to_string(na_rep="-", float_format=findings.percent).splitlines()
        lines += [
            f"FPIR and FNIR at {findings.origin(point)}.",
            *findings.worst_served(point) * ("groups" in point),
        ]
    return lines


def _column(section: Mapping[str, Any], key: str) -> pd.Series:
    groups = {f"group {name}": group.get(key) for name, group in section.get("groups", {}).items()}
    return pd.Series({"all pairs": section.get(key), **groups}, dtype=float)


def summarise_debiasing(report: Report) -> list[str]:
    points = {"before": report["before"]["operating_points"][0], "after": report["operating_points"][0]}
    columns = {
        f"{rate.upper()} {when}": _column(point, rate)
        for rate in ("fmr", "fnmr")
        for when, point in points.items()
        if rate in point
    }
    return [
        verdicts.headline(report),
        f"Results on {findings.subject(report)}",
        *pd.DataFrame(columns).to_string(na_rep="-", float_format=findings.percent).splitlines(),
        *([] if report["debias"].get("has_test_people", True) else [coverage.who_was_tested(report)]),
        *outcome.sentences(report),
        f"The remedy is at {findings.origin(points['after'])}. Every person counts equally.",
        *_of_levers(report),
        *advice.next_steps(report),
        *advice.of_suspects(report),
        *_of_searches(report),
        *_of_refusals(report),
        *_notes(report),
    ]


def _of_levers(report: Report) -> list[str]:
    levers = report["debias"]["levers"]
    if len(levers) < 2:
        return []
    rows = {
        advice.lever_name(lever): {name: rates.get("fnmr") for name, rates in lever["groups"].items()}
        for lever in levers
    }
    table = pd.DataFrame.from_dict(rows, orient="index", dtype=float)
    return [
        "FNMR at equal security, with:",
        *table.to_string(na_rep="-", float_format=findings.percent).splitlines(),
    ]
