"""Changes to encoded images, made before a model sees them."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy import ndimage

from tffair.pipeline import decoding

Change = Callable[[np.ndarray], np.ndarray]


def blur(deviation: float) -> Change:
    return lambda pixels: ndimage.gaussian_filter(pixels, (deviation, deviation, 0))


def noise(deviation: float) -> Change:
    """Its draws depend on the images' order alone, so every model meets the same ones."""
    rng = np.random.default_rng(0)
    return lambda pixels: pixels + deviation * rng.standard_normal(pixels.shape, np.float32)


def changed(encoded: tf.Tensor, change: Change) -> tf.Tensor:
    """Maps encoded images [B] to PNG files [B]. `change` takes and gives grey levels [H, W, 3]."""
    pixels = (change(decoding.decode(image_bytes).numpy().astype(np.float32)) for image_bytes in encoded)
    return tf.stack([tf.io.encode_png(np.clip(each.round(), 0, 255).astype(np.uint8), 0) for each in pixels])
