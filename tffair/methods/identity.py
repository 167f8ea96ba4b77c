"""The identity losses: four softmax heads and the triplet baseline."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tffair import addons
from tffair.data.pipeline import Batch
from tffair.errors import InputError
from tffair.layers import heads
from tffair.layers.replicas import global_mean, global_rows
from tffair.methods.base import Logs, Method, Setup
from tffair.models.encoder import Features
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class IdentitySettings(Settings):
    scale: float = setting(24.0, "Scale of the cosine logits.", above=0)
    margin: float = setting(0.25, "Margin: a cosine, an angle or a squared distance, by head.", at_least=0)


class _Identity(Method):
    SETTINGS = IdentitySettings
    IS_HEAD = True

    def prepare(self, setup: Setup) -> list[str]:
        train = setup.train
        self.label_maps = {column: train.names(column) for column in ("identity", "group")}
        self.labels = {column: train.codes(column, names) for column, names in self.label_maps.items()}
        return []


class Softmax(_Identity):
    def head(self, classes: int, groups: int) -> keras.layers.Layer:
        return heads.SoftmaxHead(classes, name="head")

    def build(self, embedding_size: int) -> None:
        self.layers = [self.head(len(self.label_maps["identity"]), len(self.label_maps["group"]))]
        self.layers[0](tf.zeros([1, embedding_size]))

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        logits = self.layers[0](features["embedding"], batch["identity"], batch["group"])
        loss = global_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["identity"], logits))
        return loss, {"identity_loss": loss}


class CosFace(Softmax):
    HEAD: ClassVar[type[keras.layers.Layer]] = heads.CosFaceHead

    def head(self, classes: int, groups: int) -> keras.layers.Layer:
        return self.HEAD(classes, self.settings.scale, self.settings.margin, groups, name="head")


class ArcFace(CosFace):
    HEAD = heads.ArcFaceHead
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"small": {"margin": 0.3}}


class NormalisedSoftmax(CosFace):
    HEAD = heads.NormalisedSoftmaxHead
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"small": {"margin": 0}, "paper": {"margin": 0}}


class Triplet(_Identity):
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
