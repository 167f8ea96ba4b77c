"""The first page's chart: each class's two error rates as bars, with their intervals."""

from collections.abc import Sequence
from typing import NamedTuple

from tffair.audit.pages import standing
from tffair.audit.pages.standing import GROUP, Class, Standing
from tffair.data.report_schema import FMR, FNMR, ErrorKind, Report

_MARGIN = 1.05


class Bar(NamedTuple):
    """The last three are places on the panel, from 0 to 1."""

    rate: float
    end: float
    low: float
    high: float


class ChartRow(NamedTuple):
    name: str
    standing: Standing | None
    accepted: Bar | None
    rejected: Bar | None


class Chart(NamedTuple):
    """`target` is a place on the first panel. `classes` counts those that are left out too."""

    rows: list[ChartRow]
    target: float | None
    classes: int


def chart_of(report: Report, most_rows: int) -> Chart:
    classes = standing.classes_of(report)
    target = standing.target_of(report)
    shown = _chosen(classes, target, most_rows)
    fmr_edge = _edge(shown, FMR, target or 0)
    fnmr_edge = min(_edge(shown, FNMR, 0), 1)
    rows = [
        ChartRow(
            each.name,
            None if target is None else standing.standing_of(each.rates, target),
            _bar(each, FMR, fmr_edge),
            _bar(each, FNMR, fnmr_edge),
        )
        for each in shown
    ]
    return Chart(rows, None if target is None else target / fmr_edge, len(classes))


def _chosen(classes: Sequence[Class], target: float | None, count: int) -> list[Class]:
    """The least secure and the most rejected, and then the groups, in their own order."""

    def urgency(each: Class) -> tuple[bool, bool, float]:
        is_above = target is not None and standing.standing_of(each.rates, target) == "above"
        return not is_above, each.kind != GROUP, -each.rates.get("fmr", 0)

    by_urgency = sorted(classes, key=urgency)
    ranked = standing.by_rejections(classes)
    most_rejected = (standing.rejected_more(classes) or ranked)[:1]
    groups = [each for each in classes if each.kind == GROUP]
    all_groups = groups if len(groups) <= count else []
    wanted = [by_urgency[0], *most_rejected, *all_groups, *ranked[-1:], *by_urgency]
    names = list(dict.fromkeys(each.name for each in wanted))[:count]
    return [each for each in classes if each.name in names]


def _edge(classes: Sequence[Class], kind: ErrorKind, least: float) -> float:
    """The rate at the panel's right edge. No interval is cut short, even if that flattens the bars."""
    rated = [each.rates for each in classes if kind.rate in each.rates]
    longest_line = max([least, *(rates[kind.interval][1] for rates in rated)])
    return _MARGIN * longest_line or 1


def _bar(each: Class, kind: ErrorKind, edge: float) -> Bar | None:
    if kind.rate not in each.rates:
        return None
    rate = each.rates[kind.rate]
    low, high = each.rates[kind.interval]
    return Bar(rate, rate / edge, low / edge, high / edge)
