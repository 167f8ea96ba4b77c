"""The one `keras.Model` that every method trains through."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.layers.replicas import global_sum, replica_count
from tffair.layers.switches import (
    by_winograd,
    frozen_statistics,
    static_shapes,
    stored_statistics,
    training_on_cpu,
)
from tffair.methods.base import Adversary, Logs, Method
from tffair.methods.partial_fc import SampledCentres, ShardedCentres
from tffair.models.encoder import Batch, Encoder, Features
from tffair.models.weights import named_layers, named_weights
from tffair.stack import keras
from tffair.training.devices import AlreadyShared, among_devices, kind
from tffair.training.optimisation import Adam, OptimiserSettings

Gradients = Callable[[Batch], tuple[list[tf.Tensor], Logs]]


class Trainer(keras.Model):
    """Lowers the sum of the methods' losses. Make it under the strategy's scope, after building the methods.

    A step is one update of the encoder. Adversaries that are due take their steps first, and the dataset must
    hold a batch for each. Every loss is taken over the global batch, so each replica holds the same value.
    """

    def __init__(
        self,
        encoder: Encoder,
        methods: Sequence[Method],
        optimiser: keras.optimizers.Optimizer,
        settings: OptimiserSettings,
        xla: bool = False,
    ) -> None:
        super().__init__(name="trainer")
        self.encoder = encoder
        self.heads = [layer for method in methods for layer in method.layers]
        self.objectives = [method.loss for method in methods]
        self.adversaries = [method.adversary for method in methods if method.adversary is not None]
        self.centres = next((method.centres for method in methods if method.centres is not None), None)
        self.settings = settings
        self._start_of: Callable[[tf.Variable], Any] = lambda weight: None
        self.xla = xla
        self.step = 0
        self.compile(optimizer=optimiser)
        self._plain_optimiser.build(self.trainable_variables)
        if self.centres is not None:
            self.centres.add_slots(self._plain_optimiser.SLOTS)
        for adversary in self.adversaries:
            adversary.optimiser.build(adversary.layer.trainable_variables)

    def named_weights(self) -> dict[str, tf.Variable]:
        return named_weights([self.encoder, *self.heads, *(each.layer for each in self.adversaries)])

    def named_optimisers(self) -> dict[str, keras.optimizers.Optimizer]:
        names = named_layers(adversary.layer for adversary in self.adversaries)
        named = zip(names, self.adversaries, strict=True)
        theirs = {f"{name}_optimiser": adversary.optimiser for name, adversary in named}
        return {"optimiser": self.optimizer, **theirs}

    @property
    def _plain_optimiser(self) -> Any:
        return getattr(self.optimizer, "inner_optimizer", self.optimizer)

    def momentum_of(self, weight: tf.Variable) -> tf.Variable:
        return self._plain_optimiser.momentum_of(weight)

    def mark_start(self, trained: Sequence[tf.Variable], rates: Sequence[tuple[tf.Variable, float]]) -> None:
        """Notes the initial weights. Adam's steps in the `trained` ones are scaled by their RMS.

        An imported network's tensors differ in size by orders of magnitude, so no one step suits them all.
        Those with `rates` are scaled by these.
        """
        if self.settings.start_decay:
            starts = {id(weight): tf.constant(weight.numpy()) for weight in self.encoder.trainable_variables}
            self._start_of = lambda weight: starts.get(id(weight))
        if isinstance(self._plain_optimiser, Adam):
            sizes = {id(weight): float(np.sqrt(np.mean(weight.numpy() ** 2))) for weight in trained}
            sizes.update({id(weight): rate for weight, rate in rates})
            factors = [sizes.get(id(weight)) or 1.0 for weight in self.trainable_variables]
            self._plain_optimiser.factors.assign(factors)

    def batches_in(self, step: int) -> int:
        """How many batches the adversaries take before `step`."""
        return sum(adversary.steps_before(step) for adversary in self.adversaries)

    def fit(self, batches: tf.data.Dataset, **kwargs: Any) -> keras.callbacks.History:
        """`batches` has this worker's share of each batch."""
        return super().fit(AlreadyShared(batches), **kwargs)

    def train_step(self, batch: Batch) -> Logs:
        if self.centres is None:
            gradients, logs = self._compiled(self._gradients)(batch)
        else:
            gradients, logs = self._step_in_centres(self.centres, batch)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        return logs

    @property
    def _scales_loss(self) -> bool:
        return isinstance(self.optimizer, keras.mixed_precision.LossScaleOptimizer)

    def _step_in_centres(self, centres: ShardedCentres, batch: Batch) -> tuple[list[tf.Tensor], Logs]:
        """Updates this replica's sample of Partial FC's centres, and returns the other gradients."""
        step = tf.identity(self._plain_optimiser.iterations)
        rows, sample = centres.draw(batch, step)
        (*gradients, own), logs = self._compiled(self._gradients)(sample.into(batch))
        own += self.settings.weight_decay * sample.centres
        if self._scales_loss:  # The optimiser skips a step that has overflowed anywhere.
            faults = [tf.reduce_any(~tf.math.is_finite(each)) for each in (*gradients, own)]
            kept = tf.where(global_sum(tf.reduce_sum(tf.cast(faults, tf.float32))) > 0, 0, tf.size(rows))
            rows, own = rows[:kept], own[:kept]
        self._plain_optimiser.update_rows(centres.state, rows, own, step)
        return gradients, logs

    def _gradients(self, batch: Batch) -> tuple[list[tf.Tensor], Logs]:
        """This replica's share of each gradient, which the optimiser adds up. Sampled centres come last."""
        scales = self._scales_loss
        sampled = [] if self.centres is None else [SampledCentres.out_of(batch).centres]
        logs: Logs = {"loss": tf.constant(0.0)}
        with tf.GradientTape() as tape:
            tape.watch(sampled)
            features = self._features(batch)
            for objective in self.objectives:
                loss, own = objective(features, batch)
                logs.update(own, loss=logs["loss"] + loss)
            logs["loss"] = sum(self.losses, logs["loss"])  # Keras's regularisers, in a plug-in's layers.
            share = logs["loss"] / replica_count()
            if scales:
                share = self.optimizer.get_scaled_loss(share)
        weights = self.trainable_variables
        gradients = tape.gradient(share, [*weights, *sampled], unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]  # A gather's is sparse.
        if scales:
            gradients = self.optimizer.get_unscaled_gradients(gradients)
        decayed = [self._decayed(*each) for each in zip(gradients, weights, strict=False)]
        return [*decayed, *gradients[len(weights) :]], logs

    def _decayed(self, gradient: tf.Tensor, weight: tf.Variable) -> tf.Tensor:
        if self.settings.weight_decay:
            gradient += self.settings.weight_decay / replica_count() * weight
        if (start := self._start_of(weight)) is not None:
            gradient += self.settings.start_decay / replica_count() * (weight - start)
        return gradient

    def _adversary_step(self, adversary: Adversary, batch: Batch) -> Logs:
        weights = adversary.layer.trainable_variables

        def differentiate(batch: Batch) -> tuple[list[tf.Tensor], Logs]:
            with frozen_statistics():
                features = self._features(batch)
            with tf.GradientTape() as tape:
                loss, logs = adversary.objective(features, batch)
                share = loss / replica_count()
            return tape.gradient(share, weights), logs

        gradients, logs = self._compiled(differentiate)(batch)
        adversary.optimiser.apply_gradients(zip(gradients, weights, strict=True))
        return logs

    def _features(self, batch: Batch) -> Features:
        on_cpu = kind(self.distribute_strategy) == "CPU"
        with (
            static_shapes() if self.xla else by_winograd(on_cpu),
            training_on_cpu(on_cpu and not self.xla),
            stored_statistics(not self.settings.batch_statistics),
        ):
            return self.encoder.training_features(batch)

    def _compiled(self, gradients: Gradients) -> Gradients:
        if not self.xla:
            return gradients
        if replica_count() == 1:
            return tf.function(gradients, jit_compile=True, autograph=False)
        # One XLA program cannot span the reductions between devices, so XLA takes the stretches between them.
        return tf.xla.experimental.jit_scope()(gradients)

    def make_train_function(self, force: bool = False) -> Callable[[Iterator[Batch]], Logs]:
        """The phase is chosen out here, because a `tf.cond` inside a replica cannot hold reductions."""
        if self.train_function is not None and not force:
            return self.train_function
        minimise = self._distributed(self.train_step)
        maximise = [self._distributed(functools.partial(self._adversary_step, a)) for a in self.adversaries]

        def train_function(batches: Iterator[Batch]) -> Logs:
            logs: Logs = {}
            for adversary, adversary_step in zip(self.adversaries, maximise, strict=True):
                for _ in range(adversary.steps_before(self.step)):
                    logs.update(adversary_step(batches))
            logs.update(minimise(batches))
            self.step += 1
            return logs

        self.train_function = train_function
        return train_function

    def _distributed(self, step: Callable[[Batch], Logs]) -> Any:
        strategy = self.distribute_strategy

        @tf.function(autograph=False)
        def run(batches: Iterator[Batch]) -> Logs:
            batch = among_devices(strategy, next(batches))
            return strategy.experimental_local_results(strategy.run(step, args=(batch,)))[0]

        return run
