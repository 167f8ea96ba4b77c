"""Writes a monitor's page, its tables and its metrics."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tffair import formats, outputs, storage
from tffair.audit.pages import figures
from tffair.audit.pages.page import address, write_page
from tffair.data.readers.tabular.tables import write_table
from tffair.deploy.monitor import wording
from tffair.deploy.monitor.alarms import ALARMS
from tffair.deploy.monitor.prometheus import metrics_text
from tffair.deploy.monitor.report_schema import Monitoring, SliceRates, is_disparity, rates_in, slice_of

FILES = ("report.html", "report.json", "rates.csv", "duplicates.csv", "metrics.prom")
_MEASURES = {"fmr": "FMR", "refusal_rate": "Refused attempts", "retry_rate": "Retries"}
_DUPLICATE_COLUMNS = ["account_a", "account_b", "score", "set_aside"]
_LONGEST_LABEL = 30  # Characters that fit beside a chart.


def write_monitoring(folder: Path, report: Monitoring) -> None:
    rates = pd.DataFrame(report["rates"], columns=list(SliceRates.__annotations__), dtype=object)
    write_table(rates, folder / "rates.csv")
    write_table(pd.DataFrame(report["duplicates"], columns=_DUPLICATE_COLUMNS), folder / "duplicates.csv")
    outputs.write_text(folder / "metrics.prom", metrics_text(report))
    charts = {
        measure: {title: address(svg, "svg+xml") for title, svg in _charts(report, rates, measure)}
        for measure in _MEASURES
    }
    write_page(
        folder / "report.html",
        "monitor.html",
        title=f"Monitoring of {Path(report['model']).name}",
        report=report,
        charts=charts,
        words=wording,
        slice_of=slice_of,
        rates_in=rates_in,
        newest={slice_of(each): each for each in rates_in(report, report["newest_period"])},
        is_disparity=is_disparity,
    )
    outputs.write_text(folder / "report.json", storage.json_text(formats.MONITORING, report))


def _charts(report: Monitoring, rates: pd.DataFrame, measure: str) -> Iterator[tuple[str, bytes]]:
    """One by group, and one for each column. A column's FMR is that of its worst group in each period."""
    rates = rates.dropna(subset=measure).astype({measure: float})
    if measure != "fmr":
        periods = report["periods"]
        sparse = periods[periods.index(report["newest_period"]) + 1 :]
        rates = rates[~rates["period"].isin(sparse)]  # One refused attempt there would set the scale.
        if not rates[measure].any():
            return
    kind = "group" if report["has_groups"] else "cluster"
    for column, own in rates.groupby("column", sort=False):
        title = f"{_MEASURES[measure]} by {column or kind}"
        if not column:
            lines = own.assign(line=own["group"].replace("", "all accounts"))
        elif measure == "fmr":
            title += f", in the worst {kind} of each"
            alarms_first = own.assign(is_alarm=own["finding"].isin(ALARMS)).sort_values(["is_alarm", measure])
            lines = alarms_first.drop_duplicates(["value", "period"], keep="last").assign(line=own["value"])
        else:
            lines = own[own["group"] == ""].assign(line=own["value"])
        yield title, figures.render(functools.partial(_draw, report, lines, measure))


def _draw(report: Monitoring, lines: pd.DataFrame, measure: str, shorten: figures.Shorten) -> Figure:
    periods: Sequence[str] = report["periods"]
    figure = Figure((9, 3.2))
    axes = figure.subplots()
    highest = sorted(lines.groupby("line")[measure].max().nlargest(figures.MOST_GROUPS).index)
    keys: dict[str, dict] = {}
    for number, (name, label) in enumerate(shorten(highest, _LONGEST_LABEL).items()):
        own = lines[lines["line"] == name].set_index("period").reindex(periods).reset_index()
        keys[label] = {"color": f"C{number}", "marker": "."}
        axes.plot(own.index, own[measure], **keys[label])
        alarmed = own[own["finding"].isin(ALARMS)]
        if measure == "fmr" and len(alarmed):
            axes.plot(alarmed.index, alarmed[measure], "o", color="#b3261e", markersize=10, fillstyle="none")
    if measure == "fmr":
        keys["target"] = {"color": "black", "linestyle": "--"}
        axes.axhline(report["promised_fmr"], **keys["target"])
    axes.set_ylim(bottom=0)
    axes.set_xlim(-0.5, len(periods) - 0.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(lambda place, _: periods[int(place)] if 0 <= place < len(periods) else "")
    axes.set(xlabel=report["unit"].capitalize(), ylabel=_MEASURES[measure])
    figures.legend(figure, keys)
    return figure
