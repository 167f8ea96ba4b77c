from unittest import mock

import numpy as np
import pytest

from tffair import InputError
from tffair.methods.gac import merging
from tffair.methods.gac.encoder import Adaptation
from tffair.models.backbones import BACKBONES, iresnet
from tffair.models.encoder import EncoderSettings
from tffair.training.job import prepare_job
from tffair.training.loop import batches_from
from tffair.training.recipe import Recipe

PRESET = {"balance_groups": True, "images_per_person": 2, "learning_rate": 0.03, "weight_decay": 0.006}


def layers(blocks, parts, by_hand):
    adaptation = Adaptation(("a", "b"), frozenset(parts), by_hand, True, "small")
    with mock.patch.dict(BACKBONES, iresnet18=iresnet([blocks] * 4, [2] * 4)):
        encoder = adaptation.build(EncoderSettings("iresnet18", 20, 4))
    return [layer.name for layer in merging.adaptive_layers(encoder.backbone)]


@pytest.mark.long
def test_placement():
    def gates(*sites):
        return [f"{site}.channel" for site in sites]

    stages = [f"layer{stage}" for stage in range(1, 5)]
    everywhere = layers(2, ["kernel", "channel"], by_hand=False)
    assert sum("conv" in name for name in everywhere) == 16
    assert [name for name in everywhere if "conv" not in name] == gates("image", "stem", *stages[:3], "bn2")
    assert layers(2, ["kernel", "channel"], by_hand=True) == [
        name for stage in stages for name in (f"{stage}.0.conv1", f"{stage}.0.conv2", *gates(stage))
    ]
    assert layers(1, ["spatial"], by_hand=True) == [f"{stage}.spatial" for stage in stages]


def test_without_parts_or_loss_it_is_exactly_the_baseline(trained):
    np.testing.assert_equal(trained(method="gac", gac_parts=(), gac_bias_weight=0)[1], trained(**PRESET)[1])


def test_the_first_step_is_the_baselines_and_parts_the_groups(trained):
    start, plain, _ = trained(steps=1, **PRESET)
    before, after, _ = trained(steps=1, method="gac", gac_parts="kernel,channel,spatial", gac_bias_weight=0)
    for name in plain:
        np.testing.assert_array_equal(before[name], start[name], name)
        np.testing.assert_allclose(after[name], plain[name], atol=1e-5, err_msg=name)
    tables = [name for name in after if name.endswith("table")]
    assert len(tables) == 2 + 2 * 4
    assert all(len(np.unique(after[name], axis=0)) == 4 for name in tables)
    assert all(np.array_equal(before[name], after[name]) for name in after if "classifier" in name)


def test_a_batch_holds_every_group_equally_and_runs_of_one_person(prepared):
    batch = next(iter(batches_from(*prepared(method="gac"))))
    assert np.bincount(batch["route"]).tolist() == [4] * 4
    np.testing.assert_array_equal(batch["identity"][::2], batch["identity"][1::2])


def test_random_labels_say_nothing_of_the_group(tiny):
    flags = {**tiny, "method": "gac", "gac_labels": "random", "synthetic_images": 50}
    head, gac = prepare_job(Recipe.from_flags(flags)).methods
    assert np.mean(gac.labels["route"] == head.labels["group"]) == pytest.approx(0.25, abs=0.06)
    np.testing.assert_array_equal(gac.labels["person_group"], head.labels["group"])


def test_similarity_of_worked_examples():
    assert merging.similarity(np.array([[2.0, 0], [0, 3], [-1, 0]])) == pytest.approx(-1 / 3)
    assert merging.similarity(np.ones((4, 3, 3, 2)) * 1e-6) == pytest.approx(1)
    assert merging.similarity(np.zeros((4, 2))) == 0


@pytest.mark.parametrize("groups", [2, 4, 8])
def test_the_default_tau_keeps_opposed_groups_apart_and_merges_unrelated_ones(groups):
    unrelated, tau = np.eye(groups), merging.default_tau(groups, neutral=True)
    assert -merging.similarity(unrelated) < tau < -merging.similarity(unrelated - 1 / groups)


@pytest.mark.parametrize(
    ("flags", "tau"),
    [({}, 0.25), ({"gac_start": "paper"}, -0.2), ({"gac_tau": 0}, 0), ({"gac_placement": "all"}, None)],
)
def test_the_tau_that_a_run_uses(tiny, flags, tau):
    gac = prepare_job(Recipe.from_flags({**tiny, "method": "gac", **flags})).methods[1]
    assert gac.callbacks(None)[0]._tau == tau


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.long)])
def test_alike_layers_merge_with_their_momenta_and_can_part_again(prepared, rng, devices):
    job, trainer = prepared(method="gac", devices=devices)
    batches = batches_from(job, trainer)
    trainer.fit(batches, steps_per_epoch=1, verbose=0)
    *others, alike = merging.adaptive_layers(trainer.encoder.backbone)
    for layer in others:
        layer.table.assign(layer.table - layer.table.numpy().mean(axis=0))
    alike.table.assign(1 + 0.1 * rng.normal(size=alike.table.shape))
    variables = (alike.table, trainer.momentum_of(alike.table))
    means, logs = [variable.numpy().mean(axis=0) for variable in variables], {}
    callback = merging.Merging(-0.2, period=2)
    callback.set_model(trainer)

    callback.on_epoch_end(0, logs)
    assert logs["adaptive_layers"] == len(others) + 1
    callback.on_epoch_end(1, logs)
    assert logs["adaptive_layers"] == len(others)
    assert 0.9 < logs[f"similarity/{alike.name}"] < 1
    for variable, mean in zip(variables, means, strict=True):
        np.testing.assert_array_equal(variable.numpy(), [mean] * 4)
    trainer.fit(batches, steps_per_epoch=1, verbose=0)
    assert not merging.is_merged(alike)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"synthetic_shares": (1, 0, 0, 0)}, "GAC needs two groups or more"),
        ({"backbone": "dal64"}, "GAC needs one of the backbones"),
        ({"images_per_person": 1}, "--images_per_person=2 or more"),
        ({"group_by": "race"}, "--group_by can use group, age, pose"),
        ({"gac_parts": "kernels"}, "one of kernel, channel, spatial"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tiny, flags, message):
    with pytest.raises(InputError, match=message):
        prepare_job(Recipe.from_flags({**tiny, "method": "gac", **flags}))
