"""Ratios of times that a busy or drifting machine disturbs little: the contenders take turns."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tffair.models.encoder import Batch
from tffair.training import devices, loop
from tffair.training.job import Job, prepare_job
from tffair.training.recipe import Recipe
from tffair.training.trainer import Trainer

Task = Callable[[], Any]
IRESNET18 = {
    "backbone": "iresnet18",
    "image_size": 112,
    "embedding_size": 512,
    "batch_size": 32,
    "learning_rate": 1e-3,
}


@dataclasses.dataclass(frozen=True)
class Bench:
    """A trainer as `train` builds it, and its first batch."""

    job: Job
    trainer: Trainer
    batch: Batch

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Bench":
        tf.config.experimental.enable_op_determinism()
        job = prepare_job(Recipe.from_flags(flags))
        strategy = devices.make_strategy(devices.DeviceSettings(), job.recipe.sampler.batch_size)
        trainer = loop.build_trainer(job.recipe, job.methods, strategy)
        (batch,) = itertools.islice(loop.batches_from(job, trainer), 1)
        return cls(job, trainer, batch)

    def bare_step(self) -> Task:
        """A minimising step on a batch that is already in memory."""
        strategy = self.trainer.distribute_strategy
        step = tf.function(lambda batch: strategy.run(self.trainer.train_step, (batch,)), autograph=False)
        return lambda: step(self.batch)["loss"].numpy()


def take_turns(tasks: Mapping[str, Task], rounds: int) -> dict[str, list[float]]:
    """Each task's seconds in each round, after one round to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for _, (name, task) in itertools.product(range(1 + rounds), tasks.items()):
        start = time.perf_counter()
        task()
        seconds[name].append(time.perf_counter() - start)
    return {name: values[1:] for name, values in seconds.items()}


def ratio(above: list[float], below: list[float]) -> str:
    low, middle, high = statistics.quantiles([a / b for a, b in zip(above, below, strict=True)])
    return f"{middle:.2f} times (quartiles {low:.2f} and {high:.2f})"
