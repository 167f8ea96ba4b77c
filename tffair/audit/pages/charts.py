"""The charts of an audit. They are drawn from the report alone, and show every system in it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, NullLocator, PercentFormatter
from scipy import special

from tffair.audit.pages import before_after, figures, findings
from tffair.audit.pages.legend import Legend, Line, is_distance
from tffair.data.report_schema import FMR, FNMR, Histograms, Rates, Report

_DET_TICKS = np.array([1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99])


def _apart(places: np.ndarray, gap: float) -> list[int]:
    """Which of the rising `places` get a tick, so that no two are nearer than `gap`."""
    kept = [0]
    for n, place in enumerate(places):
        if place - places[kept[-1]] >= gap:
            kept.append(n)
    return kept


def _rates(legend: Legend) -> Figure:
    titles = {FNMR: "Genuine pairs rejected (FNMR)", FMR: "Impostor pairs accepted (FMR)"}
    if "fnmr" not in legend.systems[0].report["operating_points"][0]:
        del titles[FNMR]
    return legend.rates(titles, lambda report: report["operating_points"][0])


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
        order = slice(None, None, -1 if is_distance(system.report) else 1)
        for line, counts, rates in _curves(legend, system.report):
            fnmr, passed = (
                np.cumsum(each[order]) / sum(each) for each in (counts["genuine"], counts["impostor"])
            )
            axes.plot(
                *special.ndtri(np.round([1 - passed, fnmr], 12)), linestyle=system.dashes, color=line.colour
            )
            axes.plot(
                special.ndtri(rates["fmr"]), special.ndtri(rates["fnmr"]), system.marker, color=line.colour
            )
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
    for axes, system in zip(
        figure.subplots(len(legend.systems), squeeze=False)[:, 0], legend.systems, strict=True
    ):
        whole = system.report["distributions"]
        curves = _curves(legend, system.report)
        axes.set(
            xlabel="Distance" if is_distance(system.report) else "Score", ylabel="Share of pairs", yticks=[]
        )
        axes.set_title(system.label * (len(legend.systems) > 1), fontsize="medium")
        # Two bins at a time, which is steadier to the eye.
        middles = np.linspace(whole["range"][0], whole["range"][1], len(whole["genuine"]) + 1)[1::2]
        for line, counts, _ in curves[:-1] or curves:
            for bins, style in ((counts["genuine"], "-"), (counts["impostor"], "--")):
                shares = np.reshape(bins, (-1, 2)).sum(axis=1) / sum(bins)
                axes.plot(
                    middles,
                    np.where(np.convolve(shares, [1, 1, 1], "same"), shares, np.nan),
                    style,
                    color=line.colour,
                )
        axes.axvline(system.report["operating_points"][0]["threshold"], color="grey")
        axes.set_ylim(0)
    keys = {line.label: {"color": line.colour} for line, *_ in curves[:-1] or curves}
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
    sizes.set(
        xlabel="Entries in the gallery", ylabel="FPIR at the first threshold", xlim=(0, None), ylim=(0, None)
    )
    sizes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    sizes.xaxis.set_major_formatter("{x:,.0f}")
    for axes in (curves, sizes):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    legend.draw(figure, "All searches")
    return figure


def _panels(count: int, **shared: Any) -> tuple[Figure, Iterator[Axes]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure((3.4 * columns + 1, 2.7 * rows))
    return figure, (figure.add_subplot(rows, columns, n + 1, **shared) for n in range(count))


def _robustness(legend: Legend) -> Figure:
    report = legend.systems[0].report
    figure, panels = _panels(len(report["robustness"]))
    figure.set_size_inches(10, 3.4)
    measure = "accuracy" if "accuracy" in report.get("pairs", ()) else "fnmr"
    for axes, kind in zip(panels, report["robustness"], strict=True):
        for system, line in itertools.product(legend.systems, legend.lines):
            steps = system.report["robustness"][kind]
            levels = [step["level"] for step in steps]
            values = [line.part(step).get(measure, np.nan) for step in steps]
            axes.plot(levels, values, marker=system.marker, linestyle=system.dashes, color=line.colour)
        unit = "pixels" if kind == "blur" else "grey levels"
        axes.set(
            xlabel=f"Gaussian {kind} (standard deviation in {unit})", ylabel=measure.replace("fnmr", "FNMR")
        )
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
        "before_after": functools.partial(before_after.figure, report) if "before" in report else None,
    }
