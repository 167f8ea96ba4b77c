"""When layers may take the forms that train fastest in oneDNN, TensorFlow's library for x86 processors."""

import contextlib
import contextvars
import functools
import os
from pathlib import Path

import tensorflow as tf

from tffair.layers.switches import switched

_CPU_INFO = Path("/proc/cpuinfo")
_NEEDED = {tf.float32: "avx2", tf.bfloat16: "avx512_bf16"}
_TRAINING = contextvars.ContextVar("training_on_cpu", default=False)


@functools.cache
def instructions() -> frozenset[str]:
    """Linux's names for the processor's instructions. There are none where oneDNN is turned off."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or not _CPU_INFO.exists():
        return frozenset()
    return frozenset(_CPU_INFO.read_text().split())


def training_on_cpu(on: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside, layers are traced for a training step on this processor, without XLA."""
    return switched(_TRAINING, on)


def trains(dtype: tf.DType) -> bool:
    """Whether oneDNN will run the training step that is being traced, in that type."""
    return _TRAINING.get() and _NEEDED.get(dtype) in instructions()
