"""What a method can contribute to the one training loop."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair.data.index import Index
from tffair.data.sampler import SamplerSettings
from tffair.data.splits import group_sizes
from tffair.errors import InputError
from tffair.methods.partial_fc import ShardedCentres
from tffair.models.encoder import Batch, Encoder, EncoderSettings, Features, Variant
from tffair.settings import Settings
from tffair.stack import keras

Logs = dict[str, tf.Tensor]
Objective = Callable[[Features, Batch], tuple[tf.Tensor, Logs]]
Presets = Mapping[str, Mapping[str, Any]]  # Flags, by the name of the preset.
Sections = Mapping[str, Mapping[str, Any]]  # Of the report, by key. Each method types its own.
Extract = Callable[[Index], dict[str, np.ndarray]]


@dataclasses.dataclass(frozen=True, eq=False)
class Adversary:
    """Before every `period`-th training step, it takes `steps` steps of its own against the frozen encoder.

    Each draws a new batch, from a stream apart from the encoder's, and trains `layer` to lower `objective`.
    """

    layer: keras.layers.Layer
    optimiser: keras.optimizers.Optimizer
    objective: Objective
    steps: int
    period: int

    def steps_before(self, step: int) -> int:
        return 0 if step % self.period else self.steps


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """What a method is told about its run.

    Attributes:
        train: The images that are trained on. `labels` have an entry for each.
        validation: The val people's images.
        scores_validation: Whether the report scores the val people, not the test people.
        length: The epochs, and the steps in each.
        spare: The images of the train split's people who have too few to be trained on.
        fmr: The report's first target.
        starts_trained: Whether the run starts from a trained encoder, or from its embeddings.
        head: The run's identity loss, which is prepared and built before the other methods.
    """

    train: Index
    validation: Index
    scores_validation: bool
    encoder: EncoderSettings
    sampler: SamplerSettings
    length: tuple[int, int]
    seed: int
    head_name: str
    head: "Method"
    spare: Index | None = None
    fmr: float = 0.001
    starts_trained: bool = False


class TrainedRun(NamedTuple):
    """A diagnostic may be fitted on the `known` people and measured on the `unseen`, who may be none.

    `notes` are the report's, which a method may add to.
    """

    folder: Path
    history: pd.DataFrame
    encoder: Encoder
    extract: Extract
    known: Index
    unseen: Index
    notes: list[str]


class ExtraCost(NamedTuple):
    """The most that a method's stages take: time in the run's `steps`, and disk in its `checkpoints`."""

    steps: float = 0
    checkpoints: float = 0


class RolloutTrainer(Protocol):
    """A throwaway copy of the run's model."""

    def restore(self, snapshot: Path | None) -> None:
        """Without a `snapshot` it only builds the model, which then has its initial weights."""

    def train(self, steps: range, repeat: int = 0) -> None:
        """The batches depend only on `steps` and `repeat`."""

    def save(self, snapshot: Path) -> None: ...

    def has_snapshot(self, place: Path) -> bool: ...

    def embed(self, index: Index) -> np.ndarray: ...


class AuxiliaryTraining(Protocol):
    """Training that a method can order before the run's own, on the run's data and devices."""

    def on_people(self, people: Collection[str]) -> AbstractContextManager["AuxiliaryTraining"]:
        """Inside, the methods' labels are cut to those people's rows, and the head has only their centres."""

    def rollout_trainer(self, people: Collection[str], **schedule: Any) -> RolloutTrainer:
        """Its batches have only those people. `schedule` replaces settings of the run's optimiser."""

    def train_side_model(
        self, name: str, task: "Method", settings: EncoderSettings, epochs: int
    ) -> tuple[Encoder, Extract]:
        """Trains another encoder on `task` alone, with balanced groups, resumably in the subfolder `name`."""


def require_groups(train: Index, method: str) -> dict[str, int]:
    """Returns the number of people in each group."""
    sizes = group_sizes(train)
    if len(sizes) < 2:
        found = f"only the group {next(iter(sizes))!r}" if sizes else "no groups"
        raise InputError(
            f"{method} needs two groups or more, and the training people of {train.source} have {found}. "
            "Give a manifest with a group column, or a folder of groups (group/person/image)."
        )
    return sizes


