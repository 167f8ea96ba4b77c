import json
import re
import shutil
import sys
import time

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import tffair
from launch import sweep
from tests import harness
from tffair import InputError, formats, storage
from tffair.training.sweeps import processes
from tffair.training.sweeps.spec import SweepRun

# Stands in for training. The first two runs each wait for the other to start.
_WORKER = """
import json, os, pathlib, sys, time
flags = json.loads(input())["train"]
out = pathlib.Path(flags["out"])
(out / "encoder").mkdir(parents=True)
deadline = time.time() + 60
while "meet" in flags and not (out.parent / flags["meet"]).exists():
    assert time.time() < deadline
    time.sleep(0.01)
assert "after" not in flags or (out.parent / flags["after"] / "report.json").exists()
if "die" in flags:
    os.kill(os.getpid(), 9)
(out / "report.json").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
"""


def test_runs_share_the_gpus_wait_for_their_source_and_outlive_a_killed_one(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "WORKER", [sys.executable, "-c", _WORKER])
    flags = {
        "a": {"meet": "b"},
        "after": {"after": "a"},
        "b": {"meet": "a"},
        "c": {"die": 1},
        "d": {},
        "e": {},
    }
    needs = {"after": (tmp_path / "a",), "d": (tmp_path / "c",)}
    runs = [SweepRun(name, 0, tmp_path / name, own, "a", needs.get(name, ())) for name, own in flags.items()]
    failures = processes.train_all(runs, ["3", "0+1"], lambda seconds: None)
    assert [(tmp_path / name / "report.json").read_text() for name in "ab"] == ["3", "0,1"]
    assert {folder.name: reason[:18] for folder, reason in failures.items()} == {
        "c": "Killed by signal 9",
        "d": "It starts from c, ",
    }
    assert runs[-1].is_done()


@pytest.mark.long
def test_a_sweep_skips_resumes_and_reports_a_failure(
    harnessed_workers, dal_run, tiny, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(processes, "check", lambda runs: None)
    (spec := tmp_path / "spec.toml").write_text(
        'seeds = [0]\nfigures = ["dal.probe.r2", "nothing"]\n'
        '[settings]\ndone = { method = "dal" }\n"=1+1" = { method = "dal" }\nwild = { learning_rate = 1e20 }'
    )
    out = tmp_path / "out"
    storage.write_json(out / "sweep.json", formats.SWEEP, {"seconds": {"=1+1-seed0": 600}})
    done, cut = (shutil.copytree(dal_run, out / f"{name}-seed0") for name in ("done", "=1+1"))
    for name in ("report.json", "encoder", "checkpoints/epoch-2"):
        storage.remove(cut / name)

    assert sweep.main([f"--spec={spec}", f"--out={out}", *(f"--{k}={v}" for k, v in tiny.items())]) == 1
    said = capsys.readouterr().out
    assert "Failed: wild, seed 0. The loss is" in said and "No report has the figure nothing" in said
    assert {log.name for log in (out / "logs").iterdir()} == {"=1+1-seed0.log", "wild-seed0.log"}
    assert "wild, seed 0: The loss is" in (out / "summary.html").read_text("utf-8")
    table = pd.read_csv(out / "summary.csv").set_index(["setting", "figure"])
    report = json.loads((done / "report.json").read_text())
    assert table["mean"]["done", "accuracy"] == pytest.approx(report["pairs"]["average"])
    assert table["difference"]["'=1+1", "dal.probe.r2"] == pytest.approx(0, abs=1e-3)
    assert table["mean"]["'=1+1", "minutes"] > 10


def test_every_fault_is_named_before_anything_trains(dal_run, tiny, tmp_path):
    shutil.copytree(dal_run, tmp_path / "out/changed-seed1")
    (spec := tmp_path / "spec.toml").write_text(
        '[settings]\nfine = {}\nchanged = { method = "dal" }\nlost = { data = "nowhere" }\n'
        'clash = { method = "softmax,rlrbn" }\nlater = { init = "@fine" }'
    )
    with pytest.raises(InputError) as raised:
        tffair.sweep(spec=spec, out=tmp_path / "out", **tiny)
    _, lost, clash, changed = str(raised.value).splitlines()
    assert lost.startswith("In lost: --data=nowhere") and clash.startswith("In clash")
    assert "--seed was 0 and is now 1" in changed
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["changed-seed1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('figures = ["pairs.groups.E.accuracy"]', "groups.E.accuracy: .* for the groups A, B, C, D"),
        ('figures = ["pairs.std"]\n[flags]\ngroup_by = "pose:-9"', "pairs.std: .* for the groups"),
        ('figures = ["known_groups.pairs.std"]', "takes labels for no group"),
        ('figures = ["operating_points.2.fmr"]', "numbered from 0, and there are 2"),
        ('figures = ["folds.0.fnmr"]', "does not name its folds"),
        ('figures = ["audits.lfw.pairs.accuracy"]', r"has no \[audits.lfw\]"),
        ('figures = ["audits.a.pairs.accuracy"]\n[audits.a]\ndata = "data"', "it needs --pairs"),
        ('figures = ["audits.a.identification.cross_age_rank1"]\n[audits.a]\ndata = "data"', "has no ages"),
        ('[audits.a]\ndata = "data"\npairs = "data/pairs.txt"', "audit a: .* no image named z_0001"),
        (
            '[paper]\nsource = "x"\nresults.run = { A = 90, b = 91 }',
            "it has the groups A, b, but .* A, B, C, D",
        ),
    ],
    ids=lambda value: value[:44],
)
@pytest.mark.usefixtures("workers_in_this_process")
def test_a_figure_that_would_be_lacking_is_refused(text, message, tiny, make_images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = make_images([f"{person}/{n}.png" for person in "ab" for n in (1, 2)])
    (data / "pairs.txt").write_text("z\t1\t2\n")
    (spec := tmp_path / "spec.toml").write_text(text)
    with pytest.raises(InputError, match=f"Nothing was trained.\n.*{message}"):
        tffair.sweep(spec=spec, out="out", **tiny)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("workers_in_this_process", "without_pages")
def test_a_run_that_kept_its_initial_weights_is_named(planted, tmp_path, capsys):
    table, vectors = planted()
    table.drop(columns="split").to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "e.npy", vectors)
    (spec := tmp_path / "spec.toml").write_text(
        "[settings]\nuntrained = { epochs = 0 }\nwild = { epochs = 1, learning_rate = 30 }"
    )
    flags = {"data": tmp_path / "labels.csv", "embeddings": tmp_path / "e.npy", "steps_per_epoch": 2}
    tffair.sweep(spec=spec, out=tmp_path / "out", seeds=[4], **flags)
    said = capsys.readouterr().out
    assert "wild kept its initial weights with seed 4" in said and "untrained kept" not in said
    assert re.search("^wild: .* Initial weights kept$", said, re.M)
    assert "wild kept its initial weights" in (tmp_path / "out/summary.html").read_text("utf-8")
    counts = pd.read_csv(tmp_path / "out/summary.csv").groupby("setting")["kept_start"].max()
    assert counts.to_dict() == {"untrained": 0, "wild": 1}


