"""FaceNet's triplet loss (Schroff, Kalenichenko and Philbin, CVPR 2015), on squared distances."""

import tensorflow as tf

from tffair import stack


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
