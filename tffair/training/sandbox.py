"""A throwaway copy of the run's model, on which a method can try things before the real training."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tffair import storage
from tffair.data.index import Index
from tffair.data.sampler import Sampler
from tffair.data.subsets import miniature
from tffair.training import callbacks, checkpoints, loop
from tffair.training.job import Job
from tffair.training.run_folder import RunFolder
from tffair.training.trainer import Trainer

_FIRST_STREAM = 2**31  # Above every epoch's number, so that these batches are not the run's.
_SETTLES_AT = 0.9


class Sandbox:
    """Implements `methods.base.Sandbox`. Nothing is built until it is used.

    It builds the job's methods anew, so it must be done with before the run's own trainer is built.
    """

    def __init__(
        self,
        job: Job,
        run: RunFolder,
        strategy: tf.distribute.Strategy,
        xla: bool,
        warm_steps: int,
        share: float,
    ) -> None:
        optimiser = dataclasses.replace(
            job.recipe.optimiser, epochs=1, steps_per_epoch=warm_steps, rate_drops=(_SETTLES_AT,)
        )
        self._job = dataclasses.replace(
            job,
            recipe=dataclasses.replace(job.recipe, optimiser=optimiser),
            sampler=Sampler(job.train, job.recipe.sampler, only=miniature(job.train, share)),
        )
        self._run, self._strategy, self._xla = run, strategy, xla

    @functools.cached_property
    def trainer(self) -> Trainer:
        trainer = loop.build_trainer(self._job.recipe, self._job.methods, self._strategy, self._xla)
        loop.start_from_init(trainer.encoder, self._job.recipe)
        return trainer

    @functools.cached_property
    def _extract(self) -> Callable[[Index], dict[str, np.ndarray]]:
        return loop.extractor(self.trainer.encoder)

    def train(self, source: Path | None, steps: range, adjust: Callable[[], None], target: Path) -> None:
        trainer = self.trainer
        if source is not None:
            checkpoints.restore(trainer, source)
        adjust()
        trainer.step = steps.start
        batches = loop.batches_for(self._job, trainer, {_FIRST_STREAM + steps.start: steps})
        guard = callbacks.StopOnDivergence(self._run)
        trainer.fit(batches, steps_per_epoch=len(steps), callbacks=[guard], verbose=0)
        storage.remove(target)
        checkpoints.save(trainer, target, 1)

    def embed(self, index: Index) -> np.ndarray:
        return self._extract(index)["embedding"]
