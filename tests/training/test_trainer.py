import re

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from tffair.stack import keras
from tffair.training import inputs
from tffair.training.loop import batches_from
from tffair.training.optimisation import LearningRate, OptimiserSettings, make_optimiser

# A gentle rate keeps rounding from being amplified, and every method's parts are in the model.
METHODS = {"method": "dal,gac", "gac_bias_weight": 1, "learning_rate": 0.002}


@pytest.fixture(scope="module")
def reference(trained):
    return trained(**METHODS)


# Each is compared by itself, since a large update, such as that of BatchNorm's statistics, hides a small one.
PARTS = {
    "convolutions": r"encoder/backbone/.*/kernel",
    "activations and BatchNorm": r"encoder/(backbone/.*|features)/(alpha|beta|gamma)",
    "BatchNorm's statistics": r"encoder/(backbone/.*|features)/moving_(mean|variance)",
    "embedding": r"encoder/fc/.*",
}
PARTS_WITH_METHODS = {
    **PARTS,
    "head": r"head/kernel",
    "GAC's tables": r"encoder/backbone/.*/table",
    "DAL's factorisation": r"encoder/factorisation/.*",
    "DAL's nuisance head": r"nuisance_head/.*",
    "DAL's adversary": r"bcca/.*",
}


def updates(found, expected, parts):
    """Yields each part's name and the two runs' updates of it. No part or updated weight may go unmatched."""
    start, wanted, _ = expected
    unmatched = {name for name in start if (start[name] != wanted[name]).any()}
    for part, pattern in parts.items():
        names = [name for name in start if re.fullmatch(pattern, name)]
        assert names, f"No weight belongs to {part}."
        unmatched -= set(names)
        ours, theirs = (
            np.concatenate([(end[name] - start[name]).ravel() for name in names])
            for end in (found[1], wanted)
        )
        yield part, ours, theirs
    assert not unmatched


def assert_same_update(found, expected, tolerance, parts=PARTS_WITH_METHODS):
    for part, ours, theirs in updates(found, expected, parts):
        assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs), part


def test_several_devices_give_the_weights_of_one(trained, reference):
    """Dropout is on, and three devices get unequal shares of the 16 images."""
    found = trained(**METHODS, devices=3)
    assert_same_update(found, reference, 1e-3)
    assert found[2] == pytest.approx(reference[2], rel=1e-3)


@pytest.mark.long
def test_triplets_are_mined_over_the_global_batch(trained):
    flags = {"method": "triplet", "learning_rate": 0.002, "steps": 1}
    assert_same_update(trained(**flags, devices=3), trained(**flags), 1e-3, PARTS)


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.long)])
def test_xla_gives_the_same_weights(trained, reference, optimised, devices):
    assert_same_update(trained(**METHODS, xla=True, devices=devices), reference, 1e-2)


@pytest.mark.parametrize(
    ("precision", "devices", "tolerance"),
    [pytest.param("mixed_float16", 2, 0.08, marks=pytest.mark.long), ("mixed_bfloat16", 1, 0.25)],
)
def test_mixed_precision_follows_float32(trained, prepared, reference, precision, devices, tolerance):
    """Rounding scatters an update, by about half of the `tolerance`. It hardly changes its length."""
    assert prepared(precision=precision)[1].encoder.backbone.output.dtype == precision.removeprefix("mixed_")
    found = trained(**METHODS, precision=precision, devices=devices)
    assert {weight.dtype for weight in found[1].values()} == {np.dtype("float32")}
    for part, ours, theirs in updates(found, reference, PARTS_WITH_METHODS):
        if part == "DAL's adversary":  # A pair of projections that starts uncorrelated may go either way.
            assert np.median(np.abs(ours - theirs)) < tolerance * np.median(np.abs(theirs)), part
        else:
            assert ours @ theirs / (theirs @ theirs) == pytest.approx(1, abs=0.05), part
            assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs), part


def test_weight_decay_is_added_to_the_gradient(trained):
    flags = {"steps": 1, "learning_rate": 0.1, "warmup": 0}
    start, plain, _ = trained(**flags, weight_decay=0)
    _, decayed, _ = trained(**flags, weight_decay=0.5)
    for name in ("encoder/fc/kernel", "head/kernel"):
        np.testing.assert_allclose(decayed[name] - plain[name], -0.1 * 0.5 * start[name], atol=1e-6)


