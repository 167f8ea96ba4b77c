"""GAC's de-biasing loss: every group's people should cluster equally tightly."""

import tensorflow as tf


def debiasing_loss(
    embeddings: tf.Tensor, rows: tf.Tensor, groups: tf.Tensor, count: int, by_person: bool
) -> tf.Tensor:
    """Takes P people's `embeddings` [P, N, D], those images' `rows` [P, N] and the people's `groups` [P].

    A person's spread is the mean squared distance of their N embeddings to their mean. The loss averages
    over the groups how far a group's people, or its mean, are from the mean of the groups' mean spreads.

    The sampler repeats an image when a person has too few, which would fake a tight cluster. So the spread is
    taken from the pairs of different images, which is the same thing when there is no repeat. People with one
    image, or of group -1, are left out. With fewer than two of the `count` groups present, the loss is 0.
    """
    images = embeddings.shape[1]
    differ = tf.cast(rows[:, :, None] != rows[:, None], embeddings.dtype)
    distances = tf.reduce_sum(tf.square(embeddings[:, :, None] - embeddings[:, None]), axis=-1)
    pairs = tf.reduce_sum(differ, axis=[1, 2])
    spread = (
        tf.reduce_sum(distances * differ, axis=[1, 2]) / tf.maximum(pairs, 1) * (images - 1) / (2 * images)
    )

    members = tf.one_hot(groups, count, dtype=spread.dtype) * tf.sign(pairs)[:, None]
    sizes = tf.reduce_sum(members, axis=0)
    present = tf.reduce_sum(tf.sign(sizes))
    weights = members / tf.maximum(sizes, 1)
    of_groups = tf.linalg.matvec(weights, spread, transpose_a=True)
    overall = tf.reduce_sum(of_groups) / tf.maximum(present, 1)
    if by_person:
        total = tf.reduce_sum(weights * tf.abs(spread - overall)[:, None])
    else:
        total = tf.reduce_sum(tf.sign(sizes) * tf.abs(of_groups - overall))
    return tf.cast(present > 1, total.dtype) * total / tf.maximum(present, 1)
