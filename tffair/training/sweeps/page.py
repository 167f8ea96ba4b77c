"""Shows a sweep's summary: as `summary.html`, and in a few lines for the terminal."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tffair.audit.pages import figures, findings, latex
from tffair.audit.pages.page import address, write_page
from tffair.audit.publishing import without_folders
from tffair.training.sweeps.figures import in_words, is_rate
from tffair.training.sweeps.paper_table import PaperTable
from tffair.training.sweeps.summary import KEPT_START, kept_starts

# One for each plotted setting.
_STYLES = [(marker, f"C{colour}") for marker in "os^" for colour in range(10)]
# The x and y of each panel. The first two that have figures are drawn.
_PANELS = (("FMR gap", "FNMR"), ("spread", "accuracy"), ("FNMR gap", "FNMR"))
_FIRST_COLUMNS = ("FNMR", "FMR gap", "FMR ratio")
# As many columns of figures with their intervals as fit across.
_COLUMNS_ON_A_SCREEN = 5
_COLUMNS_ON_PAPER = 2


def _number(figure: str, value: float, sign: str = "") -> str:
    if is_rate(figure):
        return findings.points(value) if sign else findings.percent(value)
    return f"{value:{sign},.{1 if figure == 'minutes' else 3}f}"


def _cell(row: Any, value: float, low: float, high: float, sign: str = "") -> dict[str, Any]:
    figure = row.figure
    ends = "" if np.isnan(low) else " to ".join(_number(figure, end, sign) for end in (low, high))
    return {"value": _number(figure, value, sign), "interval": ends, "verdict": row.verdict if sign else ""}


def _tables(summary: pd.DataFrame) -> tuple[dict[str, Any], dict[str, Any]]:
    means: dict[str, Any] = {}
    differences: dict[str, Any] = {}
    for row in summary.itertuples():
        remark = kept_starts(getattr(row, KEPT_START, 0), row.seeds)
        entry = means.setdefault(row.setting, {"note": f"seeds: {row.seeds}", "remark": remark, "cells": {}})
        entry["cells"][row.figure] = _cell(row, row.mean, row.low, row.high)
        if pd.notna(row.difference):
            note = f"against {row.baseline}"
            entry = differences.setdefault(row.setting, {"note": note, "remark": remark, "cells": {}})
            ends = row.difference_low, row.difference_high
            entry["cells"][row.figure] = _cell(row, row.difference, *ends, "+")
    return means, differences


def _plot(summary: pd.DataFrame) -> figures.Drawing | None:
    by_figure = {name: rows.set_index("setting") for name, rows in summary.groupby("figure")}
    panels = [pair for pair in _PANELS if by_figure.keys() >= set(pair)][:2]
    settings = list(summary["setting"].unique()[: len(_STYLES)])
    styles = {
        name: {"color": colour, "marker": marker, "linestyle": ""}
        for name, (marker, colour) in zip(settings, _STYLES, strict=False)
    }

    def draw(shorten: figures.Shorten) -> Figure:
        figure = Figure((10, max(4, 0.25 * len(settings))))
        for axes, shown in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            across, up = (by_figure[name] for name in shown)
            for setting in (each for each in settings if each in across.index and each in up.index):
                x, y = across.loc[setting], up.loc[setting]
                faint = {"color": styles[setting]["color"], "alpha": 0.4, "linewidth": 1}
                axes.plot([x.low, x.high], [y["mean"]] * 2, [x["mean"]] * 2, [y.low, y.high], **faint)
                axes.plot(x["mean"], y["mean"], zorder=3, **styles[setting])
            axes.set(xlabel=in_words(shown[0]), ylabel=in_words(shown[1]))
            axes.set_xlim(left=max(axes.get_xlim()[0], 0))
            axes.locator_params("x", nbins=4)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(PercentFormatter(1))
            if shown[1] == "FNMR":
                axes.invert_yaxis()
        names = shorten(settings, 36)
        figures.legend(figure, {names[name]: style for name, style in styles.items()})
        return figure

    return draw if panels else None


def _column_blocks(rows: Mapping[str, Any], most: int = _COLUMNS_ON_A_SCREEN) -> list[list[str]]:
    """The figures that some row has, divided evenly among tables of at `most` so many."""
    found = [figure for row in rows.values() for figure in row["cells"]]
    columns = list(dict.fromkeys([*(figure for figure in _FIRST_COLUMNS if figure in found), *found]))
    count = math.ceil(len(columns) / most)
    return [each.tolist() for each in np.array_split(np.array(columns, object), count)] if count else []


def _for_print(rows: Mapping[str, Any]) -> list[pd.DataFrame]:
    def with_interval(cell: Mapping[str, str]) -> str:
        return f"{cell['value']} ({cell['interval']})" if cell["interval"] else cell["value"]

    def column(figure: str) -> list[str | None]:
        cells = (row["cells"].get(figure) for row in rows.values())
        return [cell and with_interval(cell) for cell in cells]

    return [
        pd.DataFrame({"setting": list(rows), **{in_words(figure): column(figure) for figure in block}})
        for block in _column_blocks(rows, _COLUMNS_ON_PAPER)
    ]


def write_summary(
    file: Path,
    title: str,
    summary: pd.DataFrame,
    failures: Sequence[Mapping[str, Any]],
    notes: Sequence[str],
    chart_format: str,
    paper_table: PaperTable,
) -> None:
    """Beside the page go the folders `tables` and `charts`."""
    means, differences = _tables(summary)
    drawn = figures.write_charts(file.parent / "charts", {"settings": _plot(summary)}, chart_format)
    of_means = ["seeds", "mean", "sd", "low", "high"]
    as_numbers = {
        "means": summary[["setting", "figure", *of_means]],
        "differences": summary.dropna(subset="difference").drop(columns=of_means),
        "paper": paper_table.as_numbers(),
    }
    paper = paper_table.as_text()
    for_print = {"means": _for_print(means), "differences": _for_print(differences), "paper": [paper]}
    latex.write_tables(file.parent / "tables", as_numbers, for_print)
    write_page(
        file,
        title=title,
        stretches=_column_blocks,
        in_words=in_words,
        paper=paper,
        caption=paper_table.caption(),
        means=means,
        differences=differences,
        plot=address(drawn["settings"], "svg+xml") if drawn else None,
        drawn=len(_STYLES),
        failures=[{**run, "reason": without_folders(run["reason"])} for run in failures],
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
        remark = f". {entry['remark']}" if entry["remark"] else ""
        said.append(f"{setting}: {'; '.join(parts)}{remark}")
    return said
