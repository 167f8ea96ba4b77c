"""Where and in what precision a run computes."""

import contextlib
import dataclasses
from collections.abc import Iterator

import keras
import tensorflow as tf

from tffair.errors import InputError
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class DeviceSettings(Settings):
    """These change nothing but rounding, so they may differ when a run resumes."""

    devices: int | None = setting(
        None, "GPUs to use, or logical CPUs where there is none. Default: every GPU, or one CPU.", at_least=1
    )
    xla: bool = setting(False, "Compile the forward and backward pass with XLA.")


def make_strategy(settings: DeviceSettings, batch_size: int) -> tf.distribute.MirroredStrategy:
    gpus = tf.config.list_physical_devices("GPU")
    count = settings.devices or len(gpus) or 1
    if count > batch_size:
        raise InputError(f"--batch_size={batch_size} cannot be divided among {count} devices.")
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


def describe(strategy: tf.distribute.Strategy) -> str:
    kind = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type
    return f"{strategy.num_replicas_in_sync} x {kind}"


@contextlib.contextmanager
def precision_policy(name: str) -> Iterator[None]:
    """Layers made inside take this Keras policy. The caller's comes back afterwards."""
    previous = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(previous)
