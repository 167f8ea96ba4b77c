"""What a method can contribute to the one training loop."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tffair.data.index import Index
from tffair.data.pipeline import Batch
from tffair.data.sampler import SamplerSettings
from tffair.models.encoder import Features
from tffair.settings import Settings

Logs = dict[str, tf.Tensor]
Objective = Callable[[Features, Batch], tuple[tf.Tensor, Logs]]
Extract = Callable[[Index], dict[str, np.ndarray]]


@dataclasses.dataclass(frozen=True, eq=False)
class Adversary:
    """A second player. Before every `period`-th step it takes `steps` steps against the frozen encoder.

    Each has a new batch, from a stream apart from the encoder's, and lowers `objective` through `layer`.
    """

    layer: keras.layers.Layer
    optimiser: keras.optimizers.Optimizer
    objective: Objective
    steps: int
    period: int

    def steps_before(self, step: int) -> int:
        return 0 if step % self.period else self.steps


class Method:
    """Base of the methods.

    Attributes:
        SETTINGS: The class of its settings.
        PRESETS: For each preset, the flags that this method changes.
        IS_HEAD: Whether it is the identity loss, of which a run has one.
        labels: Integer columns that it adds to each batch, one entry a training row.
        label_maps: What those integers stand for.
        layers: Its parts that are trained with the encoder but not served.
    """

    SETTINGS: ClassVar[type[Settings]]
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    IS_HEAD: ClassVar[bool] = False

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.labels: dict[str, np.ndarray] = {}
        self.label_maps: dict[str, list[str]] = {}
        self.layers: list[keras.layers.Layer] = []
        self.adversary: Adversary | None = None

    def refiners(self) -> list[keras.layers.Layer]:
        """New layers that become part of the served encoder; see `Encoder`."""
        return []

    def prepare(self, train: Index, sampler: SamplerSettings) -> list[str]:
        """Checks that the data suits the method, and sets the labels. Returns notes for the user."""
        raise NotImplementedError

    def build(self, embedding_size: int) -> None:
        """Builds `layers` and `adversary`, under the distribution strategy."""

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        """Returns its term of the loss and scalars to log, all float32 and taken over the global batch."""
        raise NotImplementedError

    def diagnose(self, extract: Extract, known: Index, unseen: Index) -> dict[str, Any]:
        """Returns sections for the report. They may be fitted on `known` people and measured on `unseen`."""
        return {}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        """Returns lines for the console about its sections."""
        return []
