"""`python -m tests.manual.refresh PAGE...` writes what a page's commands print today into the page."""

import contextlib
import sys
import tempfile
from pathlib import Path

from tests.manual import transcripts
from tests.manual.transcripts import ROOT


def refreshed(page):
    if page == "docs/flags.md":
        from tests.manual import flags_page  # It needs TensorFlow, which the guides do not.

        return flags_page.page()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(transcripts.Reader(Path(folder))) as reader,
    ):
        steps = reader.follow("README.md")
        if page != "README.md":
            steps = reader.follow(page)
    text = (ROOT / page).read_text()
    for step in reversed(steps):
        lines = transcripts.as_printed(step) if step.shown else step.printed
        start, end = step.span
        text = text[:start] + "".join(f"{line}\n" for line in lines) + text[end:]
    return text


if __name__ == "__main__":
    for page in sys.argv[1:]:
        (ROOT / page).write_text(refreshed(page))
