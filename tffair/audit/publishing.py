"""The end of every audit: its report is written, without the folders of the files that it names."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tffair import outputs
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


_FOLDERS = re.compile(r"(?<![\w.:/\\~)-])(?:[A-Za-z]:)?(?:[\\/][^\s\\/]+)+[\\/](?=\S)")
_NAMING_KEYS = ("name", "source")


def without_folders(text: str) -> str:
    """Leaves the last part of each absolute path. It cannot follow a path through a space."""
    return _FOLDERS.sub("", text)


def remove_paths(report: Report, given: Iterable[Any] = ()) -> None:
    """Changes the `report` in place. `given` are further inputs, whose paths its notes may mention."""
    places = list(_places(report))
    named = [holder[key] for holder, key in places if key in _NAMING_KEYS]
    inputs = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
    # A name may join two inputs, and is then no path itself.
    named = [name for name in named if not any(name.startswith(f"{each} ") for each in inputs)]
    paths = {text for text in (*inputs, *named) if Path(text).is_absolute()}
    changes = {path: _distinct_name(path, paths) for path in paths}
    for path in paths:
        if Path(path).parent.name:
            changes.setdefault(f"{Path(path).parent}{os.sep}", "")
    longest_first = sorted(changes, key=len, reverse=True)
    for holder, key in places:
        for path in longest_first:
            holder[key] = holder[key].replace(path, changes[path])
        holder[key] = without_folders(holder[key])


def _places(part: Any) -> Iterator[tuple[Any, Any]]:
    """Where the names and the notes are: each one's container, and its key there."""
    if isinstance(part, list):
        for inner in part:
            yield from _places(inner)
    if isinstance(part, dict):
        for key, inner in part.items():
            if key in _NAMING_KEYS and isinstance(inner, str):
                yield part, key
            elif key == "notes" and isinstance(inner, list):
                yield from ((inner, place) for place in range(len(inner)))
            elif key != "distributions":
                yield from _places(inner)


def _distinct_name(path: str, others: Iterable[str]) -> str:
    """As few of its last parts as tell it from the `others`."""
    parts = Path(path).parts[1:]
    rivals = [Path(other).parts for other in others if Path(other) != Path(path)]
    for count in range(1, len(parts)):
        if all(rival[-count:] != parts[-count:] for rival in rivals):
            return "/".join(parts[-count:])
    return "/".join(parts)
