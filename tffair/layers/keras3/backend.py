"""What the public layers are written on, for Keras 3. `tffair.layers.backend` has the same names."""

import types
from typing import Any

import keras

if not keras.__version__.startswith("3"):
    raise ImportError(
        f"tffair.layers.keras3 needs Keras 3, and this is Keras {keras.__version__}. Use tffair.layers, or "
        "install tffair with Python 3.12 or later."
    )

Tensor = Any
random = keras.random
KEEPS_ITS_TYPE = {"autocast": False}  # For a weight, under mixed precision.

ops = types.SimpleNamespace(**vars(keras.ops))
ops.conv = lambda maps, kernel: keras.ops.conv(maps, kernel, data_format="channels_last")

if keras.backend.backend() == "tensorflow":
    from tffair.layers.replicas import global_mean, global_moments
else:  # JAX's batch is the global one by itself. PyTorch's is that of one process.

    def global_mean(values: Tensor) -> Tensor:  # type: ignore[misc]
        return ops.mean(values, axis=0)

    def global_moments(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean = global_mean(rows)
        return ops.cast(ops.shape(rows)[0], rows.dtype), mean, global_mean(ops.square(rows - mean))


def rank(tensor: Tensor) -> int | None:
    return len(tensor.shape)


def convolve_by_groups(*_: Any) -> None:
    """Keras 3 lacks this fast path, and None makes the layer take its general one."""


def fused_batch_norm(*_: Any) -> None:
    """Keras 3 lacks this fast path too."""
