"""The heads, of which a run has one: four softmax losses and the triplet baseline."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.layers import heads
from tffair.layers.replicas import global_mean, global_rows
from tffair.layers.switches import whole_batch
from tffair.matching.metrics import unit_rows
from tffair.methods.base import Extract, Logs, Method, Presets, Setup
from tffair.methods.pair_losses import pair_loss, pair_scores, semihard_triplet_loss
from tffair.methods.partial_fc import SampledCentres, ShardedCentres
from tffair.models.encoder import Batch, Features
from tffair.settings import Settings, setting
from tffair.stack import keras

GRID_SIZE = 4  # As in the grids of RL-RBN's paper.
_IMAGES_IN_A_CENTRE = 4  # A choice: a rough mean is enough to start from.
# A choice: with pairs, the grid has small steps on both sides of the head's margin.
_PAIR_LEVELS = range(-4, 8)
_PAIR_STEP = 0.03


def _require_genuine_pairs(setup: Setup, user: str) -> None:
    if setup.sampler.images_per_person < 2:
        raise InputError(f"{user} needs genuine pairs in each batch: set --images_per_person=2 or more.")


def _require_plain_centres(layer: keras.layers.Layer, of_one: keras.layers.Layer, shape: list[int]) -> None:
    """Of a plug-in's `layer`, only a kernel of that shape may grow with the classes."""
    others = [
        [weight.shape for weight in each.weights if weight is not getattr(each, "kernel", None)]
        for each in (layer, of_one)
    ]
    if not isinstance(layer, heads.MarginHead) or layer.kernel.shape != shape or others[0] != others[1]:
        raise InputError(
            "--sample_rate needs a MarginHead with one centre, and nothing else, for each person."
        )


@dataclasses.dataclass(frozen=True)
class HeadSettings(Settings):
    scale: float = setting(24.0, "Scale of the cosine logits.", above=0)
    margin: float = setting(
        0.25, "The margin: a cosine, an angle or a squared distance, depending on the head.", at_least=0
    )
    sample_rate: float | None = setting(
        None,
        "Partial FC: divide the people's centres among the devices, and use this share of them in each step.",
        above=0,
        below=1.000001,
    )


@dataclasses.dataclass(frozen=True)
class ComparingSettings(HeadSettings):
    compare: str = setting(
        "centres",
        "What a face is compared with: a learned centre for each person, or the batch's other faces.",
        choices=("centres", "pairs"),
    )


class Head(Method):
    """An identity loss. It adds the labels `identity` and `group`, which is -1 where it is unknown."""

    SETTINGS: ClassVar[type[Settings]] = HeadSettings

    def prepare(self, setup: Setup) -> list[str]:
        if getattr(self.settings, "sample_rate", None) and not isinstance(self, CosineHead):
            raise InputError(
                f"--sample_rate needs a head with margins, such as cosface, not {setup.head_name}."
            )
        train = setup.train
        self.label_maps = {column: train.names(column) for column in ("identity", "group")}
        self.labels = {column: train.codes(column, names) for column, names in self.label_maps.items()}
        return []


