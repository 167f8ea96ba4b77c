"""Align a set of photographs into the crops that encoders take."""

import os
from typing import Any

from tffair import storage
from tffair.audit.inputs.splits import DataSettings, open_data
from tffair.audit.measures.refusals import count_failures
from tffair.audit.pages import findings
from tffair.calls import public
from tffair.console import show
from tffair.data.readers.labels.grouping import regroup
from tffair.data.readers.sources import ReadSettings
from tffair.data.report_schema import Failures
from tffair.images.crops import PrepareSettings, write_crops
from tffair.notes import say_notes
from tffair.settings import clean_flags

SETTINGS = (PrepareSettings, ReadSettings)


@public
def prepare(*, data: Any, out: str | os.PathLike, verbose: bool = False, **flags: Any) -> Failures:
    """Writes aligned crops and `labels.csv` to the folder `out`, or resumes. Returns the counts.

    Each keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    folder = storage.output_folder(out)
    index = regroup(open_data(data, DataSettings.of(flags), None, anonymous=True), ())
    failures, tables = write_crops(index, PrepareSettings.from_flags(flags), folder, count_failures)
    say_notes(index.notes)
    files = [f"Manifest: {tables['labels']}"]
    if failures["failed"]:
        files.append(f"Failures: {tables['failures']}")
    show(*findings.of_failures(failures), *files)
    return failures
