"""Differentiable reductions over the global batch, whatever its division among devices."""

from collections.abc import Callable

import tensorflow as tf

from tffair.layers.switches import whole_batch


def replica_count() -> int:
    context = tf.distribute.get_replica_context()
    return 1 if context is None or whole_batch else context.num_replicas_in_sync


def replica_number() -> tf.Tensor:
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def by_replica(values: tf.Tensor) -> tf.Tensor:
    """Stacks every replica's `values`, which have one shape."""
    place = tf.one_hot(replica_number(), replica_count(), dtype=values.dtype)
    return global_sum(tf.reshape(place, [-1] + [1] * values.shape.rank) * values)


def global_sum(values: tf.Tensor) -> tf.Tensor:
    """Adds up `values` over the replicas."""
    if replica_count() == 1:
        return values
    if values.dtype.is_floating:
        return _all_sum(values)
    # The GPUs of several machines cannot add up int32, and float64 holds it exactly.
    return tf.cast(_all_sum(tf.cast(values, tf.float64)), values.dtype)


@tf.custom_gradient
def _all_sum(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    # Without the stop, tracing each reduction searches the other replicas' whole graphs for variables.
    sealed = tf.stop_gradient(values)
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, sealed), _all_sum


def global_mean(values: tf.Tensor, where: tf.Tensor | None = None) -> tf.Tensor:
    """Averages `values` [B, ...] over the global batch, or over its rows marked in `where` [B].

    The mean of no rows is 0.
    """
    if where is None:
        count = tf.cast(tf.shape(values)[0], values.dtype)
    else:
        weights = tf.cast(where, values.dtype)
        count = tf.reduce_sum(weights)
        values = values * tf.reshape(weights, [-1] + [1] * (values.shape.rank - 1))
    total = tf.reduce_sum(values, axis=0)
    total, count = tf.unstack(global_sum(tf.stack([total, count * tf.ones_like(total)])))
    return total / tf.maximum(count, 1)


def global_moments(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the count, mean and biased variance, each [C], of `rows` [N, C] over all replicas.

    The replicas exchange their own moments in one reduction. Pooling those, unlike summing squares, keeps a
    small variance about a large mean.
    """
    mean, variance = tf.nn.moments(rows, [0])
    count = tf.cast(tf.shape(rows)[0], rows.dtype) * tf.ones_like(mean)
    if replica_count() == 1:
        return count, mean, variance
    counts, means, variances = tf.unstack(by_replica(tf.stack([count, mean, variance])), axis=1)
    count = tf.reduce_sum(counts, axis=0)
    mean = tf.reduce_sum(counts * means, axis=0) / count
    return count, mean, tf.reduce_sum(counts * (variances + tf.square(means - mean)), axis=0) / count


def global_rows(values: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
    """Assembles the global batch from each replica's `values` [B, ...], whose places in it are `slots` [B].

    The gradient of `all_gather` assumes equal shares; this one does not.
    """
    return global_sum(tf.math.unsorted_segment_sum(values, slots, global_sum(tf.size(slots))))


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """The mean over the global batch, leaving out the rows whose label is -1."""
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, 0), logits)
    return global_mean(losses, labels >= 0)
