"""Fits the page that is signed into 300 words. Findings stay, while names, rows and explanations give way."""

from typing import NamedTuple

import jinja2
from markupsafe import Markup

from tffair.audit.pages import cautions, findings, first_chart, labels, limits, rejections, security, standing
from tffair.audit.pages.wording import Wording
from tffair.data.report_schema import Report

_MOST_WORDS = 290  # A printer adds the page's number, and may break a long name in two.
_MOST_LETTERS = 1800  # So many fit a sheet of A4 or Letter, even if the names are in the widest letters.


class FirstPage(NamedTuple):
    """If it `is_terse`, the next page must have what it left out."""

    html: Markup
    is_terse: bool


class _Room(NamedTuple):
    """Widths are in letters. `cautions` is the length of each list of them."""

    rows: int
    names: int
    name_width: int
    use_width: int
    cautions: int = 99
    is_terse: bool = False


_ROOMS = (
    _Room(rows=8, names=4, name_width=40, use_width=240),
    _Room(rows=8, names=2, name_width=32, use_width=160),
    _Room(rows=6, names=2, name_width=32, use_width=120),
    _Room(rows=6, names=2, name_width=28, use_width=120, is_terse=True),
    _Room(rows=4, names=1, name_width=28, use_width=80, cautions=4, is_terse=True),
    _Room(rows=2, names=1, name_width=20, use_width=40, cautions=3, is_terse=True),
    _Room(rows=2, names=1, name_width=10, use_width=10, cautions=2, is_terse=True),
)


def render(template: jinja2.Template, report: Report) -> FirstPage:
    for room in _ROOMS:
        html = _filled(template, report, room)
        if _fits(html):
            break
    return FirstPage(html, room.is_terse)


def _fits(html: Markup) -> bool:
    with_cells_apart = Markup(str(html).replace("<", " <"))
    text = with_cells_apart.striptags()
    return len(text.split()) <= _MOST_WORDS and len(text) <= _MOST_LETTERS


def _filled(template: jinja2.Template, report: Report, room: _Room) -> Markup:
    wording = Wording(room.names, room.is_terse, labels.short(_names_in(report), room.name_width))
    intended_use = report.get("about", {}).get("intended_use", "")
    page = template.render(
        report=report,
        wording=wording,
        system=labels.cut(findings.system(report), room.name_width),
        source=labels.cut(report["data"]["source"], room.name_width),
        size=_size(report),
        intended_use=labels.cut(intended_use, room.use_width),
        is_objected_to=bool(cautions.objections(report)),
        objections=cautions.plain_objections(report)[: room.cautions],
        of_limits=limits.plainly(report, wording),
        doubts=cautions.doubts(report)[: room.cautions],
        answer=security.answer(report),
        reasons=list(security.reasons(report, wording)),
        rejections=rejections.sentences(report, wording),
        chart=first_chart.chart_of(report, room.rows),
        untested=list(cautions.untested(report, wording))[: room.cautions],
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
