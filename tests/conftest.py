import functools
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import launch  # noqa: F401  Quiets TensorFlow.
import tffair

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

TINY = {
    "synthetic_people": 16,
    "synthetic_held_out": 3,
    "synthetic_images": 6,
    "synthetic_size": 24,
    "image_size": 20,
    "embedding_size": 16,
    "batch_size": 16,
    "epochs": 2,
    "steps_per_epoch": 3,
}


def pytest_configure():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def tiny():
    """Flags for a run of a few seconds."""
    return TINY


@pytest.fixture(scope="session")
def dal_run(tmp_path_factory):
    """A finished run. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "dal"
    tffair.train(out=folder, method="dal", **TINY)
    return folder


@pytest.fixture(scope="session")
def saved_state():
    """Reads every weight and optimiser slot of a run's newest checkpoint."""
    import tensorflow as tf

    def read(run):
        reader = tf.train.load_checkpoint(str(max((run / "checkpoints").glob("epoch-*")) / "state"))
        return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map() if "/" in key}

    return read


@pytest.fixture(scope="session")
def one_block():
    """Tracing is what takes the time, so under this patch one block stands for the small backbone."""
    from tffair.models import backbones

    small = backbones.Backbone(functools.partial(backbones._iresnet, blocks=[1], widths=[8]))
    return lambda: mock.patch.dict(backbones.BACKBONES, small=small)


@pytest.fixture(scope="module")
def one_block_module(one_block):
    with one_block():
        yield


@pytest.fixture(scope="session")
def prepared(one_block):
    """Returns the job and the trainer of a tiny run, without a run folder."""
    from tffair.training.devices import DeviceSettings, make_strategy
    from tffair.training.job import prepare_job
    from tffair.training.loop import build_trainer
    from tffair.training.recipe import Recipe

    @one_block()
    def prepare(devices=1, xla=False, **flags):
        job = prepare_job(Recipe.from_flags({**TINY, **flags}))
        strategy = make_strategy(DeviceSettings(devices), job.recipe.sampler.batch_size)
        return job, build_trainer(job.recipe, job.methods, strategy, xla)

    return prepare


@pytest.fixture(scope="session")
def trained(prepared):
    """Takes some steps, and returns the weights before and after them, and the last step's logs."""
    from tffair.training.loop import batches_from

    def train(steps=3, **flags):
        job, trainer = prepared(**flags)
        if hasattr(trainer.optimizer, "loss_scale"):
            # From its high start, the scale would spend these few steps on halving.
            trainer.optimizer._loss_scale.current_loss_scale.assign(64)
        before = {name: weight.numpy() for name, weight in trainer.named_weights().items()}
        history = trainer.fit(batches_from(job, trainer), steps_per_epoch=steps, verbose=0).history
        after = {name: weight.numpy() for name, weight in trainer.named_weights().items()}
        return before, after, {name: values[-1] for name, values in history.items()}

    return train


@pytest.fixture(scope="session")
def real_data():
    if "TFFAIR_TEST_DATA" not in os.environ:
        pytest.skip("TFFAIR_TEST_DATA is unset")
    return Path(os.environ["TFFAIR_TEST_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def make_images(tmp_path, rng):
    """Writes images of noise under `tmp_path / "data"`, and returns that folder."""

    def make(paths, size=(24, 24)):
        for path in paths:
            file = tmp_path / "data" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)).save(file)
        return tmp_path / "data"

    return make


@pytest.fixture(scope="session")
def on_replicas():
    """Runs `function` on logical CPUs, cutting each array at `cuts`. Returns each replica's result."""
    import tensorflow as tf

    def run(make_function, arrays, cuts):
        devices = [f"CPU:{n}" for n in range(len(cuts) + 1)]
        strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
        with strategy.scope():
            function = make_function()
        shares = strategy.experimental_distribute_values_from_function(
            lambda context: [tf.constant(np.split(a, cuts)[context.replica_id_in_sync_group]) for a in arrays]
        )
        return strategy.experimental_local_results(strategy.run(function, args=shares))

    return run
