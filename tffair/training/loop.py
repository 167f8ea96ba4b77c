"""Builds the trainer and its stream of batches, and runs `fit` from the newest checkpoint."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tffair.audit.all_pairs import AllPairs
from tffair.audit.identification import leave_one_out
from tffair.console import say
from tffair.data.index import Index
from tffair.data.pipeline import decoding
from tffair.data.pipeline.batches import map_files, training_batches
from tffair.data.splits import sample_rows
from tffair.errors import InputError
from tffair.matching.metrics import unit_rows
from tffair.methods.base import Extract, Method
from tffair.models.encoder import Encoder
from tffair.models.weights import named_weights
from tffair.training import callbacks, checkpoints, init, shares
from tffair.training.devices import precision_policy
from tffair.training.job import Job, label_maps
from tffair.training.optimisation import make_optimiser
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder
from tffair.training.trainer import Trainer

_VALIDATION_IMAGES = 4000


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
        return Trainer(encoder, methods, optimiser, recipe.optimiser.weight_decay, xla)


def fit(job: Job, run: RunFolder, strategy: tf.distribute.Strategy, xla: bool) -> None:
    recipe, done = job.recipe, checkpoints.last_epoch(run.checkpoints)
    epochs, steps = recipe.length
    batch_size = recipe.sampler.batch_size
    trainer = build_trainer(recipe, job.methods, strategy, xla)
    if done:
        say(f"Resuming after epoch {done}.")
        checkpoints.restore(trainer, run.checkpoints)
        trainer.step = done * steps
    else:
        start(trainer.encoder, job)

    batches, extract = batches_from(job, trainer), extractor(trainer.encoder)
    with contextlib.closing(callbacks.ProgressBar(batch_size)) as bar:
        around = [
            callbacks.StopOnDivergence(run),
            *(callback for method in job.methods for callback in method.callbacks(extract)),
            callbacks.FollowChief(),
            callbacks.Validation(_validation(extract, job.index.split("val"))),
            bar,
            callbacks.Record(run, done, batch_size),
        ]
        trainer.fit(
            batches, initial_epoch=done, epochs=epochs, steps_per_epoch=steps, callbacks=around, verbose=0
        )


def batches_from(job: Job, trainer: Trainer) -> tf.data.Dataset:
    """The rest of the run's batches, for a trainer that stands at the start of an epoch."""
    epochs, steps = job.recipe.length
    rest = range(trainer.step // steps, epochs)
    return batches_for(job, trainer, {epoch: range(epoch * steps, (epoch + 1) * steps) for epoch in rest})


def batches_for(job: Job, trainer: Trainer, stretches: Mapping[int, range]) -> tf.data.Dataset:
    """This worker's batches for each stretch of steps, drawn from the random stream that its key numbers."""
    recipe = job.recipe
    labels = {name: column for method in job.methods for name, column in method.labels.items()}
    plans = [functools.partial(_plan, job, *stretch, trainer.batches_in) for stretch in stretches.items()]
    batch_size, size = recipe.sampler.batch_size, recipe.encoder.input_size
    share = shares.of_worker(trainer.distribute_strategy, batch_size)
    return training_batches(job.train.files(), labels, plans, batch_size, size, recipe.augment, share)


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


def start(encoder: Encoder, job: Job) -> None:
    """Copies the weights that the `--init` encoder also has, and then lets the methods set theirs."""
    if job.recipe.run.init is not None:
        trained = init.weights(job.recipe)
        for name, weight in named_weights([encoder]).items():
            if name in trained:
                weight.assign(trained[name])
    for method in job.methods:
        method.start(encoder)


def extractor(encoder: Encoder) -> Extract:
    """Returns a function from images to the encoder's raw features, without mirror fusion."""
    widths: dict[str, int] = {}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def joined(image_bytes: tf.Tensor) -> tf.Tensor:
        features = encoder(decoding.decode_batch(image_bytes, encoder.settings.input_size))
        widths.update({name: feature.shape[1] for name, feature in features.items()})
        return tf.concat(list(features.values()), axis=1)

    def extract(index: Index) -> dict[str, np.ndarray]:
        rows = map_files(joined, index.files(), "Measuring")
        return dict(zip(widths, np.split(rows, np.cumsum(list(widths.values()))[:-1], axis=1), strict=True))

    return extract


def _validation(extract: Extract, people: Index) -> Callable[[], dict[str, float]]:
    people = sample_rows(people, _VALIDATION_IMAGES)
    names = people.names("identity")
    if not 2 <= len(names) < len(people):
        return dict

    def measure() -> dict[str, float]:
        pairs = AllPairs(people.table, unit_rows(np.nan_to_num(extract(people)["embedding"])))
        return {"rank1": leave_one_out(pairs, pairs.survey().rivals)["rank1"]}

    return measure