class Softmax(Head):
    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        return heads.SoftmaxHead(classes, name="head")

    def _built_layer(self, classes: int, embedding_size: int) -> keras.layers.Layer:
        layer = self.make_layer(classes, len(self.label_maps["group"]))
        layer(tf.zeros([1, embedding_size]))
        return layer

    def build(self, embedding_size: int) -> None:
        self.layers = [self._built_layer(len(self.label_maps["identity"]), embedding_size)]

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        logits = self.dense_logits(features["embedding"], batch)
        loss = global_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["identity"], logits))
        return loss, {"identity_loss": loss}

    def dense_logits(self, embeddings: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Of this replica's rows, against all the centres."""
        return self.layers[0](embeddings, batch["identity"], batch["group"])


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

    def prepare(self, setup: Setup) -> list[str]:
        self._sample_rate = getattr(self.settings, "sample_rate", None)
        self._batch_size = setup.sampler.batch_size
        self._seed = setup.seed
        if self._sample_rate and self._has_own_loss():
            raise InputError(
                f"--sample_rate does not apply to {setup.head_name}, which has a loss of its own."
            )
        return super().prepare(setup)

    def _has_own_loss(self) -> bool:
        """Whether a subclass changes the loss, and has no `sampled_logits` to do the same on a sample."""
        kind = type(self)
        is_ours = (
            kind.loss in (CosineHead.loss, _ComparingHead.loss) and kind.dense_logits is Softmax.dense_logits
        )
        return not is_ours and kind.sampled_logits is CosineHead.sampled_logits

    def build(self, embedding_size: int) -> None:
        if not self._sample_rate:
            super().build(embedding_size)
            return
        people = len(self.label_maps["identity"])

        def drawn(start: int, count: int) -> np.ndarray:
            """As a dense head draws them, whose spread depends on its size."""
            layer = self._built_layer(count, embedding_size)
            if not self.layers:  # It comes second, so that the centres start as a dense head's do.
                self.layers = [self._built_layer(1, embedding_size)]
                _require_plain_centres(layer, self.layers[0], [embedding_size, count])
            return layer.kernel.numpy().T * math.sqrt((embedding_size + count) / (embedding_size + people))

        self.centres = ShardedCentres(people, embedding_size, self._sample_rate, self._batch_size, self._seed)
        self.layers = []
        self.centres.fill(drawn)

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        if self.centres is None:
            return super().loss(features, batch)
        sample = SampledCentres.out_of(batch)
        embeddings = tf.cast(global_rows(features["embedding"], batch["slot"]), tf.float32)
        groups = global_rows(batch["group"], batch["slot"])
        loss = sample.cross_entropy(self.sampled_logits(sample, embeddings, groups))
        return loss, {"identity_loss": loss}

    def sampled_logits(self, sample: SampledCentres, embeddings: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
        """Of the global batch, against this replica's centres."""
        with whole_batch():
            return sample.as_head(self.layers[0]).call(embeddings, sample.labels, groups)

    def default_grid(self) -> tuple[float, ...]:
        """The margins that a group may have."""
        return tuple(round(self.settings.margin + level * self.MARGIN_STEP, 6) for level in range(GRID_SIZE))

    def adopt(self, extract: Extract, train: Index) -> None:
        """Random centres would pull a good encoder apart, so each starts at its person's mean."""
        kernel = getattr(self.layers[0], "kernel", None)
        people = self.label_maps["identity"]
        if self.centres is None and (kernel is None or kernel.shape[1:] != [len(people)]):
            return
        few = train.take((train.table.groupby("identity").cumcount() < _IMAGES_IN_A_CENTRE).to_numpy())
        vectors = pd.DataFrame(unit_rows(extract(few)["embedding"]))
        means = unit_rows(vectors.groupby(few.codes("identity", people)).mean().to_numpy(np.float32))
        if self.centres is None:
            self.layers[0].kernel.assign(means.T)
        else:
            self.centres.fill(lambda start, count: means[start : start + count])

    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        return self.LAYER(classes, self.settings.scale, self.settings.margin, groups, name="head")


class _ComparingHead(CosineHead):
    """With `--compare=pairs` it has no centres, which suits people with too few images to learn one."""

    SETTINGS = ComparingSettings

    @classmethod
    def preset(cls, name: str, head: type[Method]) -> Mapping[str, Any]:
        own = {"compare": "pairs"} if name in ("tune", "adapt") else {}
        return {**own, **super().preset(name, head)}

    def prepare(self, setup: Setup) -> list[str]:
        notes = super().prepare(setup)
        self._metric = setup.encoder.metric
        if self.settings.compare == "pairs":
            if self._sample_rate:
                raise InputError("--sample_rate samples the people's centres, so it needs --compare=centres.")
            _require_genuine_pairs(setup, "--compare=pairs")
            self.labels["row"] = np.arange(len(setup.train), dtype=np.int32)
        return notes

    def default_grid(self) -> tuple[float, ...]:
        """A margin on pairs moves the FMR strongly, and in either direction."""
        if self.settings.compare == "centres":
            return super().default_grid()
        margins = (round(self.settings.margin + level * _PAIR_STEP, 6) for level in _PAIR_LEVELS)
        return tuple(margin for margin in margins if margin >= 0)

    def make_layer(self, classes: int, groups: int) -> keras.layers.Layer:
        return super().make_layer(classes if self.settings.compare == "centres" else 1, groups)

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        if self.settings.compare == "centres":
            return super().loss(features, batch)
        head = self.layers[0]
        slots = batch["slot"]
        people, rows, groups = (global_rows(batch[name], slots) for name in ("identity", "row", "group"))
        scores = pair_scores(global_rows(features["embedding"], slots), self._metric.is_distance)
        loss = pair_loss(scores, people, rows, head.margins_of(groups), head)
        return loss, {"identity_loss": loss}


# The base margins and steps are those of Wang and Deng's cos, arc and soft variants.
class CosFace(_ComparingHead):
    LAYER = heads.CosFaceHead


class ArcFace(_ComparingHead):
    LAYER = heads.ArcFaceHead
    BASE_MARGIN = 0.3
    PRESETS: ClassVar[Presets] = {"small": {"margin": 0.3}}


class NormalisedSoftmax(_ComparingHead):
    LAYER = heads.NormalisedSoftmaxHead
    BASE_MARGIN = 0.0
    MARGIN_STEP = 0.2
    PRESETS: ClassVar[Presets] = {"small": {"margin": 0}, "paper": {"margin": 0}}


class Triplet(Head):
    """FaceNet's loss on unit embeddings, with semi-hard impostors mined over the global batch."""

    PRESETS: ClassVar[Presets] = {
        preset: {"margin": 0.2, "images_per_person": 4, "min_images": 2} for preset in ("small", "paper")
    }

    def prepare(self, setup: Setup) -> list[str]:
        _require_genuine_pairs(setup, "The triplet loss")
        return super().prepare(setup)

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        embeddings = global_rows(tf.math.l2_normalize(features["embedding"], axis=1), batch["slot"])
        people = global_rows(batch["identity"], batch["slot"])
        loss = semihard_triplet_loss(people, embeddings, self.settings.margin)
        return loss, {"identity_loss": loss}
