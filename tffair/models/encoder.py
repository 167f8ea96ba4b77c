"""The encoder: everything between scaled pixels and the embedding that is served."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import keras
import tensorflow as tf

from tffair.layers.normalisation import BatchNorm
from tffair.layers.replicas import global_sum
from tffair.models.backbones import BACKBONES
from tffair.settings import Settings, setting

Features = dict[str, tf.Tensor]
_NOISE_LEVELS = 2**16


@dataclasses.dataclass(frozen=True)
class EncoderSettings(Settings):
    backbone: str = setting("small", "The network.", choices=BACKBONES)
    image_size: int | None = setting(
        None,
        "Input height; the width keeps the backbone's proportions. Default: the backbone's.",
        at_least=20,
    )
    embedding_size: int = setting(128, "Dimensions of the embedding.", at_least=2)
    dropout: float = setting(0.15, "Dropout rate before the embedding.", at_least=0, below=1)

    @property
    def input_size(self) -> tuple[int, int]:
        """Height and width."""
        backbone = BACKBONES[self.backbone]
        height = self.image_size or backbone.height
        return height, round(height * backbone.width / backbone.height)


class ExtraSignature(NamedTuple):
    """A served signature that takes more than the images.

    Attributes:
        blanks: For each further input [B], the scalar with which it gives the default signature's result.
        embed: Maps the scaled images, the mirror fusion and those inputs by name to unit embeddings.
    """

    blanks: Mapping[str, Any]
    embed: Callable[..., tf.Tensor]


class Encoder(keras.Model):
    """Maps scaled images [B, H, W, 3] to float32 features, among them the raw `embedding` [B, D].

    `refiners` are the methods' layers. Each maps the embedding to `(new embedding, what it removed)`; the
    second appears among the features under the layer's name.
    """

    def __init__(
        self,
        settings: EncoderSettings,
        refiners: Sequence[keras.layers.Layer] = (),
        backbone: keras.Model | None = None,
        name: str = "encoder",
    ) -> None:
        super().__init__(name=name)
        if backbone is None:
            images = keras.Input((*settings.input_size, 3))
            backbone = keras.Model(images, BACKBONES[settings.backbone].connect(images), name="backbone")
        self.settings, self.backbone = settings, backbone
        self.fc = keras.layers.Dense(settings.embedding_size, name="fc")
        self.features = BatchNorm(learn_scale=False, dtype="float32", name="features")
        self.refiners = list(refiners)
        self.project(tf.zeros((1, *backbone.output_shape[1:])))
        self.built = True

    def call(
        self,
        images: tf.Tensor,
        training: bool = False,
        seed: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
    ) -> Features:
        return self.project(self.backbone(images, training=training), training, seed, slots)

    def project(
        self,
        maps: tf.Tensor,
        training: bool = False,
        seed: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
    ) -> Features:
        """The layers after the backbone.

        Dropout needs the batch's `seed` [2] and each row's place in the global batch, `slots` [B]. It then
        draws the same mask on any number of devices, and after a resume.
        """
        if training and seed is not None and self.settings.dropout:
            # XLA draws the same numbers as TensorFlow's own kernels only for integers from a named generator.
            shape = [global_sum(tf.size(slots)), *maps.shape[1:]]
            noise = tf.random.stateless_uniform(shape, seed, 0, _NOISE_LEVELS, tf.int32, alg="philox")
            kept = tf.gather(noise, slots) >= round(self.settings.dropout * _NOISE_LEVELS)
            maps = maps * tf.cast(kept, maps.dtype) / (1 - self.settings.dropout)
        x = self.fc(tf.reshape(maps, [-1, maps.shape[1:].num_elements()]))
        features = {"embedding": self.features(x, training=training)}
        for refiner in self.refiners:
            features["embedding"], features[refiner.name] = refiner(features["embedding"])
        return features

    def training_features(self, batch: Mapping[str, tf.Tensor], **per_image: tf.Tensor) -> Features:
        return self(batch["image"], training=True, seed=batch["seed"][0], slots=batch["slot"], **per_image)

    def fused(self, images: tf.Tensor, mirror: str, **per_image: tf.Tensor) -> tf.Tensor:
        """Joins the raw embeddings of the images and of their mirror images, then scales to unit length.

        `per_image` are a subclass's further arguments [B] to `call`, which both views share.
        """
        if mirror == "none":
            return tf.math.l2_normalize(self(images, **per_image)["embedding"], axis=1)
        both = tf.concat([images, tf.reverse(images, [2])], axis=0)
        twice = {name: tf.tile(values, [2]) for name, values in per_image.items()}
        views = tf.split(self(both, **twice)["embedding"], 2)
        return tf.math.l2_normalize(tf.add_n(views) if mirror == "sum" else tf.concat(views, axis=1), axis=1)

    def extra_signatures(self) -> dict[str, ExtraSignature]:
        return {}

    def estimated_groups(self) -> list[str]:
        """The groups that it estimates internally, which an export must declare."""
        return []


class Variant(Protocol):
    """A method's own kind of encoder. Equal variants have the same weights, with the same meaning."""

    def build(self, settings: EncoderSettings, refiners: Sequence[keras.layers.Layer]) -> Encoder: ...

    def refuse_plain_start(self) -> str | None:
        """Why it cannot start from a plain encoder's weights, if it cannot."""

    def describe_heirs(self) -> str:
        """What its weights are tied to, and so which runs can start from them. It follows the run's name."""
