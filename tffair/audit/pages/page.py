"""Writes reports, summaries and model cards: each one file, without scripts, outside resources or faces."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from tffair import __version__, formats, outputs, storage
from tffair.audit.measures.identification import CROSS_AGE_YEARS
from tffair.audit.pages import (
    advice,
    answers,
    cautions,
    charts,
    figures,
    findings,
    first_page,
    latex,
    limits,
    outcome,
    standing,
    tables,
    wording,
)
from tffair.data.report_schema import Report


def address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tffair.audit.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.globals.update(
        say=findings,
        outcome=outcome,
        advice=advice,
        standing=standing,
        limits=limits,
        cautions=cautions,
        answers=answers,
        in_full=wording.IN_FULL,
        format=formats.PAGE.number,
        version=__version__,
        years=CROSS_AGE_YEARS,
        most_drawn=figures.MOST_GROUPS,
    )
    return environment.get_template(name)


def write_page(target: Path, template: str | None = None, **values: Any) -> None:
    """Fills in the `template`, or else that of the `target`'s name."""
    outputs.write_text(target, _template(template or target.name).render(values))


def files_of_report(folder: Path, report: Report, chart_format: str) -> list[Path]:
    """Those that `write_report` writes for an audit."""
    files = [folder / "report.html", folder / "report.json"]
    for name, table in tables.tables(report).items():
        if not table.empty:
            files += [folder / "tables" / f"{name}.{suffix}" for suffix in ("csv", "tex")]
    for name, drawing in charts.drawings(report, None).items():
        if drawing:
            files.append(folder / "charts" / f"{name}.{chart_format}")
    return files


def write_report(
    folder: Path,
    report: Report,
    *,
    history: pd.DataFrame | None = None,
    pictures: Sequence[Path] = (),
    remarks: Sequence[str] = (),
    chart_format: str = "svg",
) -> None:
    """Writes the charts, the tables, the page, and last `report.json`.

    From training come its history, its plots and the methods' remarks.
    """
    drawn = figures.write_charts(folder / "charts", charts.drawings(report, history), chart_format)
    listed = tables.tables(report)
    for_print = {name: [tables.for_print(each)] for name, each in listed.items()}
    latex.write_tables(folder / "tables", listed, for_print)
    if "before" in report:
        charts.save_before_after(report, folder / "before_after.png")
    first, is_terse = first_page.render(_template("first_page.html"), report)
    write_page(
        folder / "report.html",
        title=f"Fairness audit on {findings.subject(report)}",
        report=report,
        first_page=first,
        is_terse=is_terse,
        charts={name: address(svg, "svg+xml") for name, svg in drawn.items()},
        pictures={file.name: address(file.read_bytes(), "png") for file in pictures},
        remarks=remarks,
    )
    outputs.write_text(folder / "report.json", storage.json_text(formats.REPORT, report))
