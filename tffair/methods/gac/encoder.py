"""GAC's encoder: a backbone with weights for each group, and a classifier that chooses among them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tffair.layers.adaptive import AdaptiveConv2D, ChannelGate, SpatialGate
from tffair.layers.by_groups import in_label_order
from tffair.layers.normalisation import BatchNorm
from tffair.methods.gac import routing
from tffair.models.backbones import BACKBONES, Backbone, Hooks, connect
from tffair.models.encoder import Encoder, EncoderSettings, Features
from tffair.models.weights import named_weights
from tffair.stack import keras

_GATES = {"channel": ChannelGate, "spatial": SpatialGate}
PARTS = ("kernel", *_GATES)
ROUTE = "route"  # The batch's column of the groups whose weights its images take.
GROUP_SCORES = "group_scores"
_CLASSIFIER_UNITS = 64  # A choice: groups are easily read from embeddings.


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """The `Variant` of an adaptive encoder. `classifier` is the backbone that estimates the group.

    Whether it `blends` the likely groups, or takes the likeliest, does not change what its weights mean.
    """

    groups: tuple[str, ...]
    parts: frozenset[str]
    by_hand: bool
    neutral: bool
    classifier: str
    blends: bool = dataclasses.field(default=False, compare=False)

    def build(self, settings: EncoderSettings, refiners: Sequence[keras.layers.Layer] = ()) -> Encoder:
        return AdaptiveEncoder(settings, refiners, self)

    def refuse_plain_start(self) -> str | None:
        if self.neutral:
            return None
        return "The paper's random masks and gates would ruin the --init encoder. Leave out --gac_start."

    def refuse_other_variant(self) -> str:
        return (
            f"has weights for the groups {', '.join(self.groups)}. Only a run with those groups, and its "
            "adaptive parts, placement, start and classifier, can start from it."
        )


def _on_embeddings(x: tf.Tensor) -> tf.Tensor:
    x = BatchNorm(epsilon=1e-8, name="bn")(x)
    return keras.layers.Dense(_CLASSIFIER_UNITS, "relu", name="hidden")(x)


def classifier_settings(encoder: EncoderSettings, backbone: str, groups: int) -> EncoderSettings:
    """For an encoder whose embedding is a score for each group. It reads what the adaptive layers read."""
    network, size = encoder.network, encoder.input_size
    shape = connect(network, size)[1].input_shape[1:] if network.frozen_stages else network.input_shape
    plain = Backbone(_on_embeddings) if network.input_shape else BACKBONES[backbone]
    own = Backbone(plain.connect, *size, input_shape=shape)
    return EncoderSettings(backbone, None, groups, dropout=0, built_on=own)


@dataclasses.dataclass(frozen=True)
class _AdaptiveHooks(Hooks):
    """Puts an adaptation's layers into a backbone. Rows come sorted by their `labels`."""

    adaptation: Adaptation
    labels: tf.Tensor

    def conv(
        self, block: int, x: tf.Tensor, filters: int, name: str, stride: int = 1, size: int = 3
    ) -> tf.Tensor:
        """By hand, only each stage's first block has masks."""
        if "kernel" not in self.adaptation.parts or (self.adaptation.by_hand and block):
            return super().conv(block, x, filters, name, stride, size)
        count = len(self.adaptation.groups)
        neutral = self.adaptation.neutral
        layer = AdaptiveConv2D(filters, count, size, stride, presorted=True, neutral=neutral, name=name)
        return layer((x, self.labels))

    def after(self, site: str, x: tf.Tensor) -> tf.Tensor:
        """By hand, each stage's end is gated. Otherwise also the image and the stem, and the last stage's
        gate follows the closing BatchNorm."""
        own = self.adaptation
        is_gated = site.startswith("layer") if own.by_hand else site != "layer4"
        for part, gate in _GATES.items():
            if is_gated and part in own.parts:
                x = gate(len(own.groups), own.neutral, name=f"{site}.{part}")((x, self.labels))
        return x


