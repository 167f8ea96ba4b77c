"""Keeps TensorFlow from rounding float32 products to TF32's three digits, as it does from Ampere on.

The switch is global, and is read when a kernel runs, not when a function is traced. But a convolution's
kernel is chosen once for each shape, and is then kept whatever the switch says. One training step in TF32
could thus decide how the audit is computed. So all of a command's work goes inside, from building its model.
"""

import contextlib
import threading
from collections.abc import Iterator

_LOCK = threading.Lock()
_SETTINGS: list[bool] = []  # What each open block found. Only the first found the caller's own.


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """It also decorates. The caller's setting comes back when the last thread leaves."""
    import tensorflow as tf

    with _LOCK:
        _SETTINGS.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _LOCK:
            tf.config.experimental.enable_tensor_float_32_execution(_SETTINGS.pop())