def test_a_dry_run_adds_up_the_runs_and_a_folder_takes_one_sweep(tmp_path, monkeypatch, capsys):
    def estimate(run, gpus):
        return {"hours": run.flags["epochs"], "memory_gb": 3, "gpu_memory_gb": None, "disk_gb": 0.5}

    monkeypatch.setattr(processes, "check", lambda planned: None)
    monkeypatch.setattr(processes, "estimate", estimate)
    (spec := tmp_path / "spec.toml").write_text(
        'seeds = [5, 6]\n[settings]\na = { epochs = 4 }\nb = { epochs = 1 }\nlater = { init = "@a" }'
    )
    out = tmp_path / "out"
    runs = tffair.sweep(spec=spec, out=out, dry_run=True, gpus="0,1")["runs"]
    assert [(run["folder"].name, run["state"], "estimate" in run) for run in runs[3:]] == [
        ("a-seed6", "new", True),
        ("b-seed6", "new", True),
        ("later-seed6", "new", False),
    ]
    said = capsys.readouterr().out
    assert "4 runs, 2 at a time: 5.0 hours, 2.00 GB of disk" in said and "later is not timed" in said
    assert not out.exists()
    with storage.claimed(out, "sweep.json", "sweeping"), pytest.raises(InputError, match="Another process"):
        tffair.sweep(spec=spec, out=out)
    with pytest.raises(InputError, match="--gpus takes"):
        tffair.sweep(spec=spec, gpus="cuda:0")


@pytest.mark.long
def test_a_further_audit_runs_for_each_run_and_is_checked_first(tiny, harnessed_workers, tmp_path):
    spec, flags = tmp_path / "spec.toml", {**tiny, "out": tmp_path / "sweep"}
    text = 'seeds = [0]\nfigures = ["audits.other.open_set.0.fpir"]\n'
    text += '[audits.other]\ndata = "{}"\nthreshold = -1\n'
    spec.write_text(text.format("absent"))
    with pytest.raises(tffair.InputError, match="In the audit other: --data=absent does not exist"):
        tffair.sweep(spec=spec, **flags)
    spec.write_text(text.format("synthetic"))
    summary = tffair.sweep(spec=spec, **flags)["summary"].set_index("figure")
    assert summary["mean"]["audits.other.open_set.0.fpir"] == 1


@pytest.mark.long
def test_the_worker_of_a_killed_sweep_lets_go_of_its_run(tiny, tmp_path):
    program = (
        "import json, sys, tffair; from tffair.training.sweeps import processes;"
        "processes.check = lambda runs: None; tffair.sweep(**json.loads(sys.argv[1]))"
    )
    (spec := tmp_path / "spec.toml").write_text("seeds = [0]")
    flags = {**tiny, "steps_per_epoch": 20_000, "spec": str(spec), "out": str(tmp_path / "out")}
    killed, run = harness.start(program, json.dumps(flags), log=tmp_path / "log"), tmp_path / "out/run-seed0"
    while not (run / "config.json").exists():
        assert killed.is_alive(), (tmp_path / "log").read_text()
        time.sleep(0.1)
    killed.kill()
    with FileLock(run / ".lock", timeout=30):
        assert not (run / "checkpoints").exists()
