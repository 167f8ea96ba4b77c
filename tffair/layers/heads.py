"""Identity heads. Each maps `(embeddings [B, D], labels [B], groups [B])` to float32 logits [B, classes]."""

import math
from collections.abc import Callable
from typing import Any

from .backend import Tensor, keras, ops
from .base import Shape, one_for_each_row, serialisable, unit_length

_COSINE_LIMIT = 1 - 1e-6  # The slope of arccos is infinite at 1 and -1.


class _HeadLayer(keras.layers.Layer):
    def __init__(self, classes: int, **kwargs: Any) -> None:
        kwargs.setdefault("dtype", "float32")
        super().__init__(**kwargs)
        self.classes = classes

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight(
            name="kernel", shape=[input_shape[-1], self.classes], initializer="glorot_normal"
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes}


@serialisable
class SoftmaxHead(_HeadLayer):
    """Plain logits, `x W + b`. It takes labels and groups only so that heads are interchangeable."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.bias = self.add_weight(name="bias", shape=[self.classes], initializer="zeros")

    def call(self, embeddings: Tensor, labels: Tensor | None = None, groups: Tensor | None = None) -> Tensor:
        return ops.matmul(embeddings, self.kernel) + self.bias


class MarginHead(_HeadLayer):
    """Logits `scale * cos(x, W_j)`, with the true class's cosine lowered by the margin of the row's group.

    `margins` is a non-trainable variable [groups + 1], so it can be assigned without retracing. Its last
    entry serves rows of group -1, and all rows when no groups are passed. Without labels there is no margin.
    A subclass defines `penalise`.
    """

    DEFAULT_MARGIN = 0.0

    def __init__(
        self, classes: int, scale: float = 64.0, margin: float | None = None, groups: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(classes, **kwargs)
        self.scale = scale
        self.margin = self.DEFAULT_MARGIN if margin is None else margin
        self.groups = groups

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.margins = self.add_weight(
            name="margins",
            shape=[self.groups + 1],
            initializer=keras.initializers.Constant(self.margin),
            trainable=False,
        )

    def call(self, embeddings: Tensor, labels: Tensor | None = None, groups: Tensor | None = None) -> Tensor:
        cosines = self.cosines_to_centres(embeddings)
        if labels is None:
            return self.scale * cosines
        return self.with_true_lowered(
            cosines, labels, lambda true: self.penalise(true, self.margins_of(groups))
        )

    def cosines_to_centres(self, embeddings: Tensor) -> Tensor:
        return ops.matmul(unit_length(embeddings, axis=1), unit_length(self.kernel, axis=0))

    def margins_of(self, groups: Tensor | None) -> Tensor:
        if groups is None:
            return self.margins[-1]
        return ops.take(self.margins, one_for_each_row(groups, "groups") % (self.groups + 1))

    def with_true_lowered(self, cosines: Tensor, labels: Tensor, lower: Callable[[Tensor], Tensor]) -> Tensor:
        """Scales the `cosines`, once the true classes' [B] have been through `lower`."""
        is_target = ops.one_hot(one_for_each_row(labels, "labels"), self.classes, dtype=cosines.dtype)
        target = ops.sum(cosines * is_target, axis=1)
        return self.scale * (cosines + is_target * (lower(target) - target)[:, None])

    def penalise(self, cosine: Tensor, margin: Tensor) -> Tensor:
        """Maps the true classes' cosines [B] and their margins, [B] or a scalar, to the lowered cosines."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale, "margin": self.margin, "groups": self.groups}


@serialisable
class CosFaceHead(MarginHead):
    """The true class's cosine c becomes `c - m`."""

    DEFAULT_MARGIN = 0.35  # The CosFace paper's.

    def penalise(self, cosine: Tensor, margin: Tensor) -> Tensor:
        return cosine - margin


@serialisable
class ArcFaceHead(MarginHead):
    """The true class's cosine c becomes `cos(arccos(c) + m)`.

    Where the angle would pass pi and the formula would rise again, it becomes `c - m sin(m)` instead.
    """

    DEFAULT_MARGIN = 0.5  # The ArcFace paper's.

    def penalise(self, cosine: Tensor, margin: Tensor) -> Tensor:
        sine = ops.sqrt(1 - ops.square(ops.clip(cosine, -_COSINE_LIMIT, _COSINE_LIMIT)))
        rotated = cosine * ops.cos(margin) - sine * ops.sin(margin)
        return ops.where(cosine > ops.cos(math.pi - margin), rotated, cosine - margin * ops.sin(margin))


@serialisable
class NormalisedSoftmaxHead(ArcFaceHead):
    """Scaled cosines. Its margins start at 0; one that is raised acts on the angle, as in ArcFace."""

    DEFAULT_MARGIN = 0.0
