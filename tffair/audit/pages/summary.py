"""A report for the terminal: the table, the verdict and the next step."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from tffair.audit.pages import advice, cautions, findings, limits, outcome, rejections, security
from tffair.audit.pages.wording import IN_FULL
from tffair.data.report_schema import Report

# The verdict says as much as these notes, or they do not bear on safety. Every other note is printed.
_ONLY_ON_THE_PAGE = {
    "few_errors",
    "folds_redealt",
    "no_fmr_matrix",
    "no_pair_accuracy",
    "undefined_ratio",
}


def summarise(report: Report) -> list[str]:
    columns = {}
    if (pairs := report.get("pairs")) and pairs.keys() & {"accuracy", "groups"}:
        columns[f"{pairs['folds']}-fold accuracy"] = _column(pairs, "accuracy")
        if known := report.get("known_groups"):
            columns["with known groups"] = _column(known["pairs"], "accuracy")
    point = report["operating_points"][0]
    columns.update(FMR=_column(point, "fmr"), FNMR=_column(point, "fnmr"))
    names = ["all pairs", *(f"group {name}" for name in point.get("groups", ()))]
    return _around(report, pd.DataFrame(columns, index=names))


def summarise_debiasing(report: Report) -> list[str]:
    points = {"before": report["before"]["operating_points"][0], "after": report["operating_points"][0]}
    columns = {
        f"{rate.upper()} {when}": _column(point, rate)
        for rate in ("fmr", "fnmr")
        for when, point in points.items()
        if rate in point
    }
    return _around(report, pd.DataFrame(columns))


def _around(report: Report, table: pd.DataFrame) -> list[str]:
    return [
        *findings.do_not_deploy(cautions.objections(report)),
        f"Results on {findings.subject(report)}",
        *_lines_of(table),
        f"FMR and FNMR at {findings.origin(report['operating_points'][0])}. {findings.scoring(report)}",
        *_of_searches(report),
        *_of_comparisons(report),
        *_of_tuning(report),
        *_of_remedy(report),
        *_verdict(report),
        *(f"Note: {note}" for note in _notes(report)),
        *_of_limits(report),
        f"Next: {next(advice.next_steps(report))}",
    ]


def _verdict(report: Report) -> list[str]:
    """In the first page's words."""
    secure = [
        security.answer(report).words,
        *cautions.doubts(report),
        *security.reasons(report, IN_FULL),
    ]
    return [
        f"Is every group as secure as was asked? {' '.join(secure)}",
        f"Who is rejected more? {' '.join(rejections.sentences(report, IN_FULL))}",
    ]


def _of_limits(report: Report) -> list[str]:
    if "gate" not in report:
        return []
    deciding_figure = limits.verdict(report)[1:]
    return [" ".join([*limits.plainly(report, IN_FULL), *deciding_figure])]


def _of_tuning(report: Report) -> list[str]:
    if "tuning" not in report:
        return []
    kept, overall, *_ = outcome.of_tuning(report)
    return [f"Against its start, {report['before']['model']['name']}: {kept} {overall}"]


def _of_remedy(report: Report) -> list[str]:
    """Whether a fine-tuning was kept, and whether the run changes nothing."""
    if "debias" not in report:
        return []
    sentences = outcome.of_effort(report)
    if not report["debias"]["parts"]:
        sentences += outcome.of_choice(report)
    return [" ".join(sentences)] if sentences else []


def _of_comparisons(report: Report) -> list[str]:
    lines = []
    for other in report.get("comparisons", ()):
        found = []
        if (theirs := findings.scoring(other["report"])) != findings.scoring(report):
            found.append(theirs)
        found += findings.of_comparison(other)
        if findings.were_searches_asked_for(report):
            found += findings.changes(other["open_set"][0])
        found += [f"Note: {note}" for note in _notes(other["report"]) if note not in _notes(report)]
        lines.append(f"{other['name']} against {report['model']['name']}:")
        lines += [f"  {sentence}" for sentence in found]
    return lines


def _notes(report: Report) -> list[str]:
    notes = zip(findings.coded_notes(report), findings.note_codes(report), strict=True)
    return [note for note, code in notes if code not in _ONLY_ON_THE_PAGE]


def _of_searches(report: Report) -> list[str]:
    if not findings.were_searches_asked_for(report):
        return []
    point = report["open_set"][0]
    table = pd.DataFrame({rate.upper(): _column(point, rate) for rate in ("fpir", "fnir")})
    return [
        " ".join([findings.of_gallery(report), *findings.of_pair_threshold(report)]),
        *_lines_of(table.rename(index={"all pairs": "all searches"})),
        f"FPIR and FNIR at {findings.origin(point)}.",
    ]


def _column(section: Mapping[str, Any], key: str) -> pd.Series:
    groups = {f"group {name}": group.get(key) for name, group in section.get("groups", {}).items()}
    return pd.Series({"all pairs": section.get(key), **groups}, dtype=float)


def _lines_of(table: pd.DataFrame) -> list[str]:
    return table.to_string(na_rep="-", float_format=findings.percent).splitlines()
