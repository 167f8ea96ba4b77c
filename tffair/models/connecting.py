"""Connects a backbone's layers, as one model or as a frozen front and the rest."""

from collections.abc import Sequence

import tensorflow as tf

from tffair.errors import InputError
from tffair.models.backbones import NO_HOOKS, Backbone, Hooks
from tffair.stack import keras


class _Cutting(Hooks):
    """Changes nothing in the first `stages`. It then starts a second graph, and leaves that to `later`."""

    def __init__(self, stages: int, later: Hooks) -> None:
        self._stages = stages
        self._later = later
        self.passed = 0
        self.cut: tuple[tf.Tensor, tf.Tensor] | None = None

    def conv(
        self, block: int, x: tf.Tensor, filters: int, name: str, stride: int = 1, size: int = 3
    ) -> tf.Tensor:
        return (NO_HOOKS if self.cut is None else self._later).conv(block, x, filters, name, stride, size)

    def after(self, site: str, x: tf.Tensor) -> tf.Tensor:
        self.passed += site.startswith("layer")
        if self.cut is None and self.passed == self._stages:
            self.cut = x, keras.Input(x.shape[1:])
            x = self.cut[1]
        return x if self.cut is None else self._later.after(site, x)


def connect(
    network: Backbone, size: tuple[int, int], hooks: Hooks = NO_HOOKS, also: Sequence[tf.Tensor] = ()
) -> tuple[keras.Model | None, keras.Model]:
    """Returns the frozen front, if any, and the part that trains, which `also` takes the hooks' inputs."""
    first = keras.Input(network.input_shape or (*size, 3))
    if network.frozen_stages:
        cutting = _Cutting(network.frozen_stages, hooks)
        last = network.connect(first, cutting)
        if cutting.cut is None:
            raise InputError(
                f"--freeze_stages must be at most {cutting.passed}, the stages of this backbone."
            )
        front = keras.Model(first, cutting.cut[0], name="front")
        first = cutting.cut[1]
    else:
        last = network.connect(first) if hooks is NO_HOOKS else network.connect(first, hooks)
        # It comes second, so that an adapter draws the starting weights that it would on saved embeddings.
        front = None if network.source is None else network.source()
    if front is not None:
        front.trainable = False
    return front, keras.Model((first, *also) if also else first, last, name="backbone")