class Method:
    """Base of the methods. Only `loss` must be defined.

    Attributes:
        SETTINGS: The class of its settings.
        PRESETS: For each preset, the flags that this method changes. Those of "small" also serve "tune" and
            "adapt", unless these have their own.
        WITH_INIT: The flags that it changes when the run starts from another's encoder.
        INHERITED: The flags that give its weights their meaning. They default to those of the `--init` run.
        PICTURES: The files that its `review` may draw. They enter the report's page, so they show no face.
        labels: Integer columns that it adds to each batch, one entry a training row.
        label_maps: What those integers stand for.
        inputs: For each of its flags that names a file, what it read there. A resumed run must read the same.
        also_measures: The images that it will embed as the run trains, besides the train and val images.
        layers: Its parts that are trained with the encoder but not served.
        centres: Class centres that are too many for a layer. Its `loss` gets a sample of them in the batch.
    """

    SETTINGS: ClassVar[type[Settings]] = Settings
    PRESETS: ClassVar[Presets] = {}
    WITH_INIT: ClassVar[Mapping[str, Any]] = {}
    INHERITED: ClassVar[Sequence[str]] = ()
    PICTURES: ClassVar[Sequence[str]] = ()

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.labels: dict[str, np.ndarray] = {}
        self.label_maps: dict[str, list[str]] = {}
        self.inputs: dict[str, Any] = {}
        self.layers: list[keras.layers.Layer] = []
        self.also_measures: list[Index] = []
        self.adversary: Adversary | None = None
        self.centres: ShardedCentres | None = None

    @classmethod
    def preset(cls, name: str, head: type["Method"]) -> Mapping[str, Any]:
        """The flags that it changes in the preset `name`, in a run with this `head`."""
        return cls.PRESETS.get(name, {} if name == "paper" else cls.PRESETS.get("small", {}))

    @classmethod
    def refuse(cls, others: Sequence[type["Method"]]) -> str | None:
        """The reason why it cannot join a run's other methods, if there is one."""
        return None

    def prepare(self, setup: Setup) -> list[str]:
        """Checks that the data suits the method, and sets the labels. Returns notes for the user."""
        return []

    def before_training(self, folder: Path, auxiliary: AuxiliaryTraining) -> None:
        """Does its own stages in the run folder, resumably."""

    def extra_cost(self) -> ExtraCost:
        """The cost of `before_training`, for a dry run. The method has been prepared."""
        return ExtraCost()

    def refiners(self) -> list[keras.layers.Layer]:
        """New layers that become part of the served encoder; see `Encoder`."""
        return []

    def variant(self, label_maps: Mapping[str, Sequence[str]]) -> Variant | None:
        """Its own kind of encoder, if it has one, given all methods' `label_maps`."""
        return None

    def build(self, embedding_size: int) -> None:
        """Builds `layers` and `adversary`, under the distribution strategy."""

    def start(self, encoder: Encoder) -> None:
        """Sets weights of the encoder before its first step."""

    def start_from(self, encoder: Encoder, extract: Extract, train: Index) -> None:
        """Sets weights that need a trained encoder's embeddings. `--start_decay` pulls towards them."""

    def rates(self, encoder: Encoder) -> list[tuple[tf.Variable, float]]:
        """The encoder's weights for which Adam takes a multiple of its usual step."""
        return []

    def adopt(self, extract: Extract, train: Index) -> None:
        """Fits its own `layers` to an encoder that is trained already, before the first step."""

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        """Returns its term of the loss and scalars to log, all float32 and taken over the global batch."""
        raise NotImplementedError

    def callbacks(self, extract: Extract) -> list[keras.callbacks.Callback]:
        """They run before an epoch's history and checkpoint are written."""
        return []

    def review(self, run: TrainedRun) -> Sections:
        """Returns sections for the report. It may add pictures to the run's folder."""
        return {}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        """Returns lines for the console about its sections."""
        return []
