"""RL-RBN's three stages with real training, on a backbone of one block."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from agents.policy import SavedPolicy
from agents.space import UP
from tffair.training import checkpoints, loop
from tffair.training.trainer import Trainer
from tffair.training.workshop import Sandbox, Workshop

pytestmark = pytest.mark.usefixtures("one_block_module")


@pytest.fixture(scope="module")
def flags(tiny):
    search = {"rlrbn_budget": 4, "rlrbn_probe_steps": 2, "rlrbn_dqn_steps": 300}
    return {**tiny, **search, "method": "rlrbn,dal", "epochs": 4, "synthetic_shares": (2, 1, 0, 1)}


@pytest.fixture(scope="module")
def run(tmp_path_factory, flags):
    folder = tmp_path_factory.mktemp("runs") / "rlrbn"
    tffair.train(out=folder, **flags)
    return folder


def read(path):
    return json.loads(path.read_text())


def test_a_run_follows_its_policy_and_shows_it(run):
    history, policy = pd.read_csv(run / "history.csv"), SavedPolicy(run / "policy")
    section, space = read(run / "report.json")["rlrbn"], policy.space
    assert (space.anchor, space.groups, set(history["margin/A"])) == ("A", ("B", "D"), {0.15})
    for number, group in enumerate(space.groups):
        levels = [space.grid.index(margin) for margin in history[f"margin/{group}"]]
        gaps = history[f"margin_gap_inter/{group}"]
        moved = [space.move(n, policy.action(number, n, gap)) for n, gap in zip(levels, gaps, strict=True)]
        assert levels == [0, *moved[:-1]]
    assert section["search"]["cost"] <= 4
    assert section["coverage"]["transitions"] == len(read(run / "search/transitions.json")["transitions"])
    assert not (run / "search/snapshots").exists()
    assert all(np.ptp(Image.open(run / name)) for name in ("policy.png", "margins.png"))


def test_interruptions_repeat_no_probe_and_change_nothing(run, flags, tmp_path, saved_state):
    trained, real_train, real_save = [], Sandbox.train, checkpoints.save
    stops = {2, 8}

    def train(sandbox, source, steps, adjust, target):
        real_train(sandbox, source, steps, adjust, target)
        if len(trained) in stops:
            stops.remove(len(trained))
            raise KeyboardInterrupt
        trained.append(target.name)

    def save(trainer, folder, epoch):
        real_save(trainer, folder, epoch)
        if epoch == 2:
            raise KeyboardInterrupt

    with mock.patch.object(Sandbox, "train", train), mock.patch.object(checkpoints, "save", save):
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                tffair.train(out=tmp_path, **flags)
        tffair.train(out=tmp_path, **flags)
    assert len(trained) == len(set(trained)) == len(read(run / "search/probes.json")["probes"])
    for name in ("search/probes.json", "search/transitions.json", "policy/policy.json"):
        assert read(tmp_path / name) == read(run / name)
    np.testing.assert_equal(saved_state(tmp_path), saved_state(run))


def test_siblings_share_their_start_and_their_batches(prepared, tmp_path):
    job, trainer = prepared(method="mrbn")
    sandbox, method = Workshop(job, None, trainer.distribute_strategy).sandbox(2, 1), job.methods[1]

    def probe(source, steps, margin):
        margins = {**dict.fromkeys("ABCD", 0.15), "B": margin}
        sandbox.train(source, steps, lambda: method.set_margins(margins), tmp_path / f"{steps}{margin}")
        return sandbox.embed(job.train)

    start = probe(None, range(2), 0.15)
    keep, up, again = (probe(tmp_path / f"{range(2)}0.15", range(2, 4), m) for m in (0.15, 0.45, 0.15))
    np.testing.assert_array_equal(keep, again)
    assert 0 < np.abs(up - keep).max() < np.abs(keep - start).max()


def test_a_reused_policy_skips_the_search_and_gives_the_same_run(run, flags, tmp_path, saved_state):
    assert tffair.train(out=tmp_path, **flags, policy=run)["rlrbn"]["reused"]
    assert not (tmp_path / "search").exists()
    np.testing.assert_equal(saved_state(tmp_path), saved_state(run))
    with pytest.raises(tffair.InputError, match="--policy differs"):
        tffair.train(out=tmp_path, **flags)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"synthetic_shares": (1, 1, 1, 1)}, "for the groups A, B, D, but the training data has A, B, C, D"),
        ({"rlrbn_grid": "0.15,0.3"}, "learned with --rlrbn_grid=0.15,0.25,0.35,0.45"),
        ({"rlrbn_anchor": "B"}, "learned with --rlrbn_anchor=A"),
        ({"method": "rlrbn,arcface"}, "learned with --method=rlrbn,cosface --margin=0.15"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(run, flags, tmp_path, change, message):
    with pytest.raises(tffair.InputError, match=message):
        tffair.train(out=tmp_path / "new", **{**flags, **change}, policy=run / "policy")
    assert not (tmp_path / "new").exists()


def test_the_common_control_is_the_plain_head_at_the_runs_mean_margin(run, flags, tmp_path, saved_state):
    mean = pd.read_csv(run / "history.csv")["margin_mean"].mean()
    tffair.train(out=tmp_path / "common", **flags, policy=run, rlrbn_control="common")
    tffair.train(out=tmp_path / "plain", **{**flags, "method": "dal"}, margin=round(mean, 6))
    np.testing.assert_equal(saved_state(tmp_path / "common"), saved_state(tmp_path / "plain"))


def test_margins_move_on_two_devices_without_retracing(flags, tmp_path):
    control = {**flags, "method": "rlrbn", "rlrbn_control": "threshold", "devices": 2}
    with (
        mock.patch("agents.policy.ThresholdRule.action", return_value=UP),
        mock.patch.object(Trainer, "train_step", autospec=True, side_effect=Trainer.train_step) as traced,
        mock.patch.object(loop, "build_trainer", wraps=loop.build_trainer) as built,
    ):
        tffair.train(out=tmp_path, **control)
    history = pd.read_csv(tmp_path / "history.csv")
    assert history["margin/D"].tolist() == [0.15, 0.25, 0.35, 0.45]
    assert history["margin_mean"].diff()[1:].gt(0).all()  # The train step computes this one.
    assert (built.call_count, traced.call_count) == (1, 2)  # One trace for each replica.


def test_a_grid_of_one_margin_is_exactly_the_baseline(tiny, tmp_path, saved_state):
    tffair.train(out=tmp_path / "rl", **tiny, method="rlrbn", margin=0.25, rlrbn_grid=0.25, rlrbn_dqn_steps=1)
    tffair.train(out=tmp_path / "plain", **tiny)
    np.testing.assert_equal(saved_state(tmp_path / "rl"), saved_state(tmp_path / "plain"))


def test_the_library_does_not_import_tf_agents():
    code = "import sys, tffair; tffair.train; assert not {'agents', 'tf_agents'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
