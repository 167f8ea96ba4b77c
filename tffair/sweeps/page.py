"""Shows a sweep's summary: as `summary.html`, and in a few lines for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tffair.audit.reporting import charts, labels
from tffair.audit.reporting.page import address, write_page
from tffair.sweeps.summary import ACCURACY, FNMR, FNMR_GAP, MINUTES, SPREAD, is_rate

_MOST_DRAWN = 30
# What is plotted: the first of these for which there are figures.
_AXES = {
    (SPREAD, ACCURACY): ("Spread of the groups' accuracies", "Pair accuracy"),
    (FNMR_GAP, FNMR): ("Highest FNMR of a group, less the lowest", "FNMR"),
}


def _number(figure: str, value: float, sign: str = "") -> str:
    if is_rate(figure):
        return f"{100 * value:{sign}.2f}" + "%" * (not sign)
    return f"{value:{sign},.{1 if figure == MINUTES else 3}f}"


def _cell(row: Any, value: float, low: float, high: float, sign: str = "") -> dict[str, Any]:
    figure = row.figure
    ends = "" if np.isnan(low) else " to ".join(_number(figure, end, sign) for end in (low, high))
    return {"value": _number(figure, value, sign), "interval": ends, "verdict": row.verdict if sign else ""}


def _tables(summary: pd.DataFrame) -> tuple[dict[str, Any], dict[str, Any]]:
    means: dict[str, Any] = {}
    differences: dict[str, Any] = {}
    for row in summary.itertuples():
        entry = means.setdefault(row.setting, {"note": f"seeds: {row.seeds}", "cells": {}})
        entry["cells"][row.figure] = _cell(row, row.mean, row.low, row.high)
        if pd.notna(row.difference):
            entry = differences.setdefault(row.setting, {"note": f"against {row.baseline}", "cells": {}})
            ends = row.difference_low, row.difference_high
            entry["cells"][row.figure] = _cell(row, row.difference, *ends, "+")
    return means, differences


@matplotlib.rc_context(charts.STYLE)
def _plot(summary: pd.DataFrame) -> bytes | None:
    by_figure = {name: rows.set_index("setting") for name, rows in summary.groupby("figure")}
    if (shown := next((pair for pair in _AXES if by_figure.keys() >= set(pair)), None)) is None:
        return None
    across, up = (by_figure[name] for name in shown)
    settings = across.index.intersection(up.index, sort=False)[:_MOST_DRAWN]
    figure = Figure((9.5, max(4.5, 0.25 * len(settings))))
    axes = figure.add_subplot(xlabel=_AXES[shown][0], ylabel=_AXES[shown][1])
    marks = []
    for n, setting in enumerate(settings):
        x, y = across.loc[setting], up.loc[setting]
        axes.plot(
            [x.low, x.high, np.nan, *[x["mean"]] * 2],
            [*[y["mean"]] * 2, np.nan, y.low, y.high],
            color=f"C{n % 10}",
            alpha=0.4,
            linewidth=1,
        )
        marks += axes.plot(x["mean"], y["mean"], "os^"[n // 10], color=f"C{n % 10}", zorder=3)
    axes.set_xlim(left=max(axes.get_xlim()[0], 0))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if shown[1] == FNMR:
        axes.invert_yaxis()
    # Matplotlib hides a label that begins with an underscore.
    names = labels.short(list(settings), 50)
    figure.legend(marks, [f" {names[name]}" for name in settings], loc="outside right upper")
    return charts.svg(figure)


def write_summary(
    file: Path, title: str, summary: pd.DataFrame, failures: Sequence[Mapping[str, Any]], notes: Sequence[str]
) -> None:
    means, differences = _tables(summary)
    plot = _plot(summary)
    write_page(
        file,
        title=title,
        figures=list(summary["figure"].unique()),
        means=means,
        differences=differences,
        plot=plot and address(plot, "svg+xml"),
        drawn=_MOST_DRAWN,
        failures=failures,
        notes=notes,
    )


def lines(summary: pd.DataFrame) -> list[str]:
    """Each setting's first two figures, with their differences."""
    means, differences = _tables(summary)
    said = []
    for setting, entry in means.items():
        parts = []
        for figure, cell in list(entry["cells"].items())[:2]:
            change = differences.get(setting, {}).get("cells", {}).get(figure)
            against = f" ({change['value']}, {change['verdict']})" if change else ""
            parts.append(f"{figure} {cell['value']}{against}")
        said.append(f"{setting}: {'; '.join(parts)}")
    return said