@pytest.mark.parametrize(
    ("head", "target"),
    [
        ("softmax", None),
        ("nsoftmax", lambda c: c),
        ("cosface", lambda c: c - 0.25),
        ("arcface", lambda c: np.cos(np.arccos(c) + 0.3)),
    ],
)
def test_each_head_has_its_loss(prepared, rng, head, target):
    job, trainer = prepared(method=head)
    batch, x = next(iter(batches_from(job, trainer))), rng.normal(size=(16, 16))
    kernel, rows = trainer.named_weights()["head/kernel"].numpy(), (range(16), batch["identity"].numpy())
    logits = x @ kernel
    if target is not None:
        logits /= np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(kernel, axis=0))
        logits[rows] = target(logits[rows])
        logits *= 24
    loss, _ = job.methods[0].loss({"embedding": tf.constant(x, tf.float32)}, batch)
    assert loss.numpy() == pytest.approx(-log_softmax(logits, axis=1)[rows].mean(), rel=1e-4)


def test_the_triplet_loss_of_a_worked_example(prepared):
    # At a square's corners, the mate is at squared distance 2 and the only farther impostor at 4.
    job, _ = prepared(method="triplet", margin=2.5)
    batch = {"identity": tf.constant([0, 0, 1, 1]), "slot": tf.range(4)}
    loss, _ = job.methods[0].loss({"embedding": tf.constant([[3.0, 0], [0, 1], [-1, 0], [0, -2]])}, batch)
    assert loss.numpy() == pytest.approx(2 - 4 + 2.5, abs=1e-5)


def test_the_fused_update_is_keras_own(rng):
    settings, ends = OptimiserSettings(warmup=0.5), []
    gradients = rng.standard_normal((4, 5), "f")
    for sgd in (make_optimiser(settings, 4, "float32"), keras.optimizers.SGD(LearningRate(settings, 4), 0.9)):
        weight = tf.Variable(tf.ones(5))
        for gradient in gradients:
            sgd.apply_gradients([(tf.constant(gradient), weight)])
        ends.append([weight.numpy(), sgd.momentums[0].numpy()])
    np.testing.assert_allclose(*ends, rtol=1e-5)


def test_learning_rates():
    cosine = LearningRate(OptimiserSettings(learning_rate=2, warmup=0.1), 100)
    assert [float(cosine(step)) for step in (0, 50, 100)] == pytest.approx([0.2, 1, 0], abs=1e-6)
    drops = LearningRate(OptimiserSettings(learning_rate=1, warmup=0, rate_drops=(0.55, 0.825)), 40)
    assert [float(drops(step)) for step in (0, 21, 22, 32, 33)] == pytest.approx([1, 1, 0.1, 0.1, 0.01])


def test_images_in_memory_give_the_batches_that_their_files_give(prepared, monkeypatch):
    job, trainer = prepared()
    held = list(batches_from(job, trainer).as_numpy_iterator())
    assert job.inputs._decoded
    monkeypatch.setattr(inputs, "_NUMBERS_IN_MEMORY", 0)
    np.testing.assert_equal(list(batches_from(job, trainer).as_numpy_iterator()), held)


def test_only_a_cpu_without_xla_takes_onednns_forms(prepared, monkeypatch):
    monkeypatch.setattr("tffair.layers.onednn.instructions", lambda: {"avx2", "avx512_bf16"})
    job, trainer = prepared()
    batch = next(iter(batches_from(job, trainer)))

    def takes_them(device, xla):
        monkeypatch.setattr("tffair.training.trainer.kind", lambda strategy: device)
        monkeypatch.setattr(trainer, "xla", xla)
        traced = tf.function(lambda: trainer._features(batch), autograph=False).get_concrete_function()
        return any(op.type == "DepthwiseConv2dNative" for op in traced.graph.get_operations())

    assert takes_them("CPU", xla=False)
    assert not takes_them("CPU", xla=True)
    assert not takes_them("GPU", xla=False)
