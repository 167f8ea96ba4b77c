import numpy as np
import pytest
import tensorflow as tf

from tffair.errors import InputError
from tffair.layers import CosFaceHead
from tffair.methods import partial_fc
from tffair.methods.partial_fc import ShardedCentres
from tffair.plugins import CosineHead, register_head
from tffair.training import checkpoints
from tffair.training.devices import DeviceSettings, make_strategy
from tffair.training.loop import batches_from
from tffair.training.optimisation import OptimiserSettings, make_optimiser

SPARSE = {"synthetic_people": 60, "synthetic_images": 2, "synthetic_held_out": 2, "batch_size": 6}


def table(centres, slot=0):
    return np.vstack(list(centres.values(slot)))


def take_steps(job, trainer, steps=3):
    if hasattr(trainer.optimizer, "loss_scale"):  # A first step overflows, and must move nothing.
        trainer.optimizer._loss_scale.current_loss_scale.assign(2.0**30)
        trainer.fit(batches_from(job, trainer), steps_per_epoch=1, verbose=0)
        trainer.optimizer._loss_scale.current_loss_scale.assign(64)
    return trainer.fit(batches_from(job, trainer), steps_per_epoch=steps, verbose=0).history["loss"][-1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("flags", "hardware"),
    [
        ({"method": "cosface"}, {"xla": True}),
        ({"method": "arcface,mrbn,dal", "optimiser": "adam", "learning_rate": 0.001}, {"devices": 3}),
        ({"method": "adaface", "adaface_rate": 0.5}, {"devices": 2}),
        pytest.param({"method": "cifp"}, {"devices": 3}, marks=pytest.mark.long),
        pytest.param({"method": "combined", "precision": "mixed_float16"}, {}, marks=pytest.mark.long),
    ],
    ids=lambda each: each.get("method", ""),
)
def test_a_sample_of_everything_is_the_dense_head(prepared, examples, flags, hardware):
    flags = {"learning_rate": 0.02, **flags}
    job, dense = prepared(**flags)
    start = dense.heads[0].kernel.numpy().T
    steps = 2 if "precision" in flags else 3  # Each step multiplies float16's rounding about fifty times.
    loss = take_steps(job, dense, steps)
    job, sampled = prepared(**flags, **hardware, sample_rate=1)
    assert take_steps(job, sampled, steps) == pytest.approx(loss, rel=1e-3)
    if hardware.get("devices") == 3:
        assert len(start) % 3, "One shard should be padded."

    kernel = dense.heads[0].kernel
    moved = np.abs(kernel.numpy().T - start).max()
    assert moved > 1e-3
    np.testing.assert_allclose(table(sampled.centres), kernel.numpy().T, atol=0.01 * moved)
    theirs = dense.named_weights()
    for name, weight in sampled.named_weights().items():
        if name.startswith("head/") and name != "head/kernel":
            np.testing.assert_allclose(weight.numpy(), theirs[name].numpy(), rtol=1e-3, err_msg=name)
    rounding = 1e-3 if "precision" in flags else 2e-4  # float16 has only three digits.
    np.testing.assert_allclose(
        sampled.encoder.fc.kernel.numpy(), dense.encoder.fc.kernel.numpy(), atol=rounding
    )


def test_a_step_moves_the_batchs_people_and_its_share_of_the_others(prepared):
    job, trainer = prepared(**SPARSE, sample_rate=0.25, devices=2)
    before = table(trainer.centres)
    people = next(iter(batches_from(job, trainer)))["identity"].numpy()
    take_steps(job, trainer, 1)
    moved = np.flatnonzero((table(trainer.centres) != before).any(axis=1))
    assert set(people) < set(moved)
    assert len(moved) == 2 * np.ceil(0.25 * np.ceil(len(before) / 2))
    np.testing.assert_array_equal(np.flatnonzero(table(trainer.centres, 1).any(axis=1)), moved)
    shards = trainer.distribute_strategy.experimental_local_results(trainer.centres.state[0])
    assert [shard.shape[0] for shard in shards] == [np.ceil(len(before) / 2)] * 2


def test_the_other_classes_are_drawn_evenly_and_anew_in_each_step():
    centres = ShardedCentres(classes=50, dimensions=2, rate=0.2, batch_size=2, seed=0)
    batch = {"identity": tf.constant([7, 7]), "slot": tf.range(2)}
    draw = tf.function(lambda step: centres.draw(batch, step))
    drawn = [draw(tf.constant(step)) for step in range(2000)]
    assert all(rows.numpy()[sample.labels.numpy()].tolist() == [7, 7] for rows, sample in drawn)
    shares = np.delete(np.bincount(np.concatenate([rows for rows, _ in drawn])), 7) / len(drawn)
    np.testing.assert_allclose(shares, 9 / 49, atol=0.035)


