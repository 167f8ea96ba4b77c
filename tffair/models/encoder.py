"""The encoder: everything between scaled pixels and the embedding that is served."""

import dataclasses
import functools
from collections.abc import Sequence

import keras
import tensorflow as tf

from tffair.layers.adaptive import in_label_order
from tffair.layers.normalisation import BatchNorm
from tffair.layers.replicas import global_sum
from tffair.models.adaptation import Adaptation, Adapter
from tffair.models.backbones import BACKBONES
from tffair.models.weights import named_weights
from tffair.settings import Settings, setting

Features = dict[str, tf.Tensor]
ROUTE = "route"  # The batch's column of the groups whose weights its images take.
GROUP_SCORES = "group_scores"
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

    def classifier(self, backbone: str, groups: int) -> "EncoderSettings":
        """For an encoder of the same images, whose embedding is a score for each group."""
        return EncoderSettings(backbone, self.input_size[0], groups, dropout=0)


class Encoder(keras.Model):
    """Maps scaled images [B, H, W, 3] to float32 features, among them the raw `embedding` [B, D].

    `refiners` are the methods' layers. Each maps the embedding to `(new embedding, what it removed)`; the
    second appears among the features under the layer's name.

    With an `adaptation`, each image passes through its group's weights. A frozen `classifier` estimates the
    group where none is given, and its scores are then among the features.
    """

    def __init__(
        self,
        settings: EncoderSettings,
        refiners: Sequence[keras.layers.Layer] = (),
        adaptation: Adaptation | None = None,
        name: str = "encoder",
    ) -> None:
        super().__init__(name=name)
        self.settings, self.adaptation = settings, adaptation
        images, connect = keras.Input((*settings.input_size, 3)), BACKBONES[settings.backbone].connect
        if adaptation is None:
            self.backbone = keras.Model(images, connect(images), name="backbone")
        else:
            labels = keras.Input((), dtype=tf.int32)
            maps = connect(images, Adapter(adaptation, labels))
            self.backbone = keras.Model((images, labels), maps, name="backbone")
        self.fc = keras.layers.Dense(settings.embedding_size, name="fc")
        self.features = BatchNorm(learn_scale=False, dtype="float32", name="features")
        self.refiners = list(refiners)
        self(tf.zeros((1, *settings.input_size, 3)), groups=tf.zeros(1, tf.int32))
        # It comes last, so that the other layers draw the starting weights of a plain encoder.
        if adaptation is not None:
            own = settings.classifier(adaptation.classifier, len(adaptation.groups))
            self.classifier = Encoder(own, name="classifier")
            self.classifier.trainable = False

    def load_classifier(self, trained: "Encoder") -> None:
        weights = named_weights(trained.layers)
        for name, weight in named_weights(self.classifier.layers).items():
            weight.assign(weights[name])

    def estimate(self, images: tf.Tensor) -> tf.Tensor:
        """Each image's likeliest group, int32 [B]."""
        return _likeliest(self.classifier(images, training=False)["embedding"])

    def call(
        self,
        images: tf.Tensor,
        training: bool = False,
        seed: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
        groups: tf.Tensor | None = None,
    ) -> Features:
        """Dropout needs the batch's `seed` [2] and each row's place in the global batch, `slots` [B].

        It then draws the same mask on any number of devices, and after a resume.
        """
        estimates = {}
        if self.adaptation is None:
            maps = self.backbone(images, training=training)
        else:
            if groups is None:
                estimates[GROUP_SCORES] = self.classifier(images, training=False)["embedding"]
                groups = _likeliest(estimates[GROUP_SCORES])
            maps = in_label_order(functools.partial(self.backbone, training=training), images, groups)
        if training and seed is not None and self.settings.dropout:
            # XLA draws the same numbers as TensorFlow's own kernels only for integers from a named generator.
            shape = [global_sum(tf.size(slots)), *maps.shape[1:]]
            noise = tf.random.stateless_uniform(shape, seed, 0, _NOISE_LEVELS, tf.int32, alg="philox")
            kept = tf.gather(noise, slots) >= round(self.settings.dropout * _NOISE_LEVELS)
            maps = maps * tf.cast(kept, maps.dtype) / (1 - self.settings.dropout)
        return {**self.project(maps, training), **estimates}

    def project(self, maps: tf.Tensor, training: bool = False) -> Features:
        """The layers after the backbone."""
        x = self.fc(tf.reshape(maps, [-1, maps.shape[1:].num_elements()]))
        features = {"embedding": self.features(x, training=training)}
        for refiner in self.refiners:
            features["embedding"], features[refiner.name] = refiner(features["embedding"])
        return features


def _likeliest(scores: tf.Tensor) -> tf.Tensor:
    return tf.argmax(scores, axis=1, output_type=tf.int32)
