"""Self-distillation: a changed image should keep the embedding that the starting encoder gave the clean one.

That teaches the encoder to see through the augmentation, and holds it near what it knew.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.layers.replicas import global_mean
from tffair.methods.base import Extract, Logs, Method, Setup
from tffair.models.encoder import Batch, Features
from tffair.settings import Settings, setting
from tffair.stack import keras


@dataclasses.dataclass(frozen=True)
class DistilSettings(Settings):
    PREFIX = "distil_"

    weight: float = setting(3.0, "Weight of the distance from the starting encoder's embeddings.", at_least=0)


def drift(embeddings: tf.Tensor, targets: tf.Tensor, is_distance: bool) -> tf.Tensor:
    """1 - cos for each row. For a distance d it is d² / 2D, which is the same at the standard radius."""
    if is_distance:
        return tf.reduce_mean(tf.square(embeddings - targets), axis=1) / 2
    return 1 - tf.reduce_sum(tf.math.l2_normalize(embeddings, 1) * tf.math.l2_normalize(targets, 1), axis=1)


class _Targets(keras.layers.Layer):
    """An embedding for each training image. They are weights, so that a checkpoint has them."""

    def __init__(self, rows: int, size: int) -> None:
        super().__init__(name="targets", dtype="float32")
        self.table = self.add_weight(name="table", shape=[rows, size], initializer="zeros", trainable=False)
        self.built = True


class Distil(Method):
    SETTINGS = DistilSettings

    def prepare(self, setup: Setup) -> list[str]:
        if not setup.starts_trained:
            raise InputError("--method=distil needs a trained encoder to learn from. Name one with --init.")
        self._is_distance = setup.encoder.metric.is_distance
        self.labels = {"row": np.arange(len(setup.train), dtype=np.int32)}
        return []

    def build(self, embedding_size: int) -> None:
        self.layers = [_Targets(self.labels["row"].max() + 1, embedding_size)]

    def adopt(self, extract: Extract, train: Index) -> None:
        """A rollout's `train` has only some of the run's rows, and they keep their numbers."""
        targets = np.zeros(self.layers[0].table.shape, np.float32)
        targets[self.labels["row"]] = extract(train)["embedding"]
        self.layers[0].table.assign(targets)

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        targets = tf.gather(self.layers[0].table, batch["row"])
        mean = global_mean(drift(features["embedding"], targets, self._is_distance))
        return self.settings.weight * mean, {"drift": mean}
