"""Training that a method can order before the run's own: a throwaway copy of the model, or a side model."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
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
from tffair.models.weights import named_weights
from tffair.training import callbacks, checkpoints, loop
from tffair.training.devices import precision_policy
from tffair.training.job import Job
from tffair.training.recipe import FreezingSettings
from tffair.training.run_folder import RunFolder
from tffair.training.trainer import Trainer

_FIRST_STREAM = 2**31  # Above every epoch's number, so that these batches are not the run's.
_ADAM_FROM_NOTHING = 0.005


class ThrowawayTrainer:
    """Implements `methods.base.RolloutTrainer`. Nothing is built until it is used.

    It builds the job's methods anew, so it must be done with before the run's own trainer is built.
    """

    def __init__(
        self, auxiliary: "JobAuxiliaryTraining", people: Collection[str], schedule: Mapping[str, Any]
    ) -> None:
        job = auxiliary.job
        optimiser = dataclasses.replace(job.recipe.optimiser, epochs=1, **schedule)
        self._job = dataclasses.replace(
            job,
            recipe=dataclasses.replace(job.recipe, optimiser=optimiser),
            sampler=Sampler(job.train, job.recipe.sampler, only=people),
        )
        self._auxiliary = auxiliary

    @functools.cached_property
    def trainer(self) -> Trainer:
        trainer = loop.build_trainer(
            self._job.recipe, self._job.methods, self._auxiliary.strategy, self._auxiliary.xla
        )
        loop.start(trainer, self._job)
        return trainer

    @functools.cached_property
    def _extract(self) -> Extract:
        return self._job.inputs.extractor(self.trainer.encoder)

    def train(
        self,
        source: Path | None,
        steps: range,
        adjust: Callable[[], None],
        target: Path | None,
        repeat: int = 0,
    ) -> None:
        trainer = self.trainer
        if source is not None:
            checkpoints.restore(trainer, source)
        adjust()
        trainer.step = steps.start
        if steps:
            stream = _FIRST_STREAM * (1 + repeat) + steps.start
            batches = loop.batches_for(self._job, trainer, {stream: steps})
            guard = callbacks.StopOnDivergence(self._auxiliary.run)
            trainer.fit(batches, steps_per_epoch=len(steps), callbacks=[guard], verbose=0)
        if target is not None:
            storage.remove(target)
            checkpoints.save(trainer, target, 1)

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
        """Lets each method do its stages."""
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
        main = self.job.recipe
        side = RunFolder(self.run.path / name)
        # It starts from nothing, whatever the run does.
        rate = _ADAM_FROM_NOTHING if main.optimiser.optimiser == "adam" else main.optimiser.learning_rate
        fresh = dataclasses.replace(
            main.optimiser,
            epochs=epochs,
            learning_rate=rate,
            start_decay=0,
            batch_statistics=True,
            keep="last",
        )
        recipe = dataclasses.replace(
            main,
            run=dataclasses.replace(main.run, method=main.run.method[:1], init=None),
            freezing=FreezingSettings(),
            method_settings=main.method_settings[:1],
            encoder=settings,
            sampler=dataclasses.replace(main.sampler, balance_groups=True, images_per_person=1),
            optimiser=fresh,
        )
        if checkpoints.last_epoch(side.checkpoints) < epochs:
            say(f"Training the {name}: {settings.backbone} backbone, {counted(epochs, 'epoch')}.")
            groups = job.train.person_groups()
            sampler = Sampler(job.train, recipe.sampler, only=groups.index[groups != ""])
            own = dataclasses.replace(
                job, recipe=recipe, index=job.train, sampler=sampler, methods=[task], init=None
            )
            loop.fit(own, side, self.strategy, self.xla)
        with precision_policy("float32"):
            encoder = Encoder(settings)
        checkpoints.restore_weights(named_weights([encoder]), side.checkpoints)
        return encoder, job.inputs.extractor(encoder)
