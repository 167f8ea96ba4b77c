import json
import re
import shutil
from html import unescape

import numpy as np
import pandas as pd
import pytest

import tffair
from tests.audit.browser import chromium
from tffair.audit.pages import charts

pytestmark = pytest.mark.slow

NAMES = {
    "a": "<script>document.title=1</script>",
    "b": '"><img src=x> $\\frac$ {{ 7*7 }}',
    "c": "_東アジア & =1+1",
}
_PROBE = """<iframe src="report.html" width="{width}" height="700" onload="
  const page = this.contentDocument, all = [...page.querySelectorAll('*')];
  document.body.textContent = JSON.stringify({{
    text: page.body.innerText,
    tags: all.map(node => node.localName),
    drawn: [...page.images].map(image => image.naturalWidth),
    fold: page.getElementById('chart').getBoundingClientRect().bottom,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }})"></iframe>"""


@pytest.fixture(scope="module")
def folder(crowd, tmp_path_factory):
    table, x = crowd()
    table = table.assign(
        group=table["group"].map(NAMES), split=np.where(table["gender"] == "f", "val", "test")
    )
    folder = tmp_path_factory.mktemp("audit")
    tffair.evaluate(
        embeddings=[x, x[:, :9]],
        data=table,
        attributes="age",
        distractors=[-x, -x[:, :9]],
        post_hoc=True,
        out=folder,
    )
    return folder


def browse(page, tmp_path, width):
    """What Chromium makes of the page, copied away from all other files."""
    shutil.copy(page, tmp_path)
    (tmp_path / "probe.html").write_text(_PROBE.format(width=width))
    shown = chromium(tmp_path / "probe.html", "--dump-dom")
    return json.loads(unescape(re.search("<body>(.*)</body>", shown, re.DOTALL)[1]))


def test_names_stay_text_and_the_page_fits_a_phone(folder, tmp_path):
    seen = browse(folder / "report.html", tmp_path, 380)
    assert all(name in seen["text"] for name in NAMES.values())
    assert "script" not in seen["tags"]
    assert len(seen["drawn"]) == 4
    assert all(seen["drawn"])
    assert seen["overflow"] == 0
    for heading in (
        "embeddings 2 against embeddings 1",
        "Without retraining",
        "360 distractors",
        "Angles",
        "Protocol",
    ):
        assert heading in seen["text"]


def test_a_runs_page_opens_with_its_verdict_and_ends_with_its_training(dal_run, tmp_path):
    seen = browse(dal_run / "report.html", tmp_path, 1100)
    # Three val people a group support no threshold that lets anyone in.
    assert seen["text"].index("rejects every pair") < seen["text"].index("Curves")
    assert (
        seen["text"].index("What to do next") < seen["text"].index("Curves") < seen["text"].index("Training")
    )
    assert seen["fold"] < 700
    assert len(seen["drawn"]) > 3
    assert all(seen["drawn"])


def test_training_plots_leave_out_bookkeeping_and_join_sparse_figures():
    history = {"epoch": [1, 2, 3], "step": [5, 10, 15], "format": 1, "val_rank1": [0.2, np.nan, 0.6]}
    (axes,) = charts._training(pd.DataFrame(history)).axes
    assert axes.get_title() == "val_rank1"
    assert axes.lines[0].get_xydata().tolist() == [[1, 0.2], [3, 0.6]]


def test_the_page_refers_to_nothing_outside_and_holds_only_charts(folder):
    sources = re.findall(r'<\w[^<>]* (?:src|href)="([^,"]*)', (folder / "report.html").read_text())
    assert sources == ["data:image/svg+xml;base64"] * 4


@pytest.mark.parametrize(
    "columns",
    [
        {"score": [1, 0], "same": [1, 0]},
        {"score": [5, 5, 5, 5], "same": [1, 0, 1, 0], "group": list("aabb")},
        {"score": [0.9, 0.1, 0.8], "same": [1, 0, 1], "group_a": list("aab"), "group_b": list("abb")},
        {"score": np.tile([0.9, 0.1], 50), "same": [1, 0] * 50, "group": np.arange(100) // 2},
    ],
)
def test_scant_data_gives_a_page_and_strict_json(columns, tmp_path):
    report = tffair.evaluate(scores=columns, out=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail) == report
    assert not re.search(
        r"\b(nan|None|inf)\b", re.sub(r'src="[^"]*"', "", (tmp_path / "report.html").read_text())
    )
