"""tf.data pipelines. They stream from the files, unless all the images fit in a little memory.

With deterministic ops on, one generator or stateful Python function anywhere in a dataset makes all of it
run one batch at a time, without reading ahead. So every Python function here is stateless.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tffair.errors import InputError
from tffair.images.decoding import for_tensorflow
from tffair.images.unreadable import unreadable
from tffair.models import preprocessing
from tffair.models.encoder import Batch
from tffair.training.pipeline.augment import AugmentSettings, augment

Plan = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
# More batches than cores, or a core idles while its finished one waits its turn. The cap bounds memory.
_IN_FLIGHT = min(2 * (os.cpu_count() or 1), 16)


def training_batches(
    images: Sequence[str] | np.ndarray,
    labels: Mapping[str, np.ndarray],
    plans: Sequence[Plan],
    batch_size: int,
    size: preprocessing.Size,
    augmentation: AugmentSettings,
    share: slice = slice(None),
) -> tf.data.Dataset:
    """The `planned_batches`, each with an `image`. The `images` are files, or an array of scaled pixels."""
    slots = range(batch_size)[share]

    def read(rows: np.ndarray) -> np.ndarray:
        return np.array(for_tensorflow([images[row] for row in rows.tolist()]), object)

    def load_images(rows: tf.Tensor, seed: tf.Tensor) -> Batch:
        if isinstance(images, np.ndarray):
            scaled = gathered(images, rows)
        else:
            encoded = tf.numpy_function(read, [rows], tf.string, stateful=False)
            scaled = _decoder(size)(tf.ensure_shape(encoded, [len(slots)]))
        return {"image": _augmenter(augmentation, slots.start)(scaled, seed)}

    return planned_batches(load_images, labels, plans, batch_size, share)


def gathered(array: np.ndarray, rows: tf.Tensor) -> tf.Tensor:
    """Its rows as float32. The `array` stays out of the graph, so it may be large, or mapped from a file."""
    found = tf.numpy_function(
        lambda rows: np.asarray(array[rows], np.float32), [rows], tf.float32, stateful=False
    )
    return tf.ensure_shape(found, [rows.shape[0], *array.shape[1:]])


def planned_batches(
    load_inputs: Callable[[tf.Tensor, tf.Tensor], Batch],
    labels: Mapping[str, np.ndarray],
    plans: Sequence[Plan],
    batch_size: int,
    share: slice,
) -> tf.data.Dataset:
    """Loads the batches of `plans` in order. Each yields `(rows [B], seeds [2, 2])`, the same at every call.

    A batch has what `load_inputs` gives for the rows and a seed, each of `labels`, the rows' places `slot`,
    and `seed` [B, 2] for the model's use. Every entry leads with the batch axis, so that it can be divided
    among devices. Only the `share` of each batch is read.
    """
    slots = range(batch_size)[share]
    columns = {name: tf.constant(values) for name, values in labels.items()}

    @tf.autograph.experimental.do_not_convert
    def load(rows: tf.Tensor, seeds: tf.Tensor) -> Batch:
        rows = rows[share]
        batch = {name: tf.gather(values, rows) for name, values in columns.items()}
        batch.update(load_inputs(rows, seeds[0]))
        return {**batch, "slot": tf.range(batch_size)[share], "seed": tf.tile(seeds[1:], [len(slots), 1])}

    def draw(number: int) -> list[np.ndarray]:
        return [np.array(column, np.int64) for column in zip(*plans[number](), strict=True)]

    @tf.autograph.experimental.do_not_convert
    def planned(number: tf.Tensor) -> tf.data.Dataset:
        rows, seeds = tf.numpy_function(draw, [number], [tf.int64] * 2, stateful=False)
        shaped = tf.ensure_shape(rows, [None, batch_size]), tf.ensure_shape(seeds, [None, 2, 2])
        return tf.data.Dataset.from_tensor_slices(shaped)

    options = tf.data.Options()
    options.autotune.enabled = False  # Closing the stream can wait up to a minute for the tuner.
    # Its rewrites find nothing to gain here, and take a second each time that a stream starts.
    options.experimental_optimization.apply_default_optimizations = False
    dataset = tf.data.Dataset.range(len(plans)).flat_map(planned)
    dataset = dataset.map(load, num_parallel_calls=_IN_FLIGHT, deterministic=True)
    return dataset.prefetch(2).with_options(options)


@functools.lru_cache(8)
def _decoder(size: preprocessing.Size) -> Callable[..., tf.Tensor]:
    """It is traced once, though RL-RBN's search starts a stream for every rollout."""
    return tf.function(functools.partial(preprocessing.decode_plain_batch, size=size), autograph=False)


@functools.lru_cache(8)
def _augmenter(augmentation: AugmentSettings, first: int) -> Callable[..., tf.Tensor]:
    return tf.function(functools.partial(augment, settings=augmentation, first=first), autograph=False)


@contextlib.contextmanager
def naming_lost_images(files: Sequence[str]) -> Iterator[None]:
    """For checked `files` that a pipeline reads later. A pipeline buries their errors in its own."""
    advice = "It could be read when the run began. Restore it, and repeat the command to resume."
    try:
        yield
    except (tf.errors.UnknownError, tf.errors.InvalidArgumentError) as error:
        if found := re.search(r"UnreadableError: (.+)", error.message):
            raise InputError(f"{found[1]} {advice}") from None
        if "Decode" in error.message and (reasons := unreadable(files)):
            file, reason = next(iter(reasons.items()))
            raise InputError(f"Cannot read {file}: {reason} {advice}") from None
        raise
