"""GAC's automation module: layers whose groups stay alike share their weights."""

import numpy as np

from tffair.layers.adaptive import Adaptive
from tffair.matching.metrics import unit_rows
from tffair.stack import keras

SIMILARITY = "similarity/"
_PAPERS_TAU = -0.2
_SHARE_OF_LOWEST = 0.75  # A choice, between unrelated groups at 0 and opposed ones at 1.


def similarity(table: np.ndarray) -> float:
    """The mean cosine over all pairs of groups in `table` [groups, ...]."""
    vectors = unit_rows(table.reshape(len(table), -1).astype(float))
    return float((vectors @ vectors.T)[np.triu_indices(len(table), 1)].mean())


def default_tau(groups: int, neutral: bool) -> float:
    """From a neutral start, the shared kernel learns what groups have in common, and their own weights nearly
    cancel. Similarities then lie near the lowest that is possible, -1 / (groups - 1), so tau must as well.
    """
    return _SHARE_OF_LOWEST / (groups - 1) if neutral else _PAPERS_TAU


def adaptive_layers(backbone: keras.Model) -> list[Adaptive]:
    return [layer for layer in backbone.layers if isinstance(layer, Adaptive)]


def is_merged(layer: Adaptive) -> bool:
    return not np.ptp(layer.table.numpy(), axis=0).any()


class Merging(keras.callbacks.Callback):
    """After each epoch, logs every layer's similarity θ. After every `period`-th, merges those with -θ < tau.

    Merging gives all groups the mean of their weights and of their momenta. Each copy goes on getting its own
    group's gradient, so they can diverge again. There is no other state, so a resume needs nothing.
    """

    def __init__(self, tau: float | None, period: int) -> None:
        super().__init__()
        self._tau = tau
        self._period = period

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        layers = adaptive_layers(self.model.encoder.backbone)
        for layer in layers:
            theta = logs[SIMILARITY + layer.name] = similarity(layer.table.numpy())
            if self._tau is not None and (epoch + 1) % self._period == 0 and -theta < self._tau:
                for variable in (layer.table, self.model.momentum_of(layer.table)):
                    variable.assign(np.broadcast_to(variable.numpy().mean(axis=0), variable.shape))
        logs["adaptive_layers"] = sum(not is_merged(layer) for layer in layers)