@pytest.mark.parametrize("rows", [[1, 4], []])
def test_adam_moves_its_rows_by_its_formula_and_no_others(rows, rng, optimised):
    adam = make_optimiser(OptimiserSettings(optimiser="adam", learning_rate=0.5, warmup=0), 10, "float32")
    start = rng.random((3, 6, 5), np.float32)
    start[1:] *= 1e-9  # Any rounding error of the table's size would swamp these.
    gradient = 1e-5 * rng.normal(size=(len(rows), 5)).astype(np.float32)
    state = [tf.Variable(each) for each in start]
    tf.function(lambda: adam.update_rows(state, tf.constant(rows, tf.int32), gradient, 0), autograph=False)()

    table, momentum, velocity = expected = start.astype(float)
    momentum[rows] = 0.9 * momentum[rows] + 0.1 * gradient
    velocity[rows] = 0.999 * velocity[rows] + 0.001 * gradient**2
    table[rows] -= 0.5 * np.sqrt(0.001) / 0.1 * momentum[rows] / (np.sqrt(velocity[rows]) + 1e-8)
    np.testing.assert_allclose(state, expected, rtol=1e-4)


def test_the_centres_restore_on_another_number_of_devices(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(partial_fc, "BLOCK", 4)
    values = rng.normal(size=(2, 17, 5)).astype(np.float32)
    made = []
    for devices in (3, 2):
        with make_strategy(DeviceSettings(devices), 6).scope():
            made.append(ShardedCentres(17, 5, 0.5, 6, 0))
            made[-1].add_slots(1)
    for slot in range(2):
        made[0].fill(lambda start, count, slot=slot: values[slot, start : start + count], slot)
    made[0].save(tmp_path / "centres")
    np.testing.assert_array_equal(np.fromfile(tmp_path / "centres", "<f4"), values.ravel())
    made[1].restore(tmp_path / "centres")
    np.testing.assert_array_equal([table(made[1], slot) for slot in range(2)], values)


@pytest.mark.parametrize("optimiser", ["sgd", pytest.param("adam", marks=pytest.mark.long)])
def test_a_run_resumes_exactly(train_weights, saved_state, tiny, tmp_path, optimiser):
    flags = {**tiny, **SPARSE, "sample_rate": 0.25, "optimiser": optimiser}
    run = train_weights(tmp_path / "run", **flags)
    last = run / "checkpoints/epoch-2"
    state, centres = saved_state(run), (last / "centres.float32").read_bytes()
    last.rename(tmp_path / "unbroken")
    train_weights(run, **flags)
    assert checkpoints.last_epoch(run / "checkpoints") == 2
    assert (last / "centres.float32").read_bytes() == centres
    assert centres != (run / "checkpoints/epoch-1/centres.float32").read_bytes()
    for name, value in saved_state(run).items():
        np.testing.assert_array_equal(value, state[name], err_msg=name)

    last.rename(tmp_path / "resumed")
    (run / "checkpoints/epoch-1/centres.float32").write_bytes(centres[:-4])
    with pytest.raises(InputError, match="is damaged"):
        train_weights(run, **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"method": "softmax"}, "needs a head with margins"),
        ({"method": "triplet"}, "needs a head with margins"),
        ({"compare": "pairs"}, "needs --compare=centres"),
    ],
)
def test_a_head_without_centres_to_sample_is_refused(prepared, flags, message):
    with pytest.raises(InputError, match=message):
        prepared(**flags, sample_rate=0.5)


def test_a_plug_ins_head_that_cannot_be_sampled_is_refused(prepared, no_plugins):
    class WithBias(CosFaceHead):
        def build(self, input_shape):
            super().build(input_shape)
            self.bias = self.add_weight(name="bias", shape=[self.classes])

    @register_head("biased")
    class Biased(CosineHead):
        LAYER = WithBias

    @register_head("own")
    class Own(CosineHead):
        LAYER = CosFaceHead

        def loss(self, features, batch):
            return tf.reduce_sum(self.layers[0](features["embedding"])), {}

    for method, message in {"biased": "one centre, and nothing else", "own": "a loss of its own"}.items():
        with pytest.raises(InputError, match=message):
            prepared(method=method, sample_rate=0.5)
