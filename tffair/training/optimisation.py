"""The encoder's optimiser and its learning rate."""

import dataclasses
import math

import keras
import tensorflow as tf

from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class OptimiserSettings(Settings):
    epochs: int | None = setting(None, "Length of the run. The small preset fits it to the data.", at_least=1)
    steps_per_epoch: int | None = setting(
        None, "Steps between checkpoints. Default: one pass over the images.", at_least=1
    )
    learning_rate: float = setting(0.1, "SGD's highest learning rate.", above=0)
    momentum: float = setting(0.9, "SGD's momentum.", at_least=0, below=1)
    weight_decay: float = setting(0.002, "L2 coefficient, added to every weight's gradient.", at_least=0)
    warmup: float = setting(0.05, "Share of the run over which the rate rises.", at_least=0, below=1)
    rate_drops: tuple[float, ...] = setting(
        (),
        "Shares of the run after which the rate falls tenfold. Without any: cosine decay.",
        above=0,
        below=1,
    )


class LearningRate(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, times tenfold drops or a half cosine."""

    def __init__(self, settings: OptimiserSettings, total_steps: int) -> None:
        self.settings = settings
        self.total_steps = total_steps

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        settings, step = self.settings, tf.cast(step, tf.float32)
        if settings.rate_drops:
            drops = tf.constant(
                [round(share * self.total_steps) for share in settings.rate_drops], tf.float32
            )
            decay = 0.1 ** tf.reduce_sum(tf.cast(step >= drops, tf.float32))
        else:
            decay = (1 + tf.cos(math.pi * step / self.total_steps)) / 2
        return (
            settings.learning_rate
            * decay
            * tf.minimum((step + 1) / max(settings.warmup * self.total_steps, 1), 1)
        )


class Sgd(keras.optimizers.SGD):
    """Keras's update and state, in one pass over each weight instead of five."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.momentum_of(variable).handle,
            lr=self.learning_rate,
            grad=gradient,
            momentum=float(self.momentum),
        )

    def momentum_of(self, variable: tf.Variable) -> tf.Variable:
        return self.momentums[self._index_dict[self._var_key(variable)]]


def make_optimiser(
    settings: OptimiserSettings, total_steps: int, precision: str
) -> keras.optimizers.Optimizer:
    """SGD without Keras's `weight_decay`, which is decoupled: about ten times weaker than the papers'."""
    sgd = Sgd(LearningRate(settings, total_steps), settings.momentum, jit_compile=False)
    return keras.mixed_precision.LossScaleOptimizer(sgd) if precision == "mixed_float16" else sgd
