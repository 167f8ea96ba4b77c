"""A foreign model's `Feed` as TensorFlow ops, for training it and for tracing it into an export."""

import tensorflow as tf

from tffair.inference.feeding import Feed
from tffair.pipeline import decoding


def fed(scaled: tf.Tensor, feed: Feed) -> tf.Tensor:
    """From images of the feed's size, as `decoding` scales them."""
    pixels = decoding.grey_levels(scaled)
    if feed.is_bgr:
        pixels = pixels[..., ::-1]
    if feed.dtype == "uint8":
        pixels = tf.round(pixels)
    elif feed.standardise:
        mean, variance = tf.nn.moments(pixels, (1, 2, 3), keepdims=True)
        pixels = (pixels - mean) / tf.maximum(tf.sqrt(variance), feed.least_deviation)
    else:
        pixels = (pixels - feed.mean) / feed.std
    return tf.cast(tf.transpose(pixels, (0, 3, 1, 2)) if feed.channels_first else pixels, feed.dtype)
