"""Shows a sweep's summary: as `summary.html`, and in a few lines for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tffair.audit.pages import figures, findings, latex
from tffair.audit.pages.page import address, write_page
from tffair.audit.report.paths import without_folders
from tffair.training.sweeps.names import in_words, is_shown_as_rate
from tffair.training.sweeps.paper_table import PaperTable
from tffair.training.sweeps.summary import (
    ACCURACY,
    FMR_GAP,
    FMR_RATIO,
    FNMR,
    FNMR_GAP,
    KEPT_START,
    MINUTES,
    SPREAD,
    is_rate,
    kept_starts,
)

_MOST_DRAWN = 30
_PANELS = (
    (FMR_GAP, FNMR),
    (SPREAD, ACCURACY),
    (FNMR_GAP, FNMR),
)  # The first two that have figures are drawn.
_FIRST = (FNMR, FMR_GAP, FMR_RATIO)
_COLUMNS_ON_A_SCREEN = 5
_COLUMNS_ON_PAPER = 2


def _number(figure: str, value: float, sign: str = "") -> str:
    if is_rate(figure) or is_shown_as_rate(figure):
        return findings.points(value) if sign else findings.percent(value)
    return f"{value:{sign},.{1 if figure == MINUTES else 3}f}"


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
            entry = differences.setdefault(
                row.setting, {"note": f"against {row.baseline}", "remark": remark, "cells": {}}
            )
            ends = row.difference_low, row.difference_high
            entry["cells"][row.figure] = _cell(row, row.difference, *ends, "+")
    return means, differences


def _plot(summary: pd.DataFrame) -> figures.Drawing | None:
    by_figure = {name: rows.set_index("setting") for name, rows in summary.groupby("figure")}
    panels = [pair for pair in _PANELS if by_figure.keys() >= set(pair)][:2]
    settings = list(summary["setting"].unique()[:_MOST_DRAWN])
    styles = {
        name: {"color": f"C{n % 10}", "marker": "os^"[n // 10], "linestyle": ""}
        for n, name in enumerate(settings)
    }

    def draw(shorten: figures.Shorten) -> Figure:
        figure = Figure((10, max(4, 0.25 * len(settings))))
        for axes, shown in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            across, up = (by_figure[name] for name in shown)
            for setting in (each for each in settings if each in across.index and each in up.index):
                x, y = across.loc[setting], up.loc[setting]
                cross = [x.low, x.high, np.nan, *[x["mean"]] * 2], [*[y["mean"]] * 2, np.nan, y.low, y.high]
                axes.plot(*cross, color=styles[setting]["color"], alpha=0.4, linewidth=1)
                axes.plot(x["mean"], y["mean"], zorder=3, **styles[setting])
            axes.set(
                xlabel=in_words(shown[0]), ylabel=in_words(shown[1]), xlim=(max(axes.get_xlim()[0], 0), None)
            )
            axes.locator_params("x", nbins=4)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(PercentFormatter(1))
            if shown[1] == FNMR:
                axes.invert_yaxis()
        names = shorten(settings, 36)
        figures.legend(figure, {names[name]: style for name, style in styles.items()})
        return figure

    return draw if panels else None


def _columns(rows: Mapping[str, Any]) -> list[str]:
    """The figures that some row has."""
    found = dict.fromkeys(figure for row in rows.values() for figure in row["cells"])
    return sorted(found, key=lambda figure: _FIRST.index(figure) if figure in _FIRST else len(_FIRST))


def _stretches(rows: Mapping[str, Any], most: int = _COLUMNS_ON_A_SCREEN) -> list[list[str]]:
    columns = _columns(rows)
    count = -(-len(columns) // most)
    return [each.tolist() for each in np.array_split(np.array(columns, object), count)] if count else []


def _for_print(rows: Mapping[str, Any]) -> list[pd.DataFrame]:
    def with_interval(cell: Mapping[str, str]) -> str:
        return f"{cell['value']} ({cell['interval']})" if cell["interval"] else cell["value"]

    def column(figure: str) -> list[str | None]:
        cells = (row["cells"].get(figure) for row in rows.values())
        return [cell and with_interval(cell) for cell in cells]

    return [
        pd.DataFrame({"setting": list(rows), **{in_words(figure): column(figure) for figure in stretch}})
        for stretch in _stretches(rows, _COLUMNS_ON_PAPER)
    ]


def write_summary(
    file: Path,
    title: str,
    summary: pd.DataFrame,
    failures: Sequence[Mapping[str, Any]],
    notes: Sequence[str],
    chart_format: str = "svg",
    paper_table: PaperTable | None = None,
) -> None:
    """Beside the page go the folders `tables` and `charts`."""
    means, differences = _tables(summary)
    paper_table = paper_table or PaperTable()
    drawn = figures.write_charts(file.parent / "charts", {"settings": _plot(summary)}, chart_format)
    of_means = ["seeds", "mean", "sd", "low", "high"]
    changes = summary.dropna(subset="difference").drop(columns=of_means)
    latex.write_tables(
        file.parent / "tables",
        {
            "means": summary[["setting", "figure", *of_means]],
            "differences": changes,
            "paper": paper_table.as_numbers(),
        },
        {
            "means": _for_print(means),
            "differences": _for_print(differences),
            "paper": [paper_table.as_text()],
        },
    )
    write_page(
        file,
        title=title,
        stretches=_stretches,
        in_words=in_words,
        paper=paper_table.as_text(),
        caption=paper_table.caption(),
        means=means,
        differences=differences,
        plot=address(drawn["settings"], "svg+xml") if drawn else None,
        drawn=_MOST_DRAWN,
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


def lines_of_paper_table(table: PaperTable) -> list[str]:
    if not table.rows:
        return []
    figures = table.headings().values()
    columns = []
    for heading, cells in table.as_text().items():
        width = max(map(len, [heading, *cells]))
        aligned = str.rjust if heading in figures else str.ljust
        columns.append([aligned(cell, width) for cell in (heading, *cells)])
    return ["", *("  ".join(row).rstrip() for row in zip(*columns, strict=True)), *table.caption()]
