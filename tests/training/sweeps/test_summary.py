import base64
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from scipy import stats

from tffair.training.sweeps import page, running, summary
from tffair.training.sweeps.figures import figures_of
from tffair.training.sweeps.paper_table import PaperTable
from tffair.training.sweeps.spec import Paper, SweepRun

NO_TABLE = PaperTable.of([], Paper())


def summarised(**settings):
    results = [
        (SweepRun(label, seed, Path(), {}, "plain"), dict.fromkeys(["accuracy", "spread", "minutes"], value))
        for label, values in settings.items()
        for seed, value in values.items()
    ]
    return summary.summarise(results)


def test_intervals_are_students_and_differences_pair_the_shared_seeds():
    table = summarised(plain={0: 0.5, 1: 0.7, 2: 0.9, 3: 0.1}, ours={2: 0.92, 0: 0.53, 1: 0.725, 4: 0.2})
    rows = table.set_index(["setting", "figure"])
    row = rows.loc["ours", "accuracy"]
    low, high = stats.ttest_1samp([0.92, 0.53, 0.725, 0.2], 0).confidence_interval()
    assert (row.low, row.high, rows.loc["ours", "minutes"].high) == pytest.approx((low, 1, high))
    paired = stats.ttest_rel([0.53, 0.725, 0.92], [0.5, 0.7, 0.9]).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(paired)
    assert (row.seeds, row.paired_seeds, row.difference) == (4, 3, pytest.approx(0.025))
    assert list(rows.loc["ours"].verdict) == ["better", "worse", "higher"]
    assert rows.loc["plain"].difference.isna().all()


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        ({0: 0.9}, "too few seeds"),
        ({7: 0.9, 8: 0.8}, "too few seeds"),
        ({0: 0.5, 1: 0.6}, "no variance across seeds"),
        ({0: 0.5062, 1: 0.6062}, "no variance across seeds"),
        ({0: 0.6, 1: 0.61}, "not significant"),
        ({0: 0.4, 1: 0.501}, "worse"),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(ours, verdict):
    assert summarised(plain={0: 0.5, 1: 0.6}, ours=ours).verdict[3] == verdict


def test_figures_come_from_what_the_report_has():
    groups = {"a.b": {"fnmr": 0.1}, "c": {"fnmr": 0.4}, "d": {}}
    report = {"operating_points": [{"fnmr": 0.2, "groups": groups}, {"fmr": 0.7}]}
    assert figures_of(report, ["operating_points.1.fmr", "absent"]) == pytest.approx(
        {"FNMR": 0.2, "FNMR gap": 0.3, "operating_points.1.fmr": 0.7}
    )


def test_a_sweep_whose_runs_all_failed_still_gets_its_page(tmp_path):
    failures = [{"setting": "a", "seed": 1, "reason": "No memory."}]
    page.write_summary(
        file := tmp_path / "summary.html", "Sweep", summarised(), failures, [], "svg", NO_TABLE
    )
    assert "a, seed 1: No memory." in file.read_text("utf-8")


def test_names_stay_text_in_the_page_and_its_plot(tmp_path):
    name = "_<b>$\\frac$"
    table = summarised(plain={0: 0.5, 1: 0.6}, **{name: {0: 0.7}})
    failures = [{"setting": name, "seed": 1, "reason": "<i>"}]
    page.write_summary(file := tmp_path / "summary.html", name, table, failures, [], "svg", NO_TABLE)
    text = file.read_text("utf-8")
    assert "<b>" not in text and "<i>" not in text and "+20.00" in text
    assert "_&lt;b&gt;$\\frac$" in base64.b64decode(re.search('base64,([^"]+)', text)[1]).decode()


def test_the_page_leads_with_the_fmr_gap_in_words_and_has_no_empty_column(tmp_path):
    def figures(fmr, **more):
        point = {"fnmr": 0.1, "groups": {"a": {"fmr": fmr}, "b": {"fmr": 0.001}}}
        return figures_of(
            {"operating_points": [point], **more}, ["dal.probe.r2", "operating_points.0.groups.a.fmr"]
        )

    settings = {"plain": figures(0.004), "dal": figures(0.002, dal={"probe": {"r2": 0.5}})}
    table = summary.summarise(
        [(SweepRun(label, 0, Path(), {}, "plain"), own) for label, own in settings.items()]
    )
    page.write_summary(tmp_path / "summary.html", "Sweep", table, [], [], "pdf", NO_TABLE)
    differences, means = (tmp_path / "summary.html").read_text("utf-8").split("<h2>")[1:]
    assert "FMR gap: highest group minus lowest" in differences and "-0.20" in differences
    assert "FMR, group a, threshold 1" in means and "DAL probe R²" in means
    assert "DAL probe" not in differences
    assert r"dal & 10.00\% & 0.10\% \\" in (tmp_path / "tables/means.tex").read_text("utf-8")
    assert (tmp_path / "charts/settings.pdf").exists()


def test_runs_near_chance_are_named():
    def finished(label, codes):
        run = SimpleNamespace(label=label, seed=0, baseline=label)
        return summary.Finished(run, {"data": {"synthetic": False}, "note_codes": codes}, False)

    planned = SimpleNamespace(figures=(), paper=Paper())
    runs = [finished("weak", ["near_chance"]), finished("strong", ["few_people"])]
    (note,) = running._notes(planned, runs, summary.summarise([]))
    assert note.code == "near_chance"
    assert "weak" in note and "strong" not in note
