"""Changes to a face's grey levels [H, W, 3], made before a model sees it."""

import numpy as np
from scipy import ndimage

from tffair.images.faces import Change


def blur(deviation: float) -> Change:
    return lambda pixels: ndimage.gaussian_filter(pixels, (deviation, deviation, 0))


def noise(deviation: float) -> Change:
    """Its draws depend on the images' order alone, so every model meets the same ones."""
    rng = np.random.default_rng(0)
    return lambda pixels: pixels + deviation * rng.standard_normal(pixels.shape, np.float32)
