"""The picture of each group's error rates before and after a remedy or a fine-tuning."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tffair.audit.pages import figures, labels
from tffair.audit.pages.legend import shown_groups
from tffair.data.report_schema import FMR, FNMR, Report

_STYLES = {"Before": ("#8891a1", -0.19), "After": ("#2a62b8", 0.19)}
_TITLES = {FMR: "Impostor pairs accepted (FMR)", FNMR: "Genuine pairs rejected (FNMR)"}


def figure(report: Report, shorten: figures.Shorten) -> Figure:
    points = dict(
        zip(_STYLES, (each["operating_points"][0] for each in (report["before"], report)), strict=True)
    )
    names = shorten(shown_groups(points["Before"]), 28)
    drawn = Figure((10, 1.5 + 0.55 * (len(names) + 1)))
    titles = {kind: title for kind, title in _TITLES.items() if kind.rate in points["After"]}
    panels = drawn.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for axes, (kind, title) in zip(panels, titles.items(), strict=True):
        for when, (colour, offset) in _STYLES.items():
            parts = [*(points[when]["groups"][name] for name in names), points[when]]
            rated = {place + offset: part for place, part in enumerate(parts) if kind.rate in part}
            axes.barh(
                list(rated), [part[kind.rate] for part in rated.values()], 0.36, color=colour, label=when
            )
            axes.hlines(
                list(rated),
                *zip(*(part[kind.interval] for part in rated.values()), strict=True),
                "black",
                lw=1,
            )
        axes.set_title(title, fontsize="medium")
        axes.set(xlim=(0, None), ylim=(len(names) + 0.5, -0.5))
        axes.set_yticks(range(len(names) + 1), [*(f"Group {label}" for label in names.values()), "All pairs"])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params("x", nbins=5)
    target = points["After"].get("target_fmr")
    if target is not None:
        panels[0].axvline(target, color="#c27c00", linestyle="--", label="Target FMR")
        panels[0].set_xlim(0, max(panels[0].get_xlim()[1], 1.05 * target))
    drawn.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return drawn


@matplotlib.rc_context(figures.CHART_STYLE)
def save(report: Report, file: Path) -> None:
    people = f" on {report['data']['people']:,} held-out people" if "people" in report["data"] else ""
    heading = f"Before and after{people}, with 95% intervals"
    figures.save(figure(report, labels.for_png), heading, report["data"]["synthetic"], file)
