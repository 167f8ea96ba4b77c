import json
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import tffair
from tests import harness
from tffair.training import checkpoints, recipe
from tffair.training.trainer import Trainer

# Kills itself at the n-th call of a function. The files that the call wrote are first cut in half.
VICTIM = """
import json, os, pathlib, signal, sys
import launch.cli, tffair, tensorflow as tf
from tffair.training.callbacks import SaveEpoch

owner, name, calls, flags = json.loads(sys.argv[1])
owner = {"step": SaveEpoch, "checkpoint": tf.train.Checkpoint, "export": tf.saved_model}[owner]
original = getattr(owner, name)

def fatal(*args, **kwargs):
    global calls
    original(*args, **kwargs)
    calls -= 1
    if calls == 0:
        for file in pathlib.Path(flags["out"]).glob("**/.partial-*/*.*"):
            if file.is_file():
                os.truncate(file, file.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, fatal)
tffair.train(**flags)
"""


def history(run):
    return pd.read_csv(run / "history.csv").drop(columns="images_per_second")


@pytest.mark.long
def test_a_run_killed_while_saving_stepping_and_exporting_ends_as_an_unbroken_one(
    dal_run, tiny, tmp_path, saved_state
):
    flags = {**tiny, "method": "dal", "out": str(tmp_path)}
    kills = [("checkpoint", "write", 2), ("step", "on_train_batch_end", 2), ("export", "save", 1)]
    for kill, epochs_saved in zip(kills, (1, 1, 2), strict=True):
        victim = harness.start(VICTIM, json.dumps([*kill, flags]), log=tmp_path.with_suffix(".log"))
        assert harness.status(victim) == -signal.SIGKILL, tmp_path.with_suffix(".log").read_text()
        assert checkpoints.last_epoch(tmp_path / "checkpoints") == epochs_saved
    assert not (tmp_path / "encoder").exists()
    assert tffair.train(**flags) == json.loads((dal_run / "report.json").read_text())
    np.testing.assert_equal(saved_state(tmp_path), saved_state(dal_run))
    pd.testing.assert_frame_equal(history(tmp_path), history(dal_run))
    assert not list(tmp_path.glob("**/.partial-*"))


def rewound(run, copy):
    """A copy of the run as it stood after its first epoch."""
    return shutil.copytree(run, copy, ignore=shutil.ignore_patterns("epoch-2", "encoder", "report.json"))


def test_the_loss_scale_survives_a_checkpoint(prepared, tmp_path):
    one, other = (prepared(precision="mixed_float16", seed=seed)[1] for seed in (0, 1))
    one.optimizer.dynamic_counter.assign(7)
    one.optimizer.iterations.assign(9)
    checkpoints.save(one, tmp_path, 1)
    checkpoints.restore(other, tmp_path)
    assert (other.optimizer.dynamic_counter.numpy(), other.optimizer.iterations.numpy()) == (7, 9)
    np.testing.assert_equal(other.get_weights(), one.get_weights())


def test_only_the_two_newest_checkpoints_are_kept(prepared, tmp_path):
    _, trainer = prepared()
    for epoch in (8, 9, 10):
        checkpoints.save(trainer, tmp_path, epoch)
    assert {path.name for path in tmp_path.iterdir()} == {"epoch-9", "epoch-10"}


@pytest.mark.parametrize(("step", "message"), [(4, "loss is nan at step 5"), (6, "not finite after step 6")])
def test_divergence_names_the_step_and_leaves_the_checkpoint(
    dal_run, tiny, tmp_path, monkeypatch, saved_state, step, message
):
    run, original = rewound(dal_run, tmp_path / "run"), Trainer.make_train_function
    before = saved_state(run)

    def poisoned(trainer):
        function = original(trainer)

        def train_function(batches):
            logs = function(batches)
            if trainer.step == step:
                trainer.heads[0].kernel.assign(trainer.heads[0].kernel * np.nan)
            return logs

        return train_function

    monkeypatch.setattr(Trainer, "make_train_function", poisoned)
    with pytest.raises(tffair.DivergedError, match=f"{message}. The checkpoint of epoch 1 is intact"):
        tffair.train(**tiny, method="dal", out=run)
    np.testing.assert_equal(saved_state(run), before)


def test_a_finished_run_is_left_alone_even_under_new_defaults(dal_run, tiny, monkeypatch):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in dal_run.rglob("*.*") if path.name != ".lock"}

    before = stamps()
    monkeypatch.setitem(recipe.PRESETS, "small", {"learning_rate": 0.777})
    assert tffair.train(**tiny, method="dal", out=dal_run) == json.loads(
        (dal_run / "report.json").read_text()
    )
    assert stamps() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"method": "cosface"}, "--method was cosface,dal and is now cosface"),
        ({"synthetic_people": 17}, "the content of --data differs"),
    ],
)
def test_other_settings_on_a_run_folder_are_refused(dal_run, tiny, change, message):
    with pytest.raises(tffair.InputError, match=message):
        tffair.train(**{**tiny, "method": "dal", **change}, out=dal_run)


def test_a_folder_in_use_or_with_other_files_is_refused(dal_run, tiny, tmp_path):
    with FileLock(dal_run / ".lock"), pytest.raises(tffair.InputError, match="Another process"):
        tffair.train(**tiny, method="dal", out=dal_run)
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(tffair.InputError, match="has other files"):
        tffair.train(**tiny, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize("name", ["state.index", "state.data-00000-of-00001"])
def test_a_damaged_checkpoint_is_named(dal_run, tiny, tmp_path, name):
    run = rewound(dal_run, tmp_path / "run")
    file = run / "checkpoints/epoch-1" / name
    file.write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(tffair.InputError, match="epoch-1 is damaged"):
        tffair.train(**tiny, method="dal", out=run)
