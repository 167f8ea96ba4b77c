"""Decorrelated adversarial learning (Wang, Gong, Li and Liu, CVPR 2019).

The embedding x is split into x_age = R(x) and x_id = x - x_age. The encoder minimises

    identity loss(x_id) + nuisance_weight * cross-entropy(head(x_age), age group)
                        + correlation_weight * |rho(x_id, x_age)|

while an adversary moves rho's two projections to maximise |rho|. Any column can take the place of age.

The small preset departs from the paper in four ways, since its runs are short. Its values were chosen on the
synthetic val people.

- It holds x_age constant inside rho. Otherwise the cheapest way to lower rho is to switch R off.
- The correlation's weight rises late. From the first step, it keeps the encoder from learning the identities.
- The adversary has many pairs of projections, because age takes up several directions.
- Epsilon is of the size of a leading direction's variance, so rho ignores those too faint to move a cosine.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tffair.data.index import Index
from tffair.data.splits import sample_rows
from tffair.errors import InputError
from tffair.layers.decorrelation import BatchCanonicalCorrelation, ResidualFactorisation
from tffair.layers.replicas import cross_entropy, global_mean
from tffair.methods.base import Adversary, Extract, Logs, Method, Presets, Sections, Setup, TrainedRun
from tffair.methods.dal import diagnostics
from tffair.methods.dal.nuisance import Nuisance, nuisance_axes, project_out
from tffair.methods.dal.verdict import verdict, write_ablation_spec
from tffair.models.encoder import Batch, Encoder, Features
from tffair.notes import Note
from tffair.settings import Settings, setting
from tffair.stack import keras

_PART = "factorisation"
_DIAGNOSTIC_IMAGES = 4000  # A choice, which bounds the time that the fits take.
# Chosen on FG-NET.
_FROM_A_GOOD_ENCODER = {
    "dal_correlation_weight": 2,
    "dal_rise": 0,
    "dal_directions": 1,
    "dal_penalty": "square",
    "dal_epsilon": 0.01,
    "dal_adversary_rate": 0.1,
}


@dataclasses.dataclass(frozen=True)
class DalSettings(Settings):
    PREFIX = "dal_"

    ablation: str = setting(
        "full",
        "identity: the identity loss only; age: plus the nuisance loss; full: plus decorrelation.",
        choices=("identity", "age", "full"),
    )
    nuisance: str = setting("age", "The manifest's column to take out of the embedding.")
    start: str = setting(
        "paper",
        "How the nuisance part is initialised. paper: small and random; neutral: to change nothing; "
        "linear: to project out the nuisance's directions.",
        choices=("paper", "neutral", "linear"),
    )
    nuisance_weight: float = setting(0.5, "Weight of the nuisance loss (lambda 1).", at_least=0)
    correlation_weight: float = setting(15.0, "Weight of the correlation (lambda 2).", at_least=0)
    rise: float = setting(
        3.0, "Lambda 2 is multiplied by the share of the run that has passed, to this power.", at_least=0
    )
    directions: int = setting(32, "Pairs of projections that the adversary moves.", at_least=1)
    penalty: str = setting("abs", "The function of rho that is penalised.", choices=("abs", "square"))
    epsilon: float = setting(5.0, "Added to both variances in rho.", above=0)
    detach: bool = setting(True, "Hold the nuisance part constant inside rho.")
    maximise_steps: int = setting(1, "Adversary steps in a cycle.", at_least=1)
    minimise_steps: int = setting(1, "Encoder steps in a cycle.", at_least=1)
    adversary_rate: float = setting(0.5, "The adversary's Adam learning rate.", above=0)


class Dal(Method):
    """With both weights at zero nothing is added, and training is exactly the identity head's."""

    SETTINGS = DalSettings
    INHERITED = ("dal_start",)
    PRESETS: ClassVar[Presets] = {
        "tune": {**_FROM_A_GOOD_ENCODER, "dal_start": "neutral"},
        "adapt": {**_FROM_A_GOOD_ENCODER, "dal_start": "linear", "start_decay": 1, "max_images": 0},
        "paper": {
            "backbone": "dal64",
            "dropout": 0,
            "margin": 0.35,
            "batch_size": 512,
            "epochs": 40,
            "rate_drops": (0.55, 0.825, 0.95),
            "mirror": "concat",
            "dal_nuisance_weight": 0.1,
            "dal_correlation_weight": 0.1,
            "dal_rise": 0,
            "dal_directions": 1,
            "dal_penalty": "abs",
            "dal_epsilon": 1e-6,
            "dal_detach": False,
            "dal_maximise_steps": 20,
            "dal_minimise_steps": 50,
            "dal_adversary_rate": 0.01,
        },
    }

    def __init__(self, settings: DalSettings) -> None:
        super().__init__(settings)
        self._nuisance_weight = settings.nuisance_weight if settings.ablation != "identity" else 0
        self._correlation_weight = settings.correlation_weight if settings.ablation == "full" else 0
        self._factorises = bool(self._nuisance_weight or self._correlation_weight)
        self._penalty = tf.abs if settings.penalty == "abs" else tf.square

    def refiners(self) -> list[keras.layers.Layer]:
        if not self._factorises:
            return []
        return [ResidualFactorisation(neutral=self.settings.start != "paper", dtype="float32", name=_PART)]

    def prepare(self, setup: Setup) -> list[str]:
        if self.settings.start == "linear" and not setup.starts_trained:
            raise InputError("--dal_start=linear needs a trained encoder. Give --init or --embeddings.")
        self._steps = math.prod(setup.length)
        train = setup.train
        self._nuisance = Nuisance.fit(train, self.settings.nuisance.strip().lower())
        self.labels = {"nuisance": self._nuisance.codes(train)}
        self.label_maps = {"nuisance": list(self._nuisance.classes)}
        unknown = (self.labels["nuisance"] < 0).sum()
        note = (
            f"{unknown} training images have no {self._nuisance.column}; only the nuisance loss skips them."
        )
        return [Note("missing_labels", note)] if unknown else []

    def build(self, embedding_size: int) -> None:
        if not self._factorises:
            return
        part = tf.zeros([1, embedding_size])
        dense = [(embedding_size, "relu"), (embedding_size, "relu"), (len(self._nuisance.classes), None)]
        self._head = keras.Sequential(
            [keras.layers.Dense(*spec, dtype="float32", name=f"dense{n}") for n, spec in enumerate(dense, 1)],
            name="nuisance_head",
        )
        self._head(part)
        self.layers = [self._head]
        if self._correlation_weight:
            self._bcca = BatchCanonicalCorrelation(
                self.settings.epsilon, directions=self.settings.directions, name="bcca"
            )
            self._bcca((part, part))
            self.adversary = Adversary(
                self._bcca,
                keras.optimizers.Adam(self.settings.adversary_rate, jit_compile=False),
                self._adversary_loss,
                steps=self.settings.maximise_steps,
                period=self.settings.minimise_steps,
            )

    def start_from(self, encoder: Encoder, extract: Extract, train: Index) -> None:
        """A factorisation that `--init` has trained stays."""
        if self.settings.start != "linear" or not self._factorises:
            return
        layer = next(each for each in encoder.refiners if each.name == _PART)
        if not layer.kernel2.numpy().any():
            sample = sample_rows(train, _DIAGNOSTIC_IMAGES)
            vectors = encoder.settings.metric.prepare(extract(sample)["embedding"])
            project_out(layer, nuisance_axes(vectors, sample, self._nuisance))

    def loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        if not self._factorises:
            return tf.constant(0.0), {}
        labels = batch["nuisance"]
        logits = self._head(features[_PART])
        right = tf.cast(tf.argmax(logits, axis=1, output_type=labels.dtype) == labels, tf.float32)
        logs = {
            "nuisance_loss": cross_entropy(labels, logits),
            "nuisance_accuracy": global_mean(right, labels >= 0),
            "nuisance_active": tf.reduce_mean(global_mean(tf.cast(features[_PART] > 0, tf.float32))),
        }
        loss = self._nuisance_weight * logs["nuisance_loss"]
        if self._correlation_weight:
            nuisance = tf.stop_gradient(features[_PART]) if self.settings.detach else features[_PART]
            parts = (features["embedding"], nuisance)
            rho = self._bcca(parts)
            loss += self._correlation_weight * self._risen() * tf.reduce_mean(self._penalty(rho))
            logs["rho"] = tf.reduce_mean(tf.abs(rho))
            logs["nuisance_variance"] = tf.reduce_mean(self._bcca.variances(parts)[1])
        return loss, logs

    def _risen(self) -> tf.Tensor:
        """The share of lambda 2 that applies. The adversary's steps are the clock, since they are saved."""
        assert self.adversary is not None
        cycles = tf.cast(self.adversary.optimiser.iterations, tf.float32) / self.adversary.steps
        passed = cycles * self.adversary.period / max(self._steps, 1)
        return tf.minimum(passed, 1) ** self.settings.rise

    def _adversary_loss(self, features: Features, batch: Batch) -> tuple[tf.Tensor, Logs]:
        rho = self._bcca((features["embedding"], features[_PART]))
        return -tf.reduce_sum(self._penalty(rho)), {"adversary_rho": tf.reduce_mean(tf.abs(rho))}

    def review(self, run: TrainedRun) -> Sections:
        if self._factorises:
            write_ablation_spec(run.folder, self.settings.ablation)
        if not len(run.unseen):
            return {}

        def parts(index: Index) -> diagnostics.Parts:
            index = sample_rows(index, _DIAGNOSTIC_IMAGES)
            features = run.extract(index)
            return diagnostics.Parts(
                identity=features["embedding"],
                nuisance=features.get(_PART),
                people=index.column("identity"),
                classes=self._nuisance.codes(index),
                targets=self._nuisance.targets(index),
            )

        found = diagnostics.diagnose(parts(run.known), parts(run.unseen))
        return {"dal": {"nuisance": self._nuisance.column, "ablation": self.settings.ablation, **found}}

    def summarise(self, report: Mapping[str, Any]) -> list[str]:
        answer = verdict(report, self._nuisance.column) if self._factorises else []
        details = diagnostics.summarise(report["dal"]) if "dal" in report else []
        return [*answer, *details]
