"""The encoder's optimiser and its learning rate."""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from tffair.methods.partial_fc import rows_of
from tffair.settings import Settings, setting
from tffair.stack import keras

# Adam's defaults, from Kingma and Ba.
_SECOND_DECAY = 0.999
_EPSILON = 1e-8


@dataclasses.dataclass(frozen=True)
class OptimiserSettings(Settings):
    epochs: int | None = setting(
        None,
        "Epochs to train. The small preset fits them to the data. 0 only imports --init and audits it.",
        at_least=0,
    )
    steps_per_epoch: int | None = setting(
        None, "Steps between checkpoints. Default: one pass over the images.", at_least=1
    )
    optimiser: str = setting(
        "sgd",
        "In a pretrained backbone, Adam scales each tensor's step by its RMS.",
        choices=("sgd", "adam"),
    )
    learning_rate: float = setting(0.1, "The peak learning rate.", above=0)
    momentum: float = setting(0.9, "SGD's momentum, or Adam's first decay rate.", at_least=0, below=1)
    weight_decay: float = setting(0.002, "L2 coefficient, added to every weight's gradient.", at_least=0)
    start_decay: float = setting(
        0.0, "L2 coefficient of the encoder's distance from its initial weights.", at_least=0
    )
    batch_statistics: bool = setting(True, "Update BatchNorm's statistics. Otherwise they are frozen.")
    keep: str = setting(
        "last", "The epoch to export: the last, or the best on the val people.", choices=("last", "best")
    )
    warmup: float = setting(0.05, "Share of the run that warms up the learning rate.", at_least=0, below=1)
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
        step = tf.cast(step, tf.float32)
        if drops := [round(share * self.total_steps) for share in self.settings.rate_drops]:
            decay = 0.1 ** tf.reduce_sum(tf.cast(step >= tf.constant(drops, tf.float32), tf.float32))
        else:
            decay = (1 + tf.cos(math.pi * step / self.total_steps)) / 2
        warmup_steps = max(self.settings.warmup * self.total_steps, 1)
        return self.settings.learning_rate * decay * tf.minimum((step + 1) / warmup_steps, 1)


class Sgd(keras.optimizers.SGD):
    """Keras's update and state, in one pass over each weight instead of five."""

    SLOTS = 1

    def build(self, var_list: Sequence[tf.Variable]) -> None:
        super().build(var_list)
        places = {id(copy.handle): place for place, each in enumerate(var_list) for copy in _copies(each)}
        self.place_of = lambda variable: places[id(_copies(variable)[0].handle)]

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.momentum_of(variable).handle,
            lr=self.learning_rate,
            grad=gradient,
            momentum=float(self.momentum),
        )

    def update_rows(
        self, state: Sequence[tf.Variable], rows: tf.Tensor, gradient: tf.Tensor, step: tf.Tensor
    ) -> None:
        """The same update for some rows of a table. `state` is the table and then its `SLOTS`."""
        _momentum_step(state[0], state[1], rows, gradient, self._learning_rate(step), float(self.momentum))

    def momentum_of(self, variable: tf.Variable) -> tf.Variable:
        return self.momentums[self.place_of(variable)]


def _momentum_step(
    table: tf.Variable,
    accumulator: tf.Variable,
    rows: tf.Tensor,
    gradient: tf.Tensor,
    rate: tf.Tensor | float,
    momentum: float,
    nesterov: bool = False,
) -> None:
    """In place, and deterministic on a GPU as long as no row comes twice.

    accumulator = momentum * accumulator - rate * gradient
    table += momentum * accumulator - rate * gradient if nesterov else accumulator
    """
    tf.raw_ops.ResourceSparseApplyKerasMomentum(
        var=table.handle,
        accum=accumulator.handle,
        lr=rate,
        grad=gradient,
        indices=tf.cast(rows, tf.int64),  # The GPU's kernel counts a table's numbers in this type.
        momentum=momentum,
        use_nesterov=nesterov,
    )


def _set_rows(slot: tf.Variable, rows: tf.Tensor, values: tf.Tensor, table: tf.Variable) -> None:
    """A scatter that stays on a GPU under deterministic ops. Both steps add exactly 0 to the `table`."""
    _momentum_step(table, slot, rows, values, rate=0.0, momentum=0.0)  # slot = 0
    _momentum_step(table, slot, rows, values, rate=-1.0, momentum=-1.0, nesterov=True)  # slot = values


def _copies(variable: tf.Variable) -> Sequence[tf.Variable]:
    """One for each device. An update is given such a copy, and not the variable that the model has."""
    return variable.values if isinstance(variable, tf.distribute.DistributedValues) else [variable]


class Adam(Sgd):
    """Adam in one pass over each weight, with a factor on the rate for some of them."""

    SLOTS = 2

    def build(self, var_list: Sequence[tf.Variable]) -> None:
        super().build(var_list)
        if not hasattr(self, "velocities"):
            self.velocities = [self.add_variable_from_reference(each, "v") for each in var_list]
            self.factors = self.add_variable([len(var_list)], initializer="ones", name="factors")

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        place = self.place_of(variable)
        steps = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.momentums[place].handle,
            v=self.velocities[place].handle,
            beta1_power=float(self.momentum) ** steps,
            beta2_power=_SECOND_DECAY**steps,
            lr=self.learning_rate * self.factors[place],
            beta1=float(self.momentum),
            beta2=_SECOND_DECAY,
            epsilon=_EPSILON,
            grad=gradient,
        )

    def update_rows(
        self, state: Sequence[tf.Variable], rows: tf.Tensor, gradient: tf.Tensor, step: tf.Tensor
    ) -> None:
        table, momenta, velocities = state
        momentum = rows_of(momenta, rows)
        velocity = rows_of(velocities, rows)
        momentum += (1 - self.momentum) * (gradient - momentum)
        velocity += (1 - _SECOND_DECAY) * (tf.square(gradient) - velocity)
        steps = tf.cast(step + 1, tf.float32)
        correction = tf.sqrt(1 - _SECOND_DECAY**steps) / (1 - float(self.momentum) ** steps)
        change = self._learning_rate(step) * correction * momentum / (tf.sqrt(velocity) + _EPSILON)
        _momentum_step(table, momenta, rows, change, rate=1.0, momentum=0.0)  # table -= change
        _set_rows(momenta, rows, momentum, table)
        _set_rows(velocities, rows, velocity, table)


def make_optimiser(
    settings: OptimiserSettings, total_steps: int, precision: str
) -> keras.optimizers.Optimizer:
    """Without Keras's `weight_decay`, which is decoupled: about ten times weaker than the papers'."""
    rate = LearningRate(settings, max(total_steps, 1))
    plain = (Adam if settings.optimiser == "adam" else Sgd)(rate, settings.momentum, jit_compile=False)
    return keras.mixed_precision.LossScaleOptimizer(plain) if precision == "mixed_float16" else plain
