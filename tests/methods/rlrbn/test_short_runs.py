"""The default search, with real training on a backbone of one block."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tffair.methods.rlrbn import short_runs
from tffair.methods.rlrbn.panels import RatePanel, ResampledRates
from tffair.training.auxiliary import JobAuxiliaryTraining, ThrowawayTrainer
from tffair.training.job import prepare_job
from tffair.training.loop import batches_from
from tffair.training.recipe import Recipe


@pytest.fixture(scope="module")
def flags(tiny):
    return {**tiny, "method": "rlrbn", "rlrbn_dqn_steps": 500, "synthetic_shares": (2, 1, 1, 1)}


@pytest.fixture
def planted_embeddings(planted, tmp_path):
    table, vectors = planted(people=400)
    table.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "e.npy", vectors)
    return {"data": str(tmp_path / "labels.csv"), "embeddings": str(tmp_path / "e.npy"), "metric": "cosine"}


def read(path):
    return json.loads(path.read_text())


def measuring(errors_by_rollout):
    """Replaces the measurements with errors that have no noise."""
    errors = np.repeat(np.array(errors_by_rollout)[..., None], 9, axis=-1)
    return mock.patch.object(
        RatePanel,
        "measure",
        side_effect=[ResampledRates(each, each, 0 * each, np.zeros(4), each) for each in errors],
    )


@pytest.mark.parametrize(("together", "rollouts"), [(True, 4), (False, 10)])
def test_the_plan_keeps_its_budget_and_measures_nobody_whom_it_trains(tiny, together, rollouts):
    flags = {"synthetic_people": 100, "epochs": 50, "steps_per_epoch": 40, "rlrbn_together": together}
    job = prepare_job(Recipe.from_flags({**tiny, **flags, "method": "rlrbn"}))
    plan = job.methods[1]._search
    assert len(plan.rollouts) == rollouts
    assert plan.rollouts[0] == (0, 0, 0)
    assert 0.99 * 4000 < plan.cost <= 4000
    measured = set(plan.panel.index.names("identity"))
    assert measured == {*job.train.names("identity"), *job.index.split("val").names("identity")} - {
        *plan.people
    }


def test_a_rollouts_head_has_only_the_rollouts_people(prepared):
    job, trainer = prepared(method="mrbn,dal")
    head = job.methods[0]
    before = dict(head.labels)
    people = job.train.names("identity")[1::2]
    with JobAuxiliaryTraining(job, None, trainer.distribute_strategy).on_people(people) as own:
        assert own.rollout_trainer(people).trainer.named_weights()["head/kernel"].shape[1] == len(people)
        assert np.take(people, head.labels["identity"]).tolist() == own.job.train.column("identity").tolist()
        assert {len(column) for each in job.methods for column in each.labels.values()} == {
            len(own.job.train)
        }
    np.testing.assert_equal(head.labels, before)


def test_distilling_in_a_rollout_on_some_of_the_people_starts_without_drift(prepared, planted_embeddings):
    job, trainer = prepared(method="distil", preset="adapt", mirror="none", **planted_embeddings)
    people = job.train.names("identity")[1::2]
    with JobAuxiliaryTraining(job, None, trainer.distribute_strategy).on_people(people) as own:
        rollout = own.rollout_trainer(people)
        batches = batches_from(rollout._job, rollout.trainer)
        logs = rollout.trainer.make_train_function()(iter(batches))
    assert float(logs["drift"]) == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_each_group_trains_from_the_first_step_at_the_margin_that_was_best_for_it(
    flags, tmp_path, saved_state, train_weights
):
    # B is best at the top, C one step below, and D gains nothing.
    errors = [[0.1, 0.3, 0.3, 0.3], [0.1, 0.27, 0.24, 0.31], [0.1, 0.24, 0.2, 0.32], [0.1, 0.2, 0.25, 0.33]]
    with measuring(errors):
        report = tffair.train(out=tmp_path / "run", **flags)
    section = report["rlrbn"]
    wanted = {"A": 0.15, "B": 0.45, "C": 0.35, "D": 0.15}
    history = pd.read_csv(tmp_path / "run/history.csv")
    assert {group: set(history[f"margin/{group}"]) for group in wanted} == {g: {m} for g, m in wanted.items()}
    assert section["moved"] == ["B", "C"]
    assert section["checks"]["value_iteration"]["agreement"] == 1
    assert (
        "No margin gave a statistically significant gain for D." in (tmp_path / "run/report.html").read_text()
    )
    assert not (tmp_path / "run/search/snapshots").exists()
    assert all(np.ptp(Image.open(tmp_path / "run" / name)) for name in ("policy.png", "margins.png"))

    train_weights(tmp_path / "reused", **flags, policy=tmp_path / "run")
    np.testing.assert_equal(saved_state(tmp_path / "reused"), saved_state(tmp_path / "run"))


@pytest.mark.slow
def test_without_a_gain_the_run_is_exactly_its_baseline(
    tiny, plain_run, train_weights, tmp_path, saved_state
):
    flags = {"method": "rlrbn", "margin": 0.25, "rlrbn_dqn_steps": 1}
    with measuring([[0.1, 0.3, 0.3, 0.3]] * 4), tffair.notes.collected() as notes:
        train_weights(tmp_path, **tiny, **flags)
    assert "no_margin_gain" in [note.code for note in notes]
    np.testing.assert_equal(saved_state(tmp_path), saved_state(plain_run))


@pytest.mark.slow
def test_a_search_resumes_within_a_rollout_and_changes_nothing(prepared, tmp_path):
    job, trainer = prepared(method="rlrbn", rlrbn_grid="0.15,0.45", rlrbn_probe_steps=5, steps_per_epoch=2)
    method = job.methods[1]
    plan = method._search
    auxiliary = JobAuxiliaryTraining(job, None, trainer.distribute_strategy)
    trained = []
    stops = {1, 4}
    real_train = ThrowawayTrainer.train

    def train(self, steps, repeat):
        if len(trained) in stops:
            stops.remove(len(trained))
            raise KeyboardInterrupt
        real_train(self, steps, repeat)
        trained.append(steps)

    def search(folder):
        own = auxiliary.rollout_trainer(plan.people, steps_per_epoch=plan.steps)
        return plan.measure(own, method.set_margins, folder, lambda steps: None).gains

    with mock.patch.object(short_runs, "_FEWEST_STEPS_BETWEEN_SNAPSHOTS", 1):
        unbroken = search(tmp_path / "unbroken")
        with mock.patch.object(ThrowawayTrainer, "train", train):
            for _ in range(2):
                with pytest.raises(KeyboardInterrupt):
                    search(tmp_path / "broken")
            assert search(tmp_path / "broken") == unbroken
    assert trained == [range(2), range(2, 4), range(4, 5)] * 2
    first, second = (read(tmp_path / f"broken/rollout-{number}.json") for number in range(2))
    assert first["error"] != second["error"]
