"""How every tf.data stream is run."""

import os

import tensorflow as tf

# More elements than cores, or a core idles while its finished one waits its turn. The cap bounds memory.
IN_FLIGHT = min(2 * (os.cpu_count() or 1), 16)


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    # Closing the stream can wait up to a minute for the tuner.
    options.autotune.enabled = False
    # Its rewrites find nothing to gain here, and take a second each time that a stream starts.
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)
