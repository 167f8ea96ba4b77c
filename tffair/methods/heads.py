"""The heads, of which a run has one: four softmax losses and the triplet baseline."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tffair import addons
from tffair.data.pipeline.batches import Batch
from tffair.errors import InputError
from tffair.layers import heads
from tffair.layers.replicas import global_mean, global_rows
from tffair.methods.base import Logs, Method, Setup
from tffair.models.encoder import Features
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class HeadSettings(Settings):
    scale: float = setting(24.0, "Scale of the cosine logits.", above=0)
    margin: float = setting(0.25, "Margin: a cosine, an angle or a squared distance, by head.", at_least=0)


class Head(Method):
    """An identity loss. It adds the labels `identity` and `group`, which is -1 where it is unknown."""

    SETTINGS: ClassVar[type[Settings]] = HeadSettings

    def prepare(self, setup: Setup) -> list[str]:
        train = setup.train
        self.label_maps = {column: train.names(column) for column in ("identity", "group")}
        self.labels = {column: train.codes(column, names) for column, names in self.label_maps.items()}
        return []


class Softmax(Head):
    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        return heads.SoftmaxHead(classes, name="head")

    def build(self, embedding_size: int) -> None:
        self.layers = [self.make_layer(len(self.label_maps["identity"]), len(self.label_maps["group"]))]
        self.layers[0](tf.zeros([1, embedding_size]))

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        logits = self.layers[0](features["embedding"], batch["identity"], batch["group"])
        loss = global_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["identity"], logits))
        return loss, {"identity_loss": loss}


class CosineHead(Softmax):
    """Cross-entropy on the logits of a `MarginHead`. RL-RBN and M-RBN can set the margins of any such head.

    Attributes:
        LAYER: The layer's class. Override `make_layer` to pass it more than the scale and the margin.
        BASE_MARGIN: The default `--margin` when the groups have margins of their own.
        MARGIN_STEP: The step of their default grid, which starts at `--margin`.
    """

    LAYER: ClassVar[type[heads.MarginHead]]
    BASE_MARGIN: ClassVar[float] = 0.15
    MARGIN_STEP: ClassVar[float] = 0.1

    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        return self.LAYER(classes, self.settings.scale, self.settings.margin, groups, name="head")


# The base margins and steps are those of Wang and Deng's cos, arc and soft variants.
class CosFace(CosineHead):
    LAYER = heads.CosFaceHead


class ArcFace(CosineHead):
    LAYER = heads.ArcFaceHead
    BASE_MARGIN = 0.3
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"small": {"margin": 0.3}}


class NormalisedSoftmax(CosineHead):
    LAYER = heads.NormalisedSoftmaxHead
    BASE_MARGIN, MARGIN_STEP = 0.0, 0.2
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"small": {"margin": 0}, "paper": {"margin": 0}}


class Triplet(Head):
    """FaceNet's loss on unit embeddings, with semi-hard impostors mined over the global batch."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        preset: {"margin": 0.2, "images_per_person": 4, "min_images": 2} for preset in ("small", "paper")
    }

    def prepare(self, setup: Setup) -> list[str]:
        if setup.sampler.images_per_person < 2:
            raise InputError(
                "The triplet loss needs genuine pairs in each batch: set --images_per_person=2 or more."
            )
        return super().prepare(setup)

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        embeddings = global_rows(tf.math.l2_normalize(features["embedding"], axis=1), batch["slot"])
        people = global_rows(tf.cast(batch["identity"], tf.float32), batch["slot"])
        loss = addons.semihard_triplet_loss(tf.cast(people, tf.int32), embeddings, self.settings.margin)
        return loss, {"identity_loss": loss}
