import re

import pytest

from launch.__main__ import COMMANDS
from tests.manual import flags_page
from tests.manual.transcripts import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("saved_models/*.md")])
# The flags of pip, TF Serving and the benchmarks, and absl's own.
OTHER_PROGRAMS_FLAGS = {
    *("constraint", "requirement", "no"),
    *(
        "model_config_file",
        "model_config_file_poll_wait_seconds",
        "enable_batching",
        "batching_parameters_file",
    ),
    *("mbf", "opt_out", "python", "seeds"),
    *("flagfile", "help", "helpfull", "name"),
}
# The field has its own words for these. Stored keys, codes and flags keep their names.
COINED_TERMS = (
    r"(beyond|within) the noise|equal security|rightful|couples? of people|from nothing|drawn faces"
    r"|(?<![-_`\w])(stranger|neighbourhood|crossing)s?(?![_`\w]| \d`)"
)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_page_of_flags_is_that_of_the_code():
    shown = (ROOT / "docs/flags.md").read_text()
    assert shown == flags_page.page(), "Run: python -m tests.manual.refresh docs/flags.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_every_flag_that_a_page_names_exists():
    known = OTHER_PROGRAMS_FLAGS.union(*map(flags_page.help_of, COMMANDS))
    known |= {f"no{flag}" for flag in known}
    for page in PAGES:
        if page.name != "CHANGELOG.md":
            assert set(re.findall(r"--([a-z_\d]+)\b(?!\*)", page.read_text())) <= known, page.name


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_pages_use_the_fields_words(page):
    text = " ".join(page.read_text().split())
    assert [found[0] for found in re.finditer(COINED_TERMS, text, re.IGNORECASE)] == []


def test_the_results_page_stays_short():
    assert len((ROOT / "docs/results.md").read_text().split()) <= 3500
