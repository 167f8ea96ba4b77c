"""The charts of `report.html`, as SVG. They are drawn from the report alone."""

import io
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from scipy import special

from tffair.audit.reporting import figures, labels
from tffair.audit.sections import FMR, FNMR, Histograms, OperatingPoint, Rates, Report
from tffair.matching.metrics import METRICS

MOST_GROUPS = 10
_ALL = "All pairs"
_LONGEST_LABEL = 34
_DET_TICKS = np.array([1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99])
STYLE: dict[Any, Any] = {
    **figures.STYLE,
    "svg.fonttype": "none",  # The browser sets the text, so names in any script show.
    "svg.hashsalt": "tffair",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def svg(figure: Figure) -> bytes:
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return file.getvalue()


def _labels(report: Report) -> dict[str, str]:
    shown = shown_groups(report["operating_points"][0])
    return {name: f"Group {label}" for name, label in labels.short(shown, _LONGEST_LABEL).items()}


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")


def _is_distance(report: Report) -> bool:
    return report["metric"] in METRICS and METRICS[report["metric"]].is_distance


def _apart(places: np.ndarray, gap: float) -> list[int]:
    """Which of the rising `places` get a tick, so that no two are nearer than `gap`."""
    kept = [0]
    for n, place in enumerate(places):
        if place - places[kept[-1]] >= gap:
            kept.append(n)
    return kept


def shown_groups(point: OperatingPoint) -> dict[str, str]:
    """Each drawn group's colour. Of many groups, those with the most errors are drawn."""
    groups = point.get("groups", {})
    worst = sorted(groups, key=lambda name: -groups[name].get("fnmr", 0) - groups[name].get("fmr", 0))
    return {name: f"C{n}" for n, name in enumerate(sorted(worst[:MOST_GROUPS]))}


def _rates(report: Report) -> Figure:
    point = report["operating_points"][0]
    names = _labels(report)
    rows = [(names[name], point["groups"][name], colour) for name, colour in shown_groups(point).items()]
    rows.append((_ALL, point, "black"))
    figure = Figure((10, 0.9 + 0.3 * len(rows)))
    titles = {FNMR: "Genuine pairs rejected (FNMR)", FMR: "Impostor pairs accepted (FMR)"}
    for axes, (kind, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for place, (_, part, colour) in enumerate(rows):
            if kind.rate in part:
                axes.plot(part[kind.interval], [place] * 2, color=colour, linewidth=2)
                axes.plot(part[kind.rate], place, "o", color=colour, clip_on=False)
        axes.set_title(title, fontsize="medium")
        axes.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row[0] for row in rows])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params("x", nbins=5)
        axes.grid(axis="x", alpha=0.3)
    return figure


def _curves(report: Report) -> list[tuple[str, Histograms, Rates, str]]:
    """For each group with both kinds of pair, and then for all: a label, its histograms, rates and colour."""
    point, counts = report["operating_points"][0], report["distributions"]
    names = _labels(report)
    curves = [
        (names[g], counts["groups"][g], point["groups"][g], colour)
        for g, colour in shown_groups(point).items()
    ]
    return [curve for curve in (*curves, (_ALL, counts, point, "black")) if {"fmr", "fnmr"} <= set(curve[2])]


def _det(report: Report) -> Figure:
    figure = Figure((10, 4.8))
    axes = figure.add_subplot(xlabel="FMR", ylabel="FNMR")
    order = slice(None, None, -1 if _is_distance(report) else 1)
    for label, counts, rates, colour in _curves(report):
        fnmr, passed = (
            np.cumsum(each[order]) / sum(each) for each in (counts["genuine"], counts["impostor"])
        )
        style = ":" if label == _ALL else "-"
        axes.plot(special.ndtri(1 - passed), special.ndtri(fnmr), style, color=colour, label=label)
        axes.plot(special.ndtri(rates["fmr"]), special.ndtri(rates["fnmr"]), "o", color=colour)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    for axis, (low, high), most in ((axes.xaxis, limits["xlim"], 9), (axes.yaxis, limits["ylim"], 20)):
        ticks = _DET_TICKS[_apart(special.ndtri(_DET_TICKS), (high - low) / most)]
        axis.set_ticks(special.ndtri(ticks), [f"{100 * tick:g}%" for tick in ticks], fontsize="small")
        axis.set_minor_locator(NullLocator())
    axes.set(**limits)
    axes.grid(alpha=0.3)
    _legend(figure, axes)
    return figure


def _distributions(report: Report) -> Figure:
    figure, whole = Figure((10, 3.8)), report["distributions"]
    axes = figure.add_subplot(
        xlabel="Distance" if _is_distance(report) else "Score", ylabel="Share of pairs", yticks=[]
    )
    # Two bins at a time, which is steadier to the eye.
    (low, high), curves = whole["range"], _curves(report)
    middles = np.linspace(low, high, len(whole["genuine"]) + 1)[1::2]
    for label, counts, _, colour in curves[:-1] or curves:
        for bins, style, name in ((counts["genuine"], "-", label), (counts["impostor"], "--", None)):
            shares = np.reshape(bins, (-1, 2)).sum(axis=1) / sum(bins)
            shown = np.where(np.convolve(shares, [1, 1, 1], "same"), shares, np.nan)
            axes.plot(middles, shown, style, color=colour, label=name)
    axes.axvline(report["operating_points"][0]["threshold"], color="grey", label="Threshold")
    axes.set_ylim(0)
    _legend(figure, axes)
    return figure


def _panels(count: int, **shared: Any) -> tuple[Figure, Iterator[Axes]]:
    columns = min(count, 3)
    figure = Figure((3.4 * columns + 1, 2.7 * (rows := -(-count // columns))))
    return figure, (figure.add_subplot(rows, columns, n + 1, **shared) for n in range(count))


def _robustness(report: Report) -> Figure:
    figure, panels = _panels(len(report["robustness"]))
    figure.set_size_inches(10, 3.4)
    measure: Literal["accuracy", "fnmr"] = "accuracy" if "accuracy" in report.get("pairs", ()) else "fnmr"
    for axes, (kind, steps) in zip(panels, report["robustness"].items(), strict=True):
        levels = [step["level"] for step in steps]
        for name, colour in shown_groups(report["operating_points"][0]).items():
            values = [step["groups"][name].get(measure, np.nan) for step in steps]
            axes.plot(levels, values, "o-", color=colour, label=_labels(report)[name])
        axes.plot(levels, [step[measure] for step in steps], "k:", label=_ALL)
        unit = "pixels" if kind == "blur" else "grey levels"
        axes.set(
            xlabel=f"Gaussian {kind} (standard deviation in {unit})", ylabel=measure.replace("fnmr", "FNMR")
        )
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, axes)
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


@matplotlib.rc_context(STYLE)
def draw(report: Report, history: pd.DataFrame | None) -> dict[str, bytes]:
    charts = {"rates": _rates(report), "det": _det(report), "distributions": _distributions(report)}
    if "robustness" in report:
        charts["robustness"] = _robustness(report)
    if history is not None:
        charts["training"] = _training(history)
    return {name: svg(figure) for name, figure in charts.items()}
