"""A report for the terminal: the table, the verdict and the next step."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tffair.audit.pages import advice, answers, cautions, findings, limits, outcome
from tffair.audit.pages.wording import IN_FULL, percent
from tffair.data.report_schema import Report

# The verdict says as much as these notes, or they do not bear on safety. Every other note is printed.
_ONLY_ON_THE_PAGE = {"few_errors", "folds_redealt", "no_fmr_matrix", "no_pair_accuracy", "undefined_ratio"}


def summarise(report: Report) -> list[str]:
    columns = {}
    if (pairs := report.get("pairs")) and pairs.keys() & {"accuracy", "groups"}:
        columns[f"{pairs['folds']}-fold accuracy"] = _column(pairs, "accuracy")
        if known := report.get("known_groups"):
            columns["with known groups"] = _column(known["pairs"], "accuracy")
    point = report["operating_points"][0]
    columns.update(FMR=_column(point, "fmr"), FNMR=_column(point, "fnmr"))
    names = ["all pairs", *(f"group {name}" for name in point.get("groups", ()))]
    return list(_lines(report, pd.DataFrame(columns, index=names)))


def summarise_debiasing(report: Report) -> list[str]:
    points = {"before": report["before"]["operating_points"][0], "after": report["operating_points"][0]}
    columns = {
        f"{rate.upper()} {when}": _column(point, rate)
        for rate in ("fmr", "fnmr")
        for when, point in points.items()
        if rate in point
    }
    return list(_lines(report, pd.DataFrame(columns)))


def _lines(report: Report, table: pd.DataFrame) -> Iterator[str]:
    yield from findings.do_not_deploy(cautions.objections(report))
    yield f"Results on {findings.subject(report)}"
    yield from _rows(table)
    yield f"FMR and FNMR at {findings.origin(report['operating_points'][0])}. {findings.scoring(report)}"
    if findings.were_searches_asked_for(report):
        point = report["open_set"][0]
        searches = pd.DataFrame({rate.upper(): _column(point, rate) for rate in ("fpir", "fnir")})
        yield findings.of_gallery(report)
        yield from _rows(searches.rename(index={"all pairs": "all searches"}))
        yield f"FPIR and FNIR at {findings.origin(point)}."
    yield from _of_comparisons(report)
    if "tuning" in report:
        initial = report["before"]["model"]["name"]
        yield f"Against the initial encoder, {initial}: {next(outcome.of_tuning(report))}"
    if "debias" in report:
        changed = [*outcome.of_refitting(report), *outcome.of_encoder(report)]
        if not report["debias"]["parts"]:
            changed += outcome.of_choice(report)
        if changed:
            yield " ".join(changed)

    answer, _ = answers.is_secure(report)
    reasons = [*cautions.doubts(report), *answers.security(report, IN_FULL)]
    yield f"Does every group meet the false match target? {answer} {' '.join(reasons)}"
    yield f"Who is rejected more? {' '.join(answers.rejections(report, IN_FULL))}"
    yield from _notes(report)
    if "gate" in report:
        yield " ".join([*limits.outcome(report, IN_FULL), *limits.reasons(report)])
    yield f"Next: {next(advice.next_steps(report))}"


def _of_comparisons(report: Report) -> Iterator[str]:
    for other in report.get("comparisons", ()):
        found = []
        if (theirs := findings.scoring(other["report"])) != findings.scoring(report):
            found.append(theirs)
        found += findings.of_comparison(other)
        if findings.were_searches_asked_for(report):
            found += findings.changes(other["open_set"][0])
        found += [note for note in _notes(other["report"]) if note not in _notes(report)]
        yield f"{other['name']} against {report['model']['name']}:"
        yield from (f"  {sentence}" for sentence in found)


def _notes(report: Report) -> list[str]:
    notes = zip(findings.coded_notes(report), findings.note_codes(report), strict=True)
    return [f"Note: {note}" for note, code in notes if code not in _ONLY_ON_THE_PAGE]


def _column(section: Mapping[str, Any], key: str) -> pd.Series:
    groups = {f"group {name}": group.get(key) for name, group in section.get("groups", {}).items()}
    return pd.Series({"all pairs": section.get(key), **groups}, dtype=float)


def _rows(table: pd.DataFrame) -> list[str]:
    return table.to_string(na_rep="-", float_format=percent).splitlines()
