"""Who appears in a report's charts. A group has a colour, and a system has dashes and a marker."""

import itertools
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from tffair.audit.pages import figures, findings
from tffair.data.report_schema import OperatingPoint, Report

MOST_GROUPS = 10  # Matplotlib has so many colours.
_LONGEST_LABEL = 34
_DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)))
_MARKERS = "os^Dv<>P"


def shown_groups(point: OperatingPoint) -> dict[str, str]:
    """Each drawn group's colour. Of many groups, those with the most errors are drawn."""
    groups = point.get("groups", {})
    worst = sorted(groups, key=lambda name: -groups[name].get("fnmr", 0) - groups[name].get("fmr", 0))
    return {name: f"C{n}" for n, name in enumerate(sorted(worst[:MOST_GROUPS]))}


class Line(NamedTuple):
    """That of a `group`, or of everyone."""

    group: str | None
    label: str
    colour: str

    def part(self, section: Any) -> Any:
        return section if self.group is None else section.get("groups", {}).get(self.group, {})


class LegendEntry(NamedTuple):
    report: Report
    label: str
    dashes: Any
    marker: str


class Legend(NamedTuple):
    lines: list[Line]
    systems: list[LegendEntry]

    @classmethod
    def of(cls, report: Report, shorten: figures.Shorten) -> "Legend":
        colours = shown_groups(report["operating_points"][0])
        lines = [
            Line(name, f"Group {label}", colours[name])
            for name, label in shorten(colours, _LONGEST_LABEL).items()
        ]
        reports = findings.systems(report)
        labels = shorten(reports, _LONGEST_LABEL)
        styles = zip(itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
        systems = [LegendEntry(own, labels[name], *next(styles)) for name, own in reports.items()]
        return cls([*lines, Line(None, "All pairs", "black")], systems)

    def keys_of_systems(self, with_dashes: bool = True) -> dict[str, dict[str, Any]]:
        keys = {}
        for each in self.systems:
            dashes = each.dashes if with_dashes else ""
            keys[each.label] = {"color": "grey", "marker": each.marker, "linestyle": dashes}
        return keys if len(keys) > 1 else {}

    def draw(self, figure: Figure, everyone: str = "All pairs") -> None:
        keys = {line.label if line.group else everyone: {"color": line.colour} for line in self.lines}
        figures.legend(figure, keys | self.keys_of_systems())
