"""Builds the trainer and its stream of batches, and runs `fit` from the newest checkpoint."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tffair.console import say
from tffair.data.splits import sample_rows
from tffair.errors import InputError
from tffair.methods.base import Method
from tffair.models.encoder import Encoder
from tffair.stack import keras
from tffair.training import callbacks, checkpoints
from tffair.training.devices import float32_encoder, precision_policy, share_of_worker
from tffair.training.inputs import CachedFeatures
from tffair.training.job import Job, label_maps
from tffair.training.optimisation import make_optimiser
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder
from tffair.training.trainer import Trainer
from tffair.training.validation import Validation, validation

_STANDARDISING_IMAGES = 256  # A choice: enough to estimate the embeddings' centre and spread.


def build_trainer(
    recipe: Recipe, methods: Sequence[Method], strategy: tf.distribute.Strategy, xla: bool = False
) -> Trainer:
    epochs, steps = recipe.length
    with strategy.scope(), precision_policy(recipe.run.precision):
        keras.utils.set_random_seed(recipe.run.seed)
        encoder = recipe.make_encoder(label_maps(methods))
        for method in methods:
            # Each part's start is the same whatever else is in the model, so comparisons change one thing.
            keras.utils.set_random_seed((recipe.run.seed + 1) % 2**32)
            method.build(recipe.encoder.embedding_size)
            if not all(layer.built for layer in method.layers):
                raise InputError(
                    f"{type(method).__name__}.build must call each of its layers once, so that their weights "
                    "exist before training starts."
                )
        optimiser = make_optimiser(recipe.optimiser, epochs * steps, recipe.run.precision)
        return Trainer(encoder, methods, optimiser, recipe.optimiser, xla)


def fit(job: Job, run: RunFolder, strategy: tf.distribute.Strategy, xla: bool) -> Encoder:
    """Returns the encoder as its last step left it."""
    recipe = job.recipe
    done = checkpoints.last_epoch(run.checkpoints)
    epochs, steps = recipe.length
    batch_size = recipe.sampler.batch_size
    trainer = build_trainer(recipe, job.methods, strategy, xla)
    extract = job.inputs.extractor(trainer.encoder)
    validators = validation(recipe, job.index.split("val"), extract, run) if epochs else []
    start(trainer, job, resumes=bool(done), validators=validators)
    if not epochs:
        checkpoints.save(trainer, run.checkpoints, 0)
        return trainer.encoder
    if done:
        say(f"Resuming after epoch {done}.")
        checkpoints.restore(trainer, run.checkpoints)
        trainer.step = done * steps

    batches = batches_from(job, trainer)
    with contextlib.closing(callbacks.ProgressBar(batch_size)) as bar:
        around = [
            callbacks.StopOnDivergence(run),
            *(callback for method in job.methods for callback in method.callbacks(extract)),
            callbacks.FollowChief(),
            *validators,
            bar,
            callbacks.SaveEpoch(run, done, batch_size),
        ]
        trainer.fit(
            batches, initial_epoch=done, epochs=epochs, steps_per_epoch=steps, callbacks=around, verbose=0
        )
    return trainer.encoder


def batches_from(job: Job, trainer: Trainer) -> tf.data.Dataset:
    """The rest of the run's batches, for a trainer that stands at the start of an epoch."""
    epochs, steps = job.recipe.length
    rest = range(trainer.step // steps, epochs)
    return batches_for(job, trainer, {epoch: range(epoch * steps, (epoch + 1) * steps) for epoch in rest})


def batches_for(job: Job, trainer: Trainer, stretches: Mapping[int, range]) -> tf.data.Dataset:
    """This worker's batches for each stretch of steps, drawn from the random stream that its key numbers."""
    labels = {name: column for method in job.methods for name, column in method.labels.items()}
    plans = [functools.partial(_plan, job, *stretch, trainer.batches_in) for stretch in stretches.items()]
    batch_size = job.recipe.sampler.batch_size
    share = share_of_worker(trainer.distribute_strategy, batch_size)
    return job.inputs.batches(job.train, labels, plans, batch_size, share)


def _plan(
    job: Job, key: int, steps: range, extra: Callable[[int], int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each batch's rows and seeds. They depend only on the run's seed and the step.

    The `extra` batches before a step come from a second stream, so an adversary never changes what the
    encoder is trained on.
    """

    def stream(number: int, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([job.recipe.run.seed, key, number])
        return zip(job.sampler.batches(count, rng), rng.integers(2**62, size=(count, 2, 2)), strict=True)

    before = [extra(step) for step in steps]
    second = stream(1, sum(before))
    for count, batch in zip(before, stream(0, len(steps)), strict=True):
        yield from (next(second) for _ in range(count))
        yield batch


def start(trainer: Trainer, job: Job, resumes: bool = False, validators: Sequence[Validation] = ()) -> None:
    """Copies the weights that the `--init` encoder also has, and then lets the methods set theirs."""
    encoder = trainer.encoder
    trained = []
    if job.init is not None:
        job.init.copy_into(encoder)
        if encoder.settings.network.input_shape is None:  # Otherwise only a new adapter trains.
            trained = [*encoder.backbone.weights, *(encoder.fc.weights if encoder.fc else ())]
    for method in job.methods:
        method.start(encoder)
    extract = job.inputs.extractor(encoder)
    standardiser = encoder.standardiser
    if job.starts_trained and standardiser is not None and standardiser.radius.numpy() == 1:
        standardiser.fit(extract(sample_rows(job.train, _STANDARDISING_IMAGES))["embedding"])
    if not resumes:
        for validator in validators:
            validator.record_start(encoder)
    adopters = job.methods if job.starts_trained and job.recipe.length[0] else ()
    for method in adopters:
        method.start_from(encoder, extract, job.train)
    trainer.mark_start(trained, [each for method in job.methods for each in method.rates(encoder)])
    if not resumes:
        for method in adopters:
            method.adopt(extract, job.train)


def with_frozen_features(job: Job, run: RunFolder) -> Job:
    """The same job, fed the output of its encoder's frozen part, if there is one."""
    network = job.recipe.encoder.network
    init = job.init
    if init is None or (network.source is None and not network.frozen_stages):
        return job
    parts = [job.train, job.index.split("val")]
    parts += [part for method in job.methods for part in method.also_measures]
    cached = CachedFeatures.cached(
        lambda: init.copy_into(float32_encoder(job.recipe.encoder)), parts, run.features
    )
    return dataclasses.replace(job, inputs=cached)
