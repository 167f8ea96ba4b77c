"""The layers of decorrelated adversarial learning (Wang, Gong, Li and Liu, CVPR 2019)."""

from typing import Any

from .backend import Tensor, global_mean, keras, ops
from .base import Shape, serialisable


@serialisable
class ResidualFactorisation(keras.layers.Layer):
    """Splits x [B, D] into `(identity, nuisance)`, both [B, D].

    nuisance = ReLU(ReLU(x W1 + b1) W2 + b2), and identity = x - nuisance.

    W2 starts small and b2 positive, so the nuisance part starts near zero with every unit alive.
    With `neutral`, W2 starts at zero and b2 at 1, and identity = x - nuisance + 1, so that it starts as x.
    """

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        dynamic: bool = False,
        *,
        neutral: bool = False,
        **kwargs: Any,
    ) -> None:
        if dynamic:  # Keras 3 has no such argument.
            kwargs["dynamic"] = dynamic
        super().__init__(trainable=trainable, name=name, dtype=dtype, **kwargs)
        self.neutral = neutral

    def build(self, input_shape: Shape) -> None:
        size = input_shape[-1]
        self.kernel1 = self.add_weight(name="kernel1", shape=[size, size], initializer="glorot_uniform")
        self.bias1 = self.add_weight(name="bias1", shape=[size], initializer="zeros")
        # Our choices: a twentieth of Glorot's spread, and a bias that keeps the ReLU on.
        small = keras.initializers.VarianceScaling(0.05**2, "fan_avg", "uniform")
        kernel = "zeros" if self.neutral else small
        bias = keras.initializers.Constant(1.0 if self.neutral else 0.1)
        self.kernel2 = self.add_weight(name="kernel2", shape=[size, size], initializer=kernel)
        self.bias2 = self.add_weight(name="bias2", shape=[size], initializer=bias)

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        hidden = ops.relu(ops.matmul(inputs, self.kernel1) + self.bias1)
        nuisance = ops.relu(ops.matmul(hidden, self.kernel2) + self.bias2)
        return inputs - (nuisance - 1 if self.neutral else nuisance), nuisance

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "neutral": self.neutral}


@serialisable
class BatchCanonicalCorrelation(keras.layers.Layer):
    """BCCA: maps `(a [B, D], b [B, E])` to the correlation of one learned projection of each.

    With u = a w_a, v = b w_b and moments over the global batch, all dividing by its size:

        rho = cov(u, v) / (sqrt(var(u) + epsilon) sqrt(var(v) + epsilon))

    An optimiser keeps both projections at unit length: rho ignores their scale until a variance nears
    epsilon, and a shrinking projection would then fake a low correlation.

    It has `directions` pairs of projections. With several, it gives their correlations [directions].
    """

    def __init__(self, epsilon: float = 1e-6, *, directions: int = 1, **kwargs: Any) -> None:
        kwargs.setdefault("dtype", "float32")
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.directions = directions

    def build(self, input_shape: tuple[Shape, Shape]) -> None:
        self.projections = [
            self.add_weight(
                name=name,
                shape=[shape[-1], self.directions],
                initializer=keras.initializers.Orthogonal(),
                constraint=keras.constraints.UnitNorm(axis=0),
            )
            for name, shape in zip(("projection_a", "projection_b"), input_shape, strict=True)
        ]
        self.built = True  # Or loading a saved model would build it twice, and keep both sets of weights.

    def call(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        centred = self._centred(inputs)
        deviations = ops.sqrt(global_mean(ops.square(centred)) + self.epsilon)
        return global_mean(centred[:, 0] * centred[:, 1]) / (deviations[0] * deviations[1])

    def variances(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        """Returns var(u) and var(v). Where either is far below epsilon, rho is low in any case."""
        return global_mean(ops.square(self._centred(inputs)))

    def _centred(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        """u and v less their means, as [B, 2] or [B, 2, directions]."""
        columns = [ops.matmul(x, w) for x, w in zip(inputs, self.projections, strict=True)]
        projected = ops.concatenate(columns, axis=1)
        if self.directions > 1:
            projected = ops.reshape(projected, [-1, 2, self.directions])
        return projected - global_mean(projected)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon, "directions": self.directions}
