"""Each paper's spec runs as it is written, from miniatures of the downloads to its table."""

import re
import shlex
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tomli
from filelock import FileLock

from launch import prepare, sweep
from tests.harness import ROOT
from tests.training.sweeps import miniatures
from tffair.models.backbones import BACKBONES, iresnet
from tffair.training.run_folder import RunFolder
from tffair.training.sweeps.paper_table import OURS, THEIRS, TOLD

SPECS = sorted(ROOT.glob("benchmarks/specs/papers/*.toml"))
GUIDE = (ROOT / "docs/papers.md").read_text()
SIZE = {
    "seeds": 0,
    "image_size": 20,
    "embedding_size": 8,
    "batch_size": 16,
    "epochs": 1,
    "steps_per_epoch": 1,
}
SIZE_BY_PAPER = {"rlrbn": {"rlrbn_dqn_steps": 10}, "dal": {}, "gac": {}}
SIZE_BY_SPEC = {"rlrbn-shares": {"train_people": 60}}
pytestmark = pytest.mark.long


@pytest.fixture
def downloads(shared_folder, monkeypatch):
    """The working folder, after the guide's commands."""
    (folder := shared_folder / "downloads").mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    with FileLock(shared_folder / "downloads.lock"):
        if not (folder / "ready").exists():
            monkeypatch.setenv("TFFAIR_DETECTOR", str(miniatures.detector(folder / "detector.onnx")))
            for name, draw in miniatures.DOWNLOADS.items():
                draw(folder / name, np.random.default_rng(list(name.encode())))
            for flags in re.findall(r"^tffair prepare (.*)", GUIDE, re.M):
                assert prepare.main(shlex.split(flags)) == 0, flags
            morph = pd.read_csv("morph-aligned/labels.csv", dtype=str)
            morph.to_csv("morph-aligned/people-10000.csv", index=False)
            morph[:9].to_csv("morph-aligned/people-3000.csv", index=False)
            (folder / "ready").touch()
            monkeypatch.delenv("TFFAIR_DETECTOR")
    return folder


@pytest.fixture
def shallow():
    """Each backbone keeps its name, and has one narrow block."""
    with mock.patch.dict(BACKBONES, dict.fromkeys(BACKBONES, iresnet([1], [4]))):
        yield


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.stem)
@pytest.mark.usefixtures("shallow", "workers_in_this_process", "without_pages")
def test_a_spec_gives_its_papers_table(spec, downloads, capsys):
    size = SIZE | SIZE_BY_PAPER[spec.stem.partition("-")[0]] | SIZE_BY_SPEC.get(spec.stem, {})
    assert sweep.main([f"--spec={spec}", *(f"--{flag}={value}" for flag, value in size.items())]) == 0
    said = capsys.readouterr().out
    assert "missing_figure" not in said

    out = downloads / "runs" / spec.stem
    paper = tomli.loads(spec.read_text())["paper"]
    table = pd.read_csv(out / "tables/paper.csv")
    ours, told, theirs = (table[table["whose"] == whose] for whose in (OURS, TOLD, THEIRS))
    runs = [RunFolder(folder) for folder in out.glob("*-seed0")]
    assert f"| `{spec.stem}` | {len(runs)} |" in GUIDE and len(ours) == len(runs)
    by_race = [*(f"accuracy: {race}" for race in miniatures.RACES), "accuracy", "spread", "SER"]
    wanted = list(paper["columns"].values()) if "columns" in paper else by_race
    assert list(table.columns[3:-1]) == wanted
    assert table[wanted].notna().all(axis=None)
    assert list(theirs["setting"]) == list(paper.get("results", ()))
    assert (paper["source"] in said) == ("results" in paper)
    if wanted == by_race:
        assert len(told) == sum("gac" in run.config["settings"]["method"] for run in runs)
    for run in runs:
        assert run.config["data"]["test"]["people"] == 0 < run.config["data"]["val"]["people"]
        assert not run.discount.exists()
