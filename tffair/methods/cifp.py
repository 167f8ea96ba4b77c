"""CIFP (Xu et al., CVPR 2021): a face pays a further margin for its own false matches."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tffair.layers.heads import CosFaceHead
from tffair.layers.replicas import global_mean, global_rows
from tffair.methods.base import Logs
from tffair.methods.heads import CosineHead, HeadSettings
from tffair.models.encoder import Features
from tffair.pipeline.batches import Batch
from tffair.settings import setting


def cifp_logits(head: CosFaceHead, embeddings: tf.Tensor, batch: Batch, fmr: float | None) -> tf.Tensor:
    """The true cosine t becomes t - m - (1 + t) r, for the mean square r of the row's false matches.

    Those are its cosines to other centres above the batch's threshold for `fmr`. One that exceeds t may be a
    wrong label, and is set aside. The centres learn only from the terms of r that lie below t - m.
    """
    cosines, is_true = head.cosines_to_centres(embeddings), tf.one_hot(batch["identity"], head.classes)
    fixed = tf.math.l2_normalize(embeddings, axis=1) @ tf.stop_gradient(
        tf.math.l2_normalize(head.kernel, axis=0)
    )
    true, margin = tf.reduce_sum(fixed * is_true, axis=1), head.margins_of(batch["group"])
    counts = (is_true == 0) & (fixed <= true[:, None])
    negatives = tf.stop_gradient(tf.where(counts, fixed, -2.0))
    everyone = tf.reshape(global_rows(negatives, batch["slot"]), [-1])
    remaining = tf.reduce_sum(tf.cast(everyone > -2, tf.float64))
    rank = tf.math.ceil(remaining * fmr if fmr else remaining / (head.classes - 1))
    threshold = tf.math.top_k(everyone, tf.maximum(tf.cast(rank, tf.int32), 1)).values[-1]
    matches = tf.cast(negatives > threshold, cosines.dtype)
    terms = tf.where(fixed < (true - margin)[:, None], cosines, fixed)
    penalty = tf.reduce_sum(matches * tf.square(terms), axis=1) / tf.maximum(
        tf.reduce_sum(matches, axis=1), 1
    )
    return head.with_true_lowered(cosines, batch["identity"], lambda own: own - margin - (1 + true) * penalty)


@dataclasses.dataclass(frozen=True)
class CifpSettings(HeadSettings):
    PREFIX = "cifp_"

    fmr: float | None = setting(
        None, "The FMR of a batch's threshold. Default: one false match a face.", above=0, below=1
    )


class Cifp(CosineHead):
    LAYER = CosFaceHead
    SETTINGS = CifpSettings
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"margin": 0.35}}

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        logits = cifp_logits(self.layers[0], features["embedding"], batch, self.settings.fmr)
        loss = global_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["identity"], logits))
        return loss, {"identity_loss": loss}
