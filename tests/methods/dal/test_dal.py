import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from tffair.training.loop import batches_from
from tffair.training.recipe import Recipe


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


def weights_of(trainer):
    return {name: weight.numpy() for name, weight in trainer.named_weights().items()}


@pytest.mark.parametrize(
    "neutral", [{"dal_ablation": "identity"}, {"dal_nuisance_weight": 0, "dal_correlation_weight": 0}]
)
def test_neutral_settings_are_exactly_the_baseline(trained, neutral):
    np.testing.assert_equal(trained(method="dal", **neutral)[1], trained(method="cosface")[1])


def test_the_adversary_changes_nothing_but_the_loss_term(trained):
    """With a vanishing weight, the encoder sees the same batches and keeps the same BatchNorm statistics."""
    _, plus_age, logs = trained(method="dal", dal_ablation="age")
    _, full, _ = trained(method="dal", dal_correlation_weight=1e-30, dal_maximise_steps=3)
    assert "rho" not in logs
    assert full.keys() - plus_age.keys() == {"bcca/projection_a", "bcca/projection_b"}
    for name, weight in plus_age.items():
        np.testing.assert_allclose(full[name], weight, atol=1e-4, err_msg=name)


def test_the_players_alternate_across_epochs_and_move_only_their_own_weights(prepared):
    job, trainer = prepared(method="dal", dal_maximise_steps=3, dal_minimise_steps=2)
    (adversary,) = trainer.adversaries
    batches = iter(batches_from(job, trainer))
    step, counts = trainer.make_train_function(), []
    for number in range(6):
        before = weights_of(trainer)
        step(batches)
        moved = changed(before, weights_of(trainer))
        assert ("bcca/projection_a" in moved) == (number % 2 == 0)
        assert {"encoder/fc/kernel", "encoder/factorisation/kernel1", "nuisance_head/dense3/kernel"} <= moved
        counts.append(int(adversary.optimiser.iterations.numpy()))
    assert counts == [3, 3, 6, 6, 9, 9]
    assert trainer.optimizer.iterations.numpy() == 6
    with pytest.raises(StopIteration):
        next(batches)


def test_the_adversary_raises_the_correlation(trained):
    flags = {"method": "dal", "steps": 1, "dal_epsilon": 1e-6}
    _, _, weak = trained(**flags, dal_maximise_steps=1, dal_adversary_rate=1e-6)
    _, _, strong = trained(**flags, dal_maximise_steps=40, dal_adversary_rate=0.1)
    assert strong["adversary_rho"] > 0.8 > 0.6 > weak["adversary_rho"]


@pytest.mark.parametrize(("penalty", "power"), [("abs", 1), ("square", 2)])
@pytest.mark.parametrize("ages", [[0, -1, 7, 3, -1, 3], [-1] * 6])
def test_the_loss_follows_the_paper_and_skips_unknown_ages(prepared, rng, penalty, power, ages):
    weights = {"dal_nuisance_weight": 0.3, "dal_correlation_weight": 2, "dal_rise": 0}
    job, trainer = prepared(method="dal", **weights, dal_penalty=penalty, dal_epsilon=1e-9)
    w, ages = weights_of(trainer), np.array(ages, np.int32)
    identity, nuisance = rng.normal(size=(2, 6, 16)).astype(np.float32)
    x = nuisance
    for n in (1, 2, 3):
        logits = x @ w[f"nuisance_head/dense{n}/kernel"] + w[f"nuisance_head/dense{n}/bias"]
        x = np.maximum(logits, 0)
    entropy = -log_softmax(logits, axis=1)[range(6), ages][ages >= 0].sum() / max((ages >= 0).sum(), 1)
    projected = zip((identity @ w["bcca/projection_a"]).T, (nuisance @ w["bcca/projection_b"]).T, strict=True)
    rho = np.array([np.corrcoef(u, v)[0, 1] for u, v in projected])
    features = {"embedding": tf.constant(identity), "factorisation": tf.constant(nuisance)}
    loss, _ = job.methods[1].loss(features, {"nuisance": tf.constant(ages)})
    assert loss.numpy() == pytest.approx(0.3 * entropy + 2 * np.mean(abs(rho) ** power), rel=1e-4)


@pytest.mark.parametrize(("cycles", "share"), [(0, 0), (1, 1 / 27), (2, 8 / 27), (3, 1), (9, 1)])
def test_the_correlations_weight_rises_with_the_cube_of_the_runs_progress(prepared, rng, cycles, share):
    """The run has six steps, which are three cycles."""
    job, trainer = prepared(method="dal", dal_nuisance_weight=0, dal_maximise_steps=5, dal_minimise_steps=2)
    trainer.adversaries[0].optimiser.iterations.assign(5 * cycles)
    identity, nuisance = rng.normal(size=(2, 6, 16)).astype(np.float32)
    features = {"embedding": tf.constant(identity), "factorisation": tf.constant(nuisance)}
    loss, logs = job.methods[1].loss(features, {"nuisance": tf.range(6)})
    assert loss.numpy() == pytest.approx(15 * share * logs["rho"].numpy(), rel=1e-5)


@pytest.mark.parametrize("preset", ["paper", "tune", "adapt"])
def test_only_the_small_preset_has_a_rising_weight_and_many_directions(preset):
    settings = Recipe.from_flags({"method": "dal", "preset": preset}).method_settings[1]
    assert (settings.rise, settings.directions) == (0, 1)
    assert settings.epsilon <= 0.01


@pytest.mark.parametrize("detach", [True, False])
def test_detaching_keeps_the_correlations_gradient_from_the_nuisance_part(prepared, rng, detach):
    job, _ = prepared(method="dal", dal_nuisance_weight=0, dal_rise=0, dal_detach=detach)
    identity, nuisance = (tf.Variable(part) for part in rng.normal(size=(2, 6, 16)).astype(np.float32))
    with tf.GradientTape() as tape:
        features = {"embedding": identity * 1, "factorisation": nuisance * 1}
        loss, _ = job.methods[1].loss(features, {"nuisance": tf.range(6)})
    reaches = [gradient.numpy().any() for gradient in tape.gradient(loss, [identity, nuisance])]
    assert reaches == [True, not detach]


def test_any_column_can_be_the_nuisance(prepared):
    job, _ = prepared(method="dal", dal_nuisance="Pose")
    pose = job.train.column("pose").astype(float)
    assert (np.diff(job.methods[1].labels["nuisance"][np.argsort(pose)]) >= 0).all()
    assert len(job.config["label_maps"]["nuisance"]) == 8
