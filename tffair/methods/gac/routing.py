"""GAC's group classifier, and which groups' weights an image of unknown group passes through."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import comb

from tffair.layers.replicas import cross_entropy
from tffair.methods.base import Logs, Method
from tffair.models.encoder import Batch, Features

LOGIT_SCALE = 3.0  # A choice: the scores leave a BatchNorm with a variance of 1, too little for confidence.
# A group this much less likely than the likeliest gets no pass. In GAC's positive control, that kept nine
# tenths of the gain of passing through all four groups, with a third of the passes.
_LOWEST_ODDS = 0.05


class ClassifierTask(Method):
    """Trains an encoder whose embedding is a score for each group."""

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        return cross_entropy(batch["target"], LOGIT_SCALE * features["embedding"]), {}


class GroupAccuracy(TypedDict):
    accuracy: float
    images: int


class ClassifierSection(TypedDict, total=False):
    """The report's `group_classifier`."""

    accuracy: float
    groups: dict[str, GroupAccuracy]
    split_genuine_pairs: float


def classifier_section(images: pd.DataFrame, estimates: np.ndarray) -> ClassifierSection:
    """How often the `estimates` name the images' groups, and how often they differ within a genuine pair."""
    table = images.assign(estimate=estimates, right=estimates == images["group"].to_numpy())
    groups = {
        name: GroupAccuracy(accuracy=float(rows["right"].mean()), images=len(rows))
        for name, rows in table.groupby("group")
    }
    section = ClassifierSection(accuracy=float(table["right"].mean()), groups=groups)
    if genuine := comb(table.groupby("identity").size(), 2).sum():
        alike = comb(table.groupby(["identity", "estimate"]).size(), 2).sum()
        section["split_genuine_pairs"] = float(1 - alike / genuine)
    return section


def likeliest(scores: tf.Tensor) -> tf.Tensor:
    """The group with the highest of the classifier's `scores` [B, groups], int32 [B]."""
    return tf.argmax(scores, axis=1, output_type=tf.int32)


def probable_shares(scores: tf.Tensor) -> tf.Tensor:
    """The classifier's probabilities [B, groups], lowered so that those of unlikely groups are exactly 0.

    They change continuously with the scores, so two images near a boundary between groups are treated alike.
    """
    odds = tf.exp(LOGIT_SCALE * (scores - tf.reduce_max(scores, axis=1, keepdims=True)))
    kept = tf.nn.relu(odds - _LOWEST_ODDS)
    return kept / tf.reduce_sum(kept, axis=1, keepdims=True)


def blend(
    features_of: Callable[[tf.Tensor, tf.Tensor], Features], inputs: tf.Tensor, shares: tf.Tensor
) -> Features:
    """Each input's features [B, D], as the mean over the groups that is weighted by `shares` [B, groups].

    `features_of` maps inputs and their groups, in rising order, to features. An input takes one pass for
    each share that is not 0.
    """
    takes_pass = tf.not_equal(tf.transpose(shares), 0)
    groups, rows = tf.unstack(tf.cast(tf.where(takes_pass), tf.int32), axis=1)
    passes = features_of(tf.gather(inputs, rows), groups)

    # The passes are numbered from 1, and 0 picks a row of zeros. So a NaN cannot reach another input.
    taken = tf.cast(takes_pass, tf.int32)
    numbers = taken * tf.reshape(tf.cumsum(tf.reshape(taken, [-1])), tf.shape(taken))

    def weighted_mean(feature: tf.Tensor) -> tf.Tensor:
        by_group = tf.gather(tf.pad(feature, [[1, 0], [0, 0]]), tf.transpose(numbers))
        mean = tf.reduce_sum(by_group * shares[:, :, None], axis=1)
        return tf.ensure_shape(mean, [None, feature.shape[1]])

    return {name: weighted_mean(feature) for name, feature in passes.items()}
