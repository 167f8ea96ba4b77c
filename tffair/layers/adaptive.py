"""Layers with weights for each group (Gong, Liu and Jain, CVPR 2021).

Each maps `(maps [B, H, W, C], labels [B])` to maps. A label is a number from 0 to `groups` - 1. The groups'
weights are the variable `table` [groups, ...], and all groups start alike.

With `neutral`, the table starts at zero, where the layer acts as if it had none. Weight decay then pulls
towards the plain network. Without it, the start and the formula are the paper's.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .backend import KEEPS_ITS_TYPE, Tensor, convolve_by_groups, keras, ops, random
from .base import Shape, one_for_each_row, serialisable

Inputs = Sequence[Tensor]


class Adaptive(keras.layers.Layer):
    def __init__(self, groups: int, neutral: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = groups
        self.neutral = neutral

    def add_table(self, shape: Sequence[int], draw: Callable[[], Tensor]) -> None:
        def start(shape: Sequence[int], dtype: Any) -> Tensor:
            zeros = ops.zeros(shape, dtype)
            return zeros if self.neutral else zeros + draw()

        self.table = self.add_weight(
            name="table", shape=[self.groups, *shape], initializer=start, **KEEPS_ITS_TYPE
        )

    def for_rows(self, values: Tensor, labels: Tensor) -> Tensor:
        """Picks each row's entry of `values` [groups, ...]."""
        return ops.cast(ops.tensordot(ops.one_hot(labels, self.groups), values, 1), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "groups": self.groups, "neutral": self.neutral}


@serialisable
class AdaptiveConv2D(Adaptive):
    """Convolves a row of group g with `kernel * mask[g]`, without bias, after padding by `size // 2`.

    All filters share a mask [size, size, C]. It is `table[g]`, or with `neutral` 1 + `table[g]`.
    `presorted` promises labels in rising order, which saves two copies of the batch.
    """

    def __init__(
        self,
        filters: int,
        groups: int,
        size: int = 3,
        stride: int = 1,
        presorted: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(groups, **kwargs)
        if size % 2 == 0:
            raise ValueError(f"The kernel's size must be odd, not {size}.")
        self.filters = filters
        self.size = size
        self.stride = stride
        self.presorted = presorted

    def build(self, input_shape: Sequence[Shape]) -> None:
        shape = [self.size, self.size, input_shape[0][-1]]
        self.kernel = self.add_weight(
            name="kernel", shape=[*shape, self.filters], initializer="glorot_uniform", **KEEPS_ITS_TYPE
        )
        # The mean of one Xavier-normal draw for each group.
        deviation = math.sqrt(2 / (self.size**2 * (shape[-1] + self.groups)) / self.groups)
        self.add_table(shape, lambda: random.normal(shape, stddev=deviation))

    def call(self, inputs: Inputs) -> Tensor:
        maps = inputs[0]
        labels = one_for_each_row(inputs[1], "labels")
        masks = self.table + float(self.neutral)
        outputs = convolve_by_groups((maps, labels), self.kernel, masks, self.stride, self.presorted)
        return self._by_taps(maps, labels, masks) if outputs is None else outputs

    def _by_taps(self, maps: Tensor, labels: Tensor, masks: Tensor) -> Tensor:
        """Masks each tap's view of the input, and not the kernel. No shape depends on the labels."""
        height, width = maps.shape[1:3]
        padded = ops.pad(maps, [[0, 0], [self.size // 2] * 2, [self.size // 2] * 2, [0, 0]])
        taps = [
            padded[:, y : y + height : self.stride, x : x + width : self.stride]
            for y, x in itertools.product(range(self.size), repeat=2)
        ]
        masks = self.for_rows(ops.reshape(masks, [self.groups, 1, 1, -1]), labels)
        kernel = ops.cast(ops.reshape(self.kernel, [1, 1, -1, self.filters]), self.compute_dtype)
        return ops.conv(ops.concatenate(taps, axis=-1) * masks, kernel)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("filters", "size", "stride", "presorted")}
        return {**super().get_config(), **own}


class _Gate(Adaptive):
    VARIES_ALONG: ClassVar[tuple[int, ...]]  # The axes of the maps along which the factors differ.

    def build(self, input_shape: Sequence[Shape]) -> None:
        shape = [input_shape[0][axis] if axis in self.VARIES_ALONG else 1 for axis in (1, 2, 3)]
        limit = math.sqrt(3 / math.prod(shape))  # The variance is 1 / the number of factors.
        self.add_table(shape, lambda: random.uniform(shape, -limit, limit))

    def call(self, inputs: Inputs) -> Tensor:
        maps = inputs[0]
        labels = one_for_each_row(inputs[1], "labels")
        return maps * self.for_rows((2 if self.neutral else 1) * ops.sigmoid(self.table), labels)


@serialisable
class ChannelGate(_Gate):
    """Multiplies each channel of a row of group g by `sigmoid(table[g])`, or with `neutral` by twice that."""

    VARIES_ALONG = (3,)


@serialisable
class SpatialGate(_Gate):
    """Like `ChannelGate`, with a factor for each position that all channels share."""

    VARIES_ALONG = (1, 2)
