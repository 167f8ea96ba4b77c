"""Time a GAC IResNet-18 with four groups against the plain one, taking turns. The classifier is left out."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from launch import cli
from tffair.training import devices, loop
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe

_FLAGS = {
    "backbone": "iresnet18",
    "image_size": 112,
    "embedding_size": 512,
    "batch_size": 32,
    "balance_groups": True,
    "images_per_person": 4,
    "learning_rate": 1e-3,
}
_WARM_UP, _ROUNDS = 2, {"Training step": 16, "Inference": 64}


def _tasks(flags: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    job = prepare_job(Recipe.from_flags(flags))
    strategy = devices.make_strategy(devices.DeviceSettings(), job.recipe.sampler.batch_size)
    trainer = loop.build_trainer(job.recipe, job.methods, strategy)
    (batch,) = itertools.islice(loop.batches_from(job, trainer), 1)
    batches = iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(batch).repeat()))
    step, embed = trainer.make_train_function(), tf.function(trainer.encoder, autograph=False)
    return {
        "Training step": lambda: step(batches)["loss"].numpy(),
        "Inference": lambda: embed(batch["image"], groups=batch["group"])["embedding"].numpy(),
    }


def _seconds(task: Callable[[], Any]) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def gac_speed(**flags: Any) -> None:
    tf.config.experimental.enable_op_determinism()
    plain, gac = (_tasks({**_FLAGS, **flags, "method": method}) for method in ("cosface", "gac"))
    for name in plain:
        rounds = [(_seconds(plain[name]), _seconds(gac[name])) for _ in range(_WARM_UP + _ROUNDS[name])]
        del rounds[:_WARM_UP]
        low, middle, high = statistics.quantiles([ours / theirs for theirs, ours in rounds])
        seconds = statistics.median(theirs for theirs, _ in rounds)
        print(f"{name}: {middle:.2f} times the plain {seconds:.2f} s (quartiles {low:.2f} and {high:.2f}).")


if __name__ == "__main__":
    sys.exit(cli.run(gac_speed, None, paths={}, settings=Recipe.groups()))
