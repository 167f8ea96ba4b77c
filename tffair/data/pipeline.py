"""tf.data pipelines. They stream from the files, so memory does not grow with the images."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tffair.console import progress
from tffair.data import images
from tffair.data.augment import AugmentSettings, augment
from tffair.errors import InputError

Batch = dict[str, tf.Tensor]
_READ_BATCH = 64


def training_batches(
    files: Sequence[str],
    labels: Mapping[str, np.ndarray],
    plan: Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]],
    batch_size: int,
    size: images.Size,
    augmentation: AugmentSettings,
) -> tf.data.Dataset:
    """Loads the batches of `plan`, which yields `(rows [B], seeds [2, 2])`, in its order.

    A batch has `image`, each of `labels`, the rows' places `slot`, and `seed` [B, 2] for the model's use.
    Every entry leads with the batch axis, so that it can be divided among devices.
    """
    columns = {name: tf.constant(values) for name, values in {**labels, "file": files}.items()}

    def load(rows: tf.Tensor, seeds: tf.Tensor) -> Batch:
        batch = {name: tf.gather(values, rows) for name, values in columns.items()}
        decoded = images.decode_batch(tf.map_fn(tf.io.read_file, batch.pop("file")), size)
        batch["image"] = augment(decoded, seeds[0], augmentation)
        return {**batch, "slot": tf.range(batch_size), "seed": tf.tile(seeds[1:], [batch_size, 1])}

    signature = (tf.TensorSpec([batch_size], tf.int64), tf.TensorSpec([2, 2], tf.int64))
    dataset = tf.data.Dataset.from_generator(plan, output_signature=signature)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # Across devices, closing the stream waits up to a minute for the tuner. Untuned, `map` uses every core.
    options.autotune.enabled = False
    loaded = dataset.map(load, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
    return loaded.prefetch(2).with_options(options)


def _contents(files: Sequence[str]) -> tf.data.Dataset:
    paths = tf.data.Dataset.from_tensor_slices(tf.constant(files, tf.string))
    return paths.map(tf.io.read_file, num_parallel_calls=tf.data.AUTOTUNE)


def map_files(
    function: Callable[[tf.Tensor], tf.Tensor | np.ndarray], files: Sequence[str], label: str
) -> np.ndarray:
    """Applies `function` to batches of the files' bytes, the short last one too, and stacks the results."""
    results = []
    with progress(label, len(files)) as bar:
        for contents in _contents(files).batch(_READ_BATCH).prefetch(2):
            try:
                results.append(np.asarray(function(contents)))
            except tf.errors.InvalidArgumentError:
                check_images(files[len(results) * _READ_BATCH :])
                raise
            bar.update(len(contents))
    return np.concatenate(results)


def check_images(files: Sequence[str]) -> None:
    """Decodes every file, and names those that fail."""
    readable = np.zeros(len(files), bool)
    numbered = tf.data.Dataset.from_tensor_slices(tf.constant(files, tf.string)).enumerate()
    shapes = numbered.map(
        lambda row, file: (row, tf.shape(images.decode(tf.io.read_file(file)))),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    with progress("Checking images", len(files)) as bar:
        for rows, _ in shapes.ignore_errors().batch(1024).as_numpy_iterator():
            readable[rows] = True
            bar.update(len(rows))
    broken = [files[row] for row in np.flatnonzero(~readable)]
    if broken:
        more = f" and {len(broken) - 3} more" if len(broken) > 3 else ""
        raise InputError(
            f"Cannot read {', '.join(broken[:3])}{more} as JPEG, PNG, BMP or GIF. "
            "Convert, replace or remove each."
        )
