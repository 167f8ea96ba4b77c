"""From aligned faces to the array that a network takes. The arithmetic serves NumPy, TensorFlow and ONNX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tffair.images.faces import Size
from tffair.matching.remedies.base import Rows

MIDDLE_GREY = 127.5  # insightface's networks take (grey level - 127.5) / 127.5.


class PixelOps(NamedTuple):
    """What `Feed` needs of a runtime, which holds its batches with `channels_first` or last.

    `image_sum` gives [N, 1, 1, 1].
    """

    channels_first: bool
    reverse_channels: Callable[[Rows], Rows]
    round: Callable[[Rows], Rows]
    image_sum: Callable[[Rows], Rows]
    sqrt: Callable[[Rows], Rows]
    maximum: Callable[[Rows, Any], Rows]
    transpose: Callable[[Rows, list[int]], Rows]


_NUMPY = PixelOps(
    channels_first=True,
    reverse_channels=lambda images: images[:, ::-1],
    round=np.round,
    image_sum=lambda images: images.sum(axis=(1, 2, 3), keepdims=True),
    sqrt=np.sqrt,
    maximum=np.maximum,
    transpose=np.transpose,
)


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
        return cls("float32", size, True, False, False, [MIDDLE_GREY], [MIDDLE_GREY])

    def __call__(self, faces: Sequence[np.ndarray]) -> np.ndarray:
        planes = np.empty((len(faces), 3, *self.size), np.float32)
        for place, face in zip(planes, faces, strict=True):
            place[:] = fitted(face, self.size).transpose(2, 0, 1)
        return np.ascontiguousarray(self.scaled(planes, _NUMPY), self.dtype)

    def scaled(self, pixels: Rows, ops: PixelOps) -> Rows:
        """From a batch of RGB grey levels to the network's input, still in floats. It may change `pixels`."""
        if self.is_bgr:
            pixels = ops.reverse_channels(pixels)
        if self.dtype == "uint8":
            pixels = ops.round(pixels)
        elif self.standardise:
            count = 3 * self.size[0] * self.size[1]
            pixels -= ops.image_sum(pixels) / count
            deviation = ops.sqrt(ops.image_sum(pixels * pixels) / count)
            pixels /= ops.maximum(deviation, count**-0.5)  # FaceNet's floor, for a flat image.
        else:
            per_channel = (-1, 1, 1) if ops.channels_first else (-1,)
            pixels -= np.array(self.mean, np.float32).reshape(per_channel)
            pixels /= np.array(self.std, np.float32).reshape(per_channel)
        if self.channels_first == ops.channels_first:
            return pixels
        return ops.transpose(pixels, [0, 3, 1, 2] if self.channels_first else [0, 2, 3, 1])


def fuse_mirror(vectors: Rows, mirrored: Rows, fusion: str, join: Callable[[Sequence[Rows]], Rows]) -> Rows:
    """Fuses images' embeddings with their mirror images', so that a distance keeps its scale.

    `join` puts rows side by side.
    """
    if fusion == "concat":
        return join([vectors, mirrored]) / 2**0.5
    return (vectors + mirrored) / 2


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
