"""Decoding and scaling, shared by training, evaluation and serving. Core TensorFlow ops only."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.console import progress
from tffair.images.decoding import UnreadableError, for_tensorflow
from tffair.images.unreadable import require_readable
from tffair.inference.feeding import MIDDLE_GREY, Feed, PixelOps

Size = tuple[int, int]
GREY_SCALE = 128  # Our networks take (grey level - 127.5) / 128, as in the papers on SphereFace and ArcFace.
_READ_BATCH = 64  # A choice that bounds the memory.
_PIXEL_OPS = PixelOps(
    channels_first=False,
    reverse_channels=lambda images: images[..., ::-1],
    round=tf.round,
    image_sum=lambda images: tf.reduce_sum(images, (1, 2, 3), keepdims=True),
    sqrt=tf.sqrt,
    maximum=tf.maximum,
    transpose=tf.transpose,
)


def decode(image_bytes: tf.Tensor) -> tf.Tensor:
    """Decodes one JPEG, PNG, BMP or GIF, known by its content, to uint8 RGB [H, W, 3]."""
    return tf.cond(
        tf.io.is_jpeg(image_bytes),
        lambda: tf.io.decode_jpeg(image_bytes, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(image_bytes, channels=3, expand_animations=False),
    )


def fit_and_scale(images: tf.Tensor, size: Size) -> tf.Tensor:
    """Maps uint8 [B, H, W, 3] to float32 [B, *size, 3], scaled as (p - 127.5) / 128.

    The centre is cropped to the proportions of `size`, then resized. An aligned 112x112 face thus becomes
    the standard 112x96 crop.
    """
    have = tf.cast(tf.shape(images)[1:3], tf.float32)
    wanted = tf.constant(size, tf.float32)
    crop = tf.maximum(tf.cast(tf.round(wanted * tf.reduce_min(have / wanted)), tf.int32), 1)
    start = (tf.shape(images)[1:3] - crop) // 2
    images = images[:, start[0] : start[0] + crop[0], start[1] : start[1] + crop[1]]
    resized = tf.cond(
        tf.reduce_all(crop == size),
        lambda: tf.cast(images, tf.float32),
        lambda: tf.image.resize(images, size, antialias=True),
    )
    return (tf.ensure_shape(resized, [None, *size, 3]) - MIDDLE_GREY) / GREY_SCALE


def grey_levels(scaled: tf.Tensor) -> tf.Tensor:
    """Undoes the scaling, to floats from 0 to 255."""
    return scaled * GREY_SCALE + MIDDLE_GREY


def decode_batch(encoded: tf.Tensor, size: Size) -> tf.Tensor:
    """Maps encoded images [B], of any sizes, to the encoder's input [B, *size, 3]."""
    return _batch_decoder(size)(encoded)


@functools.cache
def _batch_decoder(size: Size) -> Callable[[tf.Tensor], tf.Tensor]:
    """A run decodes in a dozen graphs. They share this one, which is slow to trace."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def decode_all(encoded: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(
            lambda image_bytes: fit_and_scale(decode(image_bytes)[None], size)[0],
            encoded,
            fn_output_signature=tf.TensorSpec([*size, 3]),
        )

    return decode_all


def decode_plain_batch(encoded: tf.Tensor, size: Size) -> tf.Tensor:
    """What `decode_batch` gives for JPEG and PNG files, but faster when they are all of one size."""

    def step(n: tf.Tensor, decoded: tf.TensorArray, shapes: tf.TensorArray) -> tuple:
        # This op also decodes a PNG.
        image = tf.io.decode_jpeg(tf.gather(encoded, n), channels=3, dct_method="INTEGER_ACCURATE")
        return n + 1, decoded.write(n, image), shapes.write(n, tf.shape(image))

    count = encoded.shape[0]
    empty = tf.TensorArray(tf.uint8, count, infer_shape=False), tf.TensorArray(tf.int32, count)
    _, decoded, shapes = tf.while_loop(lambda n, *_: n < count, step, (0, *empty))
    shapes = shapes.stack()

    white = MIDDLE_GREY / GREY_SCALE

    def together() -> tf.Tensor:
        pixels = tf.ensure_shape(decoded.stack(), [count, None, None, 3])
        return tf.cond(
            tf.reduce_all(shapes[0, :2] == size),
            # The very same scaling, in one pass over the batch instead of three.
            lambda: tf.quantization.dequantize(tf.bitcast(pixels, tf.quint8), -white, white),
            lambda: fit_and_scale(pixels, size),
        )

    scaled = tf.cond(tf.reduce_all(shapes == shapes[0]), together, lambda: decode_batch(encoded, size))
    return tf.ensure_shape(scaled, [count, *size, 3])


def fed(scaled: tf.Tensor, feed: Feed) -> tf.Tensor:
    """A foreign model's input, from images of the feed's size that `fit_and_scale` has scaled."""
    return tf.cast(feed.scaled(grey_levels(scaled), _PIXEL_OPS), feed.dtype)


def each_batch(function: Callable[[tf.Tensor], Any], files: Sequence[str], label: str) -> Iterator[Any]:
    """Applies `function` to batches of the files' bytes, the short last one too."""
    with progress(label, len(files)) as bar:
        for start in range(0, len(files), _READ_BATCH):
            batch = files[start : start + _READ_BATCH]
            try:
                yield function(tf.constant(for_tensorflow(batch)))
            except (tf.errors.InvalidArgumentError, UnreadableError):
                require_readable(files[start:])
                raise
            bar.update(len(batch))


def concatenated(batches: Iterable[Any]) -> Any:
    """Joins batches that are tensors, or dictionaries of tensors. Each leaves its device as it comes."""
    arrays = [tf.nest.map_structure(np.asarray, batch) for batch in batches]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *arrays)


def map_files(function: Callable[[tf.Tensor], Any], files: Sequence[str], label: str) -> Any:
    return concatenated(each_batch(function, files, label))
