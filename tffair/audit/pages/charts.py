"""The charts of an audit. They are drawn from the report alone, and show every system in it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, NullLocator, PercentFormatter
from scipy import special

from tffair.audit.pages import figures, findings, labels
from tffair.data.report_schema import FMR, FNMR, ErrorKind, Histograms, Measure, OperatingPoint, Rates, Report
from tffair.matching.metrics import DISTANCE_NAMES

_DET_TICKS = np.array([1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99])
_RATE_TITLES = {FMR: "Impostor pairs accepted (FMR)", FNMR: "Genuine pairs rejected (FNMR)"}
_LONGEST_LABEL = 34
_DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)))
_MARKERS = "os^Dv<>P"


def shown_groups(point: OperatingPoint) -> dict[str, str]:
    """Each drawn group's colour. Of many groups, those with the most errors are drawn."""
    groups = point.get("groups", {})
    worst = sorted(groups, key=lambda name: -groups[name].get("fnmr", 0) - groups[name].get("fmr", 0))
    return {name: f"C{n}" for n, name in enumerate(sorted(worst[: figures.MOST_GROUPS]))}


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
    """Who appears in the charts. A group has a colour, and a system has dashes and a marker."""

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
        short = shorten(reports, _LONGEST_LABEL)
        styles = zip(itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
        systems = [LegendEntry(own, short[name], *next(styles)) for name, own in reports.items()]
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


def _apart(places: np.ndarray, gap: float) -> list[int]:
    """Which of the rising `places` get a tick, so that no two are nearer than `gap`."""
    kept = [0]
    for n, place in enumerate(places):
        if place - places[kept[-1]] >= gap:
            kept.append(n)
    return kept


def _rate_panels(
    figure: Figure, kinds: list[ErrorKind], report: Report, rows: list[str]
) -> dict[ErrorKind, Axes]:
    """A panel for each kind of error that was measured, with a labelled row for each group."""
    kinds = [kind for kind in kinds if kind.rate in report["operating_points"][0]]
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False, gridspec_kw={"wspace": 0.08})[0]
    for kind, axes in zip(kinds, panels, strict=True):
        axes.set_title(_RATE_TITLES[kind], fontsize="medium")
        axes.set_yticks(range(len(rows)), rows)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params("x", nbins=5)
    return dict(zip(kinds, panels, strict=True))


def _rates(legend: Legend) -> Figure:
    """Every group's and system's rates, with their intervals."""
    count = len(legend.systems)
    figure = Figure((10, 0.9 + (0.12 + 0.18 * count) * len(legend.lines)))
    offsets = (np.arange(count) + 0.5) / count * 0.7 - 0.35
    rows = [line.label for line in legend.lines]
    for kind, axes in _rate_panels(figure, [FNMR, FMR], legend.systems[0].report, rows).items():
        for row, line in enumerate(legend.lines):
            for place, system in zip(row + offsets, legend.systems, strict=True):
                part = line.part(system.report["operating_points"][0])
                if kind.rate in part:
                    axes.plot(part[kind.interval], [place, place], color=line.colour, linewidth=2)
                    axes.plot(part[kind.rate], place, system.marker, color=line.colour, clip_on=False)
        axes.set_xlim(0)
        axes.grid(axis="x", alpha=0.3)
    if count > 1:
        figures.legend(figure, legend.keys_of_systems(with_dashes=False))
    return figure


