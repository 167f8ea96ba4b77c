"""The one module that imports TensorFlow Addons. Nothing here enters an exported graph."""

import warnings

import tensorflow as tf

with warnings.catch_warnings():
    warnings.simplefilter("ignore", UserWarning)  # Its end-of-life notice.
    import tensorflow_addons as tfa


def warp(images: tf.Tensor, transforms: tf.Tensor) -> tf.Tensor:
    """Resamples images [B, H, W, C]. Each row of `transforms` [B, 8] maps output points to input points."""
    return tfa.image.transform(images, transforms, interpolation="bilinear", fill_mode="nearest")


def semihard_triplet_loss(labels: tf.Tensor, embeddings: tf.Tensor, margin: float) -> tf.Tensor:
    """FaceNet's loss on squared distances, averaged over the batch's genuine pairs."""
    return tfa.losses.triplet_semihard_loss(labels, embeddings, margin, distance_metric="squared-L2")
