"""GAC (Gong, Liu and Jain, CVPR 2021): kernel masks and gates for each group, and a de-biasing loss."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair.errors import InputError
from tffair.layers.replicas import global_rows
from tffair.methods.base import (
    AuxiliaryTraining,
    Extract,
    Logs,
    Method,
    Presets,
    Sections,
    Setup,
    TrainedRun,
    require_groups,
)
from tffair.methods.gac import gradcam, merging, plots, routing
from tffair.methods.gac.encoder import (
    GROUP_SCORES,
    PARTS,
    ROUTE,
    Adaptation,
    AdaptiveEncoder,
    classifier_settings,
)
from tffair.models.backbones import BACKBONES
from tffair.models.encoder import Batch, Encoder, Features
from tffair.notes import Note
from tffair.settings import Settings, setting
from tffair.stack import keras

_MOST_GROUPS = 64  # A choice: more are likely to be a mistake in the group column.


@dataclasses.dataclass(frozen=True)
class GacSettings(Settings):
    PREFIX = "gac_"

    parts: tuple[str, ...] = setting(
        ("kernel", "channel"), "The parts that have weights for each group.", choices=PARTS
    )
    placement: str = setting(
        "auto",
        "Which layers adapt. auto: all, merged by --gac_tau; hand: the paper's choice; all: none is merged.",
        choices=("auto", "hand", "all"),
    )
    start: str = setting(
        "neutral",
        "How the masks and gates are initialised. neutral: to change nothing; paper: at random.",
        choices=("neutral", "paper"),
    )
    tau: float | None = setting(
        None,
        "A layer merges when its similarity exceeds -tau. Default: to suit the start and the groups.",
        at_least=-1,
        below=1.001,
    )
    merge_every: int = setting(1, "Epochs between merges.", at_least=1)

    rate: float = setting(1.0, "With Adam: the masks' and gates' rate, as a multiple of the run's.", above=0)

    bias_weight: float = setting(0.1, "Weight of the de-biasing loss (lambda).", at_least=0)
    bias_form: str = setting(
        "person", "Penalise each person, or only each group's mean.", choices=("person", "group")
    )
    bias_normalise: bool = setting(True, "Take the de-biasing loss on unit embeddings.")

    labels: str = setting(
        "given",
        "Which group labels select a face's weights in training.",
        choices=("given", "estimated", "random"),
    )
    routing: str = setting(
        "probabilities",
        "An image of unknown group blends its likely groups' embeddings, or takes the likeliest's.",
        choices=("probabilities", "likeliest"),
    )
    classifier: str = setting("small", "The backbone that estimates the group.", choices=BACKBONES)
    classifier_length: float = setting(0.25, "The classifier's epochs as a share of the run's.", above=0)


class LayerEnd(TypedDict):
    similarity: float
    merged: bool


class GacSection(TypedDict, total=False):
    """The report's `gac`. There is no `tau` where nothing merges."""

    labels: str
    tau: float
    layers: dict[str, LayerEnd]


