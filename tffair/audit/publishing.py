"""The end of every audit: its report is made fit to hand on, and written."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tffair import outputs
from tffair.audit.report.paths import remove_paths
from tffair.data.report_schema import Report
from tffair.notes import code_of


def publish(
    report: Report, inputs: Iterable[Any], folder: Path | None, chart_format: str, **page: Any
) -> None:
    """`inputs` are what the user gave, whose paths must not show. `page` is for `write_report`."""
    for each in _with_nested(report):
        each["note_codes"] = [code_of(note) for note in each["notes"]]
    remove_paths(report, inputs)
    if folder is not None:
        from tffair.audit.pages.page import write_report  # Matplotlib is slow to import.

        write_report(folder, report, chart_format=chart_format, **page)


def require_room(folder: Path, report: Report, chart_format: str) -> None:
    """For a folder of the user's own, before anything is written to it."""
    from tffair.audit.pages.page import files_of_report

    outputs.require_replaceable(*files_of_report(folder, report, chart_format))


def _with_nested(report: Report) -> Iterator[Report]:
    yield report
    if "before" in report:
        yield report["before"]
    for comparison in report.get("comparisons", ()):
        yield comparison["report"]
