"""The checks that an exported graph makes of its input, written once for NumPy, TensorFlow and ONNX.

An encoder gives all wrongly scaled or blank images much the same vector, so they would match each other. A
graph gives NaN for such a row, which passes no threshold. It does not fail, since a server batches the rows
of different clients. Each check is a column, which is above zero only for the rows that pass.
"""

from collections.abc import Callable

import numpy as np

from tffair.images.faces import Size
from tffair.images.guards import SMALLEST_CROP
from tffair.inference.feeding import MIDDLE_GREY, Feed
from tffair.matching.remedies.base import NUMPY, Ops, Rows
from tffair.matching.remedies.profile import Profile
from tffair.matching.remedies.regression import TINY

_PATCHES = 8  # Along each side. With the margin, each is about 8 pixels of 112, as in the guards.
_MARGIN = 0.2  # Of each side. It leaves out the black corners that alignment can add.
# One grey level. The flattest crop among BFW's and LFW's train and val people has 4.8.
_LEAST_CONTRAST = 1 / MIDDLE_GREY
# The contrast over the deviation within patches. Noise has up to 0.18 at 112 pixels, and those crops 0.33.
_LEAST_SIGNAL = 0.2
_OVERSHOOT = 0.15  # Bicubic resizing passes an edge by about a tenth of the range.


def _flatten(rows: Rows, width: int) -> Rows:
    return rows.reshape(-1, width)


def of_content(images: Rows, size: Size, ops: Ops, flatten: Callable[[Rows, int], Rows]) -> list[Rows]:
    """That `images` [N, 3, H, W] are not blank, noise or NaN. Scaling one twice leaves it blank.

    The contrast is between neighbouring patches of the middle, so an even slope of light adds nothing. In
    a tiny input, neighbours share their pixels, so there it is between each patch and their mean.
    """
    height, width = size
    down_and_across = np.kron(_patch_weights(height), np.eye(_PATCHES, dtype=np.float32))

    def patch_means(planes: Rows) -> Rows:
        strips = flatten(planes, width) @ _patch_weights(width)
        return flatten(strips, height * _PATCHES) @ down_and_across

    def mean_of_image(channels: Rows, columns: int) -> Rows:
        return ops.row_sum(flatten(channels, 3 * columns)) / float(3 * columns)

    patches = patch_means(images)
    to_differences = _centring() if _is_tiny(size) else _laplacian()
    differences = patches @ to_differences
    squared_contrast = mean_of_image(differences * differences, to_differences.shape[1])
    variance_within = mean_of_image(patch_means(images * images) - patches * patches, _PATCHES**2)
    return [squared_contrast - _LEAST_CONTRAST**2, squared_contrast - variance_within * _LEAST_SIGNAL**2]


def of_floats(images: Rows, size: Size, ops: Ops) -> list[Rows]:
    """Also that they run from -1 to 1: none of their values lies outside, and some are clearly negative."""
    values = _flatten(images, 3 * size[0] * size[1])
    excess = ops.row_sum(ops.maximum(values * values - (1 + _OVERSHOOT) ** 2, 0.0))
    depth = 0.0 if _is_tiny(size) else _OVERSHOOT  # A tiny input has averaged a face's dark parts away.
    below_zero = ops.row_sum(ops.maximum(values * -1.0 - depth, 0.0))
    return [*of_content(images, size, ops, _flatten), excess * -1.0 + TINY, below_zero]


def of_embeddings(embeddings: Rows, ops: Ops) -> list[Rows]:
    """That they are finite, and are not the zeros that stand for a face that could not be used."""
    squares = ops.row_sum(embeddings * embeddings)
    return [squares, squares * -1.0 + float(np.finfo(np.float32).max)]


def of_origin(embeddings: Rows, profile: Profile, ops: Ops) -> list[Rows]:
    """That they look like those of the encoder that the `profile` is of."""
    return [profile.strangeness(embeddings, ops) * -1.0 + 1.0]


def is_refused(face: np.ndarray, size: Size | None) -> bool:
    """Whether an exported graph may refuse this face of uint8 RGB, though it is fed correctly."""
    size = size or (face.shape[0], face.shape[1])
    images = Feed.as_insightface(size)([face])
    checks = of_floats(images, size, NUMPY)
    return not np.all(np.hstack(checks) > 0)


def _is_tiny(size: Size) -> bool:
    return min(size) < SMALLEST_CROP


def _patch_weights(side: int) -> np.ndarray:
    """Each pixel's share [side, `_PATCHES`] in the mean of each patch."""
    edges = np.linspace(_MARGIN * side, (1 - _MARGIN) * side, _PATCHES + 1)
    overlaps = np.diff(np.clip(edges - np.arange(side)[:, None], 0, 1), axis=1)
    return (overlaps / overlaps.sum(axis=0)).astype(np.float32)


def _laplacian() -> np.ndarray:
    """Takes the patches to each inner one's difference from the mean of its four neighbours."""
    line = np.eye(_PATCHES, dtype=np.float32)
    inner = line[:, 1:-1]
    beside = line[:, :-2] + line[:, 2:]
    return np.kron(inner, inner) - (np.kron(inner, beside) + np.kron(beside, inner)) / 4


def _centring() -> np.ndarray:
    return np.eye(_PATCHES**2, dtype=np.float32) - np.float32(1 / _PATCHES**2)
