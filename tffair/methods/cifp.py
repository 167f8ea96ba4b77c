"""CIFP (Xu et al., CVPR 2021): a face pays a further margin for its own false matches."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tffair.layers.heads import CosFaceHead, MarginHead
from tffair.layers.replicas import by_replica, global_rows, global_sum
from tffair.methods.base import Presets
from tffair.methods.heads import CosineHead, HeadSettings
from tffair.methods.partial_fc import SampledCentres
from tffair.models.encoder import Batch
from tffair.settings import setting

_NO_COSINE = -2.0  # Below every cosine.


class _Layout(NamedTuple):
    """How the matrix of cosines is divided among the replicas.

    `exists` marks the columns that are classes. `total` completes a sum over this replica's columns, and
    `everyones` gathers all the replicas' entries.
    """

    exists: tf.Tensor
    total: Callable[[tf.Tensor], tf.Tensor]
    everyones: Callable[[tf.Tensor], tf.Tensor]


def _penalised(
    head: MarginHead,
    cosines: tf.Tensor,
    fixed: tf.Tensor,
    labels: tf.Tensor,
    groups: tf.Tensor,
    layout: _Layout,
    fmr: float | None,
) -> tf.Tensor:
    """The true cosine t becomes t - m - (1 + t) r, for the mean square r of the row's false matches.

    Those are its cosines to other centres above the batch's threshold for `fmr`. One that exceeds t may be a
    wrong label, and is set aside. The centres learn only from the terms of r that lie below t - m: `fixed`
    has the same cosines, with no gradient for the centres.
    """

    def row_sums(values: tf.Tensor) -> tf.Tensor:
        return layout.total(tf.reduce_sum(values, axis=1))

    is_true = tf.one_hot(labels, head.classes)
    true = row_sums(fixed * is_true)
    margin = head.margins_of(groups)
    counts = (is_true == 0) & (fixed <= true[:, None]) & layout.exists
    negatives = tf.stop_gradient(tf.where(counts, fixed, _NO_COSINE))
    everyone = tf.reshape(layout.everyones(negatives), [-1])
    remaining = tf.reduce_sum(tf.cast(everyone > _NO_COSINE, tf.float64))
    classes = layout.total(tf.reduce_sum(tf.cast(layout.exists, tf.float64)))
    rank = tf.math.ceil(remaining * fmr if fmr else remaining / (classes - 1))
    threshold = tf.math.top_k(everyone, tf.maximum(tf.cast(rank, tf.int32), 1)).values[-1]
    matches = tf.cast(negatives > threshold, cosines.dtype)
    terms = tf.where(fixed < (true - margin)[:, None], cosines, fixed)
    penalty = row_sums(matches * tf.square(terms)) / tf.maximum(row_sums(matches), 1)
    return head.with_true_lowered(cosines, labels, lambda own: own - margin - (1 + true) * penalty)


@dataclasses.dataclass(frozen=True)
class CifpSettings(HeadSettings):
    PREFIX = "cifp_"

    fmr: float | None = setting(
        None, "The FMR at each batch's threshold. Default: one false match for each face.", above=0, below=1
    )


class Cifp(CosineHead):
    LAYER = CosFaceHead
    SETTINGS = CifpSettings
    PRESETS: ClassVar[Presets] = {"paper": {"margin": 0.35}}

    def dense_logits(self, embeddings: tf.Tensor, batch: Batch) -> tf.Tensor:
        head = self.layers[0]
        centres = tf.stop_gradient(tf.math.l2_normalize(head.kernel, axis=0))
        fixed = tf.math.l2_normalize(embeddings, axis=1) @ centres
        exists = tf.fill([head.classes], True)
        layout = _Layout(exists, tf.identity, lambda rows: global_rows(rows, batch["slot"]))
        cosines = head.cosines_to_centres(embeddings)
        return _penalised(head, cosines, fixed, batch["identity"], batch["group"], layout, self.settings.fmr)

    def sampled_logits(self, sample: SampledCentres, embeddings: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
        fixed = sample._replace(centres=tf.stop_gradient(sample.centres)).cosines(embeddings)
        layout = _Layout(sample.exists, global_sum, by_replica)
        head = sample.as_head(self.layers[0])
        cosines = sample.cosines(embeddings)
        return _penalised(head, cosines, fixed, sample.labels, groups, layout, self.settings.fmr)
