"""From aligned faces to the array that a network takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.images.faces import Size


class Feed(NamedTuple):
    """A float input is (grey level - mean) / std, unless each image is standardised."""

    dtype: str
    size: Size
    channels_first: bool
    is_bgr: bool
    standardise: bool
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def as_insightface(cls, size: Size) -> "Feed":
        return cls("float32", size, True, False, False, [127.5], [127.5])

    @property
    def least_deviation(self) -> float:
        """FaceNet's floor under a flat image's deviation."""
        return (3 * self.size[0] * self.size[1]) ** -0.5

    def __call__(self, faces: Sequence[np.ndarray]) -> np.ndarray:
        planes = np.empty((len(faces), 3, *self.size), np.float32)
        for place, face in zip(planes, faces, strict=True):
            channels = fitted(face, self.size).transpose(2, 0, 1)
            place[:] = channels[::-1] if self.is_bgr else channels
        if self.dtype == "uint8":
            planes = planes.round()
        elif self.standardise:
            planes -= planes.mean(axis=(1, 2, 3), keepdims=True)
            planes /= np.maximum(planes.std(axis=(1, 2, 3), keepdims=True), self.least_deviation)
        else:
            planes -= np.array(self.mean, np.float32)[:, None, None]
            planes /= np.array(self.std, np.float32)[:, None, None]
        return np.ascontiguousarray(
            planes if self.channels_first else planes.transpose(0, 2, 3, 1), self.dtype
        )


def fitted(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Crops the centre to the proportions of `size`, and resizes it, as training and our exports do."""
    if pixels.shape[:2] == tuple(size):
        return pixels
    have = np.array(pixels.shape[:2])
    scale = np.min(have / size)
    height, width = np.round(np.multiply(size, scale)).clip(min=1).astype(int)
    top, left = (have - (height, width)) // 2
    centre = pixels[top : top + height, left : left + width]
    if (height, width) == tuple(size):
        return centre
    channels = [Image.fromarray(centre[..., channel].astype(np.float32)) for channel in range(3)]
    return np.dstack([channel.resize(size[::-1], Image.Resampling.BILINEAR) for channel in channels])
