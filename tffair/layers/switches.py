"""Switches that change how layers are traced inside a `with` block. They need no TensorFlow."""

import contextlib
import contextvars
from collections.abc import Iterator


class Switch:
    """It is true inside `with switch():`, for that thread only."""

    def __init__(self) -> None:
        self._is_on = contextvars.ContextVar("switch", default=False)

    def __bool__(self) -> bool:
        return self._is_on.get()

    @contextlib.contextmanager
    def __call__(self, on: bool = True) -> Iterator[None]:
        token = self._is_on.set(on)
        try:
            yield
        finally:
            self._is_on.reset(token)


frozen_statistics = Switch()  # In training, BatchNorm uses the batch's statistics but does not store them.
stored_statistics = Switch()  # In training, BatchNorm uses its moving averages, as in inference.
whole_batch = Switch()  # Every replica holds the whole global batch, so there is nothing to add up.
by_winograd = Switch()  # Convolutions become matrix products where that is faster on a CPU.
training_on_cpu = Switch()  # The trace is of a training step on this processor, without XLA.
for_xla = Switch()  # Layers take the forms that XLA can compile.


def static_shapes() -> contextlib.AbstractContextManager[None]:
    """Inside, no shape depends on the labels, so XLA compiles `AdaptiveConv2D` once for all batches."""
    return for_xla()