class AdaptiveEncoder(Encoder):
    """Each image passes through its group's weights.

    A frozen `classifier` estimates the group where none is given, and its scores are then among the features.
    """

    takes_groups = True

    def __init__(
        self, settings: EncoderSettings, refiners: Sequence[keras.layers.Layer], adaptation: Adaptation
    ) -> None:
        labels = keras.Input((), dtype=tf.int32)
        hooks = _AdaptiveHooks(adaptation, labels)
        super().__init__(settings, refiners, connect(settings.network, settings.input_size, hooks, [labels]))
        self.adaptation = adaptation
        # It comes last, so that the other layers draw the starting weights of a plain encoder.
        own = classifier_settings(settings, adaptation.classifier, len(adaptation.groups))
        self.classifier = Encoder(own, name="classifier")
        self.classifier.trainable = False

    def load_classifier(self, trained: Encoder) -> None:
        weights = named_weights(trained.layers)
        for name, weight in named_weights(self.classifier.layers).items():
            weight.assign(weights[name])

    def group_scores(self, held: tf.Tensor) -> tf.Tensor:
        return self.classifier(held, training=False)["embedding"]

    def estimate(self, held: tf.Tensor) -> tf.Tensor:
        """Each image's likeliest group, int32 [B]."""
        return routing.likeliest(self.group_scores(held))

    def _shares(self, scores: tf.Tensor) -> tf.Tensor:
        """Each group's share [B, groups] in the features of an image whose group is not known."""
        if self.adaptation.blends:
            return routing.probable_shares(scores)
        return tf.one_hot(routing.likeliest(scores), len(self.adaptation.groups))

    def behind_front(
        self,
        held: tf.Tensor,
        training: bool = False,
        groups: tf.Tensor | None = None,
        shares: tf.Tensor | None = None,
        **dropout: tf.Tensor,
    ) -> Features:
        """Training gives the `groups`. Inference may give those, or the groups' `shares`, row after row."""
        if groups is not None:
            maps = in_label_order(functools.partial(self.backbone, training=training), held, groups)
            return self.project(maps, training, **dropout)
        estimates = {}
        if shares is None:
            estimates[GROUP_SCORES] = self.group_scores(held)
            shares = self._shares(estimates[GROUP_SCORES])
        shares = tf.reshape(shares, [-1, len(self.adaptation.groups)])
        return {**routing.blend(self._of_sorted, held, shares), **estimates}

    def _of_sorted(self, held: tf.Tensor, groups: tf.Tensor) -> Features:
        return self.project(self.backbone((held, groups), training=False))

    def training_features(self, batch: Mapping[str, tf.Tensor], **per_image: tf.Tensor) -> Features:
        return super().training_features(batch, groups=batch[ROUTE])

    def shared_by_views(self, held: tf.Tensor, group: tf.Tensor | None) -> dict[str, tf.Tensor]:
        """Both views take the same weights: those of the named `group`, or of the estimate."""
        shares = self._shares(self.group_scores(held)) if group is None else self._named_shares(held, group)
        return {"shares": tf.reshape(shares, [-1])}

    def _named_shares(self, held: tf.Tensor, group: tf.Tensor) -> tf.Tensor:
        """The classifier runs only if a name is empty."""
        names = self.adaptation.groups
        matches = group[:, None] == tf.constant(names)
        known = tf.reduce_any(matches, axis=1)
        are_valid = tf.reduce_all(known | (group == ""))
        checks = [
            tf.Assert(tf.size(group) == tf.shape(held)[0], ["Give one group for each image."]),
            tf.Assert(are_valid, [f"A group must be empty or one of: {', '.join(names)}."]),
        ]
        with tf.control_dependencies(checks):
            shares = tf.cast(matches, tf.float32)

        def partly_estimated() -> tf.Tensor:
            return tf.where(known[:, None], shares, self._shares(self.group_scores(held)))

        return tf.cond(tf.reduce_all(known), lambda: shares, partly_estimated)

    def estimated_groups(self) -> list[str]:
        return list(dict.fromkeys([*self.adaptation.groups, *super().estimated_groups()]))