class Gac(Method):
    """Without parts and without the de-biasing loss, training is exactly the head's on the same batches."""

    SETTINGS = GacSettings
    PICTURES = ("similarity.png", "correlations.png", "gradcam.png")
    PRESETS: ClassVar[Presets] = {
        "small": {
            "balance_groups": True,
            "images_per_person": 2,
            "learning_rate": 0.03,
            "weight_decay": 0.006,
        },
        # These change nothing else, so a plain run with the same preset differs only in what GAC adds.
        # In so few steps the groups' weights hardly diverge, so merging would undo every layer.
        "tune": {"gac_classifier_length": 1, "gac_placement": "all"},
        "adapt": {"gac_placement": "all"},
        "paper": {
            "backbone": "iresnet50",
            "balance_groups": True,
            "images_per_person": 4,
            "rate_drops": (0.25, 0.85, 0.95),
            "gac_start": "paper",
            "gac_bias_weight": 0.1,
            "gac_classifier": "iresnet18",
            "gac_routing": "likeliest",
        },
    }
    WITH_INIT: ClassVar[Mapping[str, Any]] = {"gac_start": "neutral"}

    def variant(self, label_maps: Mapping[str, Sequence[str]]) -> Adaptation | None:
        own = self.settings
        if not own.parts:
            return None
        by_hand = own.placement == "hand"
        neutral = own.start == "neutral"
        blends = own.routing == "probabilities"
        groups = tuple(label_maps["group"])
        return Adaptation(groups, frozenset(own.parts), by_hand, neutral, own.classifier, blends)

    def prepare(self, setup: Setup) -> list[str]:
        self._setup = setup
        train = setup.train
        own = self.settings
        self._classifier: Encoder | None = None
        self._groups = list(require_groups(train, "GAC"))
        if len(self._groups) > _MOST_GROUPS:
            raise InputError(
                f"GAC takes up to {_MOST_GROUPS} groups, and {train.source} has {len(self._groups)}. "
                "Check the group column, or --group_by."
            )
        if own.parts and not setup.encoder.network.takes_hooks:
            suitable = [name for name, backbone in BACKBONES.items() if backbone.takes_hooks]
            raise InputError(f"GAC needs one of the backbones {', '.join(suitable)}. Set --backbone.")
        if own.bias_weight and setup.sampler.images_per_person < 2:
            raise InputError(
                "GAC's de-biasing loss compares a person's images in a batch. "
                "Set --images_per_person=2 or more, or --gac_bias_weight=0."
            )
        self._targets = given = train.codes("group", self._groups)
        if own.labels == "random":
            self._targets = np.random.default_rng(setup.seed).integers(len(self._groups), size=len(train))
        of_people = pd.Index(self._groups).get_indexer(train.table["identity"].map(train.person_groups()))
        columns = {ROUTE: self._targets, "row": np.arange(len(train)), "person_group": of_people}
        self.labels = {name: column.astype(np.int32) for name, column in columns.items()}

        notes: list[str] = []
        if own.parts and own.labels == "given" and (unknown := (given < 0).sum()):
            text = f"{unknown} training images have no group, so GAC uses its estimate for them."
            notes.append(Note("missing_labels", text))
        if own.bias_weight and setup.sampler.batch_size < len(self._groups) * setup.sampler.images_per_person:
            text = "A batch is too small to hold every group, which weakens GAC's de-biasing loss."
            notes.append(Note("small_batch", text))
        return notes

    def before_training(self, folder: Path, auxiliary: AuxiliaryTraining) -> None:
        if not self.settings.parts:
            return
        setup = self._setup
        task = routing.ClassifierTask(None)
        task.labels = {"target": self._targets.astype(np.int32)}
        self._classifier, extract = auxiliary.train_side_model(
            "classifier",
            task,
            classifier_settings(setup.encoder, self.settings.classifier, len(self._groups)),
            epochs=math.ceil(self.settings.classifier_length * setup.length[0]),
        )
        estimated = (self._targets < 0) | (self.settings.labels == "estimated")
        if estimated.any():
            self.labels[ROUTE][estimated] = extract(setup.train.take(estimated))["embedding"].argmax(axis=1)

    def start(self, encoder: Encoder) -> None:
        if isinstance(encoder, AdaptiveEncoder) and self._classifier is not None:
            encoder.load_classifier(self._classifier)

    def rates(self, encoder: Encoder) -> list[tuple[tf.Variable, float]]:
        layers = merging.adaptive_layers(encoder.backbone)
        return [(layer.table, self.settings.rate) for layer in layers if self.settings.rate != 1]

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        own = self.settings
        embeddings = features["embedding"]
        if not own.bias_weight:
            return tf.constant(0.0), {}
        if own.bias_normalise:
            embeddings = tf.math.l2_normalize(embeddings, axis=1)
        sampler = self._setup.sampler
        runs = [sampler.batch_size // sampler.images_per_person, sampler.images_per_person]
        rows = tf.reshape(global_rows(batch["row"], batch["slot"]), runs)
        groups = tf.reshape(global_rows(batch["person_group"], batch["slot"]), runs)
        embeddings = tf.reshape(global_rows(embeddings, batch["slot"]), [*runs, embeddings.shape[1]])
        loss = debiasing_loss(embeddings, rows, groups[:, 0], len(self._groups), own.bias_form == "person")
        return own.bias_weight * loss, {"bias_loss": loss}

    @property
    def _tau(self) -> float | None:
        own = self.settings
        if own.placement != "auto":
            return None
        return merging.default_tau(len(self._groups), own.start == "neutral") if own.tau is None else own.tau

    def callbacks(self, extract: Extract) -> list[keras.callbacks.Callback]:
        return [merging.Merging(self._tau, self.settings.merge_every)] if self.settings.parts else []

    def review(self, run: TrainedRun) -> Sections:
        if not self.settings.parts:
            return {}
        synthetic = self._setup.train.synthetic
        layers = merging.adaptive_layers(run.encoder.backbone)
        history = run.history.set_index("epoch")
        thetas = pd.DataFrame({layer.name: history[merging.SIMILARITY + layer.name] for layer in layers})
        merged = [layer.name for layer in layers if merging.is_merged(layer)]
        plots.draw_similarity(thetas, self._tau, merged, synthetic, run.folder / "similarity.png")
        if run.encoder.settings.network.input_shape is None and (people := gradcam.sample(run.unseen)):
            maps = {"GAC": gradcam.group_maps(run.encoder, people)}
            plots.draw_attention(maps, None, synthetic, run.folder / "gradcam.png")
        ends = {
            name: LayerEnd(similarity=theta, merged=name in merged) for name, theta in thetas.iloc[-1].items()
        }
        section = GacSection(labels=self.settings.labels, layers=ends)
        if self._tau is not None:
            section["tau"] = self._tau
        return {**self._review_classifier(run, synthetic), "gac": section}

    def _review_classifier(self, run: TrainedRun, synthetic: bool) -> Sections:
        labelled = run.unseen.take(run.unseen.codes("group", self._groups) >= 0)
        if not len(labelled):
            return {}
        features = run.extract(labelled)
        if correlations := plots.impostor_correlations(features["embedding"], labelled.table):
            plots.draw_correlations(correlations, synthetic, run.folder / "correlations.png")
        estimates = np.array(self._groups)[features[GROUP_SCORES].argmax(axis=1)]
        return {"group_classifier": routing.classifier_section(labelled.table, estimates)}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        lines = []
        if classifier := report.get("group_classifier"):
            groups = classifier["groups"]
            found = ", ".join(f"{name} {group['accuracy']:.1%}" for name, group in groups.items())
            lines.append(f"The model estimates each image's group internally. It is right for: {found}")
        if section := report.get("gac"):
            kept = sum(not layer["merged"] for layer in section["layers"].values())
            lines.append(f"{kept} of {len(section['layers'])} layers kept weights for each group.")
        return lines


def debiasing_loss(
    embeddings: tf.Tensor, rows: tf.Tensor, groups: tf.Tensor, count: int, by_person: bool
) -> tf.Tensor:
    """GAC's de-biasing loss: every group's people should cluster equally tightly.

    It takes P people's `embeddings` [P, N, D], those images' `rows` [P, N] and the people's `groups` [P].

    A person's spread is the mean squared distance of their N embeddings to their mean. The loss averages
    over the groups how far a group's people, or its mean, are from the mean of the groups' mean spreads.

    The sampler repeats an image when a person has too few, which would fake a tight cluster. So the spread is
    taken from the pairs of different images, which is the same thing when there is no repeat. People with one
    image, or of group -1, are left out. With fewer than two of the `count` groups present, the loss is 0.
    """
    images = embeddings.shape[1]
    differ = tf.cast(rows[:, :, None] != rows[:, None], embeddings.dtype)
    distances = tf.reduce_sum(tf.square(embeddings[:, :, None] - embeddings[:, None]), axis=-1)
    pairs = tf.reduce_sum(differ, axis=[1, 2])
    mean_distance = tf.reduce_sum(distances * differ, axis=[1, 2]) / tf.maximum(pairs, 1)
    spread = mean_distance * (images - 1) / (2 * images)

    members = tf.one_hot(groups, count, dtype=spread.dtype) * tf.sign(pairs)[:, None]
    sizes = tf.reduce_sum(members, axis=0)
    present = tf.reduce_sum(tf.sign(sizes))
    weights = members / tf.maximum(sizes, 1)
    of_groups = tf.linalg.matvec(weights, spread, transpose_a=True)
    overall = tf.reduce_sum(of_groups) / tf.maximum(present, 1)
    if by_person:
        total = tf.reduce_sum(weights * tf.abs(spread - overall)[:, None])
    else:
        total = tf.reduce_sum(tf.sign(sizes) * tf.abs(of_groups - overall))
    return tf.cast(present > 1, total.dtype) * total / tf.maximum(present, 1)
