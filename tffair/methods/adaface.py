"""AdaFace (Kim et al., CVPR 2022): an embedding's length stands for quality, and shapes its margin."""

import dataclasses
import math
from typing import Any, ClassVar

import tensorflow as tf

from tffair.layers.heads import MarginHead
from tffair.layers.replicas import global_mean, global_sum
from tffair.methods.base import Presets
from tffair.methods.heads import CosineHead, HeadSettings
from tffair.settings import setting
from tffair.stack import keras

# These three, and the settings' defaults, are those of the authors' code.
_EPSILON = 1e-3
_LONGEST = 100
_FIRST_MOMENTS = (20, 100)  # The lengths' mean and deviation.


class AdaFaceHead(MarginHead):
    """The true class's cosine becomes cos(theta - m q) - m (1 + q), for a quality q from -1 to 1.

    Each call with labels first moves the lengths' running mean and deviation, by the share `rate`.
    """

    def __init__(self, *arguments: Any, concentration: float, rate: float) -> None:
        super().__init__(*arguments, name="head")
        self.concentration = concentration
        self.rate = rate

    def build(self, input_shape: tf.TensorShape) -> None:
        super().build(input_shape)
        start = keras.initializers.Constant(_FIRST_MOMENTS)
        self.moments = self.add_weight(name="moments", shape=[2], initializer=start, trainable=False)

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor | None = None, groups: tf.Tensor | None = None
    ) -> tf.Tensor:
        cosines = tf.clip_by_value(self.cosines_to_centres(embeddings), _EPSILON - 1, 1 - _EPSILON)
        if labels is None:
            return self.scale * cosines
        quality = self._quality(embeddings)
        margin = self.margins_of(groups)

        def lower(true: tf.Tensor) -> tf.Tensor:
            angle = tf.clip_by_value(tf.acos(true) - margin * quality, _EPSILON, math.pi - _EPSILON)
            return tf.cos(angle) - margin * (1 + quality)

        return self.with_true_lowered(cosines, labels, lower)

    def _quality(self, embeddings: tf.Tensor) -> tf.Tensor:
        lengths = tf.clip_by_value(tf.stop_gradient(tf.norm(embeddings, axis=1)), _EPSILON, _LONGEST)
        mean = global_mean(lengths)
        count = global_sum(tf.reduce_sum(tf.ones_like(lengths)))
        deviation = tf.sqrt(global_mean(tf.square(lengths - mean)) * count / tf.maximum(count - 1, 1))
        moments = self.moments + self.rate * (tf.stack([mean, deviation]) - self.moments)
        self.moments.assign(moments)
        return tf.clip_by_value(self.concentration * (lengths - moments[0]) / (moments[1] + _EPSILON), -1, 1)


@dataclasses.dataclass(frozen=True)
class AdaFaceSettings(HeadSettings):
    PREFIX = "adaface_"

    concentration: float = setting(
        0.333, "How strongly an embedding's length changes its margin (h).", at_least=0
    )
    rate: float = setting(
        0.01, "A batch's share in the running moments of the lengths.", above=0, below=1.001
    )


class AdaFace(CosineHead):
    SETTINGS = AdaFaceSettings
    PRESETS: ClassVar[Presets] = {"paper": {"margin": 0.4}}

    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        own = self.settings
        return AdaFaceHead(
            classes, own.scale, own.margin, groups, concentration=own.concentration, rate=own.rate
        )
