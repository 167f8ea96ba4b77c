"""The devices that a run computes on, each one's share of a batch, and their precision."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.console import say
from tffair.errors import InputError, TffairError
from tffair.models.encoder import Batch, Encoder, EncoderSettings
from tffair.settings import Settings, setting
from tffair.stack import keras
from tffair.training import cluster


@dataclasses.dataclass(frozen=True)
class DeviceSettings(Settings):
    """These change nothing but rounding, so they may differ when a run resumes."""

    devices: int | None = setting(
        None, "GPUs to use, or logical CPUs where there is none. Default: every GPU, or one CPU.", at_least=1
    )
    xla: bool = setting(False, "Compile the forward and backward pass with XLA.")


def make_strategy(settings: DeviceSettings, batch_size: int) -> tf.distribute.Strategy:
    gpus = tf.config.list_physical_devices("GPU")
    workers = cluster.configured_workers()
    count = settings.devices or len(gpus) or 1
    if count * workers > batch_size:
        raise InputError(f"--batch_size={batch_size} cannot be divided among {count * workers} devices.")
    if workers > 1:
        if count != (len(gpus) or 1):
            raise InputError(
                "With TF_CONFIG, a worker uses every GPU that it sees, or else one CPU. "
                "Drop --devices, and choose GPUs with CUDA_VISIBLE_DEVICES."
            )
        return _join(workers)
    if not gpus and count > 1:
        # The division is fixed once TensorFlow has run anything; the count is checked below.
        with contextlib.suppress(RuntimeError):
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    kind = "GPU" if gpus else "CPU"
    devices = tf.config.list_logical_devices(kind)
    if count > len(devices):
        raise InputError(f"--devices={count}, but TensorFlow has {len(devices)} {kind} in this process.")
    across = None if gpus else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy([device.name for device in devices[:count]], across)


def _join(workers: int) -> tf.distribute.Strategy:
    say(f"Waiting for all {workers} workers of TF_CONFIG.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError:
        raise InputError(
            "With TF_CONFIG, training must be the first thing that TensorFlow does in its process."
        ) from None
    except tf.errors.OpError as error:
        raise TffairError(
            "The workers of TF_CONFIG could not connect. Check that each runs, and that its port is free. "
            f"TensorFlow says: {error.message.splitlines()[0]}"
        ) from None


def kind(strategy: tf.distribute.Strategy) -> str:
    return tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type


def describe(strategy: tf.distribute.Strategy) -> str:
    workers = cluster.workers(strategy)
    devices = f"{strategy.num_replicas_in_sync} x {kind(strategy)}"
    return f"{devices} of {workers} workers" if workers > 1 else devices


@contextlib.contextmanager
def precision_policy(name: str) -> Iterator[None]:
    """Layers made inside take this Keras policy. The caller's comes back afterwards."""
    previous = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(previous)


def float32_encoder(settings: EncoderSettings) -> Encoder:
    with precision_policy("float32"):
        return Encoder(settings)


def _even_slices(rows: int, parts: int) -> list[slice]:
    return [slice(int(part[0]), int(part[-1]) + 1) for part in np.array_split(range(rows), parts)]


def share_of_worker(strategy: tf.distribute.Strategy, batch_size: int) -> slice:
    return _even_slices(batch_size, cluster.workers(strategy))[cluster.worker_number(strategy)]


def among_devices(strategy: tf.distribute.Strategy, batch: Batch) -> Any:
    slices = _even_slices(batch["slot"].shape[0], len(strategy.extended.worker_devices))
    if len(slices) == 1:
        return batch
    shares = [{name: column[rows] for name, column in batch.items()} for rows in slices]
    return strategy.experimental_distribute_values_from_function(
        lambda own: shares[own.replica_id_in_sync_group % len(shares)]
    )


class AlreadyShared(tf.distribute.DistributedDataset):
    """Keeps `fit` from distributing a worker's own batches again.

    TensorFlow's iterators for each device would also run a tuner, which takes up to a minute to close.
    """

    def __init__(self, batches: tf.data.Dataset) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches)
