"""Training that a method needs before the run's own: on a throwaway copy of the model, or a side model."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair import storage
from tffair.console import counted, say
from tffair.data.index import Index
from tffair.data.sampler import Sampler
from tffair.methods.base import Extract, Method
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.training import callbacks, checkpoints, loop
from tffair.training.devices import float32_encoder
from tffair.training.job import Job
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder
from tffair.training.trainer import Trainer

_FIRST_STREAM = 2**31  # Above every epoch's number, so that these batches are not the run's.
_ADAM_RATE_FROM_SCRATCH = 0.005  # A choice, above the fine-tuning presets' gentle rates.


class ThrowawayTrainer:
    """Implements `methods.base.RolloutTrainer`. Nothing is built until it is used.

    It builds the job's methods anew, so it must be done with before the run's own trainer is built.
    """

    def __init__(
        self, auxiliary: "JobAuxiliaryTraining", people: Collection[str], schedule: Mapping[str, Any]
    ) -> None:
        job = auxiliary.job
        recipe = job.recipe.changing("optimiser", epochs=1, **schedule)
        sampler = Sampler(job.train, recipe.sampler, only=people)
        self._job = dataclasses.replace(job, recipe=recipe, sampler=sampler)
        self._auxiliary = auxiliary

    @functools.cached_property
    def trainer(self) -> Trainer:
        job = self._job
        trainer = loop.build_trainer(job.recipe, job.methods, self._auxiliary.strategy, self._auxiliary.xla)
        loop.start(trainer, job)
        return trainer

    @functools.cached_property
    def _extract(self) -> Extract:
        return self._job.inputs.extractor(self.trainer.encoder)

    def restore(self, snapshot: Path | None) -> None:
        trainer = self.trainer
        if snapshot is not None:
            checkpoints.restore(trainer, snapshot)

    def train(self, steps: range, repeat: int = 0) -> None:
        self.trainer.step = steps.start
        stream = _FIRST_STREAM * (1 + repeat) + steps.start
        batches = loop.batches_for(self._job, self.trainer, {stream: steps})
        guard = callbacks.StopOnDivergence(self._auxiliary.run)
        self.trainer.fit(batches, steps_per_epoch=len(steps), callbacks=[guard], verbose=0)

    def save(self, snapshot: Path) -> None:
        storage.remove(snapshot)
        checkpoints.save(self.trainer, snapshot, 1)

    def has_snapshot(self, place: Path) -> bool:
        return checkpoints.exist(place)

    def embed(self, index: Index) -> np.ndarray:
        return self._extract(index)["embedding"]


@dataclasses.dataclass(frozen=True)
class JobAuxiliaryTraining:
    """Implements `methods.base.AuxiliaryTraining`."""

    job: Job
    run: RunFolder
    strategy: tf.distribute.Strategy
    xla: bool = False

    def run_stages(self) -> None:
        for method in self.job.methods:
            method.before_training(self.run.path, self)

    @contextlib.contextmanager
    def on_people(self, people: Collection[str]) -> Iterator["JobAuxiliaryTraining"]:
        """The methods hold the labels, so theirs are replaced meanwhile."""
        job = self.job
        rows = job.train.table["identity"].isin(people).to_numpy()
        train = job.train.take(rows)
        originals = [(method, method.labels, method.label_maps) for method in job.methods]
        for method, labels, _ in originals:
            method.labels = {name: column[rows] for name, column in labels.items()}
        head = job.methods[0]
        head.label_maps = {**head.label_maps, "identity": train.names("identity")}
        head.labels["identity"] = train.codes("identity", head.label_maps["identity"])
        try:
            yield dataclasses.replace(self, job=dataclasses.replace(job, train=train))
        finally:
            for method, labels, label_maps in originals:
                method.labels = labels
                method.label_maps = label_maps

    def rollout_trainer(self, people: Collection[str], **schedule: Any) -> ThrowawayTrainer:
        return ThrowawayTrainer(self, people, schedule)

    def train_side_model(
        self, name: str, task: Method, settings: EncoderSettings, epochs: int
    ) -> tuple[Encoder, Extract]:
        job = self.job
        side = RunFolder(self.run.path / name)
        if checkpoints.last_epoch(side.checkpoints) < epochs:
            say(f"Training the {name}: {settings.backbone} backbone, {counted(epochs, 'epoch')}.")
            recipe = _side_recipe(job.recipe, settings, epochs)
            groups = job.train.person_groups()
            sampler = Sampler(job.train, recipe.sampler, only=groups.index[groups != ""])
            own = dataclasses.replace(
                job, recipe=recipe, index=job.train, sampler=sampler, methods=[task], init=None, saved=None
            )
            loop.fit(own, side, self.strategy, self.xla)
        encoder = float32_encoder(settings)
        checkpoints.restore_weights(encoder, side.checkpoints)
        return encoder, job.inputs.extractor(encoder)


def _side_recipe(main: Recipe, encoder: EncoderSettings, epochs: int) -> Recipe:
    """A side model trains from scratch, on balanced groups, and without the methods added to the head."""
    recipe = dataclasses.replace(main, encoder=encoder, method_settings=main.method_settings[:1])
    recipe = recipe.changing("run", method=main.run.method[:1])
    recipe = recipe.changing("sampler", balance_groups=True, images_per_person=1)
    if recipe.optimiser.optimiser == "adam":
        recipe = recipe.changing("optimiser", learning_rate=_ADAM_RATE_FROM_SCRATCH)
    return recipe.changing("optimiser", epochs=epochs, start_decay=0, batch_statistics=True, keep="last")
