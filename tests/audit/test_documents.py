import datetime
import hashlib
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.audit.pages import charts, labels, latex
from tffair.data.readers.tabular.tables import Columns, read_table

NAMES = {"a": "=cmd()", "b": r"\input{x} 50% & $_^#~", "c": "[c] --- <é>"}


@pytest.fixture(scope="module")
def audited(crowd, tmp_path_factory):
    (table, x), folder = crowd(), tmp_path_factory.mktemp("documents")
    np.save(folder / "x.npy", x)
    flags = {
        "fpir": 0.1,
        "max_ratio": 1.25,
        "intended_use": "Doors <b>only</b>",
        "charts": "pdf",
        "names": "old,new",
    }
    data = table.assign(group=table["group"].map(NAMES))
    return folder, tffair.evaluate(embeddings=[folder / "x.npy", x[:, :9]], data=data, out=folder, **flags)


def test_the_page_opens_with_who_what_when_and_the_verdict(audited):
    folder, report = audited
    digest, page = (
        hashlib.sha256((folder / "x.npy").read_bytes()).hexdigest(),
        (folder / "report.html").read_text(),
    )
    assert report["about"]["model_sha256"] == digest
    assert abs(datetime.date.fromisoformat(report["about"]["date"]) - datetime.date.today()).days <= 1
    opening = page[: page.index("</section>")]
    for part in (
        digest,
        report["about"]["data_sha256"],
        "A stated limit is not met.",
        "Doors &lt;b&gt;",
        "90 people",
        "no standard",
    ):
        assert part in opening


@pytest.mark.parametrize("term", ["FMR", "FNMR", "FPIR", "FNIR", "DET", "FDR"])
def test_an_abbreviation_first_appears_after_its_words(audited, term):
    text = re.sub(r"<[^>]*>", "", (audited[0] / "report.html").read_text().partition("<body>")[2])
    assert re.search(rf"(rate|trade-off)(, | \(){term}\)", text).end() - len(term) - 1 == text.index(term)


def test_the_datas_digest_follows_its_labels_and_not_its_spelling(crowd):
    table, x = crowd()
    digests = [
        tffair.evaluate(embeddings=x, data=each)["about"]["data_sha256"]
        for each in (
            table,
            table.rename(columns=str.upper).iloc[:, ::-1],
            table.replace({"group": {"a": "z"}}),
        )
    ]
    assert digests[0] == digests[1] != digests[2]


def test_the_tables_have_the_reports_figures_and_no_formula(audited):
    folder, report = audited
    assert "'=cmd()" in (folder / "tables/open_set.csv").read_text()
    table = read_table(folder / "tables/open_set.csv", "", Columns([["system"]])).set_index(
        ["system", "group"]
    )
    theirs = report["comparisons"][0]["report"]["open_set"][0]["groups"][NAMES["a"]]
    row = table.loc["new", NAMES["a"]]
    assert [float(row[key]) for key in ("fnir", "fnir_low", "fnir_high")] == [
        theirs["fnir"],
        *theirs["fnir_interval"],
    ]
    assert {file.stem for file in folder.glob("tables/*.tex")} == {
        file.stem for file in folder.glob("tables/*.csv")
    }


def test_latex_escapes_text_and_joins_intervals():
    table = pd.DataFrame(
        {
            "group": [NAMES["b"], "[x]"],
            "fmr": [0.0123, np.nan],
            "fmr_low": 0.01,
            "fmr_high": 0.02,
            "people": 1200,
        }
    )
    _, _, head, _, first, second, *_ = latex.to_latex(table).splitlines()
    assert head == r"Group & FMR (\%) & People \\"
    assert first.startswith(
        r"\textbackslash{}input\{x\} 50\% \& \$\_\textasciicircum{}\#\textasciitilde{} & "
        r"$1.23$ ($1.00$ to $2.00$) & 1,200"
    )
    assert second == r"{[}x{]} & -- & 1,200 \\"


@pytest.mark.slow
def test_every_table_compiles(audited):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    inputs = "".join(rf"\input{{tables/{file.name}}}\par" for file in audited[0].glob("tables/*.tex"))
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", document], cwd=audited[0], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_every_chart_is_a_file_and_shows_every_system(audited):
    folder, report = audited
    drawn = {name: drawing for name, drawing in charts.drawings(report, None).items() if drawing}
    assert set(drawn) == {"rates", "det", "distributions", "searches"}
    for name, drawing in drawn.items():
        assert (folder / f"charts/{name}.pdf").read_bytes().startswith(b"%PDF")
        figure = drawing(labels.short)
        texts = [axes.get_title() for axes in figure.axes] + [
            each.get_text() for each in figure.legends[0].texts
        ]
        assert {"old", "new"} <= {text.strip() for text in texts}
    assert (
        len(drawn["det"](labels.short).axes[0].lines) == 2 * 4 * 2
    )  # Systems, groups, and a curve with its dot.


def test_the_worst_pairs_are_listed_in_order_and_wrong_labels_are_flagged(rng, tmp_path, without_pages):
    person = np.repeat(np.arange(200), 4)
    x = rng.normal(size=(200, 64))[person] + 0.5 * rng.normal(size=(800, 64))
    table = pd.DataFrame(
        {"path": [f"{n}.jpg" for n in range(800)], "identity": np.where(np.arange(800), person, 7)}
    )
    report = tffair.evaluate(embeddings=x, data=table, fmr=0.001, worst_pairs=10, out=tmp_path)
    worst = pd.read_csv(tmp_path / "worst_pairs.csv")
    unit, names = x / np.linalg.norm(x, axis=1, keepdims=True), table["identity"].to_numpy()
    highest = np.sort((unit @ unit.T)[np.triu(names[:, None] != names)])[::-1][:10]
    np.testing.assert_allclose(worst["score"][worst["kind"] == "false match"], highest, atol=1e-5)
    assert (
        (worst["kind"] == "false non-match").sum() == report["operating_points"][0]["false_non_matches"] == 4
    )
    assert (worst["likely_wrong_label"].notna() == (worst[["path_a", "path_b"]] == "0.jpg").any(axis=1)).all()
    assert worst["likely_wrong_label"].iloc[-1] == "image a is unlike its person's other images"
    assert "0.jpg" not in (tmp_path / "report.json").read_text()


def test_a_score_files_worst_pairs_have_their_numbers(tmp_path, without_pages):
    scores = {"score": [0.9, 0.6, 0.2, 0.8, 0.1, 0.6], "same": [1, 0, 1, 0, 0, 0]}
    tffair.evaluate(scores=scores, threshold=0.5, worst_pairs=5, out=tmp_path)
    assert pd.read_csv(tmp_path / "worst_pairs.csv")["pair"].tolist() == [4, 2, 6, 3]


@pytest.mark.parametrize(
    "name", ["report.html", "report.json", "charts/det.svg", "tables/error_rates.tex", "worst_pairs.csv"]
)
def test_a_users_own_file_is_not_replaced_and_ours_is(name, tmp_path):
    flags = {"scores": {"score": [0.9, 0.1], "same": [1, 0]}, "worst_pairs": 1, "out": tmp_path}
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text("mine")
    with pytest.raises(tffair.InputError, match="tffair did not write it"):
        tffair.evaluate(**flags)
    assert file.read_text() == "mine"
    if name == "worst_pairs.csv":
        file.unlink()
        tffair.evaluate(**flags)
        tffair.evaluate(**flags, charts="pdf")
        assert {each.suffix for each in tmp_path.glob("charts/*")} == {".pdf"}
