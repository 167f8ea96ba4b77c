"""Batch normalisation that gives one result on any number of devices."""

from typing import Any

from tffair.layers.switches import frozen_statistics, stored_statistics

from .backend import KEEPS_ITS_TYPE, Tensor, fused_batch_norm, global_moments, keras, ops
from .base import Shape, serialisable


@serialisable
class BatchNorm(keras.layers.Layer):
    """Normalises the last axis of [B, C] or [B, H, W, C] by the moments of the global batch.

    The default momentum and epsilon are PyTorch's.

    Keras's layer stores the unbiased variance in its fast kernel and the biased one when synchronised, so its
    weights depend on the number of devices. This layer always stores the unbiased one, as PyTorch does.
    """

    def __init__(
        self, momentum: float = 0.9, epsilon: float = 1e-5, learn_scale: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum
        self.epsilon = epsilon
        self.learn_scale = learn_scale

    def build(self, input_shape: Shape) -> None:
        def add(name: str, initializer: str, **kwargs: Any) -> Any:
            shape = [input_shape[-1]]
            return self.add_weight(
                name=name, shape=shape, initializer=initializer, **KEEPS_ITS_TYPE, **kwargs
            )

        self.gamma = add("gamma", "ones", trainable=self.learn_scale)
        self.beta = add("beta", "zeros")
        self.moving_mean = add("moving_mean", "zeros", trainable=False)
        self.moving_variance = add("moving_variance", "ones", trainable=False)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if stored_statistics:  # A GPU has no deterministic gradient for the fused kernel in this mode.
            return self._unfused(inputs, training=False)[0]
        outputs, mean, variance = fused_batch_norm(self, inputs, training) or self._unfused(inputs, training)
        if training and not frozen_statistics:
            self.moving_mean.assign_add((1 - self.momentum) * (mean - self.moving_mean))
            self.moving_variance.assign_add((1 - self.momentum) * (variance - self.moving_variance))
        return outputs

    def _unfused(self, inputs: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        x = ops.cast(inputs, self.dtype)
        mean = self.moving_mean
        variance = unbiased = self.moving_variance
        if training:
            count, mean, variance = global_moments(ops.reshape(x, [-1, x.shape[-1]]))
            unbiased = variance * count / ops.maximum(count - 1, 1)
        factor = ops.rsqrt(variance + self.epsilon) * self.gamma
        outputs = x * factor + (self.beta - mean * factor)
        return ops.cast(outputs, inputs.dtype), mean, unbiased

    def get_config(self) -> dict[str, Any]:
        own = {"momentum": self.momentum, "epsilon": self.epsilon, "learn_scale": self.learn_scale}
        return {**super().get_config(), **own}
