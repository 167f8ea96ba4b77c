"""RL-RBN's three stages with the paper's search and real training, on a backbone of one block."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests import harness
from tffair.agents.space import UP
from tffair.methods.rlrbn.policy import SavedPolicy
from tffair.training import checkpoints, loop
from tffair.training.auxiliary import JobAuxiliaryTraining, ThrowawayTrainer
from tffair.training.trainer import Trainer


@pytest.fixture(scope="module")
def flags(tiny):
    search = {"rlrbn_gap": "similarity", "rlrbn_budget": 4, "rlrbn_probe_steps": 2, "rlrbn_dqn_steps": 300}
    return {**tiny, **search, "method": "rlrbn", "epochs": 4, "synthetic_shares": (2, 1, 0, 1)}


@pytest.fixture(scope="module")
def run(shared_run, flags):
    return shared_run("rlrbn", **flags)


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


@pytest.mark.long
def test_interruptions_repeat_no_rollout_and_change_nothing(run, flags, train_weights, tmp_path, saved_state):
    trained, real_snapshot, real_save = [], ThrowawayTrainer.save, checkpoints.save
    stops = {2, 8}

    def snapshot(rollout_trainer, target):
        real_snapshot(rollout_trainer, target)
        if len(trained) in stops:
            stops.remove(len(trained))
            raise KeyboardInterrupt
        trained.append(target.name)

    def save(trainer, folder, epoch):
        real_save(trainer, folder, epoch)
        if epoch == 2:
            raise KeyboardInterrupt

    with mock.patch.object(ThrowawayTrainer, "save", snapshot), mock.patch.object(checkpoints, "save", save):
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                train_weights(tmp_path, **flags)
        train_weights(tmp_path, **flags)
    assert len(trained) == len(set(trained)) == len(read(run / "search/probes.json")["probes"])
    for name in ("search/probes.json", "search/transitions.json", "policy/policy.json"):
        assert read(tmp_path / name) == read(run / name)
    np.testing.assert_equal(saved_state(tmp_path), saved_state(run))


def test_siblings_share_their_start_and_their_batches(prepared, tmp_path):
    job, trainer = prepared(method="mrbn")
    auxiliary = JobAuxiliaryTraining(job, None, trainer.distribute_strategy)
    everyone = job.train.names("identity")
    rollout_trainer = auxiliary.rollout_trainer(everyone, steps_per_epoch=2, rate_drops=(0.9,))
    method = job.methods[1]

    def roll_out(source, steps, margin):
        rollout_trainer.restore(source)
        method.set_margins({**dict.fromkeys("ABCD", 0.15), "B": margin})
        rollout_trainer.train(steps)
        rollout_trainer.save(tmp_path / f"{steps}{margin}")
        return rollout_trainer.embed(job.train)

    start = roll_out(None, range(2), 0.15)
    keep, up, again = (roll_out(tmp_path / f"{range(2)}0.15", range(2, 4), m) for m in (0.15, 0.45, 0.15))
    np.testing.assert_array_equal(keep, again)
    assert 0 < np.abs(up - keep).max() < np.abs(keep - start).max()


@pytest.mark.long
def test_a_reused_policy_needs_no_search_and_no_tf_agents_and_gives_the_same_run(
    run, flags, tmp_path, saved_state
):
    program = (
        "import json, sys, tffair; assert 'tf_agents' not in sys.modules; sys.modules['tf_agents'] = None;"
        "tffair.train(**json.loads(sys.argv[1]))"
    )
    out, log = tmp_path / "run", tmp_path / "log"
    reuse = harness.start(program, json.dumps({**flags, "policy": str(run), "out": str(out)}), log=log)
    assert harness.status(reuse) == 0, log.read_text()
    assert read(out / "report.json")["rlrbn"]["reused"]
    assert not (out / "search").exists()
    np.testing.assert_equal(saved_state(out), saved_state(run))
    with pytest.raises(tffair.InputError, match="--policy differs"):
        tffair.train(out=out, **flags)


@pytest.mark.parametrize("change", [{"space": None}, {"actions": [0]}, {"actions": None}, {"head": ...}])
def test_a_damaged_policy_is_named(run, tmp_path, change):
    content = {
        key: value
        for key, value in {**read(run / "policy/policy.json"), **change}.items()
        if value is not ...
    }
    (tmp_path / "policy.json").write_text(json.dumps(content))
    with pytest.raises(tffair.InputError, match="is damaged"):
        SavedPolicy(tmp_path)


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


@pytest.mark.long
def test_the_common_control_is_the_plain_head_at_the_runs_mean_margin(
    run, flags, train_weights, tmp_path, saved_state
):
    mean = pd.read_csv(run / "history.csv")["margin_mean"].mean()
    train_weights(tmp_path / "common", **flags, policy=run, rlrbn_control="common")
    train_weights(tmp_path / "plain", **{**flags, "method": "cosface"}, margin=round(mean, 6))
    np.testing.assert_equal(saved_state(tmp_path / "common"), saved_state(tmp_path / "plain"))


@pytest.mark.long
def test_margins_move_on_two_devices_without_retracing(flags, train_weights, tmp_path):
    control = {**flags, "method": "rlrbn", "rlrbn_control": "threshold", "devices": 2}
    with (
        mock.patch("tffair.methods.rlrbn.policy.ThresholdRule.action", return_value=UP),
        mock.patch.object(Trainer, "train_step", autospec=True, side_effect=Trainer.train_step) as traced,
        mock.patch.object(loop, "build_trainer", wraps=loop.build_trainer) as built,
    ):
        train_weights(tmp_path, **control)
    history = pd.read_csv(tmp_path / "history.csv")
    assert history["margin/D"].tolist() == [0.15, 0.25, 0.35, 0.45]
    assert history["margin_mean"].diff()[1:].gt(0).all()  # The train step computes this one.
    assert (built.call_count, traced.call_count) == (1, 2)  # One trace for each replica.


def test_a_grid_of_one_margin_is_exactly_the_baseline(tiny, plain_run, train_weights, tmp_path, saved_state):
    train_weights(tmp_path / "rl", **tiny, method="rlrbn", margin=0.25, rlrbn_grid=0.25, rlrbn_dqn_steps=1)
    np.testing.assert_equal(saved_state(tmp_path / "rl"), saved_state(plain_run))
