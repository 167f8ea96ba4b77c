"""Who appears in a report's charts. A group has a colour, and a system has dashes and a marker."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tffair.audit.pages import figures, findings
from tffair.data.report_schema import ErrorKind, OperatingPoint, Report
from tffair.matching.metrics import DISTANCE_NAMES

MOST_GROUPS = 10
_LONGEST_LABEL = 34
_DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)))
_MARKERS = "os^Dv<>P"


def is_distance(report: Report) -> bool:
    return report["metric"] in DISTANCE_NAMES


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
        others = {each["name"]: each["report"] for each in report.get("comparisons", ())}
        reports = {findings.system(report): report, **others}
        labels = shorten(reports, _LONGEST_LABEL)
        styles = zip(itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
        systems = [LegendEntry(own, labels[name], *next(styles)) for name, own in reports.items()]
        return cls([*lines, Line(None, "All pairs", "black")], systems)

    def _keys_of_systems(self, with_dashes: bool = True) -> dict[str, dict[str, Any]]:
        return {
            each.label: {
                "color": "grey",
                "marker": each.marker,
                "linestyle": each.dashes if with_dashes else "",
            }
            for each in self.systems
            if len(self.systems) > 1
        }

    def draw(self, figure: Figure, everyone: str | None = None) -> None:
        keys = {
            everyone if everyone and each.group is None else each.label: {"color": each.colour}
            for each in self.lines
        }
        figures.legend(figure, {**keys, **self._keys_of_systems()})

    def rates(self, titles: Mapping[ErrorKind, str], point_of: Callable[[Report], OperatingPoint]) -> Figure:
        """A panel for each kind of error, with every group's and system's rate and interval."""
        count = len(self.systems)
        figure = Figure((10, 0.9 + (0.12 + 0.18 * count) * len(self.lines)))
        offsets = (np.arange(count) + 0.5) / count * 0.7 - 0.35
        for axes, (kind, title) in zip(
            figure.subplots(1, len(titles), sharey=True, squeeze=False, gridspec_kw={"wspace": 0.08})[0],
            titles.items(),
            strict=True,
        ):
            for (place, line), (offset, system) in itertools.product(
                enumerate(self.lines), zip(offsets, self.systems, strict=True)
            ):
                if kind.rate in (part := line.part(point_of(system.report))):
                    axes.plot(part[kind.interval], [place + offset] * 2, color=line.colour, linewidth=2)
                    axes.plot(
                        part[kind.rate], place + offset, system.marker, color=line.colour, clip_on=False
                    )
            axes.set_title(title, fontsize="medium")
            axes.set(xlim=(0, None), ylim=(len(self.lines) - 0.5, -0.5))
            axes.set_yticks(range(len(self.lines)), [line.label for line in self.lines])
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.locator_params("x", nbins=5)
            axes.grid(axis="x", alpha=0.3)
        if count > 1:
            figures.legend(figure, self._keys_of_systems(with_dashes=False))
        return figure
