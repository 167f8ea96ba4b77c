import contextlib
import shutil

import pytest

from tests.manual import transcripts
from tests.manual.transcripts import Reader, Step

GUIDES = [
    pytest.param(page, marks=[pytest.mark.long] if page in transcripts.PAGES_THAT_TRAIN else [])
    for page in transcripts.pages()
]


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_runs_as_written_after_the_readme_alone(page, shared_folder, tmp_path):
    folder = shutil.copytree(transcripts.left_by_the_readme(shared_folder), tmp_path / "trial")
    with contextlib.closing(Reader(folder)) as reader:
        steps = reader.follow(page)
    assert any(step.shown for step in steps)
    transcripts.check(steps, with_numbers=page not in transcripts.PAGES_THAT_TRAIN)


PRINTED = ["Data: person0", "FMR 1,200 of 0.50%", "A gap. It is wide.", "Report"]


def step(*shown):
    return Step("command", list(shown), (0, 0), PRINTED)


@pytest.mark.parametrize(
    "shown",
    [PRINTED, ["...", "FMR  1,210 of 0.52%", "A gap. ...", "..."], ["Data: person0", "...", "Report"]],
)
def test_a_true_transcript_passes(shown):
    transcripts.check([step(*shown)])
    assert set(transcripts.as_printed(step(*shown))) <= {*PRINTED, "...", "A gap. ..."}


@pytest.mark.parametrize(
    "shown",
    [
        [],
        PRINTED[:-1],
        PRINTED[1:],
        ["Data: person1", "..."],
        ["...", "FMR 1,200 of 0.60%", "..."],
        ["...", "No gap. ...", "..."],
        ["...", "Report", "...", "Data: person0"],
    ],
)
def test_a_false_transcript_fails(shown):
    with pytest.raises(AssertionError, match="but prints"):
        transcripts.check([step(*shown)])


def test_a_command_that_fails_stops_the_reader(tmp_path):
    with pytest.raises(AssertionError, match="the cause"):
        Reader(tmp_path).run("echo the cause; exit 3")
