"""Identity losses that compare the faces of a batch with each other, and need no class centres."""

import tensorflow as tf

from tffair import stack
from tffair.layers.heads import MarginHead

_EXCLUDED = -1e4  # A logit whose exponential is 0.


def pair_scores(embeddings: tf.Tensor, is_distance: bool) -> tf.Tensor:
    """The cosines [B, B]. For a distance d it is 1 - d² / 2D, which is the cosine at the standard radius."""
    if not is_distance:
        unit = tf.math.l2_normalize(embeddings, axis=1)
        return tf.matmul(unit, unit, transpose_b=True)
    halves = tf.reduce_sum(tf.square(embeddings), axis=1) / 2
    products = tf.matmul(embeddings, embeddings, transpose_b=True)
    return 1 + (products - halves[:, None] - halves) / embeddings.shape[1]


def pair_loss(
    scores: tf.Tensor, people: tf.Tensor, rows: tf.Tensor, margins: tf.Tensor, head: MarginHead
) -> tf.Tensor:
    """The mean over genuine pairs g of log(1 + sum over impostor pairs i of exp(s (c_i + m_i - c_g)) / B).

    Every genuine pair meets every impostor pair, as it does under one shared threshold. An impostor pair's m
    is what the `head` would take off its score at the mean of its faces' `margins`. So a group's margin
    lowers its own false matches, which a margin on its genuine pairs does not.
    """
    same = people[:, None] == people
    flat = tf.reshape(scores, [-1])
    lowered = head.penalise(flat, tf.reshape(margins[:, None] + margins, [-1]) / 2)
    raised = tf.where(tf.reshape(same, [-1]), _EXCLUDED, head.scale * (2 * flat - lowered))
    level = tf.reduce_logsumexp(raised) - tf.math.log(tf.cast(tf.size(people), scores.dtype))
    genuine = tf.cast(same & (rows[:, None] != rows), scores.dtype)  # The sampler may repeat an image.
    partners = tf.reduce_sum(genuine, axis=1)
    of_pairs = genuine * tf.nn.softplus(level - head.scale * scores)
    losses = tf.reduce_sum(of_pairs, axis=1) / tf.maximum(partners, 1)
    return tf.reduce_sum(losses) / tf.maximum(tf.reduce_sum(tf.sign(partners)), 1)


def semihard_triplet_loss(people: tf.Tensor, embeddings: tf.Tensor, margin: float) -> tf.Tensor:
    """FaceNet's loss (Schroff et al., CVPR 2015) on squared distances, as the mean over the genuine pairs.

    A pair's impostor is the nearest of those beyond the mate, or the farthest if none is beyond it.
    TensorFlow Addons computes it where that is installed.
    """
    if (addons := stack.addons()) is not None:
        return addons.losses.triplet_semihard_loss(people, embeddings, margin, distance_metric="squared-L2")
    squares = tf.reduce_sum(embeddings**2, axis=1)
    distances = squares[:, None] + squares - 2 * tf.matmul(embeddings, embeddings, transpose_b=True)
    same = people[:, None] == people
    farthest = tf.reduce_max(tf.where(same, 0.0, distances), axis=1)
    beyond = ~same[:, None] & (distances[:, None] > distances[..., None])  # [anchor, mate, impostor]
    impostors = tf.reduce_min(tf.where(beyond, distances[:, None], farthest[:, None, None]), axis=2)
    genuine = tf.cast(same, distances.dtype) - tf.eye(tf.size(people), dtype=distances.dtype)
    return tf.reduce_sum(genuine * tf.nn.relu(distances - impostors + margin)) / tf.reduce_sum(genuine)
