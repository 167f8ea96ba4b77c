"""Fits the page that is signed into 300 words. Findings stay, while names, rows and explanations give way."""

from typing import NamedTuple

import jinja2
from markupsafe import Markup

from tffair.audit.pages import answers, cautions, findings, labels, limits, standing
from tffair.audit.pages.standing import GROUP, Subgroup
from tffair.audit.pages.wording import Wording
from tffair.data.report_schema import FMR, FNMR, ErrorKind, Report

_MOST_WORDS = 290  # A printer adds the page's number, and may break a long name in two.
_MOST_LETTERS = 1800  # So many fit a sheet of A4 or Letter, even if the names are in the widest letters.
_CHART_MARGIN = 1.05  # A panel ends a little past its longest interval.


class _PageBudget(NamedTuple):
    """Widths are in letters. `cautions` is the length of each list of them."""

    rows: int
    names: int
    name_width: int
    use_width: int
    cautions: int = 99
    is_terse: bool = False


# Tried in turn, until the page fits.
_BUDGETS = (
    _PageBudget(rows=8, names=4, name_width=40, use_width=240),
    _PageBudget(rows=8, names=2, name_width=32, use_width=160),
    _PageBudget(rows=6, names=2, name_width=32, use_width=120),
    _PageBudget(rows=6, names=2, name_width=28, use_width=120, is_terse=True),
    _PageBudget(rows=4, names=1, name_width=28, use_width=80, cautions=4, is_terse=True),
    _PageBudget(rows=2, names=1, name_width=20, use_width=40, cautions=3, is_terse=True),
    _PageBudget(rows=2, names=1, name_width=10, use_width=10, cautions=2, is_terse=True),
)


def render(template: jinja2.Template, report: Report) -> tuple[Markup, bool]:
    """The page, and whether it is terse. The next page must then have what it left out."""
    for budget in _BUDGETS:
        html = _filled(template, report, budget)
        with_cells_apart = Markup(str(html).replace("<", " <"))
        text = with_cells_apart.striptags()
        if len(text.split()) <= _MOST_WORDS and len(text) <= _MOST_LETTERS:
            break
    return html, budget.is_terse


def _filled(template: jinja2.Template, report: Report, budget: _PageBudget) -> Markup:
    subgroups = standing.subgroups_of(report)
    names = {each.name for each in subgroups}
    for failures in (report.get("enrolment", {}), report.get("refusals", {})):
        names.update(f"group {name}" for name in failures.get("groups", ()))
    wording = Wording(budget.names, budget.is_terse, labels.short(names, budget.name_width))
    target = standing.target_of(report)
    rows = _chart_rows(subgroups, target, budget.rows)
    page = template.render(
        report=report,
        wording=wording,
        system=labels.cut(findings.system(report), budget.name_width),
        source=labels.cut(report["data"]["source"], budget.name_width),
        size=_size(report),
        intended_use=labels.cut(report.get("about", {}).get("intended_use", ""), budget.use_width),
        objections=cautions.plain_objections(report)[: budget.cautions],
        of_limits=list(limits.outcome(report, wording)) if "gate" in report else [],
        doubts=cautions.doubts(report)[: budget.cautions],
        reasons=answers.security(report, wording),
        rejections=answers.rejections(report, wording),
        untested=list(cautions.untested(report, wording))[: budget.cautions],
        target=target,
        rows=rows,
        all_rows=len(subgroups),
        edges={"fmr": _right_edge(rows, FMR, target or 0), "fnmr": min(_right_edge(rows, FNMR, 0), 1)},
    )
    return Markup(page)


def _size(report: Report) -> str:
    """Faces without an identity were joined into people by a guess, so those are not counted."""
    data = report["data"]
    if "likely_people" in findings.note_codes(report):
        return f"{data['images']:,} photographs"
    return f"{data['people']:,} people" if "people" in data else f"{data['pairs']:,} pairs"


def _chart_rows(subgroups: list[Subgroup], target: float | None, count: int) -> list[Subgroup]:
    """The least secure and the most rejected, and then the groups, in their own order."""

    def urgency(each: Subgroup) -> tuple[bool, bool, float]:
        is_above = target is not None and standing.standing_of(each.rates, target) == "above"
        return not is_above, each.kind != GROUP, -each.rates.get("fmr", 0)

    by_urgency = sorted(subgroups, key=urgency)
    ranked = standing.by_rejections(subgroups)
    most_rejected = (standing.rejected_more(subgroups) or ranked)[:1]
    groups = [each for each in subgroups if each.kind == GROUP]
    all_groups = groups if len(groups) <= count else []
    wanted = [by_urgency[0], *most_rejected, *all_groups, *ranked[-1:], *by_urgency]
    names = list(dict.fromkeys(each.name for each in wanted))[:count]
    return [each for each in subgroups if each.name in names]


def _right_edge(rows: list[Subgroup], kind: ErrorKind, least: float) -> float:
    """The rate at which a panel ends. No interval is cut short, even if that flattens the bars."""
    upper_ends = [each.rates[kind.interval][1] for each in rows if kind.rate in each.rates]
    return _CHART_MARGIN * max([least, *upper_ends]) or 1
