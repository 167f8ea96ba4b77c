"""Fits the page that is signed into 300 words. Findings stay, while names, rows and explanations give way."""

from typing import NamedTuple

import jinja2
from markupsafe import Markup

from tffair.audit.sections import Report
from tffair.reporting import cautions, findings, first_chart, labels, limits, rejections, security, standing
from tffair.reporting.wording import Wording

MOST_WORDS = 300


class _Room(NamedTuple):
    """Widths are in letters."""

    rows: int
    names: int
    name_width: int
    use_width: int
    is_terse: bool


_ROOMS = (
    _Room(rows=8, names=4, name_width=40, use_width=300, is_terse=False),
    _Room(rows=8, names=2, name_width=40, use_width=200, is_terse=False),
    _Room(rows=6, names=2, name_width=36, use_width=120, is_terse=False),
    _Room(rows=6, names=2, name_width=28, use_width=120, is_terse=True),
    _Room(rows=4, names=1, name_width=28, use_width=80, is_terse=True),
    _Room(rows=2, names=1, name_width=20, use_width=40, is_terse=True),
    _Room(rows=2, names=1, name_width=10, use_width=16, is_terse=True),
)


def render(template: jinja2.Template, report: Report) -> Markup:
    for room in _ROOMS:
        page = _filled(template, report, room)
        if count_words(page) <= MOST_WORDS:
            break
    return page


def count_words(page: Markup) -> int:
    return len(Markup(str(page).replace("<", " <")).striptags().split())


def _filled(template: jinja2.Template, report: Report, room: _Room) -> Markup:
    wording = Wording(room.names, room.is_terse, labels.short(_names_in(report), room.name_width))
    doubts = cautions.doubts(report)
    intended_use = report.get("about", {}).get("intended_use", "")
    page = template.render(
        report=report,
        wording=wording,
        system=labels.cut(findings.system(report), room.name_width),
        source=labels.cut(report["data"]["source"], room.name_width),
        size=_size(report),
        intended_use=labels.cut(intended_use, room.use_width),
        is_objected_to=bool(cautions.objections(report)),
        objections=cautions.plain_objections(report, wording),
        of_limits=limits.plainly(report, wording),
        doubts=doubts[: room.names + 1],
        answer=security.answer(report),
        reasons=list(security.reasons(report, wording)),
        rejections=rejections.sentences(report, wording),
        chart=first_chart.chart_of(report, room.rows),
        untested=list(cautions.untested(report, wording)),
    )
    return Markup(page)


def _size(report: Report) -> str:
    """Faces without an identity were joined into people by a guess."""
    data = report["data"]
    if "likely_people" in cautions.codes_of(report):
        return f"{data['images']:,} photographs"
    return f"{data['people']:,} people" if "people" in data else f"{data['pairs']:,} pairs"


def _names_in(report: Report) -> set[str]:
    """Every name of the user's that a sentence may hold."""
    names = {each.name for each in standing.classes_of(report)}
    for failures in (report.get("enrolment"), report.get("refusals")):
        if failures:
            names.update(f"group {name}" for name in failures["groups"])
    return names
