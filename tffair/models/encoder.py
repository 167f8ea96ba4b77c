"""The encoder: everything between scaled pixels and the embedding that is served."""

import dataclasses
from collections.abc import Sequence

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


class Encoder(keras.Model):
    """Maps scaled images [B, H, W, 3] to float32 features, among them the raw `embedding` [B, D].

    `refiners` are the methods' layers. Each maps the embedding to `(new embedding, what it removed)`; the
    second appears among the features under the layer's name.
    """

    def __init__(self, settings: EncoderSettings, refiners: Sequence[keras.layers.Layer] = ()) -> None:
        super().__init__(name="encoder")
        self.settings = settings
        images = keras.Input((*settings.input_size, 3))
        self.backbone = keras.Model(images, BACKBONES[settings.backbone].connect(images), name="backbone")
        self.fc = keras.layers.Dense(settings.embedding_size, name="fc")
        self.features = BatchNorm(learn_scale=False, dtype="float32", name="features")
        self.refiners = list(refiners)
        self(tf.zeros((1, *settings.input_size, 3)))

    def call(
        self,
        images: tf.Tensor,
        training: bool = False,
        seed: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
    ) -> Features:
        """Dropout needs the batch's `seed` [2] and each row's place in the global batch, `slots` [B].

        It then draws the same mask on any number of devices, and after a resume.
        """
        maps = self.backbone(images, training=training)
        x = tf.reshape(maps, [-1, maps.shape[1:].num_elements()])
        if training and seed is not None and self.settings.dropout:
            # XLA draws the same numbers as TensorFlow's own kernels only for integers from a named generator.
            shape = [global_sum(tf.size(slots)), x.shape[1]]
            noise = tf.random.stateless_uniform(shape, seed, 0, _NOISE_LEVELS, tf.int32, alg="philox")
            kept = tf.gather(noise, slots) >= round(self.settings.dropout * _NOISE_LEVELS)
            x = x * tf.cast(kept, x.dtype) / (1 - self.settings.dropout)
        features = {"embedding": self.features(self.fc(x), training=training)}
        for refiner in self.refiners:
            features["embedding"], features[refiner.name] = refiner(features["embedding"])
        return features
