"""A head: a fixed margin on the angle, and a second one on the cosine, which each group may have its own of.

tffair train --plugins=examples/combined_margin.py --method=combined,rlrbn --combined_angle=0.2
"""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tffair.layers import ArcFaceHead
from tffair.plugins import CosineHead, HeadSettings, keras, register_head, setting


class CombinedMarginLayer(ArcFaceHead):
    """The true class's cosine becomes cos(theta + angle) - margin."""

    def __init__(self, *arguments: Any, angle: float, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        self.angle = angle

    def penalise(self, cosine: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return super().penalise(cosine, tf.constant(self.angle)) - margin


@dataclasses.dataclass(frozen=True)
class CombinedSettings(HeadSettings):
    """It inherits --scale and --margin, and adds --combined_angle."""

    PREFIX = "combined_"

    angle: float = setting(0.1, "The margin on the angle, in radians.", at_least=0, below=1.5)


@register_head("combined")
class CombinedMargin(CosineHead):
    SETTINGS = CombinedSettings

    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        own = self.settings
        return CombinedMarginLayer(classes, own.scale, own.margin, groups, angle=own.angle, name="head")
