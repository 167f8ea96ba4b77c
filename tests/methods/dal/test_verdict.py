import json

import numpy as np
import pytest

import tffair
from tffair import formats, storage
from tffair.methods.dal.verdict import verdict, write_ablation_spec
from tffair.training.recipe import Recipe
from tffair.training.sweeps.spec import read_spec

FROM_SCRATCH = {"identification": {"cross_age_rank1": 0.5, "cross_age_rank1_interval": [0.4, 0.6]}}
NO_WIDE_GAPS = {"identification": {"rank1": 0.9}, "operating_points": [{"age_gaps": {"0 to under 5": {}}}]}


def tuned(low, high, people=40, kept_epoch=3):
    change = {"difference": (low + high) / 2, "interval": [low, high], "beyond_noise": low * high > 0}
    return {
        **FROM_SCRATCH,
        "before": {"identification": {"cross_age_rank1": 0.5 - change["difference"]}},
        "tuning": {"kept_epoch": kept_epoch, "cross_age_rank1": {**change, "people": people}},
    }


@pytest.mark.parametrize(
    ("report", "words", "names_the_sweep"),
    [
        (tuned(0.05, 0.15), "Training with DAL improved on the initial encoder.", True),
        (tuned(0.05, 0.15), "Rank-1 across 20 years or more went from 40.00%", True),
        (tuned(-0.15, -0.05), "No, training with DAL made the initial encoder worse.", True),
        (tuned(-0.05, 0.25), "cannot tell, because the change is not significant.", True),
        (tuned(0.05, 0.15, people=9), "cannot tell. It needs 10 scored people", False),
        (tuned(-0.01, 0.01, kept_epoch=0), "No. The run kept the encoder that it started from", False),
        ({**tuned(0.05, 0.15), "tuning": {"kept_epoch": 3}}, "an earlier release", False),
        (FROM_SCRATCH, "One run from scratch cannot tell", True),
        (NO_WIDE_GAPS, "no scored person has two images 20 years or more apart", False),
        ({**NO_WIDE_GAPS, "operating_points": [{}]}, "has both ages in years", False),
        ({}, "no people with several images", False),
    ],
)
def test_the_answer_claims_only_what_the_report_shows(report, words, names_the_sweep):
    answer, *advice = verdict(report, "age")
    assert words in answer
    assert any("tffair sweep" in line for line in advice) == names_the_sweep


def test_a_gain_across_ages_is_not_credited_to_another_nuisance():
    (answer,) = verdict(tuned(0.05, 0.15), "pose")
    assert answer.endswith("cannot tell, because it removes pose, and not age.")


def test_the_spec_repeats_the_runs_flags_with_and_without_dal(tmp_path):
    shared = {"data": 'C:\\faces "é😀"', "method": ("cosface", "dal"), "dal_epsilon": 1e-6, "post_hoc": False}
    given = {**shared, "seed": 9, "dal_ablation": "age"}
    storage.write_json(tmp_path / "config.json", formats.RUN, {"flags": given})
    write_ablation_spec(tmp_path, "age")
    without, with_dal, *_ = read_spec(tmp_path / "ablation.toml", tmp_path, {}, Recipe.groups()).runs
    assert without.flags == {**shared, "seed": 0, "dal_ablation": "identity"}
    assert with_dal.flags == {**shared, "seed": 0, "dal_ablation": "age"}
    assert with_dal.baseline == without.label


@pytest.mark.slow
def test_a_run_from_scratch_leaves_a_sweep_that_can_start(dal_run, tmp_path):
    assert "One run from scratch cannot tell" in (dal_run / "report.html").read_text()
    runs = read_spec(dal_run / "ablation.toml", tmp_path, {}, Recipe.groups()).runs
    settings = json.loads((dal_run / "config.json").read_text())["settings"]
    assert Recipe.from_flags(runs[1].flags).as_flags() == settings


@pytest.mark.slow
def test_a_run_on_embeddings_finds_that_taking_out_a_planted_age_helped(planted, tmp_path, capsys):
    table, vectors = planted(people=400)
    vectors[:, 0] *= 3
    table.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "e.npy", vectors)
    files = {"data": tmp_path / "labels.csv", "embeddings": tmp_path / "e.npy", "out": tmp_path / "run"}
    short = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 32, "fmr": 0.01, "post_hoc": False}
    report = tffair.train(**files, **short, method="dal", metric="cosine", test_share=0.4, verbose=True)
    was, now = (each["identification"]["cross_age_rank1"] for each in (report["before"], report))
    assert report["tuning"]["cross_age_rank1"]["difference"] == pytest.approx(now - was)
    printed = capsys.readouterr().out
    assert printed.index("Did DAL help across ages? Training with DAL improved") < printed.index(
        "Can age be read"
    )
