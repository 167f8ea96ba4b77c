import tempfile
from types import SimpleNamespace

import pytest

import tffair
from launch import train
from tffair.methods.base import ExtraCost
from tffair.methods.dal.method import Dal
from tffair.training import dry_run
from tffair.training.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture
def clock(monkeypatch):
    """It moves only in a step: by 10 seconds, and by 1 for each batch of an adversary."""
    now = [0.0]
    make = Trainer.make_train_function

    def make_timed(trainer, force=False):
        function = make(trainer, force)

        def step(batches):
            now[0] += 10 + trainer.batches_in(trainer.step)
            return function(batches)

        trainer.train_function = step
        return step

    monkeypatch.setattr(Trainer, "make_train_function", make_timed)
    monkeypatch.setattr(dry_run, "time", SimpleNamespace(perf_counter=lambda: now[0]))


def test_adversaries_and_stages_are_counted_and_nothing_is_left(clock, tiny, dal_run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Dal, "extra_cost", lambda self: ExtraCost(steps=500, checkpoints=7))
    cycle = {"dal_maximise_steps": 4, "dal_minimise_steps": 10, "epochs": 10, "steps_per_epoch": 100}
    found = tffair.train(out=tmp_path / "run", method="dal", dry_run=True, **{**tiny, **cycle})
    assert 3600 * found["training_hours"] == pytest.approx(1000 * 10 + 100 * 4)
    assert found["hours"] == pytest.approx(1.5 * found["training_hours"])
    checkpoint = sum(file.stat().st_size for file in (dal_run / "checkpoints/epoch-2").iterdir())
    assert 10 * checkpoint < 1e9 * found["disk_gb"] < 11 * checkpoint
    assert 0.1 < found["memory_gb"] < 100
    assert [path for path in tmp_path.iterdir() if path.is_dir() and path.name != "__pycache__"] == []


def test_the_frozen_features_of_all_the_images_count(clock, tiny, dal_run):
    flags = {flag: value for flag, value in tiny.items() if flag.startswith(("synthetic", "batch"))}
    few, more = (
        tffair.train(init=dal_run, freeze=True, dry_run=True, **{**flags, "synthetic_held_out": count})
        for count in (3, 4)
    )
    further_images = 4 * tiny["synthetic_images"]
    assert 1e9 * (more["disk_gb"] - few["disk_gb"]) == pytest.approx(
        further_images * tiny["embedding_size"] * 4
    )


def test_the_command_refuses_what_training_would(tmp_path, capsys):
    assert train.main(["--dry_run", "--data=nowhere", f"--out={tmp_path / 'run'}"]) == 1
    assert "--data=nowhere does not exist" in capsys.readouterr().err
