"""The encoder: everything between scaled pixels and the embedding that is served."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import tensorflow as tf

from tffair.inference.feeding import fuse_mirror
from tffair.layers.affine import Standardise
from tffair.layers.normalisation import BatchNorm
from tffair.layers.replicas import global_sum
from tffair.matching.metrics import COSINE, Metric
from tffair.models.backbones import BACKBONES, Backbone, connect
from tffair.settings import NOT_A_FLAG, Settings, setting
from tffair.stack import keras

Batch = dict[str, tf.Tensor]
Features = dict[str, tf.Tensor]
_NOISE_LEVELS = 2**16  # Dropout draws integers, and these resolve its rate to 0.00002.


@dataclasses.dataclass(frozen=True)
class EncoderSettings(Settings):
    """A network in `built_on`, such as an imported one, takes the place of the named backbone."""

    backbone: str = setting("small", "The network that maps an image to feature maps.", choices=BACKBONES)
    image_size: int | None = setting(
        None,
        "Input height; the width keeps the backbone's proportions. Default: the backbone's.",
        at_least=20,
    )
    embedding_size: int = setting(128, "Dimensions of the embedding.", at_least=2)
    dropout: float = setting(0.15, "Dropout rate before the embedding.", at_least=0, below=1)
    built_on: Backbone | None = dataclasses.field(default=None, compare=False, metadata=NOT_A_FLAG)

    @property
    def network(self) -> Backbone:
        return self.built_on or BACKBONES[self.backbone]

    @property
    def metric(self) -> Metric:
        return self.network.metric or COSINE

    @property
    def takes_images(self) -> bool:
        return self.network.input_shape is None or self.network.source is not None

    @property
    def input_size(self) -> tuple[int, int]:
        """Height and width."""
        backbone = self.network
        height = self.image_size or backbone.height
        return height, round(height * backbone.width / backbone.height)


class Encoder(keras.Model):
    """Maps scaled images [B, H, W, 3], or another encoder's embeddings, to float32 features.

    Among those is the raw `embedding` [B, D]. `refiners` are the methods' layers. Each maps the embedding to
    `(new embedding, what it removed)`; the second appears among the features under the layer's name.

    A frozen `front` may come before the `backbone`. An argument called `held` is the front's output.
    """

    takes_groups = False  # Whether `fused` can be given each image's group.

    def __init__(
        self,
        settings: EncoderSettings,
        refiners: Sequence[keras.layers.Layer] = (),
        parts: tuple[keras.Model | None, keras.Model] | None = None,
        name: str = "encoder",
    ) -> None:
        super().__init__(name=name)
        self.settings = settings
        self.front, self.backbone = parts or connect(settings.network, settings.input_size)
        self.fc: Any = None
        self.features: Any = None
        if settings.network.metric is None:
            self.fc = keras.layers.Dense(settings.embedding_size, name="fc")
            self.features = BatchNorm(learn_scale=False, dtype="float32", name="features")
        self.refiners = list(refiners)
        self.project(tf.zeros((1, *self.backbone.output_shape[1:])))
        self.built = True

    @property
    def standardiser(self) -> Standardise | None:
        return next((layer for layer in self.backbone.layers if isinstance(layer, Standardise)), None)

    def through_front(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs if self.front is None else self.front(inputs, training=False)

    def call(
        self, inputs: tf.Tensor, training: bool = False, is_held: bool = False, **more: tf.Tensor
    ) -> Features:
        return self.behind_front(inputs if is_held else self.through_front(inputs), training, **more)

    def behind_front(self, held: tf.Tensor, training: bool = False, **dropout: tf.Tensor) -> Features:
        return self.project(self.backbone(held, training=training), training, **dropout)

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
        x = tf.reshape(maps, [-1, maps.shape[1:].num_elements()])
        x = tf.cast(x, tf.float32) if self.fc is None else self.features(self.fc(x), training=training)
        features = {"embedding": x}
        for refiner in self.refiners:
            features["embedding"], features[refiner.name] = refiner(features["embedding"])
        return features

    def training_features(self, batch: Mapping[str, tf.Tensor], **per_image: tf.Tensor) -> Features:
        is_held = "held" in batch
        more = {"seed": batch["seed"][0], "slots": batch["slot"], **per_image}
        return self(batch["held" if is_held else "image"], training=True, is_held=is_held, **more)

    def fused(self, inputs: tf.Tensor, mirror: str, group: tf.Tensor | None = None) -> tf.Tensor:
        """The served embedding: the raw ones of the images and of their mirror images, joined.

        For the cosine it has unit length, and for a distance the scale that it started with. Embeddings have
        no mirror images. `group` [B] has each image's group by name, or "" where it is unknown.
        """
        count = 1 if mirror == "none" or self.settings.network.input_shape else 2
        views = inputs if count == 1 else tf.concat([inputs, tf.reverse(inputs, [2])], axis=0)
        held = self.through_front(views)
        shared = self.shared_by_views(held[: tf.shape(inputs)[0]], group)
        for_each_view = {name: tf.tile(each, [count]) for name, each in shared.items()}
        raw = self(held, is_held=True, **for_each_view)["embedding"]
        is_distance = self.settings.metric.is_distance
        if is_distance:
            assert self.standardiser is not None
            raw = self.standardiser.undo(raw)
        if count == 2:
            own, mirrored = tf.split(raw, 2)
            raw = fuse_mirror(own, mirrored, mirror, lambda views: tf.concat(views, axis=1))
        return raw if is_distance else tf.math.l2_normalize(raw, axis=1)

    def shared_by_views(self, held: tf.Tensor, group: tf.Tensor | None) -> dict[str, tf.Tensor]:
        """A subclass's further arguments [B] to `behind_front`, for an image and its mirror image alike."""
        return {}

    def estimated_groups(self) -> list[str]:
        """The groups that it estimates internally, which an export must declare."""
        return self.front.encoder.estimated_groups() if isinstance(self.front, Served) else []


class Served(keras.Model):
    """An encoder as it is served, to be the front of another."""

    def __init__(self, encoder: Encoder, mirror: str) -> None:
        super().__init__(name="source")
        self.encoder = encoder
        self.mirror = mirror
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.encoder.fused(images, self.mirror)


class Variant(Protocol):
    """A method's own kind of encoder. Equal variants have the same weights, with the same meaning."""

    def build(self, settings: EncoderSettings, refiners: Sequence[keras.layers.Layer]) -> Encoder: ...

    def refuse_plain_start(self) -> str | None:
        """Why it cannot start from a plain encoder's weights, if it cannot."""

    def refuse_other_variant(self) -> str:
        """Why no other variant can start from its weights. In the message, it follows the run's name."""
