from pathlib import Path

import pandas as pd
import pytest

from tests.harness import ROOT
from tffair.training.recipe import Recipe
from tffair.training.sweeps import page, summary
from tffair.training.sweeps.paper_table import PaperTable
from tffair.training.sweeps.spec import Paper, SweepRun, read_spec
from tffair.training.sweeps.summary import Finished

RACES = ("Caucasian", "Indian", "Asian", "African")
GAC = Paper("GAC's paper", {}, {"gac": dict(zip(RACES, (96.20, 94.98, 94.87, 94.77), strict=True), std=0.58)})


def report(*accuracies, ddof=1):
    groups = {race: {"accuracy": each} for race, each in sorted(zip(RACES, accuracies, strict=False))}
    return {"pairs": {"groups": groups, "std_ddof": ddof}}


def table_of(paper, *reports, kept_start=()):
    runs = [SweepRun("gac", seed, Path(), {}, "gac") for seed in range(len(reports))]
    finished = [Finished(run, own, run.seed in kept_start) for run, own in zip(runs, reports, strict=True)]
    return PaperTable.of(finished, paper)


def test_ours_and_the_papers_stand_in_one_form_and_are_marked():
    ours = {**report(0.9618, 0.9467, 0.9372, 0.9398), "known_groups": report(0.9, 0.9, 0.9, 0.8)}
    lines = table_of(GAC, ours).lines()
    assert [line[:93] for line in lines[1:5]] == [
        "Setting  Whose                  Caucasian  Indian  Asian  African   Mean   STD   SER  Remark",
        "gac      ours                       96.18   94.67  93.72    93.98  94.64  1.10  1.64",
        "gac      ours, told the groups      90.00   90.00  90.00    80.00  87.50  5.00  2.00",
        "gac      the paper's                96.20   94.98  94.87    94.77  95.21  0.67  1.38  The pap",
    ]
    assert lines[4].endswith("The paper prints STD 0.58")
    assert "quoted from GAC's paper, and are not ours" in " ".join(lines)


def test_the_populations_form_holds_for_both():
    table = table_of(GAC, report(0.9618, 0.9467, 0.9372, 0.9398, ddof=0))
    assert list(table.as_text()["STD"]) == ["0.96", "0.58"]
    assert "Remark" not in table.as_text() and "population" in table.caption()[1]


def test_without_a_paper_each_figure_is_the_mean_of_the_seeds_own(tmp_path):
    table = table_of(Paper(), report(0.9, 0.8), report(0.8, 1.0), kept_start=[1])
    page.write_summary(tmp_path / "summary.html", "Sweep", summary.summarise([]), [], [], "svg", table)
    (row,) = pd.read_csv(tmp_path / "tables/paper.csv").to_dict("records")
    assert (row["seeds"], row["accuracy: Indian"], row["accuracy"]) == pytest.approx((2, 0.9, 0.875))
    assert row["spread"] == pytest.approx((0.1 + 0.2) / 2 / 2**0.5)
    assert "SER" not in row  # The second seed has none.
    assert row["remark"] == "Initial weights kept in 1 of 2 runs"


def test_a_list_without_groups_gives_no_table():
    assert table_of(Paper(), {"pairs": {"accuracy": 0.9}}, {}).lines() == []


def test_what_our_specs_quote_agrees_with_its_own_accuracies():
    """In either form of the STD. A slip in copying would show here, as those of the papers do."""
    slips = set()
    for file in ROOT.glob("benchmarks/specs/papers/*.toml"):
        spec = read_spec(file, Path(), {}, Recipe.groups(), [0])
        remarks = [
            PaperTable.of([Finished(run, report(ddof=ddof)) for run in spec.runs], spec.paper).rows
            for ddof in (0, 1)
        ]
        slips |= {
            (file.stem, one.setting[:30])
            for one, other in zip(*remarks, strict=True)
            if one.remark and other.remark
        }
    assert slips == {
        ("gac-ablations", "channel-spatial"),
        ("rlrbn-balancedface", "rlrbn-soft"),
        ("rlrbn-globalface", "mrbn-soft"),
        ("rlrbn-shares", "rlrbn group_shares=Caucasian:3"),
    }


def test_the_page_has_the_table_as_text(tmp_path):
    table = table_of(Paper("<b>", {}, GAC.results), report(0.9618, 0.9467, 0.9372, 0.9398))
    page.write_summary(tmp_path / "summary.html", "Sweep", summary.summarise([]), [], [], "svg", table)
    text = (tmp_path / "summary.html").read_text("utf-8")
    assert "<td>the paper&#39;s</td><td>96.20</td>" in text and "quoted from &lt;b&gt;" in text
