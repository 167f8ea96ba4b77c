"""GAC (Gong, Liu and Jain, CVPR 2021): kernel masks and gates for each group, and a de-biasing loss."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.layers.replicas import global_mean, global_rows
from tffair.methods.base import AuxiliaryTraining, Extract, Logs, Method, Sections, Setup, require_groups
from tffair.methods.gac import correlations, gradcam, merging, plots, routing
from tffair.methods.gac.debiasing import debiasing_loss
from tffair.methods.gac.encoder import GROUP_SCORES, ROUTE, Adaptation, AdaptiveEncoder, classifier_settings
from tffair.methods.gac.settings import RESNETS, GacSettings
from tffair.models.encoder import Batch, Encoder, Features
from tffair.notes import Note
from tffair.stack import keras

_MOST_GROUPS = 64


class LayerEnd(TypedDict):
    similarity: float
    merged: bool


class GacSection(TypedDict, total=False):
    """The report's `gac`. There is no `tau` where nothing merges."""

    labels: str
    tau: float
    layers: dict[str, LayerEnd]


class GroupAccuracy(TypedDict):
    accuracy: float
    images: int


class ClassifierSection(TypedDict, total=False):
    """The report's `group_classifier`."""

    accuracy: float
    groups: dict[str, GroupAccuracy]
    split_genuine_pairs: float


class _Classifier(Method):
    """Trains an encoder whose embedding is a score for each group."""

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        known = batch["target"] >= 0
        labels = tf.maximum(batch["target"], 0)
        logits = routing.LOGIT_SCALE * features["embedding"]
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return global_mean(losses, known), {}


class Gac(Method):
    """Without parts and without the de-biasing loss, training is exactly the head's on the same batches."""

    SETTINGS = GacSettings
    PICTURES = ("similarity.png", "correlations.png", "gradcam.png")
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {
            "balance_groups": True,
            "images_per_person": 2,
            "learning_rate": 0.03,
            "weight_decay": 0.006,
        },
        # These change nothing else, so a plain run with the same preset differs only in what GAC adds.
        # In so few steps the groups' weights hardly part, so merging would undo every layer.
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
        self._correlations: dict[tuple[str, str], np.ndarray] = {}
        self._groups = list(require_groups(train, "GAC"))
        if len(self._groups) > _MOST_GROUPS:
            raise InputError(
                f"GAC takes up to {_MOST_GROUPS} groups, and {train.source} has {len(self._groups)}. "
                "Check the group column, or --group_by."
            )
        if own.parts and not setup.encoder.network.takes_hooks:
            raise InputError(f"GAC needs one of the backbones {', '.join(RESNETS)}. Set --backbone.")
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
            notes.append(
                Note(
                    "missing_labels",
                    f"{unknown} training images have no group, so GAC uses its estimate for them.",
                )
            )
        if own.bias_weight and setup.sampler.batch_size < len(self._groups) * setup.sampler.images_per_person:
            notes.append(
                Note(
                    "small_batch",
                    "A batch is too small to hold every group, which weakens GAC's de-biasing loss.",
                )
            )
        return notes

    def before_training(self, folder: Path, auxiliary: AuxiliaryTraining) -> None:
        if not self.settings.parts:
            return
        setup = self._setup
        task = _Classifier(None)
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
        rows, groups = (
            tf.reshape(global_rows(batch[name], batch["slot"]), runs) for name in ("row", "person_group")
        )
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

    def review(self, folder: Path, encoder: Encoder, unseen: Index) -> Sections:
        if not self.settings.parts:
            return {}
        synthetic = self._setup.train.synthetic
        layers = merging.adaptive_layers(encoder.backbone)
        history = pd.read_csv(folder / "history.csv", index_col="epoch")
        thetas = pd.DataFrame({layer.name: history[merging.SIMILARITY + layer.name] for layer in layers})
        merged = [layer.name for layer in layers if merging.is_merged(layer)]
        plots.draw_similarity(thetas, self._tau, merged, synthetic, folder / "similarity.png")
        if self._correlations:
            plots.draw_correlations(self._correlations, synthetic, folder / "correlations.png")
        if encoder.settings.network.input_shape is None and (people := gradcam.sample(unseen)):
            maps = {"GAC": gradcam.group_maps(encoder, people)}
            plots.draw_attention(maps, None, synthetic, folder / "gradcam.png")
        ends = {
            name: LayerEnd(similarity=theta, merged=name in merged) for name, theta in thetas.iloc[-1].items()
        }
        section = GacSection(labels=self.settings.labels, layers=ends)
        if self._tau is not None:
            section["tau"] = self._tau
        return {"gac": section}

    def diagnose(self, extract: Extract, known: Index, unseen: Index) -> Sections:
        labelled = unseen.take(unseen.codes("group", self._groups) >= 0)
        if not self.settings.parts or not len(labelled):
            return {}
        features = extract(labelled)
        self._correlations = correlations.between_groups(features["embedding"], labelled.table)
        guesses = np.array(self._groups)[features[GROUP_SCORES].argmax(axis=1)]
        table = labelled.table.assign(guess=guesses, right=guesses == labelled.column("group"))
        groups = {
            name: GroupAccuracy(accuracy=float(rows["right"].mean()), images=len(rows))
            for name, rows in table.groupby("group")
        }
        section = ClassifierSection(accuracy=float(table["right"].mean()), groups=groups)
        people = table.groupby(["identity", "guess"]).size().groupby("identity")
        if pairs := (people.sum() * (people.sum() - 1)).sum():
            alike = people.apply(lambda sizes: (sizes * (sizes - 1)).sum()).sum()
            section["split_genuine_pairs"] = float(1 - alike / pairs)
        return {"group_classifier": section}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        lines = []
        if classifier := report.get("group_classifier"):
            found = ", ".join(
                f"{name} {group['accuracy']:.1%}" for name, group in classifier["groups"].items()
            )
            lines.append(f"The model estimates each image's group internally. It is right for: {found}")
        if section := report.get("gac"):
            kept = sum(not layer["merged"] for layer in section["layers"].values())
            lines.append(f"{kept} of {len(section['layers'])} layers end adaptive.")
        return lines