def _before_after(report: Report, shorten: figures.Shorten) -> Figure:
    """Each group's rates before and after a remedy or a fine-tuning, as bars."""
    before = report["before"]["operating_points"][0]
    after = report["operating_points"][0]
    bars = [("Before", before, "#8891a1", -0.19), ("After", after, "#2a62b8", 0.19)]
    names = shorten(shown_groups(before), 28)
    rows = [*(f"Group {label}" for label in names.values()), "All pairs"]
    figure = Figure((10, 1.5 + 0.55 * len(rows)))
    panels = _rate_panels(figure, [FMR, FNMR], report, rows)
    for kind, axes in panels.items():
        for label, point, colour, offset in bars:
            parts = [*(point["groups"][name] for name in names), point]
            rated = {row + offset: part for row, part in enumerate(parts) if kind.rate in part}
            lows, highs = np.transpose([part[kind.interval] for part in rated.values()])
            axes.barh(
                list(rated), [part[kind.rate] for part in rated.values()], 0.36, color=colour, label=label
            )
            axes.hlines(list(rated), lows, highs, "black", lw=1)
        axes.set_xlim(0)
    if "target_fmr" in after:
        panels[FMR].axvline(after["target_fmr"], color="#c27c00", linestyle="--", label="Target FMR")
        panels[FMR].set_xlim(0, max(panels[FMR].get_xlim()[1], 1.05 * after["target_fmr"]))
    figure.legend(*panels[FMR].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@matplotlib.rc_context(figures.CHART_STYLE)
def save_before_after(report: Report, file: Path) -> None:
    people = f" on {report['data']['people']:,} held-out people" if "people" in report["data"] else ""
    heading = f"Before and after{people}, with 95% intervals"
    figures.save(_before_after(report, labels.for_png), heading, report["data"]["synthetic"], file)


def _curves(legend: Legend, report: Report) -> list[tuple[Line, Histograms, Rates]]:
    """For each group with both kinds of pair, and then for all."""
    counts = report["distributions"]
    point = report["operating_points"][0]
    curves = [(line, line.part(counts), line.part(point)) for line in legend.lines]
    return [curve for curve in curves if {"fmr", "fnmr"} <= set(curve[2])]


def _det(legend: Legend) -> Figure:
    figure = Figure((10, 4.8))
    axes = figure.add_subplot(xlabel="FMR", ylabel="FNMR")
    for system in legend.systems:
        order = slice(None, None, -1 if system.report["metric"] in DISTANCE_NAMES else 1)
        for line, counts, rates in _curves(legend, system.report):
            fnmr = np.cumsum(counts["genuine"][order]) / sum(counts["genuine"])
            fmr = 1 - np.cumsum(counts["impostor"][order]) / sum(counts["impostor"])
            # Rounding keeps a sum of shares within 0 to 1.
            axes.plot(*special.ndtri(np.round([fmr, fnmr], 12)), linestyle=system.dashes, color=line.colour)
            axes.plot(*special.ndtri([rates["fmr"], rates["fnmr"]]), system.marker, color=line.colour)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    for axis, (low, high), most in ((axes.xaxis, limits["xlim"], 9), (axes.yaxis, limits["ylim"], 20)):
        ticks = _DET_TICKS[_apart(special.ndtri(_DET_TICKS), (high - low) / most)]
        axis.set_ticks(special.ndtri(ticks), [f"{100 * tick:g}%" for tick in ticks], fontsize="small")
        axis.set_minor_locator(NullLocator())
    axes.set(**limits)
    axes.grid(alpha=0.3)
    legend.draw(figure)
    return figure


def _distributions(legend: Legend) -> Figure:
    """A panel for each system, since their scores have different scales."""
    figure = Figure((10, 1.4 + 2.2 * len(legend.systems)))
    panels = figure.subplots(len(legend.systems), squeeze=False)[:, 0]
    for axes, system in zip(panels, legend.systems, strict=True):
        whole = system.report["distributions"]
        curves = _curves(legend, system.report)
        curves = curves[:-1] or curves  # That of all pairs is drawn only if there is no group's.
        unit = "Distance" if system.report["metric"] in DISTANCE_NAMES else "Score"
        axes.set(xlabel=unit, ylabel="Share of pairs", yticks=[])
        if len(legend.systems) > 1:
            axes.set_title(system.label, fontsize="medium")
        # Two bins at a time, which is steadier to the eye.
        middles = np.linspace(whole["range"][0], whole["range"][1], len(whole["genuine"]) + 1)[1::2]
        for line, counts, _ in curves:
            for bins, style in ((counts["genuine"], "-"), (counts["impostor"], "--")):
                shares = np.reshape(bins, (-1, 2)).sum(axis=1) / sum(bins)
                is_near_data = np.convolve(shares, [1, 1, 1], "same") > 0
                axes.plot(middles, np.where(is_near_data, shares, np.nan), style, color=line.colour)
        axes.axvline(system.report["operating_points"][0]["threshold"], color="grey")
        axes.set_ylim(0)
    keys = {line.label: {"color": line.colour} for line, *_ in curves}
    figures.legend(figure, {**keys, "Threshold": {"color": "grey"}})
    return figure


def _searches(legend: Legend) -> Figure:
    figure = Figure((10, 3.9))
    curves, sizes = figure.subplots(1, 2)
    for system, line in itertools.product(legend.systems, legend.lines):
        section = system.report["searching"]
        style = {"color": line.colour, "linestyle": system.dashes}
        own = line.part(section)
        point = line.part(system.report["open_set"][0])
        if {"fpir", "fnir"} <= own.keys():
            curves.plot(own["fpir"], own["fnir"], **style)
            curves.plot(point["fpir"], point["fnir"], system.marker, color=line.colour)
        if "fpir_by_size" in own:
            sizes.plot(section["sizes"], own["fpir_by_size"], **style)
    curves.set(xlabel="FPIR", ylabel="FNIR", ylim=(0, None))
    curves.set_xscale("log", nonpositive="mask")
    curves.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    curves.xaxis.set_minor_formatter(NullFormatter())
    sizes.set(xlabel="Entries in the gallery", ylabel="FPIR at the first threshold", xlim=0, ylim=0)
    sizes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    sizes.xaxis.set_major_formatter("{x:,.0f}")
    for axes in (curves, sizes):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    legend.draw(figure, "All searches")
    return figure


def _panels(count: int, **shared: Any) -> tuple[Figure, Iterator[Axes]]:
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((3.4 * columns + 1, 2.7 * rows))
    return figure, (figure.add_subplot(rows, columns, n + 1, **shared) for n in range(count))


def _robustness(legend: Legend) -> Figure:
    report = legend.systems[0].report
    figure, panels = _panels(len(report["robustness"]))
    figure.set_size_inches(10, 3.4)
    measure: Measure = "accuracy" if "accuracy" in report.get("pairs", ()) else "fnmr"
    for axes, kind in zip(panels, report["robustness"], strict=True):
        for system, line in itertools.product(legend.systems, legend.lines):
            steps = system.report["robustness"][kind]
            levels = [step["level"] for step in steps]
            values = [line.part(step).get(measure, np.nan) for step in steps]
            axes.plot(levels, values, marker=system.marker, linestyle=system.dashes, color=line.colour)
        unit = "pixels" if kind == "blur" else "grey levels"
        axes.set(xlabel=f"Gaussian {kind} (standard deviation in {unit})", ylabel=findings.MEASURES[measure])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend.draw(figure)
    return figure


def _training(history: pd.DataFrame) -> Figure:
    # Columns for each group or layer have their method's own plot.
    columns = [name for name in history if name not in ("epoch", "step", "format") and "/" not in name]
    figure, panels = _panels(len(columns), xlabel="Epoch")
    for axes, name in zip(panels, columns, strict=True):
        measured = history.dropna(subset=name)
        axes.plot(measured["epoch"], measured[name], ".-")
        axes.set_title(name, fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def drawings(report: Report, history: pd.DataFrame | None) -> dict[str, figures.Drawing | None]:
    """Every kind of chart, with None for one that this report lacks."""

    def of(draw: Callable[[Legend], Figure], applies: bool = True) -> figures.Drawing | None:
        return (lambda shorten: draw(Legend.of(report, shorten))) if applies else None

    has_genuine_pairs = "fnmr" in report["operating_points"][0]
    has_curves = findings.were_searches_asked_for(report) and any(report["searching"].get("fpir", ()))
    return {
        "rates": of(_rates),
        "det": of(_det, has_genuine_pairs),
        "distributions": of(_distributions, has_genuine_pairs),
        "searches": of(_searches, has_curves),
        "robustness": of(_robustness, "robustness" in report),
        "training": None if history is None else lambda _: _training(history),
        "before_after": functools.partial(_before_after, report) if "before" in report else None,
    }
