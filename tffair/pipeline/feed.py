"""From encoded images to the array that a foreign model takes. It can be traced into an export."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tffair.pipeline import decoding


class Feed(NamedTuple):
    """A float input is (grey level - mean) / std, unless each image is standardised."""

    dtype: str
    size: tuple[int, int]
    channels_first: bool
    is_bgr: bool
    standardise: bool
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def as_insightface(cls, size: tuple[int, int]) -> "Feed":
        return cls("float32", size, True, False, False, [127.5], [127.5])

    @property
    def least_deviation(self) -> float:
        """FaceNet's floor under a flat image's deviation."""
        return (3 * self.size[0] * self.size[1]) ** -0.5

    def __call__(self, image_bytes: tf.Tensor) -> tf.Tensor:
        return self.of_scaled(decoding.decode_batch(image_bytes, self.size))

    def of_scaled(self, images: tf.Tensor) -> tf.Tensor:
        pixels = decoding.grey_levels(images)
        if self.is_bgr:
            pixels = pixels[..., ::-1]
        if self.dtype == "uint8":
            pixels = tf.round(pixels)
        elif self.standardise:
            mean, variance = tf.nn.moments(pixels, (1, 2, 3), keepdims=True)
            pixels = (pixels - mean) / tf.maximum(tf.sqrt(variance), self.least_deviation)
        else:
            pixels = (pixels - self.mean) / self.std
        return tf.cast(tf.transpose(pixels, (0, 3, 1, 2)) if self.channels_first else pixels, self.dtype)


def mirrored(image_bytes: tf.Tensor) -> tf.Tensor:
    return tf.map_fn(lambda each: tf.io.encode_png(decoding.decode(each)[:, ::-1], 0), image_bytes)
